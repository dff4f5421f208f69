"""The one driver: the searches of all the boxes of a question, taking turns."""

import contextlib
import itertools
from collections import deque
from collections.abc import Generator, Sequence

import numpy as np

from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.records import current_record
from ncet_dsl.search import tuning
from ncet_dsl.search.branching import INPUT_SPLITTING
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.portfolio import CROWN
from ncet_dsl.search.progress import Report
from ncet_dsl.search.results import TIMED_OUT
from ncet_dsl.search.root_bounds import SharedRoots
from ncet_dsl.search.screening import are_negative, screen
from ncet_dsl.search.search import Search


class Driver:
    """Maximises over the union of some problems of one program, which share one threshold.

    Attributes:
        stage: The name of the latest step, or "property" before any.
        prover: The name of the latest step that could lower the bound.
    """

    def __init__(
        self,
        incumbents: Sequence[Incumbent],
        options: SearchOptions,
        roots: SharedRoots | None = None,
    ) -> None:
        self._options, self._roots = options, roots or SharedRoots()
        self._limits = dict.fromkeys(incumbents, np.inf)
        self._searches: dict[Incumbent, Search] = {}
        self._best = incumbents[0] if incumbents else None
        self._settled_bound, self._cutoff = -np.inf, -np.inf
        self.stage, self.prover = "property", ""
        self._deadline, self._steps = NEVER, self._turns()

    @property
    def best(self) -> Incumbent | None:
        """The incumbent with the best point."""
        return self._best

    @property
    def bound(self) -> float:
        """A proven upper bound of the objective."""
        return max([self._settled_bound, *map(self._bound_of, self._limits)])

    @property
    def is_settled(self) -> bool:
        """Whether it is proven that nothing reaches the threshold."""
        return not self._limits

    @property
    def is_over(self) -> bool:
        """Whether more time would change nothing."""
        if self._best is not None and self._best.satisfied:
            return True
        return len(self._searches) == len(self._limits) and all(
            s.is_over for s in self._searches.values()
        )

    @property
    def reason(self) -> str:
        """Why the search is not settled."""
        obstacles = [search.portfolio.obstacle for search in self._searches.values()]
        obstacles += [""] * (len(obstacles) < len(self._limits))
        return "; ".join(dict.fromkeys(obstacle or TIMED_OUT for obstacle in obstacles))

    @property
    def refusal(self) -> Exception | None:
        """Why the problem's numbers are unfit for a solver, if nothing else was left to try."""
        portfolios = (search.portfolio for search in self._searches.values())
        return next((p.refusal for p in portfolios if p.obstacle and p.refusal), None)

    def raise_cutoff(self, value: float) -> None:
        """Stop looking for what does not beat a value that was attained elsewhere."""
        self._cutoff = max(self._cutoff, value)

    def advance(
        self, deadline: Deadline, pause: Deadline | None = None, report: Report | None = None
    ) -> None:
        """Search until it is over or time is up. After `pause`, a later call can go on."""
        self._deadline = deadline
        with np.errstate(all="ignore"):
            while not (self.is_over or deadline.expired or (pause and pause.expired)):
                start = deadline.now
                if next(self._steps, None) is None:
                    return
                current_record().count_turn(self.stage, deadline.now - start)
                if report is not None and self._best is not None:
                    report(self._best.value, self.bound)

    def close(self) -> None:
        """End the searches, and free their memory at once."""
        self._steps.close()
        for search in self._searches.values():
            search.portfolio.close()

    def _bound_of(self, incumbent: Incumbent) -> float:
        search = self._searches.get(incumbent)
        return min(self._limits[incumbent], np.inf if search is None else search.bound)

    def _turns(self) -> Generator[str, None, None]:
        """Every problem gets the cheap stages before any gets a long search."""
        if len(self._limits) > 1:
            # Each search meets a fault again on its own, and reports it.
            with contextlib.suppress(Exception):
                self._screen()
            yield self.stage
        for incumbent in list(self._limits):
            while self._has_work(incumbent) and not self._has_first_bounds(incumbent):
                yield self._step(incumbent)
        waiting, active = deque(self._limits), deque[Incumbent]()
        while waiting or active:
            queue = waiting if waiting and len(active) < tuning.SEARCHES_AT_ONCE else active
            if self._has_work(incumbent := queue.popleft()):
                yield self._step(incumbent)
                active.append(incumbent)

    def _has_work(self, incumbent: Incumbent) -> bool:
        search = self._searches.get(incumbent)
        return incumbent in self._limits and not (search and search.is_over)

    def _has_first_bounds(self, incumbent: Incumbent) -> bool:
        return incumbent in self._searches and self._searches[incumbent].portfolio.stage == CROWN

    def _screen(self) -> None:
        deadline, start = self._deadline, self._deadline.now
        limits = screen([incumbent.problem for incumbent in self._limits], deadline)
        self.stage = self.prover = CROWN
        self._limits = dict(zip(self._limits, limits.tolist(), strict=True))
        for incumbent, limit in list(self._limits.items()):
            if incumbent.is_settled_by(limit):
                self._settle(incumbent)
        small = [
            incumbent
            for incumbent in self._limits
            if incumbent.gap is None
            and np.count_nonzero(incumbent.problem.radius) <= tuning.FEW_INPUTS
        ]
        if len(small) > tuning.MANY_PROBLEMS:
            until = deadline.share(tuning.JOINT_SHARE).within(
                tuning.JOINT_SPLITTING * (deadline.now - start)
            )
            proven = are_negative(
                [incumbent.problem for incumbent in small], self._options.dealer, until
            )
            for incumbent in itertools.compress(small, proven):
                self.stage = self.prover = INPUT_SPLITTING
                self._limits[incumbent] = 0.0
                self._settle(incumbent)

    def _step(self, incumbent: Incumbent) -> str:
        if incumbent not in self._searches:
            self._searches[incumbent] = Search(incumbent, self._options, self._roots)
        search = self._searches[incumbent]
        incumbent.cutoff = self._cutoff
        search.step(self._deadline)
        self.stage, self.prover = search.portfolio.stage, search.portfolio.prover or self.prover
        is_settled, bound = search.is_settled, search.bound
        if incumbent.wants_polish(is_settled, bound):
            search.portfolio.polish(self._deadline)
        if incumbent.satisfied or self._best is None or incumbent.value > self._best.value:
            self._best = incumbent
        if incumbent.gap is not None:
            self.raise_cutoff(incumbent.value)
        if is_settled and not incumbent.satisfied:
            self._limits[incumbent] = min(self._limits[incumbent], bound)
            self._settle(incumbent)
        return self.stage

    def _settle(self, incumbent: Incumbent) -> None:
        self._settled_bound = max(self._settled_bound, self._limits.pop(incumbent))
        if search := self._searches.pop(incumbent, None):
            search.portfolio.close()
