"""The one schedule of a search: the cheap stages in order, and then complete methods in turns."""

from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.folded.monotone import on_best_face
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.folded.tightening import bound_cases
from ncet_dsl.errors import NCETError
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.attacks.lp_local_search import (
    ActivationPatternSearch,
    LpLocalSearch,
    TrustRegionSearch,
)
from ncet_dsl.search.attacks.pgd import ATTACK, PgdAttack, SmoothedAttack
from ncet_dsl.search.entrants import Entrants, SearchOptions
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.method import Method, OpenCases, failure
from ncet_dsl.search.race import Race
from ncet_dsl.search.root_bounds import RootBounds, SharedRoots

CROWN, ALPHA_CROWN = "crown", "alpha-crown"


class Portfolio:
    """Raises the incumbent and lowers the bound of one problem, a step at a time.

    Attributes:
        stage: The name of the latest step.
        prover: The name of the latest step that could lower the bound.
        obstacle: Why no complete method is left, once that is so.
        refusal: The error that stands for that obstacle, if the problem's numbers are at fault.
    """

    def __init__(self, incumbent: Incumbent, options: SearchOptions, roots: SharedRoots) -> None:
        self.incumbent, self._options, self._roots = incumbent, options, roots
        self.stage = self.prover = self.obstacle = ""
        self.refusal: NCETError | None = None
        # The problem, its network and its limits cover only the cases that are still open.
        self._problem = incumbent.problem
        self._network: FoldedNetwork | None = None
        self._limits, self._settled_bound = np.full(len(self._problem.cases), np.inf), -np.inf
        self._is_open = np.ones(len(self._limits), dtype=bool)
        self._race, self._racing = Race([], [], []), np.arange(0)
        self._pgd = PgdAttack(incumbent, tuning.PGD_SHARE)
        self._local_search: LpLocalSearch | None = None
        self._deadline, self._steps = NEVER, self._schedule()

    @property
    def bound(self) -> float:
        """A proven upper bound of the objective."""
        return float(self._current_limits().max(initial=self._settled_bound))

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left that could reach the threshold."""
        is_open = self._is_open & ~self.incumbent.is_settled_by(self._limits)
        is_open[self._racing] &= not self._race_is_won
        return not is_open.any()

    def step(self, deadline: Deadline) -> None:
        """Do the next piece of work. An exception in it becomes the obstacle."""
        self._deadline = deadline
        try:
            with np.errstate(all="ignore"):  # an overflow gives a bound that proves nothing
                self.stage = next(self._steps)
        except Exception as error:
            self.obstacle = failure(error)
        self.prover = self.prover if self.stage == ATTACK else self.stage

    def polish(self, deadline: Deadline) -> None:
        """Move the incumbent from near a peak onto it."""
        with np.errstate(all="ignore"):
            if self._local_search is None or self.incumbent.satisfied:
                self._pgd.polish(deadline)
            elif not self._local_search.is_at_peak:
                self._local_search.run(deadline.within(0.0), deadline)

    def close(self) -> None:
        """End the search. Its schedule refers back to it, which would keep its arrays in memory."""
        self._steps.close()

    def _share(self, share: float) -> Deadline:
        """A share of what is left. The deadline is that of the step that is running."""
        return self._deadline.share(share)

    def _schedule(self) -> Generator[str, None, None]:
        best, share, start = self.incumbent, self._share, self._deadline.now
        if best.gap is None or self._problem.size > tuning.LARGE_PROBLEM:
            self._pgd.run(NEVER, share(tuning.FIRST_ATTACK_SHARE))
            yield ATTACK
        # The first bounds may take all the time: no later stage could do without them.
        root = self._roots.of(self._problem, self._deadline)
        if best.gap is not None and self._problem.is_constrained:
            best.floor = root.floor(self._problem)
        if root.is_dear(self._problem):
            self._narrow(root.short_limits(self._problem))
            yield CROWN
        self._narrow(root.limits(self._problem, self._deadline))
        yield CROWN
        if self._options.dealer is not None and self._problem.size < tuning.LEAST_FORWARD_SIZE:
            self._options.dealer.wake()  # a problem so small has no use for threads meanwhile
        self._network = root.fold(self._problem, share(tuning.FOLDING_SHARE))
        attacks = yield from (
            self._on_program(root, start) if self._network is None else self._on_folded()
        )
        yield from self._races(root, [attack for attack in attacks if attack.share])

    def _on_program(self, root: RootBounds, start: float) -> Generator[str, None, list[Method]]:
        best, share = self.incumbent, self._share
        self._pgd.run(NEVER, share(tuning.SECOND_ATTACK_SHARE))
        yield ATTACK
        self._optimise_slopes(root)
        yield ALPHA_CROWN
        if root.can_optimise(share(tuning.SLOPES_SHARE)):
            yield from self._trial(
                root, share(tuning.TRIAL_SHARE).within(self._deadline.now - start)
            )
            root.optimise(share(tuning.SLOPES_SHARE))
            self._optimise_slopes(root)
            yield ALPHA_CROWN
        if self._problem.cases.width == 1:
            return [self._pgd]
        self._local_search = TrustRegionSearch(best, tuning.LOCAL_SEARCH_SHARE)
        return [self._pgd, self._local_search]

    def _trial(self, root: RootBounds, until: Deadline) -> Iterator[str]:
        """Branch for a while. A few splits often do what dearer bounds would take long for."""
        cases = np.arange(len(self._limits))
        if self._options.method == "milp" or len(cases) > self._group_size:
            return
        options = SearchOptions("branching")
        entrants = Entrants(self._open_cases(root, cases), self.incumbent, options)
        self._race, self._racing = Race(entrants.favourites, [], []), cases
        while not (self._race_is_won or self._race.is_over or until.expired):
            yield self._race.take_turn(self._deadline).name
        self._end_race()

    def _optimise_slopes(self, root: RootBounds) -> None:
        until = self._share(tuning.SLOPES_SHARE)
        self._narrow(root.optimised_limits(self._problem, self.incumbent.threshold, until))

    def _on_folded(self) -> Generator[str, None, list[Method]]:
        best, share = self.incumbent, self._share
        assert self._network is not None
        if best.gap is not None and len(self._problem.offset) == 1:
            self._network = on_best_face(self._network, share(tuning.FIXING_SHARE))
        steps = tuning.CASE_STEPS if best.gap is None else 1
        limits, points = bound_cases(self._network, steps, self._deadline)
        best.offer(self._network.best_points(points))
        if best.satisfied:
            yield ATTACK
        self._narrow(limits)
        network = self._network
        if network.units and network.inputs:
            self._local_search = ActivationPatternSearch(network, best, tuning.LOCAL_SEARCH_SHARE)
        yield ALPHA_CROWN if steps > 1 else CROWN
        if network.region is not None or self._local_search is None:
            return [self._pgd, *filter(None, [self._local_search])]
        smoothed = SmoothedAttack(network, best, tuning.SMOOTHED_SHARE)
        if best.gap is None:
            self._local_search.share = tuning.DECISION_LOCAL_SEARCH_SHARE
            if network.inputs > tuning.SOME_INPUTS and smoothed.share:
                smoothed.run(NEVER, share(tuning.SECOND_ATTACK_SHARE))
                yield ATTACK
        if not self._problem.is_constrained:
            self._pgd.share = tuning.PGD_BESIDE_SMOOTHED_SHARE
        return [smoothed, self._pgd, self._local_search]

    def _races(self, root: RootBounds, attacks: list[Method]) -> Iterator[str]:
        """Settle one group of cases after another, from those with the highest bounds."""
        order, obstacles = np.argsort(-self._limits, kind="stable"), list[str]()
        for first in range(0, len(order), self._group_size):
            group = np.sort(order[first : first + self._group_size])
            entrants = Entrants(self._open_cases(root, group), self.incumbent, self._options)
            self._race, self._racing = Race(entrants.favourites, entrants.outsiders, attacks), group
            while not (self._race_is_won or self._race.is_over):
                method = self._race.take_turn(self._deadline)
                entrants.retire_if_blurred(method)
                yield method.name
            if not self._race_is_won:
                obstacles += [f"{m.name}: {m.obstacle}" for m in self._race.provers]
                self.refusal = next((m.refusal for m in self._race.provers if m.refusal), None)
            self._end_race()
        self.obstacle = "; ".join(dict.fromkeys(obstacles)) or "no complete method applies"
        yield self.stage

    def _end_race(self) -> None:
        """Keep what it has proven, and free its trees."""
        self._limits = self._current_limits()
        self._is_open[self._racing] &= not self._race_is_won
        self._race, self._racing = Race([], [], []), np.arange(0)

    @property
    def _group_size(self) -> int:
        return int(np.clip(tuning.GROUP_ROWS // self._problem.cases.width, 1, tuning.GROUP_CASES))

    def _open_cases(self, root: RootBounds, group: IndexArray) -> OpenCases:
        network = self._network
        if network is not None and len(group) < len(self._limits):
            network = network.only(group)
        return OpenCases(self._problem.only(group), self._limits[group], root.slots, network)

    @property
    def _race_is_won(self) -> bool:
        return any(self.incumbent.is_settled_by(method.bound) for method in self._race.provers)

    def _current_limits(self) -> Array:
        raced = min((max(m.bound, m.level) for m in self._race.provers), default=np.inf)
        limits = self._limits.copy()
        limits[self._racing] = np.fmin(limits[self._racing], raced)
        return limits

    def _narrow(self, limits: Array) -> None:
        """Take in new upper bounds of the open cases, and drop the cases that they settle."""
        limits = np.fmin(self._limits, limits)
        is_settled = self.incumbent.is_settled_by(limits)
        self._settled_bound = limits[is_settled].max(initial=self._settled_bound)
        kept = np.flatnonzero(~is_settled)
        self._limits, self._is_open = limits[kept], self._is_open[kept]
        if 0 < len(kept) < len(limits):
            self._problem = self._pgd.problem = self._problem.only(kept)
            if self._network is not None:
                self._network = replace(self._network, cases=self._network.cases.take(kept))
