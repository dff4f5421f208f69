"""Improving the incumbent by linear programs over one linear piece of the network after another."""

import time

import numpy as np

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.run import run_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.goal import Incumbent
from ncet_dsl.solving.search.methods import Method

_ON_THE_EDGE = 1e-7


class Climbing(Method):
    """Gradient steps circle a peak for ever. The peak is a vertex, which an LP lands on."""

    def __init__(self, network: FoldedNetwork, incumbent: Incumbent, share: float) -> None:
        super().__init__("climbing", share)
        self._network, self._incumbent, self._peak = network, incumbent, -np.inf

    @property
    def turn(self) -> float:
        return 0.02 + self.spent / 3 if self._incumbent.value > self._peak else np.inf

    def run(self, until: float, deadline: float) -> None:
        network, best = self._network, self._incumbent
        active, height = arguments_at(network, coordinates_of(network, best.point)) > 0, -np.inf
        while (top := _top_of_piece(network, active, deadline)) is not None:
            best.offer(network.points(top[:, None]))
            if time.monotonic() >= until and best.value > self._peak and height > -np.inf:
                return
            height, before = network.scores(top[:, None])[0], height
            edges = np.abs(arguments_at(network, top)) < _ON_THE_EDGE
            if height - before <= (best.threshold - best.value) / 100 or not edges.any():
                break
            active ^= edges
        self._peak = best.value


def coordinates_of(network: FoldedNetwork, point: Array) -> Array:
    """The coordinates nearest to a flat input."""
    free = network.radius > 0
    return np.asarray(np.clip((point - network.centre)[free] / network.radius[free], -1, 1))


def arguments_at(network: FoldedNetwork, t: Array) -> Array:
    """What each unit is given at these coordinates."""
    return network.rows_at(t[:, None])[: network.units, 0]


def _top_of_piece(network: FoldedNetwork, active: BoolArray, deadline: float) -> Array | None:
    """The best coordinates at which just these units are on."""
    linear = network.linear_piece(active)
    sides, ones = linear[:-1] * np.where(active, 1.0, -1.0)[:, None], np.ones(network.inputs)
    sides = sides[sides[:, -1] < np.abs(sides[:, :-1]).sum(axis=1)]
    limits = -sides[:, -1], np.full(len(sides), np.inf)
    task = SparseModel(-ones, ones, ones < 0, Rows.of(sides[:, :-1], *limits), linear[-1, :-1])
    outcome = run_solver(task, Settings(deadline=Deadline(deadline)))
    if outcome.ending == "interrupted":
        raise KeyboardInterrupt
    return outcome.point
