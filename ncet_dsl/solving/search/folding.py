"""Multiplying the affine steps out, so that only inputs and undecided ReLUs are left."""

import time
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.numerics.rounding import UNIT_ROUNDOFF
from ncet_dsl.primitives.maps import Dense, LinearMap
from ncet_dsl.primitives.steps import Affine
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.goal import Goal
from ncet_dsl.solving.search.hinges import Hinges
from ncet_dsl.solving.search.tiles import group_inputs
from ncet_dsl.solving.search.twins import without_twins

MAX_WEIGHTS = 40_000_000
_MAX_NOISE = 1e100
"""Below this, no sum of a backward pass can overflow to minus infinity."""
_CHUNK_ELEMENTS = 1 << 19


def fold(
    goal: Goal, bounds: Sequence[tuple[Array, Array]], deadline: float
) -> FoldedNetwork | None:
    """The goal as a folded network, or None if it has none, or none within the size and time."""
    if goal.program.inexact_slots:
        return None
    hinges = Hinges(goal.program, bounds)
    folder = _Folder(goal, hinges)
    arguments = [layer.argument for layer in hinges.layers] + [_rows_step(goal, hinges)]
    starts = [0, *accumulate(argument.size for argument in arguments)]
    if starts[-1] * folder.columns > MAX_WEIGHTS:
        return None
    weights = np.zeros((starts[-1], folder.columns))
    offset, error = np.zeros(starts[-1]), np.zeros(starts[-1])
    for argument, start in zip(arguments, starts, strict=False):
        for first in range(0, argument.size, folder.chunk):
            if time.monotonic() >= deadline:
                return None
            rows = np.arange(first, min(first + folder.chunk, argument.size))
            block = slice(start + first, start + first + len(rows))
            offset[block], error[block] = folder.expand(argument, rows, weights[block])
    tile_of = np.zeros(len(folder.centre), dtype=np.intp)
    tile_of[folder.free] = group_inputs(weights[:, : len(folder.free)])
    network = FoldedNetwork(
        centre=folder.centre,
        radius=folder.radius,
        weights=weights,
        offset=offset,
        error=error,
        starts=tuple(starts[:-1]),
        lower=np.concatenate([np.zeros(0), *(layer.lower for layer in hinges.layers)]),
        upper=np.concatenate([np.zeros(0), *(layer.upper for layer in hinges.layers)]),
        cases=goal.cases,
        tile_of=tile_of,
    )
    network = without_twins(network).simplified()
    return network if (network.noise < _MAX_NOISE).all() else None


def _rows_step(goal: Goal, hinges: Hinges) -> Affine:
    operands = [hinges.output]
    maps: list[LinearMap] = [Dense(goal.on_outputs)]
    if goal.on_inputs is not None:
        names = goal.program.input_names
        operands += range(len(names))
        maps += [Dense(goal.on_inputs[:, goal.program.span(name, names)]) for name in names]
    return Affine(tuple(operands), tuple(maps), goal.offset, np.zeros(len(goal.offset)))


class _Folder:
    def __init__(self, goal: Goal, hinges: Hinges) -> None:
        self.hinges, self.program = hinges, goal.program
        self.centre = np.clip(goal.lower / 2 + goal.upper / 2, goal.lower, goal.upper)
        reach = np.maximum(goal.upper - self.centre, self.centre - goal.lower)
        self.radius = np.where(reach > 0, np.nextafter(reach, np.inf), 0.0)
        self.free = np.flatnonzero(self.radius)
        ends = list(accumulate((h.argument.size for h in hinges.layers), initial=len(self.free)))
        self.columns = ends[-1]
        self.first_column = {h.slot: start for h, start in zip(hinges.layers, ends, strict=False)}
        widest = max(step.size for step in hinges.steps)
        self.chunk = max(16, _CHUNK_ELEMENTS // widest)
        # No sum below has more terms than two steps have elements, plus one for each step.
        self.rounding = 2 * (2 * widest + len(hinges.steps) + 32) * UNIT_ROUNDOFF
        self._errors: dict[Affine, Array] = {}

    def expand(self, step: Affine, rows: np.ndarray, weights: Array) -> tuple[Array, Array]:
        """Fill in the weights of some rows of `step`, and give their offsets and errors."""
        offset, error = step.offset[rows], self._error_of(step)[rows]
        pending: dict[int, Array] = {}
        for operand, linear in zip(step.operands, step.maps, strict=True):
            _accumulate(pending, operand, linear.sparse_rows(rows).toarray())
        names = self.program.input_names
        while pending and (slot := max(pending)) >= len(names):
            coefficients, current = pending.pop(slot), self.hinges.steps[slot]
            if not isinstance(current, Affine):
                first = self.first_column[slot]
                weights[:, first : first + current.size] = coefficients
                continue
            offset = offset + coefficients @ current.offset
            error = error + np.abs(coefficients) @ self._error_of(current)
            for operand, linear in zip(current.operands, current.maps, strict=True):
                _accumulate(pending, operand, linear.apply_transposed(coefficients))
        on_inputs = np.zeros((len(rows), len(self.centre)))
        for slot, coefficients in pending.items():
            on_inputs[:, self.program.span(names[slot], names)] = coefficients
        weights[:, : len(self.free)] = (on_inputs * self.radius).take(self.free, axis=1)
        error = error + self.rounding * (np.abs(on_inputs) @ (np.abs(self.centre) + self.radius))
        return offset + on_inputs @ self.centre, error

    def _error_of(self, step: Affine) -> Array:
        """What one unit of coefficient on each element can lose in passing through the step."""
        if step not in self._errors:
            sizes = np.abs(step.offset)
            for operand, linear in zip(step.operands, step.maps, strict=True):
                sizes = sizes + linear.absolute.apply(self.hinges.magnitudes[operand][None])[0]
            self._errors[step] = 2 * step.offset_error + self.rounding * sizes
        return self._errors[step]


def _accumulate(pending: dict[int, Array], slot: int, coefficients: Array) -> None:
    pending[slot] = pending[slot] + coefficients if slot in pending else coefficients
