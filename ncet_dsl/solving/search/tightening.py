"""Tighter bounds on the units of a folded network, each with slopes of its own."""

import time
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.solving.search.duals import Subproblems, descend
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.relaxation import Lines

_BATCH = 128


def tighten(network: FoldedNetwork, steps: int, deadline: float) -> FoldedNetwork:
    """Go through the layers in order, and drop the units that turn out to be stable."""
    lower, upper = network.lower.copy(), network.upper.copy()
    for layer in network.layers[1:]:
        lines = Lines.between(lower[: layer.start, None], upper[: layer.start, None])
        for direction, ends in ((1.0, upper), (-1.0, lower)):
            units = layer.start + np.flatnonzero((lower[layer] < 0) & (upper[layer] > 0))
            for first in range(0, len(units), _BATCH):
                if time.monotonic() >= deadline:
                    break
                rows = units[first : first + _BATCH]
                problems = Subproblems(network, rows[None], lines, direction=direction)
                found = _bound(problems, steps, deadline)
                ends[rows] = direction * np.fmin(direction * ends[rows], found)
    return replace(network, lower=lower, upper=upper).simplified()


def _bound(problems: Subproblems, steps: int, deadline: float) -> Array:
    duals = descend(problems, problems.initial(), steps, deadline).duals
    return problems.backward(duals).maximum()


def bound_folded_cases(network: FoldedNetwork, deadline: float) -> Array:
    """A limit on each case of the goal, with optimised slopes."""
    lines = Lines.between(network.lower[:, None], network.upper[:, None])
    rows = network.units + network.cases.T
    limits = np.full(len(network.cases), np.inf)
    for first in range(0, len(limits), _BATCH):
        batch = slice(first, first + _BATCH)
        limits[batch] = _bound(Subproblems(network, rows[:, batch], lines), 20, deadline)
        if time.monotonic() >= deadline:
            break
    return limits
