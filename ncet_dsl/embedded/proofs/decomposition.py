"""Lagrangian cuts, for copies whose inputs read the user's own integers.

A big-M holds for every value of those integers, so the MILP's relaxation hardly sees the networks.
Here each copy is solved alone, with the rows that mention nothing else, as one period of a
schedule is. Its integers are branched on first, and at each of their values the network is bounded
and encoded afresh, which leaves few units unstable. The proven optimum of the copy's share of the
objective then becomes one row of the master.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.cones import Cones
from ncet_dsl.embedded.master.propagation import BoundPropagation
from ncet_dsl.embedded.master.reduced_space import Maxima, ReducedSpace
from ncet_dsl.embedded.master.whole_model import BoundedCopy, WholeModel
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.lp.branch_and_bound import LpBranchAndBound
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.numerics.deadline import Deadline


def lagrangian_cuts(
    incumbent: Incumbent, model: SparseModel, networks: list[BoundedCopy], deadline: Deadline
) -> Rows:
    """Rows for the master `model`, which hold wherever it and the networks' bounds do."""
    assert incumbent.point is not None
    space, point = incumbent.space, incumbent.point
    slopes = model.objective - (0 if model.curvature is None else model.curvature @ point)
    numbers = [
        k
        for k, integers in enumerate(space.integers)
        if 0 < len(integers) <= tuning.MOST_BLOCK_INTEGERS
    ]
    gap = tuning.BLOCK_GAP * incumbent.gap.at(incumbent.value) / max(len(numbers), 1)
    blocks = [_Block(model, slopes, _columns(space, k), networks[k], point, gap) for k in numbers]
    waiting = [block for block in blocks if block.model.objective.any()]
    while waiting and not deadline.expired:
        for done, block in enumerate(waiting):
            block.advance(deadline.share(1 / (len(waiting) - done)))
        waiting = [block for block in waiting if not block.search.is_over]
    return Rows.join([block.cut() for block in blocks], model.width)


def _columns(space: ReducedSpace, number: int) -> IndexArray:
    """The columns that follow from one copy's free variables and outputs alone."""
    is_known = np.zeros(len(space.columns), dtype=np.bool_)
    is_known[space.inputs[number].matrix.indices] = True
    is_known[space.master.copies[number].results] = True
    for epigraph in space.epigraphs:
        if isinstance(epigraph, Maxima):
            known = np.logical_and.reduceat(
                _reads_only(epigraph.pieces.matrix, is_known), epigraph.starts
            )
            is_known[epigraph.targets[known]] = True
    return np.flatnonzero(_reads_only(space.columns.matrix, is_known))


def _reads_only(matrix: csr_array, allowed: BoolArray) -> BoolArray:
    return np.asarray(abs(matrix) @ ~allowed[: matrix.shape[1]] == 0)


class _Block:
    """One copy with its own columns and rows, and the search over its integers."""

    def __init__(
        self,
        master: SparseModel,
        slopes: Array,
        columns: IndexArray,
        network: BoundedCopy,
        point: Array,
        gap: float,
    ) -> None:
        inside = np.isin(np.arange(master.width), columns)
        rows = master.rows[np.flatnonzero(_reads_only(master.rows.matrix, inside))]
        rows = replace(rows, matrix=csr_array(rows.matrix[:, columns]))
        ends = master.lower[columns], master.upper[columns]
        self.model = SparseModel(*ends, master.integer[columns], rows, slopes[columns])
        self._columns, self._gap, self._deadline = columns, gap, Deadline()
        self._network = replace(network, copy=network.copy.renumbered(columns))
        self._best = self.model.value(point[columns])
        """A value that is known to be reached. It only says when to stop."""
        self.search = LpBranchAndBound(
            self.model, None, lambda _: None, self._enough, self._leaf_bound
        )

    def advance(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self.search.advance(deadline)

    def cut(self) -> Rows:
        """The row that limits the objective to its bound, if there is one."""
        bound = max(self.search.bound, self._best) + self._gap / 1000
        row = Form.of_columns(self._columns, self.model.objective).summed(0 * self._columns, 1)
        return Rows.of(row.matrix, upper=bound)[np.arange(int(bound < np.inf))]

    def _enough(self) -> float:
        return self._best + self._gap

    def _offer(self, point: Array) -> None:
        self._best = max(self._best, self.model.value(point[: self.model.width]))

    def _leaf_bound(self, integers: Array) -> float:
        """A bound at these values of the integers, from a model for what they leave of the box."""
        enough, copy = self._enough(), self._network.copy
        model = self.model.with_fixed(np.flatnonzero(self.model.integer), integers)
        better = model.with_rows(Rows.of(model.objective[None], lower=enough))
        implied = BoundPropagation(better, Cones.none(model.width))
        implied.run(self._deadline)
        low, high = copy.input_box((implied.lower, implied.upper))
        bounds = slot_bounds(copy.program, low, high, deadline=self._deadline)
        whole = WholeModel(
            replace(model, lower=implied.lower, upper=implied.upper), [BoundedCopy(copy, bounds)]
        )
        search = LpBranchAndBound(whole.model, None, self._offer, self._enough)
        search.advance(self._deadline)
        return max(search.bound, enough)
