"""The user's linear CVXPY constraints on a network's input, as a sparse model."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np
from cvxpy.constraints.nonpos import Inequality
from cvxpy.constraints.zero import Equality
from scipy.sparse import csr_array

from ncet_dsl.arrays import BoolArray, IndexArray
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import entry_rows, row_sums
from ncet_dsl.milp.cvxpy.variables import flat, proven_limits


def _is_linear(constraint: cp.Constraint) -> bool:
    if isinstance(constraint, Equality | Inequality) and constraint.expr.is_affine():
        return True
    return bool(cp.Problem(cp.Minimize(0), [constraint]).is_lp())


def compile_inputs(
    size: int,
    expressions: Sequence[tuple[IndexArray, cp.Expression]],
    constraints: Sequence[cp.Constraint],
) -> SparseModel:
    """A model whose first `size` columns are flat inputs, some of them equal to `expressions`.

    Constraints that no LP can state are left out.
    """
    vector, constraints = cp.Variable(size), [c for c in constraints if _is_linear(c)]
    links = [vector[own[0] : own[-1] + 1] == flat(expression) for own, expression in expressions]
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
    integer = np.isin(np.arange(width), [*booleans, *data["int_vars_idx"]])
    matrix = csr_array(rows.matrix[:, order])
    matrix.eliminate_zeros()
    rows = Rows(matrix, rows.lower, rows.upper, rows.error)
    return SparseModel(lower[order], upper[order], integer[order], rows)


def whole_inputs(model: SparseModel, size: int) -> BoolArray:
    """Which of the first `size` columns equal a whole combination of integer variables."""
    rows, matrix = model.rows, model.rows.matrix
    is_input = matrix.indices < size
    is_whole = np.where(
        is_input, np.abs(matrix.data) == 1, model.integer[matrix.indices] & (matrix.data % 1 == 0)
    )
    # An input is in one row only: the equation that ties it to its expression.
    fits = (row_sums(matrix, np.where(is_whole, 0.0, 1.0)) == 0) & (
        np.round(rows.upper) == rows.upper
    )
    found = np.zeros(size, dtype=np.bool_)
    found[matrix.indices[is_input]] = fits[entry_rows(matrix)[is_input]]
    # Constants that merely happen to be whole make no input an integer.
    return np.asarray(found & model.integer.any())
