"""ReLU branching that takes turns with shrinking the network on which it branches."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.solving.search.domains import Brancher
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.methods import Branching, Method, share_of_time
from ncet_dsl.solving.search.monotone import on_best_face
from ncet_dsl.solving.search.probing import probe
from ncet_dsl.solving.search.relu_branching import ReluBranching
from ncet_dsl.solving.search.tightening import bound_folded_cases, tighten

_SHARE_PER_GAIN, _LEAST_SHARE, _MOST_SHARE = 12.0, 0.15, 4.0
_WORTH_A_RESTART = 0.04


class ShrinkingAndBranching(Method):
    """Shrinking gets time in proportion to what it last gained. The threshold must be zero."""

    def __init__(
        self,
        network: FoldedNetwork,
        bounds: Array,
        branching: Callable[[Callable[[float], Brancher]], Branching],
    ) -> None:
        super().__init__("relu branching", 1.0)
        self._network, self._bounds, self._new_branching = network, bounds, branching
        self._shrink_seconds = self._shrink_due = self._branch_seconds = 0.0
        self._shrink_share, self._deadline = 1.0, np.inf
        self._rounds = 0
        self._restart()

    @property
    def bound(self) -> float:
        return min(self._root_bound, self._branching.bound)

    @property
    def _root_bound(self) -> float:
        return float(self._bounds.max(initial=-np.inf))

    def run(self, until: float, deadline: float) -> None:
        start = time.monotonic()
        if self._shrink_due <= self._branch_seconds:
            self._shrink(share_of_time(0.6, deadline))
            return
        due = start + self._shrink_due - self._branch_seconds
        self._branching.run(min(until, due), deadline)
        self._branching.spent += (seconds := time.monotonic() - start)
        self._branch_seconds += seconds
        self.obstacle = self._branching.obstacle

    def _restart(self) -> None:
        network, bounds = self._network, self._bounds
        self._branching = self._new_branching(lambda _: ReluBranching(network, bounds))
        self._bound_at_restart = self._root_bound

    def _shrink(self, deadline: float) -> None:
        start, before, self._deadline = time.monotonic(), self._root_bound, deadline
        self._shrink_once()
        seconds = time.monotonic() - start
        self._shrink_seconds += seconds
        earned = max(_SHARE_PER_GAIN * _gain(before, self._root_bound), self._shrink_share / 3)
        self._shrink_share = min(max(earned, _LEAST_SHARE), _MOST_SHARE)
        self._shrink_due = (self._shrink_seconds + seconds) / self._shrink_share
        gain = _gain(self._bound_at_restart, self._root_bound)
        if gain * self._shrink_seconds >= _WORTH_A_RESTART * self._branching.spent:
            self._restart()

    def _shrink_once(self) -> None:
        start, effort = time.monotonic(), self._rounds
        if effort:
            self._adopt(probe(self._network, 3 * effort, 1 << effort, self._deadline))
        else:
            self._adopt(tighten(self._network, 5, self._deadline))
        self._try_faces((0.2 if effort else 1.5) * (time.monotonic() - start))
        self._rounds += 1

    def _adopt(self, network: FoldedNetwork) -> None:
        self._network = network
        self._drop_proven(np.fmin(self._bounds, bound_folded_cases(network, self._deadline)))

    def _drop_proven(self, bounds: Array) -> None:
        kept = ~(bounds < 0)
        self._network = replace(self._network, cases=self._network.cases[kept])
        self._bounds = bounds[kept]

    def _try_faces(self, seconds: float) -> None:
        """Fix the inputs in which a case is monotone, from the easiest case until one resists."""
        deadline = min(time.monotonic() + seconds, self._deadline)
        while len(self._bounds) and time.monotonic() < deadline:
            network, case = self._network, self._bounds.argmin()
            if len(row := np.unique(network.cases[case])) > 1:
                return
            alone = network.with_goal(network.units + row, np.ones(1), network.units)
            face = on_best_face(alone, deadline)
            bounds = self._bounds.copy()
            bounds[case] = np.fmin(bounds[case], bound_folded_cases(face, self._deadline)[0])
            if len(bounds) == 1:
                self._network = face
            self._drop_proven(bounds)
            if not bounds[case] < 0:
                return


def _gain(before: float, after: float) -> float:
    """The share of a positive bound that is gone."""
    return 1 - max(after, 0) / before if 0 < before < np.inf else 0.0
