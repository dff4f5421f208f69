"""ReLU branching that takes turns with shrinking the folded network on which it branches."""

from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.folded.monotone import on_best_face
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.folded.tightening import bound_cases, tighten
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.folded_units import FoldedUnitBounder
from ncet_dsl.search.branching import UNIT_BRANCHING, Branching
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.method import Method
from ncet_dsl.search.probing import probe
from ncet_dsl.search.workers.dealer import Dealer


class PresolvedBranching(Method):
    """Presolve tightens and probes the units, and fixes monotone inputs.

    It gets time in proportion to what it last gained, and less as the tree gains by itself. The
    tree starts again once presolve's gain is worth the work that would be lost.
    """

    def __init__(
        self, network: FoldedNetwork, limits: Array, incumbent: Incumbent, dealer: Dealer | None
    ) -> None:
        super().__init__(UNIT_BRANCHING, 1.0)
        self._network, self._limits, self._incumbent, self._dealer = (
            network,
            limits,
            incumbent,
            dealer,
        )
        self._presolve_seconds = self._last_round = self._branch_seconds = 0.0
        self._presolve_share, self._rounds = 1.0, 0
        self._restart()

    @property
    def _root_bound(self) -> float:
        return float(self._limits.max(initial=-np.inf))

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        start, wait = deadline.now, self._seconds_until_presolve
        if wait <= 0:
            longest = tuning.ROUND_GROWTH * self._last_round if self._rounds > 1 else np.inf
            self._presolve(deadline.share(tuning.PRESOLVE_SHARE).within(longest))
        else:
            self._tree.run(turn.within(max(wait, tuning.LEAST_TREE_SECONDS)), deadline)
            self._tree.spent += (seconds := deadline.now - start)
            self._branch_seconds += seconds
            self.obstacle = self._tree.obstacle
        self.bound = min(self.bound, self._root_bound, self._tree.bound)
        self.level = self._incumbent.threshold

    @property
    def _seconds_until_presolve(self) -> float:
        if self._rounds >= tuning.PRESOLVE_ROUNDS:
            return np.inf
        left = 1 - self._gain(self._bound_at_restart, min(self._tree.bound, self._bound_at_restart))
        share = max(self._presolve_share * left, tuning.PRESOLVE_SHARES[0])
        return float((self._presolve_seconds + self._last_round) / share - self._branch_seconds)

    def _restart(self) -> None:
        make = partial(FoldedUnitBounder, self._network, self._limits, lp_help=True)
        self._tree = Branching(UNIT_BRANCHING, make, self._incumbent, self._dealer)
        self._bound_at_restart = self._root_bound

    def _presolve(self, deadline: Deadline) -> None:
        start, before, effort = deadline.now, self._root_bound, self._rounds
        if effort:
            self._network = probe(self._network, tuning.PROBE_DEPTH * effort, 1 << effort, deadline)
        else:
            self._network = tighten(self._network, tuning.TIGHTENING_STEPS, deadline)
        self._drop_settled(bound_cases(self._network, tuning.CASE_STEPS, deadline)[0])
        share = tuning.LATER_FIXING_SHARE if effort else tuning.FIRST_FIXING_SHARE
        self._fix_inputs(deadline.within(share * (deadline.now - start)), deadline)
        self._rounds, seconds = effort + 1, deadline.now - start
        self._presolve_seconds, self._last_round = self._presolve_seconds + seconds, seconds
        earned = max(
            tuning.SHARE_PER_GAIN * self._gain(before, self._root_bound), self._presolve_share / 3
        )
        self._presolve_share = float(np.clip(earned, *tuning.PRESOLVE_SHARES))
        worth = self._gain(self._bound_at_restart, self._root_bound) * self._presolve_seconds
        if worth >= tuning.RESTART_COST * self._tree.spent:
            self._restart()

    def _drop_settled(self, limits: Array) -> None:
        limits = np.fmin(self._limits, limits)
        kept = np.flatnonzero(~(limits < self._incumbent.threshold))
        self._network = replace(self._network, cases=self._network.cases.take(kept))
        self._limits = limits[kept]

    def _fix_inputs(self, turn: Deadline, deadline: Deadline) -> None:
        """Fix the inputs in which a case is monotone, from the easiest case until one resists."""
        while (count := len(self._limits)) and not turn.expired:
            network, case = self._network, self._limits.argmin()
            if len(row := np.unique(network.cases.rows[:, case])) > 1:
                return
            face = on_best_face(
                network.with_rows(network.units + row, np.ones(1), network.units), turn
            )
            limits = np.full(count, np.inf)
            (limits[case],), point = bound_cases(face, tuning.CASE_STEPS, deadline)
            self._incumbent.offer(face.points(point))
            if count == 1:
                self._network = face
            self._drop_settled(limits)
            if len(self._limits) == count:
                return

    def _gain(self, before: float, after: float) -> float:
        """The share of the way from an earlier bound to the threshold that has been gone."""
        threshold = self._incumbent.threshold
        if not 0 < before - threshold < np.inf:
            return 0.0
        return 1 - max(after - threshold, 0) / (before - threshold)
