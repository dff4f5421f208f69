"""The library's own branch and bound, on the whole problem as a graph of its free variables.

Chained copies are then bounded as one network, and smooth curves are branched on as they are.
"""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.proofs.whole_graph import squares, whole_graph
from ncet_dsl.errors import NCETError
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.sparse import row_sums
from ncet_dsl.lp.tolerances import LP_FEASIBILITY, Gap
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.unsafe import Conjunction, Query, UnsafeRegion
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.maximization import Maximization

BRANCHING = "branching"


class GraphSearch:
    """A search that advances in turns, and shares its points and its bound with the incumbent.

    It starts with the constraints that nearly bind at the incumbent. Leaving one out can only raise
    the bound, and the search starts again with any that its own best point breaks. Likewise a
    quadratic cost on piecewise-linear networks is replaced by some tangents, which keeps the whole
    graph piecewise linear, and more are added wherever they mislead the search.

    Attributes:
        is_over: Whether more time would change nothing.
    """

    def __init__(self, incumbent: Incumbent, settings: Settings) -> None:
        self._incumbent, self._space, self._settings = incumbent, incumbent.space, settings
        self._box = [end[self._space.free] for end in incumbent.master.box]
        self._run: Maximization | None = None
        self._included: IndexArray = np.arange(0)
        self._seen, self._told = -np.inf, -np.inf
        self._tangents: Array | None = None
        self.is_over = not self._applies()

    def _applies(self) -> bool:
        master, space = self._incumbent.master, self._space
        if master.has_hidden_columns or master.model.integer[space.free].any():
            return False
        if (
            not (len(space.free) > 0 and np.isfinite(self._box).all())
            or master.model.width > tuning.MOST_COLUMNS
        ):
            return False
        is_a_box = len(master.copies) == 1 and not len(self._candidates()) and not space.epigraphs
        is_few = np.count_nonzero(self._box[0] < self._box[1]) <= tuning.FEW_FREE
        return bool(is_few or is_a_box or any(copy.is_relaxed for copy in master.copies))

    def advance(self, pause: Deadline) -> None:
        """Search until about `pause`."""
        incumbent, deadline = self._incumbent, self._settings.deadline
        try:
            if self._run is None:
                self._tangents = self._first_tangents()
                self._run = self._started(self._first_constraints())
        except NCETError:  # as for a pruned graph, which cannot be called
            self.is_over = True
            return
        run = self._run
        if incumbent.point is not None and incumbent.value > self._told:
            self._told = incumbent.value
            run.offer(np.clip(incumbent.point[self._space.free], *self._box)[None])
            run.driver.raise_cutoff(incumbent.value)
        run.advance(deadline, pause)
        bound = max(run.driver.bound, self._told)
        incumbent.prove(BRANCHING, min(bound, incumbent.bound_by(BRANCHING)))
        self.is_over = run.driver.is_over
        self._take_point(run)
        if run.interrupted:
            raise KeyboardInterrupt

    def close(self) -> None:
        """Free the search's memory."""
        if self._run is not None:
            self._run.driver.close()

    def _candidates(self) -> IndexArray:
        """The constraints that the box of the free variables does not settle by itself."""
        constraints, (lower, upper) = self._space.constraints, self._incumbent.master.box
        is_free = np.isin(constraints.matrix.indices, self._space.free)
        ends = constraints.matrix.data * np.array([lower, upper])[:, constraints.matrix.indices]
        most = row_sums(constraints.matrix, np.where(is_free, ends.max(axis=0), np.inf))
        return np.flatnonzero(most + constraints.offset > LP_FEASIBILITY)

    def _first_constraints(self) -> IndexArray:
        candidates, point = self._candidates(), self._incumbent.point
        if point is None or len(candidates) <= tuning.FEW_CONSTRAINTS:
            return candidates
        return candidates[self._space.constraints.at(point)[candidates] > -tuning.NEARLY_BINDING]

    def _started(self, included: IndexArray) -> Maximization:
        self._included, self._seen, self._told = included, -np.inf, -np.inf
        rows = np.eye(1 + len(included))
        # The room keeps rounding from emptying a set that has no interior.
        limits = np.full(len(included), LP_FEASIBILITY / 10)
        met = Conjunction(None, rows[1:], limits, np.zeros(len(included), dtype=np.bool_))
        region = UnsafeRegion(self._box[0], self._box[1], (met,))
        return Maximization(
            Query(whole_graph(self._space, included, self._tangents), (region,)),
            rows[0],
            self._gap(),
            SearchOptions(method="branching"),
            constant=self._incumbent.master.model.constant,
        )

    def _gap(self) -> Gap:
        """The search's own value may be a little above the incumbent's, so it aims nearer."""
        gap = self._incumbent.gap
        return Gap(tuning.SEARCH_GAP * gap.relative, tuning.SEARCH_GAP * gap.absolute)

    def _first_tangents(self) -> Array | None:
        """For each square, the values at which it gets a tangent. The incumbent's is the first."""
        incumbent, master = self._incumbent, self._incumbent.master
        curvature, point = master.model.curvature, incumbent.point
        if curvature is None or point is None or any(copy.is_relaxed for copy in master.copies):
            return None
        roots, weights = squares(curvature)
        step = tuning.TANGENT_SPACING * np.sqrt(
            2 * incumbent.gap.at(incumbent.value) / len(weights) / np.abs(weights)
        )
        # A square cannot move further than what the whole cost may be.
        reach = np.sqrt(weights @ roots.at(point) ** 2 / np.abs(weights) / len(weights))
        steps = step[:, None] * tuning.TANGENT_GROWTH ** np.arange(tuning.MOST_TANGENTS)
        steps[:, 1:] *= steps[:, :-1] < reach[:, None]
        return np.asarray(roots.at(point)[:, None] + np.hstack([0 * steps[:, :1], steps, -steps]))

    def _take_point(self, run: Maximization) -> None:
        incumbent, best = self._incumbent, run.driver.best
        if best is None or not (best.value > self._seen and incumbent.is_improved_by(best.value)):
            return
        self._seen, point = best.value, self._completed(best.point)
        is_better = incumbent.offer(point)
        is_misled = (
            incumbent.point is None
            or best.value - incumbent.value > tuning.MISLED * incumbent.gap.at(incumbent.value)
        )
        if (is_better or is_misled) and (search := LocalSearch(incumbent)).applies:
            search.climb(point, self._settings)
        if not is_misled or incumbent.is_settled:
            return
        (broken,) = np.nonzero(self._space.constraints.at(point) > LP_FEASIBILITY)
        included, curvature = np.union1d(broken, self._included), incumbent.master.model.curvature
        if self._tangents is not None and curvature is not None:
            self._tangents = np.column_stack([self._tangents, squares(curvature)[0].at(point)])
        elif len(included) == len(self._included):
            return
        self.close()
        self._run, self.is_over = self._started(included), False

    def _completed(self, free: Array) -> Array:
        point = np.zeros((1, self._incumbent.master.model.width))
        point[0, self._space.free] = free
        return np.asarray(self._space.completed(point)[0])
