"""The best point that a search has found, and the threshold that follows from it."""

from abc import ABC, abstractmethod

import numpy as np

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.search import tuning
from ncet_dsl.search.attacks.feasibility import restored
from ncet_dsl.search.problem import Problem


class Incumbent(ABC):
    """The best feasible point so far, and what a part of the input set must promise to matter.

    Attributes:
        value: The objective at `point`, or minus infinity while no feasible point is known.
        attempt: The best of the points that were last tried, even if it was no improvement.
        cutoff: A value that was attained elsewhere, such as in another box of the same question.
        floor: Proven to be below the objective. A part whose bound is no higher is infeasible.
        resolution: The relative rounding that a point must survive and still be feasible.
    """

    resolution = 2.0**-46

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.point: Array = problem.lower / 2 + problem.upper / 2
        self.attempt = self.point
        self.value = self.cutoff = self.floor = -np.inf

    @property
    def gap(self) -> Gap | None:
        """How near a bound must come to the value. None when the threshold is fixed at zero."""
        return None

    @property
    @abstractmethod
    def threshold(self) -> float:
        """The search may stop wherever the objective is proven below this. It never falls."""

    @property
    def satisfied(self) -> bool:
        """Whether the point ends the search."""
        return False

    def is_settled_by(self, bounds: Array | float) -> BoolArray:
        """Which upper bounds leave nothing of interest."""
        return np.asarray((bounds < self.threshold) | (bounds == -np.inf))

    def wants_polish(self, is_settled: bool, bound: float) -> bool:
        """Whether the point, which is about to be reported, should be improved once more."""
        has_room = bound - self.value > tuning.POLISH_ROOM * abs(self.value)
        return is_settled and self.gap is not None and has_room

    def offer(self, points: Array) -> None:
        """Try a batch of flat inputs, after moving them into the feasible set."""
        problem = self.problem
        chunk = max(1, tuning.OFFERED_ELEMENTS // problem.size)
        for first in range(0, len(points), chunk):
            batch = problem.region.project(points[first : first + chunk], self.resolution)
            rows = problem.evaluate(batch)
            self.consider(batch, problem.scores(batch, rows))
            if problem.cases.has_constraints and not self.satisfied:
                self._offer_restored(batch, rows)

    def _offer_restored(self, points: Array, rows: Array) -> None:
        """Of the points that would be improvements, repair the best and the nearest to feasible."""
        problem = self.problem
        objectives = problem.cases.values(rows, penalty=0.0)
        violations = objectives - problem.cases.values(rows, penalty=1.0)
        cases, members = np.nonzero(
            (objectives > self.value) & np.isfinite(objectives + violations)
        )
        if len(members):
            objectives, violations = objectives[cases, members], violations[cases, members]
            merits = objectives - tuning.REPAIR_PENALTY * violations
            chosen = np.unique([merits.argmax(), violations.argmin()])
            moved = restored(problem, points[members[chosen]], cases[chosen], self.resolution)
            self.consider(moved, problem.scores(moved, problem.evaluate(moved)))

    def consider(self, points: Array, scores: Array) -> None:
        """Keep the best of points whose scores are known."""
        best = np.where(np.isnan(scores), -np.inf, scores).argmax()
        self.attempt = points[best].copy()
        if scores[best] > self.value:
            self.point, self.value = self.attempt, float(scores[best])


class Maximum(Incumbent):
    """Parts of the input set that cannot beat the best point by the gap are of no interest."""

    def __init__(self, problem: Problem, gap: Gap) -> None:
        super().__init__(problem)
        self._gap = gap

    @property
    def gap(self) -> Gap:
        return self._gap

    @property
    def threshold(self) -> float:
        best = max(self.value, self.cutoff)
        if not np.isfinite(best):
            return self.floor
        return max(best + tuning.GAP_USED * self._gap.at(best), self.floor)

    def is_settled_by(self, bounds: Array | float) -> BoolArray:
        if not np.isfinite(max(self.value, self.cutoff)):
            return super().is_settled_by(bounds)
        return np.asarray(bounds <= self.threshold)
