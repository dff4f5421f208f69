"""Tightening the units of a folded network by a little branch and bound on each.

In a deep network the slack of the early layers makes late units look unstable. Splitting those
late units is futile, while a few early splits often show one to be stable for every case at once.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.bounders.folded_units import FoldedUnitBounder
from ncet_dsl.search.branch_and_bound import FixedThreshold, branch_and_bound
from ncet_dsl.search.domains import SignDomains
from ncet_dsl.search.frontier import Frontier


def probe(network: FoldedNetwork, rounds: int, width: int, deadline: Deadline) -> FoldedNetwork:
    """Narrow the units, layer by layer, and drop those that turn out to be stable.

    The end that is nearer to zero sets a relaxation's slack, so it gets `rounds` rounds, each
    of which splits its `width` worst domains. The other end gets one.
    """
    lower, upper = network.lower.copy(), network.upper.copy()
    for layer in network.layers[1:]:
        units = np.arange(layer.start, layer.stop)
        sides = np.where(upper[units] < -lower[units], 1.0, -1.0)
        for effort in (rounds, 1):
            if not len(units) or deadline.expired:
                break
            before = replace(network, lower=lower, upper=upper).with_rows(units, sides, layer.start)
            ends = np.where(sides > 0, upper[units], -lower[units])
            bounder = FoldedUnitBounder(before, ends, lp_help=False)
            beam = _Beam(bounder.root(), effort, width)
            branch_and_bound(bounder, beam, FixedThreshold(0.0), deadline, deadline)
            ends = beam.limits()
            upper[units] = np.where(sides > 0, ends, upper[units])
            lower[units] = np.where(sides > 0, lower[units], -ends)
            units, sides = units[ends > 0], -sides[ends > 0]
    return replace(network, lower=lower, upper=upper).simplified()


class _Beam(Frontier[SignDomains]):
    """In each of a few rounds, the `width` highest domains of every case are due."""

    def __init__(self, root: SignDomains, rounds: int, width: int) -> None:
        self._due, self._waiting = root, [root.take(np.arange(0))]
        self._taken, self._rounds, self._width = 0, rounds - 1, width
        self._stuck = np.zeros(len(root))

    def __len__(self) -> int:
        return len(self._due) - self._taken or (self._rounds > 0) * sum(map(len, self._waiting))

    def pop(self, count: int) -> SignDomains:
        if self._taken == len(self._due):
            self._start_round()
        members = np.arange(self._taken, min(self._taken + count, len(self._due)))
        self._taken += len(members)
        return self._due.take(members)

    def _start_round(self) -> None:
        domains = SignDomains.join(self._waiting)
        order = np.lexsort((-domains.bound, domains.case))
        cases = domains.case[order]
        is_due = np.arange(len(order)) - np.searchsorted(cases, cases) < self._width
        self._due, self._waiting = domains.take(order[is_due]), [domains.take(order[~is_due])]
        self._taken, self._rounds = 0, self._rounds - 1

    def push(self, domains: SignDomains) -> None:
        self._waiting.append(domains)

    def give_up(self, domains: SignDomains) -> None:
        np.maximum.at(self._stuck, domains.case, domains.bound)

    def limits(self) -> Array:
        """An upper bound of each case. It is zero where the case is proven negative."""
        for domains in (*self._waiting, self._due.take(np.arange(self._taken, len(self._due)))):
            self.give_up(domains)
        return self._stuck
