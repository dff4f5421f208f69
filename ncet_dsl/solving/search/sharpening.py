"""ReLU branching that calls on an LP where gradient steps stall.

Near the peak, what is left of a bound is mostly the error in its multipliers, and splitting does
not remove that. The LP only suggests multipliers: the bound is that of a backward pass with them.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array

from ncet_dsl.arrays import Array
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.session import LpSession
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.solving.search.domains import Domains
from ncet_dsl.solving.search.duals import Duals
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.relu_branching import ReluBranching

_STEPS = 12
_STALLED = 0.7
"""A domain has stalled if its split left this much of the way to the threshold."""
_EARNED_BY_A_DOMAIN, _EARNED_BY_A_PROOF = 0.02, 4.0
"""In LPs, so that they stay few where they prove little."""
_MOST_UNITS = 400
_ALONG_A_RAY, _FAR = 1e4, 100.0


class SharpenedBranching(ReluBranching):
    """For a goal of one row. It holds a solver, so it cannot go to workers."""

    def __init__(self, network: FoldedNetwork, bounds: Array) -> None:
        super().__init__(network, bounds, _STEPS)
        self._credit = 0.0

    @cached_property
    def _lp(self) -> "_Triangles":
        return _Triangles(self.network)

    def _sharpened(
        self, domains: Domains, bound: Array, duals: Duals, threshold: float, deadline: float
    ) -> Array:
        self._credit += _EARNED_BY_A_DOMAIN * len(domains) * (self.network.units <= _MOST_UNITS)
        stalled = np.flatnonzero(bound - threshold > _STALLED * (domains.bound - threshold))
        chosen = stalled[np.argsort(bound[stalled])][: int(self._credit)]
        if not len(chosen):
            return bound
        signs = domains.state["signs"][:, chosen]
        chosen, signs = chosen[order := np.lexsort(signs)], signs[:, order]
        found = np.array([self._lp.multipliers(own, threshold, deadline) for own in signs.T]).T
        weights = self.network.weights[:, self.network.inputs :]
        pulls = weights[-1, :, None] + weights[:-1].T @ found
        alpha = np.clip(np.nan_to_num(found / pulls), 0, 1)
        beta = np.maximum(signs * (found - pulls * (signs > 0)), 0)
        problems = self._problems(domains.state["case"][chosen], signs)
        exact = problems.backward(Duals(alpha, beta, duals.mix[:, chosen])).maximum()
        self._credit += _EARNED_BY_A_PROOF * np.count_nonzero(exact < threshold) - len(chosen)
        better = exact < bound[chosen]
        improved = chosen[better]
        duals.alpha[:, improved], duals.beta[:, improved] = alpha[:, better], beta[:, better]
        bound[improved] = exact[better]
        return bound


class _Triangles:
    """The LP over the coordinates, and each unit's parts above and below zero."""

    def __init__(self, network: FoldedNetwork) -> None:
        inputs, units = network.inputs, network.units
        weights, one = csr_array(network.weights[:-1]), eye_array(units)
        tops = np.maximum(np.concatenate([network.upper, -network.lower]), 1e-6)
        chords = [diags_array(1 / ends) for ends in tops.reshape(2, -1)]
        blocks: Any = [[-weights[:, :inputs], one - weights[:, inputs:], -one], [None, *chords]]
        limits = (np.append(network.offset[:-1], np.full(units, end)) for end in (-np.inf, 1))
        lower = np.append(-np.ones(inputs), np.zeros(2 * units))
        upper, rows = np.append(np.ones(inputs), tops), Rows.of(block_array(blocks), *limits)
        self._lp = LpSession.of(SparseModel.continuous(lower, upper, rows), prescaled=True)
        self._objective = np.append(network.weights[-1], np.zeros(units))
        self._scale, self._constant = np.abs(network.weights[-1]).max(), network.offset[-1]
        self._parts, self._chords = inputs + np.arange(2 * units), units + np.arange(units)

    def multipliers(self, signs: Array, threshold: float, deadline: float) -> Array:
        """What a unit more of each unit's argument is worth, in the domain with these signs."""
        lp = self._lp
        lp.deadline = Deadline(deadline)
        # A backward pass has no multiplier for the far end of a split unit, so nor may the LP.
        lp.set_row_limits(self._chords, -np.inf, np.where(signs != 0, np.inf, 1.0))
        lp.set_bounds(self._parts, 0.0, _FAR * np.concatenate([signs >= 0, signs <= 0]))
        cutoff = threshold - self._constant - 1e-4 * self._scale
        found = lp.maximize(self._objective, cutoff=cutoff, prove=False)
        duals = found.duals if found.ray is None else _ALONG_A_RAY * self._scale * found.ray
        return np.nan_to_num(duals[: len(signs)])
