"""The best point that has been replayed, and the bounds that have been proven."""

from collections.abc import Callable

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.reduced_space import ReducedSpace
from ncet_dsl.embedded.points.coarse_rows import CoarseRows
from ncet_dsl.lp.tolerances import Gap, contradicts


class Incumbent:
    """What is known of a master problem's maximum, in its scaled units.

    Attributes:
        point: The best feasible point, in which every network has its true values.
        value: The objective there, as CVXPY computes it.
        gap: How near a bound must come for the work to end.
    """

    def __init__(
        self,
        space: ReducedSpace,
        gap: Gap,
        report: Callable[[float, float], None] = lambda *_: None,
    ) -> None:
        self.space, self.master, self.gap, self._report = space, space.master, gap, report
        self.point: Array | None = None
        self.value = -np.inf
        self._bounds: dict[str, float] = {}
        self._coarse = CoarseRows(space)

    def offer(self, point: Array | None) -> bool:
        """Keep a point if it is feasible through the graphs themselves and the best so far.

        Its free columns count, and the rest follow from them. Along an unstable chain of copies
        that can magnify a solver's tolerance, so the point as it stands is the second choice.
        """
        if point is None:
            return False
        master, model = self.master, self.master.model
        point = point[: model.width]
        point = np.clip(np.where(model.integer, np.round(point), point), model.lower, model.upper)
        for candidate in (self.space.completed(point[None])[0], point):
            if not np.isfinite(candidate).all():
                continue
            candidate = np.clip(candidate, model.lower, model.upper)
            with np.errstate(all="ignore"):
                for copy in master.copies:
                    copy.replay(candidate)
                if master.meets_constraints(candidate) and self._coarse.are_met_near(candidate):
                    return self._keep_if_better(candidate)
        return False

    def _keep_if_better(self, point: Array) -> bool:
        value = self.master.objective_at(point)
        if not self.value < value < np.inf:
            return False
        self.point, self.value = point, value
        self.report()
        return True

    def is_improved_by(self, value: float) -> bool:
        """Whether a value is better by enough to be worth a replay."""
        return self.point is None or value > self.value + self.gap.at(self.value) / 1000

    def has_gained_on(self, value: float) -> bool:
        """Whether the best point beats an earlier value by enough to be worth more such work."""
        return self.point is not None and self.value > value + self.gap.at(self.value) / 20

    def prove(self, method: str, bound: float) -> None:
        """Record a method's upper bound, in place of its earlier one."""
        self._bounds[method] = bound
        self.report()

    def bound_by(self, method: str) -> float:
        return self._bounds.get(method, np.inf)

    def report(self, solver_bound: float = np.inf) -> None:
        self._report(self.value, min(self.bound, solver_bound))

    def is_refuted(self, bound: float) -> bool:
        """Whether the best point lies beyond a bound by more than tolerances explain."""
        if self.point is None:
            return False
        constant = self.master.model.constant
        is_beyond = contradicts(self.value - constant, bound - constant)
        return is_beyond and self.value - bound > self.gap.at(self.value) / 10

    @property
    def method(self) -> str:
        """What gave the best bound that still stands. It is empty if there is none."""
        standing = [name for name, bound in self._bounds.items() if not self.is_refuted(bound)]
        return min(standing, key=self._bounds.__getitem__, default="")

    @property
    def bound(self) -> float:
        return max(self.bound_by(self.method), self.value)

    @property
    def is_settled(self) -> bool:
        """Whether the gap is closed, or the problem is proven to have no point."""
        return self.bound == -np.inf or self.gap.is_closed(self.value, self.bound)
