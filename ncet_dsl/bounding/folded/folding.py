"""Multiplying the affine steps out, so that only inputs and undecided ReLUs are left."""

from dataclasses import replace
from itertools import accumulate, takewhile

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, SlotBounds
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.duplicate_units import without_duplicates
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.folded.relu_decomposition import ReluDecomposition
from ncet_dsl.bounding.folded.scaled_region import ScaledRegion
from ncet_dsl.bounding.folded.tiles import group_inputs
from ncet_dsl.bounding.intervals import centre_and_radius, magnitude
from ncet_dsl.bounding.program.plan import step_work
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import on_threads
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine

LARGEST_NOISE = 1e100
"""Below this, no sum of a backward pass can overflow to minus infinity."""


def fold(
    program: Program,
    region: Region,
    bounds: SlotBounds,
    rows: Affine,
    cases: Cases,
    deadline: Deadline,
) -> FoldedNetwork | None:
    """Some rows over a program as a folded network. None if there is none, or none that fits.

    Args:
        program: The network.
        region: One set of flat inputs.
        bounds: Proven bounds of every slot over that set.
        rows: The problem's rows, as a step that reads the program's slots.
        cases: How those rows combine.
        deadline: When to give up.
    """
    if program.inexact_slots:
        return None
    relus = ReluDecomposition(program, bounds)
    folder = _Folder(program, region, relus)
    last = replace(rows, operands=tuple(relus.slots[slot] for slot in rows.operands))
    arguments = [layer.argument for layer in relus.layers] + [last]
    starts = [0, *accumulate(argument.size for argument in arguments)]
    if starts[-1] * folder.columns > tuning.MOST_FOLDED_WEIGHTS:
        return None
    weights = np.zeros((starts[-1], folder.columns))
    offset, error = np.zeros(starts[-1]), np.zeros(starts[-1])

    def expand(chunk: tuple[Affine, int, int]) -> None:
        argument, start, first = chunk
        own = np.arange(first, min(first + folder.chunk, argument.size))
        block = slice(start + first, start + first + len(own))
        offset[block], error[block] = folder.expand(argument, own, weights[block])
        deadline.charge(len(own) * folder.work)

    chunks = [
        (argument, start, first)
        for argument, start in zip(arguments, starts, strict=False)
        for first in range(0, argument.size, folder.chunk)
    ]
    due = takewhile(lambda _: not deadline.expired, chunks)
    work = folder.work * starts[-1] / max(len(chunks), 1)
    if len(list(on_threads(expand, due, work))) < len(chunks):
        return None
    network = FoldedNetwork(
        centre=folder.centre,
        radius=folder.radius,
        weights=weights,
        offset=offset,
        error=error,
        starts=tuple(starts[:-1]),
        lower=np.concatenate([np.zeros(0), *(layer.lower for layer in relus.layers)]),
        upper=np.concatenate([np.zeros(0), *(layer.upper for layer in relus.layers)]),
        cases=cases,
        tile_of=np.zeros(len(folder.centre), dtype=np.intp),
        region=None if region.is_box else ScaledRegion(region, folder.centre, folder.radius),
    )
    return finished(network)


def finished(network: FoldedNetwork) -> FoldedNetwork | None:
    """A network that has just been folded, in tiles and simplified. None if it overflows."""
    tile_of = network.tile_of.copy()
    tile_of[network.radius > 0] = group_inputs(network.weights[:, : network.inputs])
    network = without_duplicates(replace(network, tile_of=tile_of)).simplified()
    return network if (network.noise < LARGEST_NOISE).all() else None


class _Folder:
    def __init__(self, program: Program, region: Region, relus: ReluDecomposition) -> None:
        self.relus, self.program = relus, program
        self.centre, self.radius = centre_and_radius(region.lower[0], region.upper[0])
        self.free = np.flatnonzero(self.radius)
        ends = list(accumulate((h.argument.size for h in relus.layers), initial=len(self.free)))
        self.columns = ends[-1]
        self.first_column = {h.slot: start for h, start in zip(relus.layers, ends, strict=False)}
        widest = max(step.size for step in relus.steps)
        self.chunk = max(16, tuning.FOLDING_ELEMENTS // widest)
        # No sum below has more terms than two steps have elements, plus one for each step.
        self.rounding = roundoff(2 * widest + len(relus.steps) + 16)
        self.work = sum(map(step_work, program.steps)) / 2
        self._errors: dict[Affine, Array] = {}

    def expand(self, step: Affine, rows: IndexArray, weights: Array) -> tuple[Array, Array]:
        """Fill in the weights of some rows of `step`, and give their offsets and errors."""
        offset, error = step.offset[rows], self._error_of(step)[rows]
        pending: dict[int, Array] = {}
        for operand, linear in zip(step.operands, step.maps, strict=True):
            _accumulate(pending, operand, linear.sparse_rows(rows).toarray())
        names = self.program.input_names
        while pending and (slot := max(pending)) >= len(names):
            coefficients, current = pending.pop(slot), self.relus.steps[slot]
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
                sizes = (
                    sizes + linear.absolute.apply(magnitude(*self.relus.bounds[operand])[None])[0]
                )
            self._errors[step] = step.offset_allowance + self.rounding * sizes
        return self._errors[step]


def _accumulate(pending: dict[int, Array], slot: int, coefficients: Array) -> None:
    pending[slot] = pending[slot] + coefficients if slot in pending else coefficients
