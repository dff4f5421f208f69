"""Gradient ascent on a folded network whose kinks are blurred at first, and sharpen as it goes.

Where most ReLUs are off, the true gradient says nothing of the steep peaks beyond them.
"""

import time

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.folded import FoldedNetwork, as_single
from ncet_dsl.solving.search.goal import Incumbent
from ncet_dsl.solving.search.methods import Method
from ncet_dsl.solving.search.relaxation import Backward, Lines

_BATCH_ELEMENTS = 1 << 15
_MEMORY = 0.7
_SCHEDULE = np.geomspace((1.2, 1), (0.06, 0.02), 30).tolist()
"""For each step, its length and what is left of the blur."""


class SmoothedAttack(Method):
    """Each turn is a batch of ascents from random starts, each with its own blur."""

    def __init__(self, network: FoldedNetwork, incumbent: Incumbent, share: float) -> None:
        super().__init__("attack", share)
        self._network, self._incumbent = network, incumbent
        self._random = np.random.default_rng(0)
        width = max(network.weights.shape[1] + 1, network.cases.size)
        self._count = int(np.clip(_BATCH_ELEMENTS // width, 8, 128))

    @property
    def turn(self) -> float:
        return 0.01

    def run(self, until: float, deadline: float) -> None:
        network, random = self._network.single, self._random
        rows = network.cases[random.integers(len(network.cases), size=self._count)].T
        t = as_single(random.uniform(-1, 1, (network.inputs, self._count)))
        blur = as_single(10 ** random.uniform(-3, -0.5, self._count))
        best, heights = t.copy(), np.full(self._count, -np.inf)
        mean = square = np.zeros_like(t)
        for rate, fading in _SCHEDULE:
            z = network.rows_at(t)
            scores = z[network.units :][network.cases].min(axis=1).max(axis=0)
            np.copyto(best, t, where=scores > heights)
            heights = np.fmax(heights, scores)
            if heights.max() > self._incumbent.threshold or time.monotonic() >= deadline:
                break
            gradient = _gradient(network, z, rows, blur * fading, self._incumbent.threshold)
            mean = _MEMORY * mean + (1 - _MEMORY) * gradient
            square = _MEMORY * square + (1 - _MEMORY) * np.square(gradient)
            t = np.clip(t + rate * mean / (np.sqrt(square) + 1e-30), -1, 1)
        self._incumbent.offer(network.points(best[:, np.argsort(-heights)[:2]]))


def _gradient(
    network: FoldedNetwork, z: Array, rows: IndexArray, blur: Array, threshold: float
) -> Array:
    """Each sample pulls on the rows of its case as far as they fall short."""
    goal, samples = z[network.units :], np.arange(z.shape[1])
    pulls = np.zeros_like(goal)
    pulls[rows, samples] = np.maximum(threshold - goal[rows, samples], 0)
    units = z[: network.units]
    slopes = 0.5 + 0.5 * units / (np.abs(units) + blur)
    lines = Lines(slopes, slopes, np.zeros_like(slopes))
    return Backward(network, network.weights[network.units :].T @ pulls, lines).slopes
