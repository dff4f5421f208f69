"""Tighter bounds on the units and the cases of a folded network, with optimised slopes."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, Interval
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
        _narrow(network, lines, layer.start, (lower[layer], upper[layer]), steps, deadline)
    return replace(network, lower=lower, upper=upper).simplified()


def bound_rows(network: FoldedNetwork, known: Interval, deadline: Deadline) -> Interval:
    """Narrower bounds of the rows after the units, until each is known to keep its sign."""
    lines, ends = (
        Lines.between(network.lower[:, None], network.upper[:, None]),
        (known[0].copy(), known[1].copy()),
    )
    for steps in tuning.FORWARD_STEPS:
        _narrow(network, lines, network.units, ends, steps, deadline)
    return ends


def _narrow(
    network: FoldedNetwork, lines: Lines, start: int, ends: Interval, steps: int, deadline: Deadline
) -> None:
    """Tighten both ends of the rows from `start` in place, while they may change sign."""
    for direction, end in (1.0, ends[1]), (-1.0, ends[0]):
        units = np.flatnonzero((ends[0] < 0) & (ends[1] > 0))
        for first in range(0, len(units), tuning.FOLDED_ROWS):
            if deadline.expired:
                return
            own = units[first : first + tuning.FOLDED_ROWS]
            problems = Subproblems(
                network, Cases.of_single_rows(start + own), lines, direction=direction
            )
            end[own] = direction * np.fmin(
                direction * end[own], _bound(problems, steps, deadline)[0]
            )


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
    deadline.charge(len(problems.cases) * problems.network.pass_work(len(multipliers.alpha)))
    return problems.maximum(linear), problems.maximizer(linear)
