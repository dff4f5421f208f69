"""What the user's linear constraints and variable attributes say about a network's input."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
from scipy.sparse import block_array, csr_array
from scipy.sparse.csgraph import connected_components

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.bounding.regions import Region
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.ranges import LpBudget, tighten_form
from ncet_dsl.lp.session import LpSession, ProvenInfeasibleError
from ncet_dsl.lp.sparse import entry_rows
from ncet_dsl.milp import tuning
from ncet_dsl.milp.cvxpy.linear_constraints import compile_inputs, whole_inputs
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.rounding import roundoff

_TOUCHING = 1e-9
"""Ends that cross by this little, relatively, are a solver's output on the box's edge."""


Spans: TypeAlias = Sequence[tuple[slice, cp.Expression]]
"""Expressions, each with its place in a flat input."""


@dataclass(frozen=True, eq=False)
class OuterSet:
    """A box of flat inputs and, where it is not all that is known, a polytope within it.

    Attributes:
        polytope: Its first columns are the flat input; the others are the user's variables.
        integer: The inputs that the user's integer variables keep whole, if there are any.
        balls: The part of the box that lies in the inputs' balls, if they have any.
    """

    box: Interval
    polytope: SparseModel | None = None
    integer: BoolArray | None = None
    balls: Region | None = None

    @property
    def region(self) -> Region:
        """The box, or the part of it that lies in the balls."""
        return self.balls or Region(self.box[0][None], self.box[1][None])

    def fingerprint(self) -> bytes:
        """A digest that is equal for equal sets in the same form."""
        arrays: list[Any] = [*self.box, () if self.integer is None else self.integer]
        if (model := self.polytope) is not None:
            matrix = model.rows.matrix.sorted_indices()
            arrays += [model.lower, model.upper, model.rows.lower, model.rows.upper]
            arrays += [matrix.indptr, matrix.indices, matrix.data]
        for span, ball in self.region.balls():
            arrays += [[span.start, ball.norm], ball.centre[0], ball.radius]
        digest = hashlib.blake2b()
        for array in arrays:
            digest.update(np.append(len(array), array).astype(np.float64).tobytes())
        return digest.digest()


def outer_set(
    box: Interval,
    expressions: Spans,
    constraints: Sequence[cp.Constraint],
    deadline: Deadline = NEVER,
) -> OuterSet:
    """A region that holds every input in `box` that the constraints allow.

    Parameters count at their current values. Constraints that no LP can state are left out, and
    integers are relaxed. Raises `ProvenInfeasibleError` if no input is left.
    """
    return outer_sets([box], [expressions], constraints, deadline)[0]


def outer_sets(
    boxes: Sequence[Interval],
    expressions: Sequence[Spans],
    constraints: Sequence[cp.Constraint],
    deadline: Deadline = NEVER,
) -> list[OuterSet]:
    """`outer_set` for several copies of a network, whose constraints are compiled once."""
    if not any(expressions):
        return [OuterSet(box) for box in boxes]
    size, box = len(boxes[0][0]), np.hstack(boxes)
    inputs = np.arange(box.shape[1]).reshape(len(boxes), size)
    placed = [(own[s], e) for own, spans in zip(inputs, expressions, strict=True) for s, e in spans]
    model = compile_inputs(inputs.size, placed, constraints)
    integer = whole_inputs(model, inputs.size)
    lower, upper, rows = _absorb_single_terms(model)
    own, others = slice(inputs.size), slice(inputs.size, None)
    lower[own], upper[own] = _meet((box[0], box[1]), (lower[own], upper[own]))
    _meet((lower[others], upper[others]), (lower[others], upper[others]))
    model = SparseModel(lower, upper, model.integer, rows)
    links: Any = [[None, rows.matrix.T], [rows.matrix, None]]
    labels = connected_components(block_array(links), directed=False)[1].astype(np.intp)
    found: dict[bytes, OuterSet] = {}
    regions = []
    for columns in inputs:
        part = _part_around(model, labels, columns)
        whole = integer[columns] if integer[columns].any() else None
        loose = OuterSet((lower[columns], upper[columns]), part, whole)
        if (key := loose.fingerprint()) not in found:
            found[key] = _rounded_inwards(_fitted(loose, part, deadline))
        regions.append(found[key])
    return regions


def _part_around(model: SparseModel, labels: IndexArray, inputs: IndexArray) -> SparseModel:
    """The inputs' columns, then the others that rows tie to them. `labels` are the components."""
    is_near = np.isin(labels, labels[inputs])
    columns = np.append(inputs, np.setdiff1d(np.flatnonzero(is_near[: model.width]), inputs))
    rows = model.rows[np.flatnonzero(is_near[model.width :])]
    rows = replace(rows, matrix=csr_array(rows.matrix[:, columns]))
    return SparseModel(model.lower[columns], model.upper[columns], model.integer[columns], rows)


def _fitted(region: OuterSet, model: SparseModel, deadline: Deadline) -> OuterSet:
    """The region with its box shrunk to the polytope, and without the polytope if that is all."""
    size, lower, upper = len(region.box[0]), model.lower.copy(), model.upper.copy()
    if _is_separable(model.rows, size):
        box = _meet(region.box, _through_pairs(model.rows, lower, upper, size))
        return replace(region, box=box, polytope=None)
    for _ in range(2):  # the proofs' rounding grows with the box, so a huge one takes two passes
        before = lower[:size].copy(), upper[:size].copy()
        lp = LpSession.of(replace(model, lower=lower, upper=upper), deadline)
        inputs, budget = Form.of_columns(np.arange(size)), LpBudget(tuning.INPUT_BOX_WORK)
        lower[:size], upper[:size] = _meet(before, tighten_form(lp, inputs, before, budget=budget))
        if not np.any(before[1] - before[0] > 1e3 * (upper[:size] - lower[:size])):
            break
    model = replace(model, lower=lower, upper=upper)
    return replace(region, box=(lower[:size], upper[:size]), polytope=model)


def _rounded_inwards(region: OuterSet) -> OuterSet:
    if region.integer is None:
        return region
    lower = np.where(region.integer, np.ceil(region.box[0]) + 0.0, region.box[0])
    upper = np.where(region.integer, np.floor(region.box[1]), region.box[1])
    if np.any(lower > upper):
        raise ProvenInfeasibleError
    return replace(region, box=(lower, upper))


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
