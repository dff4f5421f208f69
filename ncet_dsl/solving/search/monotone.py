"""Fixing the inputs in which a goal is monotone.

If the goal never falls as an input rises, whichever ReLUs are on, its maximum is attained with that
input at its upper end. Fixing it narrows every unit, more units become stable, and more inputs turn
out to be monotone. On an image classifier a few rounds often leave a tenth of the problem.
"""

import time
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import UNIT_ROUNDOFF, Array, IndexArray
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.tightening import tighten

_WORTH_ANOTHER_ROUND = 0.98
_CHUNK_ELEMENTS = 1 << 18
_CHORD_WORK = 2e9
"""Past this many multiplications, derivatives get interval bounds only."""


def on_best_face(network: FoldedNetwork, deadline: float) -> FoldedNetwork:
    """The network on a face of its box where the goal, which has one row, attains its maximum.

    It is the same object if no input can be fixed.
    """
    while network.units and time.monotonic() < deadline:
        face = _with_monotone_inputs_fixed(network, deadline)
        if face is network:
            break
        network, before = tighten(face, 1, deadline), network
        if network.inputs > _WORTH_ANOTHER_ROUND * before.inputs and network.units == before.units:
            break
    return network


def is_concave(network: FoldedNetwork) -> bool:
    """Whether the goal seems never to rise with a unit. It is a hint, and proves nothing."""
    low, high = _Derivatives(network, np.inf).ends[:, network.inputs :]
    return bool(np.all(high <= -1e-6 * low))


def _with_monotone_inputs_fixed(network: FoldedNetwork, deadline: float) -> FoldedNetwork:
    (low, high), inputs = _Derivatives(network, deadline).ends, network.inputs
    sides = np.where(low[:inputs] >= 0, 1.0, np.where(high[:inputs] <= 0, -1.0, 0.0))
    if not sides.any():
        return network
    # The stored weights are monotone, and the true goal differs from theirs by this at both points.
    drift = np.maximum(-low, high)[inputs:] @ network.noise[:-1] + network.noise[-1]
    return _on_face(network, sides, 2 * drift) if np.isfinite(drift) else network


def _on_face(network: FoldedNetwork, sides: Array, loss: float) -> FoldedNetwork:
    fixed, on_inputs = sides != 0, network.weights[:, : network.inputs]
    moved = np.flatnonzero(network.radius)[fixed]
    centre, radius = network.centre.copy(), network.radius.copy()
    # The radius was rounded up, so the box's true end lies this much short of 1.
    short = np.zeros(len(sides))
    short[fixed] = 4 * UNIT_ROUNDOFF * (np.abs(centre[moved]) / radius[moved] + 2)
    centre[moved] += sides[fixed] * radius[moved]
    radius[moved] = 0.0
    error = network.noise + np.abs(on_inputs) @ short
    error[-1] += loss
    kept = np.concatenate([np.flatnonzero(~fixed), network.inputs + np.arange(network.units)])
    face = replace(
        network,
        centre=centre,
        radius=radius,
        weights=network.weights.take(kept, axis=1),
        offset=network.offset + on_inputs @ sides,
        error=error,
    )
    return _first_layer_bounded(face)


def _first_layer_bounded(network: FoldedNetwork) -> FoldedNetwork:
    """When all of the first layer turns stable, the next one takes its place."""
    if not network.units:
        return network
    first, lower, upper = network.layers[0], network.lower.copy(), network.upper.copy()
    reach = np.abs(network.weights[first]).sum(axis=1) + network.noise[first]
    lower[first] = np.fmax(lower[first], network.offset[first] - reach)
    upper[first] = np.fmin(upper[first], network.offset[first] + reach)
    smaller = replace(network, lower=lower, upper=upper).simplified()
    return smaller if len(smaller.layers) == len(network.layers) else _first_layer_bounded(smaller)


class _Derivatives:
    """Bounds on the goal's derivative by each of `[t, h]`, for any slopes of the units in [0, 1].

    Backpropagation is itself a network: a unit passes on between `min(d, 0)` and `max(d, 0)` of the
    derivative `d` that reaches it. Chords of those two are substituted as in CROWN.
    """

    def __init__(self, network: FoldedNetwork, deadline: float) -> None:
        self._network, inputs = network, network.inputs
        weights, layers = network.weights, network.layers
        self.ends = np.empty((2, weights.shape[1]))
        # The sum over all paths of the absolute weights: no term of any bound is larger.
        self._sizes = np.ones(weights.shape[1] + 1)
        self._rounding = 8 * (len(weights) + 16) * (len(layers) + 1) ** 2 * UNIT_ROUNDOFF
        blocks = [slice(0, inputs), *(slice(inputs + k.start, inputs + k.stop) for k in layers)]
        for depth, block in reversed(list(enumerate(blocks))):
            self._bound_by_intervals(block)
            low, high = self.ends[:, block]
            columns = block.start + np.flatnonzero((low < 0) & (high > 0))
            readers = network.units - (block.stop - inputs)
            if len(layers) - depth > 1 and len(columns) * readers**2 <= _CHORD_WORK:
                chunk = max(1, _CHUNK_ELEMENTS // readers)
                for first in range(0, len(columns), chunk):
                    if time.monotonic() < deadline:
                        self._bound_by_chords(columns[first : first + chunk], layers[depth:])

    def _bound_by_intervals(self, block: slice) -> None:
        readers = self._network.weights[block.stop - self._network.inputs :, block]
        low = np.append(np.minimum(self.ends[0, block.stop :], 0), 1.0)
        high = np.append(np.maximum(self.ends[1, block.stop :], 0), 1.0)
        radii = np.array([(high - low) / 2, self._sizes[block.stop :]])
        radius, self._sizes[block] = radii @ np.abs(readers)
        middle, radius = (low + high) / 2 @ readers, radius + self._rounding * self._sizes[block]
        self.ends[:, block] = middle - radius, middle + radius

    def _bound_by_chords(self, columns: IndexArray, later: tuple[slice, ...]) -> None:
        weights, inputs = self._network.weights, self._network.inputs
        picked = weights.take(columns, axis=1)
        # The last row is the constant. The first half of the columns bounds the negated derivative.
        terms = np.hstack([-picked, picked])
        for layer in later:
            own = slice(inputs + layer.start, inputs + layer.stop)
            low, high = np.minimum(self.ends[0, own], 0), np.maximum(self.ends[1, own], 0)
            slope = high / np.where(high > low, high - low, 1)
            rising, falling = np.maximum(terms[layer], 0), np.minimum(terms[layer], 0)
            passed = rising * slope[:, None] + falling * (1 - slope)[:, None]
            terms[-1] -= (low * slope) @ (rising - falling)
            terms[layer.stop :] += weights[layer.stop :, own] @ passed
        low, high = terms[-1].reshape(2, -1) + self._rounding * self._sizes[columns]
        self.ends[0, columns] = np.fmax(self.ends[0, columns], -low)
        self.ends[1, columns] = np.fmin(self.ends[1, columns], high)
