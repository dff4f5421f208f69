"""What a reduction is, and the incumbent of a reduced problem."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.search import tuning
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.problem import Problem


class Reduction:
    """A rewritten problem. Unless a subclass says otherwise, the objective keeps its values.

    Wherever the original reaches a threshold, the rewritten one reaches `threshold` of it. So a
    proof carries over as it is, and a point must be tried on the original.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def threshold(self, original: float) -> float:
        """The threshold of the rewritten problem."""
        return original

    def restore(self, bound: float) -> float:
        """An upper bound of the original objective, from one of the rewritten objective."""
        return bound


class ReducedIncumbent(Incumbent):
    """The best point of the last of a chain of reductions. It passes its finds to the original."""

    def __init__(self, original: Incumbent, reductions: list[Reduction]) -> None:
        super().__init__(reductions[-1].problem)
        self._original, self._reductions = original, reductions
        self._thresholds, self.resolution = (np.nan, np.nan), original.resolution

    @property
    def threshold(self) -> float:
        if (original := self._original.threshold) != self._thresholds[0]:
            reduced = original
            for reduction in self._reductions:
                reduced = reduction.threshold(reduced)
            self._thresholds = original, reduced
        return max(self._thresholds[1], self.floor)

    @property
    def gap(self) -> Gap | None:
        if self._original.gap is None:
            return None
        room = (self.threshold - self.value) / tuning.GAP_USED
        return Gap(0.0, room) if 0 < room < np.inf else self._original.gap

    @property
    def satisfied(self) -> bool:
        return self._original.satisfied

    @property
    def is_past_threshold(self) -> bool:
        """Whether a point reaches this threshold and not the original's, so no proof can follow."""
        return self.value >= self.threshold and self.value > -np.inf and not self.satisfied

    def restore(self, bound: float) -> float:
        """An upper bound of the original objective."""
        for reduction in reversed(self._reductions):
            bound = reduction.restore(bound)
        return bound

    def consider(self, points: Array, scores: Array) -> None:
        before = self.value
        super().consider(points, scores)
        if self.value > before and (self.value >= 0 or self._original.gap is not None):
            self._original.offer(self.point[None])
