"""Tightening units by a little branch and bound on each, past what any single relaxation gives.

In a deep network the slack of the early layers makes late units look undecided. Splitting those
late units is futile, while a few early splits often show one to be stable for every case at once.
"""

import time
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.domains import Domains
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.relu_branching import ReluBranching


def probe(network: FoldedNetwork, rounds: int, width: int, deadline: float) -> FoldedNetwork:
    """Narrow the units, layer by layer, and drop those that turn out to be stable.

    The end that is nearer to zero sets a relaxation's slack, so it gets `rounds` rounds, each
    of which splits its `width` worst domains. The other end gets one.
    """
    lower, upper = network.lower.copy(), network.upper.copy()
    for layer in network.layers[1:]:
        units = np.arange(layer.start, layer.stop)
        sides = np.where(upper[units] < -lower[units], 1.0, -1.0)
        for effort in (rounds, 1):
            if not len(units) or time.monotonic() >= deadline:
                break
            known = replace(network, lower=lower, upper=upper)
            ends = np.where(sides > 0, upper[units], -lower[units])
            brancher = ReluBranching(known.with_goal(units, sides, layer.start), ends)
            ends = _branched(brancher, effort, width, deadline)
            upper[units] = np.where(sides > 0, ends, upper[units])
            lower[units] = np.where(sides > 0, lower[units], -ends)
            units, sides = units[ends > 0], -sides[ends > 0]
    return replace(network, lower=lower, upper=upper).simplified()


def _branched(brancher: ReluBranching, rounds: int, width: int, deadline: float) -> Array:
    """A limit on each case. It is zero where the case is proven negative."""
    domains, stuck = brancher.root(), np.zeros(len(brancher.bounds))
    for _ in range(rounds):
        chosen = _ranks(domains) < width
        parts, due = [domains.take(~chosen)], np.flatnonzero(chosen)
        for first in range(0, len(due), brancher.batch):
            batch = domains.take(due[first : first + brancher.batch])
            if time.monotonic() >= deadline:
                parts.append(batch)
                continue
            expansion = brancher.expand(batch, 0.0, deadline)
            parts.append(expansion.children)
            np.maximum.at(stuck, batch.state["case"], np.minimum(batch.bound, expansion.stuck))
        if not len(domains := Domains.join(parts)):
            break
    np.maximum.at(stuck, domains.state["case"], domains.bound)
    return stuck


def _ranks(domains: Domains) -> IndexArray:
    """Each domain's place among those of its case, from the highest bound."""
    order = np.lexsort((-domains.bound, domains.state["case"]))
    cases = domains.state["case"][order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(cases, cases)
    return ranks
