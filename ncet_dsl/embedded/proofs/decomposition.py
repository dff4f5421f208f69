"""Lagrangian decomposition: a cut for the master from each copy alone.

Copies that do not feed each other, such as the periods of a schedule, are tied only by some of the
user's rows. Those rows are priced by their duals at the incumbent, and each copy is solved alone,
with the rows that mention nothing else. Its proven optimum then limits its share of the objective.
Such a cut holds whatever the prices are, and for the exact ones the cuts often close the gap.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.cones import Cones
from ncet_dsl.embedded.master.duals import row_duals
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.embedded.master.reduced_space import ReducedSpace
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.proofs.integer_branching import IntegerBranching
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.numerics.deadline import Deadline

_ROOM = 1e-3
"""The share of a block's gap that its cut is eased by, so that the incumbent meets it."""


class Decomposition:
    """The blocks of a master that has an incumbent: one for each copy.

    Attributes:
        applies: Whether the blocks are easier than the whole.
    """

    def __init__(self, incumbent: Incumbent, solve: Callable[[Incumbent, Deadline], None]) -> None:
        """`solve` works on a block without integers, until a deadline."""
        self._incumbent, self._master, self._solve = incumbent, incumbent.master, solve
        master, space = incumbent.master, incumbent.space
        results = np.concatenate([copy.results for copy in master.copies])
        is_chained = any(np.isin(form.matrix.indices, results).any() for form in space.inputs)
        self._members = [] if is_chained else _members(master)
        counts = [master.model.integer[columns].sum() for columns in self._members]
        is_split = len(counts) > 1 or any(map(len, space.integers))
        self.applies = bool(counts and is_split and max(counts) <= tuning.MOST_BLOCK_INTEGERS)

    def cuts(self, settings: Settings) -> Rows:
        """Rows that hold at every feasible point of the master."""
        incumbent, deadline = self._incumbent, settings.deadline
        assert incumbent.point is not None
        point, costs = incumbent.point.copy(), self._priced_costs(incumbent.point, deadline)
        gap = tuning.BLOCK_GAP * incumbent.gap.at(incumbent.value) / len(self._members)
        numbers = [k for k, columns in enumerate(self._members) if costs[columns].any()]
        searches, bounds = dict[int, IntegerBranching](), dict[int, float]()
        for done, number in enumerate(numbers):
            if deadline.expired:
                break
            columns, block = self._members[number], self._block(number, costs)
            if len(block.integers):
                searches[number] = IntegerBranching(block, incumbent.point[columns], gap)
                continue
            best = Incumbent(ReducedSpace(block, incumbent.space.rank[columns]), Gap(0.0, gap))
            best.offer(incumbent.point[columns])
            self._solve(best, deadline.share(min(2 / (len(numbers) - done), 1)))
            bounds[number] = max(best.bound, block.model.value(incumbent.point[columns]))
            point[columns] = point[columns] if best.point is None else best.point
        while (waiting := [s for s in searches.values() if not s.is_over]) and not deadline.expired:
            for done, search in enumerate(waiting):
                search.advance(deadline.share(1 / (len(waiting) - done)))
        if bounds and (local := LocalSearch(incumbent)).applies:
            local.climb(point, settings)
        bounds |= {number: search.bound for number, search in searches.items()}
        rows = [
            _cut(self._members[k], costs, bound + _ROOM * gap)
            for k, bound in bounds.items()
            if bound < np.inf
        ]
        return Rows.join(rows, len(point))

    def _priced_costs(self, point: Array, deadline: Deadline) -> Array:
        """The objective's slopes, less the prices of the rows that no block holds."""
        model = self._master.model
        matrix, costs = model.rows.matrix, model.objective.copy()
        if model.curvature is not None:
            costs -= model.curvature @ point
        if (duals := row_duals(self._master, point, deadline)) is not None:
            # With its integers fixed, a row's dual says nothing of what they should cost.
            is_priced = _reads_only(matrix, ~model.integer)
            for columns in self._members:
                is_priced &= ~_reads_only(matrix, np.isin(np.arange(model.width), columns))
            costs -= matrix.T @ np.where(is_priced, duals, 0.0)
        sharers = np.bincount(np.concatenate(self._members), minlength=model.width)
        return np.asarray(costs / np.maximum(sharers, 1))

    def _block(self, number: int, costs: Array) -> Master:
        master, columns = self._master, self._members[number]
        model, inside = master.model, np.isin(np.arange(master.model.width), columns)
        rows = model.rows[np.flatnonzero(_reads_only(model.rows.matrix, inside))]
        rows = replace(rows, matrix=csr_array(rows.matrix[:, columns]))
        box = master.box[0][columns], master.box[1][columns]
        part = SparseModel(*box, model.integer[columns], rows, costs[columns])
        copy = master.copies[number].renumbered(columns)
        return Master(part, Cones.none(len(columns)), box, [copy], [master.bounds[number]])


def _members(master: Master) -> list[IndexArray]:
    """For each copy: its ports, the variables linked to them, and what CVXPY adds on those."""
    rows, width = master.model.rows, master.model.width
    pattern = csr_array(abs(rows.matrix).sign())
    owner = np.full(width, -1)
    for number, copy in enumerate(master.copies):
        owner[copy.inputs.columns] = owner[copy.results] = number
    seeds = []
    for number, copy in enumerate(master.copies):
        has_input = pattern @ np.isin(np.arange(width), copy.inputs.columns) > 0
        is_link = (
            has_input
            & (rows.lower == rows.upper)
            & _reads_only(pattern, (owner < 0) | (owner == number))
        )
        seeds.append((owner == number) | (pattern.T @ is_link > 0))
    is_taken = np.any(seeds, axis=0) | master.model.integer
    for inside in seeds * 2:
        is_defining = (pattern @ ~inside == 1) & (pattern @ inside > 0)
        inside |= (pattern.T @ is_defining > 0) & ~is_taken
    return [np.flatnonzero(inside) for inside in seeds]


def _reads_only(matrix: csr_array, allowed: BoolArray) -> BoolArray:
    return np.asarray(abs(matrix) @ ~allowed == 0)


def _cut(columns: IndexArray, costs: Array, bound: float) -> Rows:
    unit = np.abs(costs[columns]).max()
    row = Form.of_columns(columns, costs[columns] / unit).summed(0 * columns, 1)
    return Rows.of(row.matrix, upper=bound / unit)
