"""What the user's linear constraints and variable attributes say about a network's input."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from cvxpy.constraints.nonpos import Inequality
from cvxpy.constraints.zero import Equality
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.ranges import LpBudget, tighten_form
from ncet_dsl.lp.session import LpSession, ProvenInfeasibleError
from ncet_dsl.lp.sparse import entry_rows
from ncet_dsl.milp.cvxpy.variables import flat, proven_limits
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.rounding import roundoff

_TOUCHING = 1e-9
"""Ends that cross by this little, relatively, are a solver's output on the box's edge."""
_MOST_WORK = 5e10


@dataclass(frozen=True, eq=False)
class InputPolytope:
    """A box of flat inputs and, where it is not all that is known, a polytope within it.

    The polytope's first columns are the flat input; the others are the user's variables.
    """

    box: Interval
    polytope: SparseModel | None = None


def input_polytope(
    box: Interval,
    expressions: Sequence[tuple[slice, cp.Expression]],
    constraints: Sequence[cp.Constraint],
    deadline: Deadline = NEVER,
) -> InputPolytope:
    """A region that holds every input in `box` that the constraints allow.

    Parameters count at their current values. Constraints that no LP can state are left out, and
    integers are relaxed. Raises `ProvenInfeasibleError` if no input is left.
    """
    if not expressions:
        return InputPolytope(box)
    size = len(box[0])
    model = _compile(size, expressions, [c for c in constraints if _is_linear(c)])
    lower, upper, rows = _absorb_single_terms(model)
    lower[:size], upper[:size] = _meet(box, (lower[:size], upper[:size]))
    _meet((lower[size:], upper[size:]), (lower[size:], upper[size:]))
    if _is_separable(rows, size):
        return InputPolytope(
            _meet((lower[:size], upper[:size]), _through_pairs(rows, lower, upper, size))
        )
    for _ in range(2):  # the proofs' rounding grows with the box, so a huge one takes two passes
        before = lower[:size].copy(), upper[:size].copy()
        lp = LpSession(deadline)
        lp.extend(lower, upper, [rows])
        found = tighten_form(
            lp, Form.of_columns(np.arange(size)), before, budget=LpBudget(_MOST_WORK)
        )
        lower[:size], upper[:size] = _meet(before, found)
        if not np.any(before[1] - before[0] > 1e3 * (upper[:size] - lower[:size])):
            break
    return InputPolytope((lower[:size], upper[:size]), SparseModel.continuous(lower, upper, rows))


def connected(
    expressions: Sequence[cp.Expression], constraints: Sequence[cp.Constraint]
) -> list[cp.Constraint]:
    """The constraints that reach the expressions through shared variables. No other bounds them."""
    sets = DisjointSet([None])
    held = [[variable.id for variable in constraint.variables()] for constraint in constraints]
    for ids in [[None, *(v.id for e in expressions for v in e.variables())], *held]:
        for number in ids:
            sets.add(number)
            sets.merge(ids[0], number)
    pairs = zip(constraints, held, strict=True)
    return [constraint for constraint, ids in pairs if ids and sets.connected(None, ids[0])]


def _is_linear(constraint: cp.Constraint) -> bool:
    if isinstance(constraint, Equality | Inequality) and constraint.expr.is_affine():
        return True
    return bool(cp.Problem(cp.Minimize(0), [constraint]).is_lp())


def _compile(
    size: int, expressions: Sequence[tuple[slice, cp.Expression]], constraints: list[cp.Constraint]
) -> SparseModel:
    vector = cp.Variable(size)
    links = [vector[span] == flat(expression) for span, expression in expressions]
    variables = {v.id: v for part in links + constraints for v in part.variables()}
    limits = [limit for variable in variables.values() for limit in proven_limits(variable)]
    problem = cp.Problem(cp.Minimize(cp.sum(vector)), links + constraints + limits)
    data, _, _ = problem.get_problem_data(cp.SCIPY, ignore_dpp=True, canon_backend="SCIPY")
    width = len(data["c"])
    order = np.argsort(data["c"] == 0, kind="stable")  # only the flat input has a cost
    parts = [Rows.of(data["A"], data["b"], data["b"])]
    parts += [] if data["G"] is None else [Rows.of(data["G"], upper=data["h"])]
    rows = Rows.join(parts, width)
    lower, upper = (
        np.full(width, default) if data.get(key) is None else np.array(data[key], dtype=np.float64)
        for key, default in (("lower_bounds", -np.inf), ("upper_bounds", np.inf))
    )
    booleans = np.array(data["bool_vars_idx"], dtype=np.intp)
    lower[booleans], upper[booleans] = 0.0, 1.0
    matrix = csr_array(rows.matrix[:, order])
    matrix.eliminate_zeros()
    rows = Rows(matrix, rows.lower, rows.upper, rows.error)
    return SparseModel.continuous(lower[order], upper[order], rows)


def _quotient(lower: Array, upper: Array, divisor: Array) -> Interval:
    ends = np.sort([lower / divisor, upper / divisor], axis=0)
    exact = np.abs(divisor) == 1
    return (
        np.where(exact, ends[0], np.nextafter(ends[0], -np.inf)),
        np.where(exact, ends[1], np.nextafter(ends[1], np.inf)),
    )


def _absorb_single_terms(model: SparseModel) -> tuple[Array, Array, Rows]:
    """The columns' bounds, with the rows of one term among them, and the longer rows."""
    lower, upper, lengths = (
        model.lower.copy(),
        model.upper.copy(),
        np.diff(model.rows.matrix.indptr),
    )
    single = model.rows[np.flatnonzero(lengths == 1)]
    low, high = _quotient(single.lower, single.upper, single.matrix.data)
    np.maximum.at(lower, single.matrix.indices, low)
    np.minimum.at(upper, single.matrix.indices, high)
    return lower, upper, model.rows[np.flatnonzero(lengths > 1)]


def _is_separable(rows: Rows, size: int) -> bool:
    """Whether each row ties one input to one variable that nothing else mentions."""
    matrix = rows.matrix
    inputs = np.bincount(entry_rows(matrix), matrix.indices < size, len(rows))
    pairs = np.all(np.diff(matrix.indptr) == 2) and np.all(inputs == 1)
    return bool(pairs and np.bincount(matrix.indices).max(initial=0) <= 1)


def _through_pairs(rows: Rows, lower: Array, upper: Array, size: int) -> Interval:
    """The bounds of the inputs from rows `a * input + b * variable == constant`."""
    matrix = rows.matrix.sorted_indices()
    (inputs, others), (a, b) = matrix.indices.reshape(-1, 2).T, matrix.data.reshape(-1, 2).T
    terms = np.sort([-b * lower[others], -b * upper[others]], axis=0)
    exact = (np.abs(b) == 1) & (rows.upper == 0)
    slack = np.where(exact, 0.0, roundoff(0) * (np.abs(terms) + np.abs(rows.upper)))
    low, high = np.full(size, -np.inf), np.full(size, np.inf)
    low[inputs], high[inputs] = _quotient(
        terms[0] + rows.upper - slack[0], terms[1] + rows.upper + slack[1], a
    )
    return low, high


def _meet(box: Interval, other: Interval) -> Interval:
    lower, upper = np.maximum(box[0], other[0]), np.minimum(box[1], other[1])
    if np.any(lower - upper > _TOUCHING * np.minimum(np.abs(lower) + np.abs(upper) + 1, 1e300)):
        raise ProvenInfeasibleError
    return np.minimum(lower, box[1]), np.maximum(upper, np.minimum(lower, box[1]))
