"""Tighter bounds on the units and the cases of a folded network, with optimised slopes."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.backward import Lines
from ncet_dsl.bounding.folded.multipliers import Subproblems, descend
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.backends import on_host
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import current_hardware, on_threads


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
        rows = Subproblems(network, Cases.of_single_rows(start + units), lines, direction=direction)
        limits = _bound(rows, steps, deadline)
        end[units] = direction * np.fmin(direction * end[units], limits)


def bound_cases(network: FoldedNetwork, steps: int, deadline: Deadline) -> tuple[Array, Array]:
    """An upper bound of each case, and `(inputs, cases)` coordinates where it may be largest."""
    lines = Lines.between(network.lower[:, None], network.upper[:, None])
    cases = Subproblems(network, network.case_rows(np.arange(len(network.cases))), lines)
    points = np.zeros((network.inputs, len(network.cases)))
    return _bound(cases, steps, deadline, points), points


def _bound(
    problems: Subproblems, steps: int, deadline: Deadline, points: Array | None = None
) -> Array:
    """The bounds of problems that share their lines, in chunks. Any `points` are filled in.

    Past the deadline a chunk gets no bound, but for the first one of those that want points.
    """
    limits = np.full(len(problems.cases), np.inf)
    chunks = current_hardware().chunks(np.arange(len(limits)), tuning.FOLDED_ROWS)

    def bound_chunk(chunk: IndexArray) -> None:
        if deadline.expired and (points is None or chunk[0]):
            return
        own = replace(problems, cases=problems.cases.take(chunk)).placed()
        multipliers = own.initial()
        if steps > 1:
            multipliers = descend(own, multipliers, steps, deadline).multipliers
        linear = own.backward(multipliers)
        deadline.charge(own.work)
        limits[chunk] = on_host(own.maximum(linear))
        if points is not None:
            points[:, chunk] = on_host(own.maximizer(linear))

    list(on_threads(bound_chunk, chunks, steps * problems.work / max(len(chunks), 1)))
    return limits
