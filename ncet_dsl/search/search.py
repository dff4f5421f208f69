"""The search of one problem: on its reduced form while that can succeed, and then as it is."""

import numpy as np

from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.portfolio import Portfolio
from ncet_dsl.search.reductions.final_curves import strip_final_curves
from ncet_dsl.search.reductions.reduction import ReducedIncumbent, Reduction
from ncet_dsl.search.reductions.unused_steps import drop_unused_steps
from ncet_dsl.search.root_bounds import SharedRoots


class Search:
    """Looks for better points, and for a proof that none reaches the incumbent's threshold.

    Attributes:
        portfolio: The schedule that is running.
    """

    def __init__(self, incumbent: Incumbent, options: SearchOptions, roots: SharedRoots) -> None:
        self.incumbent, self._options, self._roots = incumbent, options, roots
        reductions, self._earlier_bound = _reductions(incumbent), np.inf
        self._reduced = ReducedIncumbent(incumbent, reductions) if reductions else None
        self.portfolio = Portfolio(self._reduced or incumbent, options, roots)

    @property
    def bound(self) -> float:
        """A proven upper bound of the objective."""
        if self._reduced is None:
            bound = min(self.portfolio.bound, self._earlier_bound)
            return -np.inf if bound <= self.incumbent.floor else bound
        restored = self._reduced.restore(self.portfolio.bound)
        return min(restored, self.incumbent.threshold) if self.is_settled else restored

    @property
    def is_settled(self) -> bool:
        """Whether it is proven that nothing reaches the threshold."""
        return self.portfolio.is_settled

    @property
    def is_over(self) -> bool:
        return self.incumbent.satisfied or self.is_settled or bool(self.portfolio.obstacle)

    def step(self, deadline: Deadline) -> None:
        """Do the next piece of work."""
        self.portfolio.step(deadline)
        reduced = self._reduced
        if reduced is None or self.is_settled:
            return
        if reduced.is_past_threshold:
            self.portfolio.polish(deadline)
        if reduced.is_past_threshold or (self.portfolio.obstacle and not reduced.satisfied):
            self._earlier_bound, self._reduced = self.bound, None
            self.portfolio.close()
            self.incumbent.offer(reduced.point[None])
            self.portfolio = Portfolio(self.incumbent, self._options, self._roots)


def _reductions(incumbent: Incumbent) -> list[Reduction]:
    with np.errstate(all="ignore"):
        first = drop_unused_steps(incumbent.problem)
        problem = incumbent.problem if first is None else first.problem
        second = strip_final_curves(problem, is_decision=incumbent.gap is None)
    return [reduction for reduction in (first, second) if reduction is not None]
