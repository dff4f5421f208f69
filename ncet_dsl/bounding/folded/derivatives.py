"""How steeply a folded network's objective, which has one row, can rise and fall."""

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff


class DerivativeBounds:
    """Bounds on the objective's derivative by each of `[t, h]`, whichever units are on.

    Backpropagation is itself a network: a unit passes on between `min(d, 0)` and `max(d, 0)` of the
    derivative `d` that reaches it. Chords of those two are substituted as in CROWN.
    """

    def __init__(self, network: FoldedNetwork, deadline: Deadline) -> None:
        self._network, inputs = network, network.inputs
        weights, layers = network.weights, network.layers
        self.ends = np.empty((2, weights.shape[1]))
        # The sum over all paths of the absolute weights: no term of any bound is larger.
        self._sizes = np.ones(weights.shape[1] + 1)
        self._rounding = 4 * roundoff(len(weights)) * (len(layers) + 1) ** 2
        blocks = [slice(0, inputs), *(slice(inputs + k.start, inputs + k.stop) for k in layers)]
        for depth, block in reversed(list(enumerate(blocks))):
            self._bound_by_intervals(block)
            low, high = self.ends[:, block]
            columns = block.start + np.flatnonzero((low < 0) & (high > 0))
            readers = network.units - (block.stop - inputs)
            if len(layers) - depth > 1 and len(columns) * readers**2 <= tuning.DERIVATIVE_WORK:
                chunk = max(1, tuning.DERIVATIVE_ELEMENTS // readers)
                for first in range(0, len(columns), chunk):
                    if not deadline.expired:
                        self._bound_by_chords(columns[first : first + chunk], layers[depth:])
                        deadline.charge(min(chunk, len(columns)) * readers**2)

    @property
    def drift(self) -> float:
        """How far the true objective can be from that of the stored weights."""
        low, high = self.ends[:, self._network.inputs :]
        return float(np.append(np.maximum(-low, high), 1.0) @ self._network.noise)

    @property
    def seem_concave(self) -> bool:
        """Whether the objective seems never to rise with a unit. It is only a hint."""
        low, high = self.ends[:, self._network.inputs :]
        return bool(np.all(high <= -1e-6 * low))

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
