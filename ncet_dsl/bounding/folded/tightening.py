"""Tighter bounds on the units and the cases of a folded network, with optimised slopes."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.backward import Lines
from ncet_dsl.bounding.folded.multipliers import Subproblems, descend
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.deadline import Deadline


def tighten(network: FoldedNetwork, steps: int, deadline: Deadline) -> FoldedNetwork:
    """Go through the layers in order, and drop the units that turn out to be stable."""
    lower, upper = network.lower.copy(), network.upper.copy()
    for layer in network.layers[1:]:
        lines = Lines.between(lower[: layer.start, None], upper[: layer.start, None])
        for direction, ends in ((1.0, upper), (-1.0, lower)):
            units = layer.start + np.flatnonzero((lower[layer] < 0) & (upper[layer] > 0))
            for first in range(0, len(units), tuning.FOLDED_ROWS):
                if deadline.expired:
                    break
                rows = units[first : first + tuning.FOLDED_ROWS]
                cases = Cases.of_single_rows(rows)
                found, _ = _bound(
                    Subproblems(network, cases, lines, direction=direction), steps, deadline
                )
                ends[rows] = direction * np.fmin(direction * ends[rows], found)
    return replace(network, lower=lower, upper=upper).simplified()


def bound_cases(network: FoldedNetwork, steps: int, deadline: Deadline) -> tuple[Array, Array]:
    """An upper bound of each case, and `(inputs, cases)` coordinates where it may be largest."""
    lines = Lines.between(network.lower[:, None], network.upper[:, None])
    limits = np.full(len(network.cases), np.inf)
    points = np.zeros((network.inputs, len(limits)))
    for first in range(0, len(limits), tuning.FOLDED_ROWS):
        batch = np.arange(first, min(first + tuning.FOLDED_ROWS, len(limits)))
        problems = Subproblems(network, network.case_rows(batch), lines)
        limits[batch], points[:, batch] = _bound(problems, steps, deadline)
        if deadline.expired:
            break
    return limits, points


def _bound(problems: Subproblems, steps: int, deadline: Deadline) -> tuple[Array, Array]:
    multipliers = problems.initial()
    if steps > 1:
        multipliers = descend(problems, multipliers, steps, deadline).multipliers
    linear = problems.backward(multipliers)
    return problems.maximum(linear), problems.maximizer(linear)
