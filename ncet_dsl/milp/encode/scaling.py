"""The power of two in which each unit is measured.

Solvers meet rows to an absolute tolerance. A unit's scale is therefore no more than its range, and
no more than the change in it that moves an output by one. Where that would need a large big-M, the
scale grows, but only as far as the change that moves an output across its observed spread.
Multiplying a layer by a constant and dividing the next by it leaves the scaled model as it was.
"""

from typing import assert_never

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, SlotBounds
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import (
    Affine,
    Bilinear,
    Max,
    Piecewise,
    Rowwise,
    Smooth,
    Source,
    Staircase,
    Step,
)

_PROBES = 6
"""Random directions of the outputs. A scale needs only the right order of magnitude."""
_COMFORTABLE_RANGE = 2.0**13
"""A scaled big-M up to this lets through only a hundredth of a unit at the usual tolerance."""
_ABOVE_ROUNDING = 2.0**26
"""A scale stays this far above its rounding error, which is then below the tolerance."""
_NATURAL = 2.0**10
"""Inputs and outputs whose scale is within this factor of 1 keep their own units."""
_LARGEST_NATURAL = 2.0**24
"""Larger values are measured from an end of their range, or they would pass for unsafe."""


def power_of_two(value: Array) -> Array:
    """The largest power of two not above each value; 1 for zero."""
    exponent = np.clip(np.frexp(value)[1] - 1, -1000, 1000)
    return np.where(value > 0, np.ldexp(1.0, exponent), 1.0)


def origin_and_scale(bounds: Interval, scale: Array, *, defined: bool) -> tuple[Array, Array]:
    """For values that users see: their own units where these are harmless, else scaled ones.

    A value that is `defined` by a scaled row of its own is resolved by that row, however small.
    """
    finest = 1 / _NATURAL**2 if defined else 1 / _NATURAL
    lower, upper = bounds
    near = np.maximum(-lower, upper) <= np.minimum(_NATURAL**2 * scale, _LARGEST_NATURAL)
    natural = (near & (scale >= finest) & (scale <= _NATURAL)) | (lower == upper)
    # Measured from the end nearest zero, a value is never larger: solvers' relative gaps hold.
    origin = np.where(natural, 0.0, np.clip(0.0, lower, upper))
    return origin, np.where(natural, 1.0, scale)


class Scales:
    """Estimates how strongly each unit acts on the outputs, and chooses scales from that."""

    def __init__(self, program: Program, bounds: SlotBounds) -> None:
        random = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            spread = np.fmax(_output_spread(program, bounds, random), 1.0)
            probes = random.choice([-1.0, 1.0], (_PROBES, program.output_size))
            self._gains = _gains(program, bounds, np.vstack([probes, probes / spread]), random)

    def gain(self, slot: int) -> Array:
        """About how far an output moves for a unit change in each element."""
        return np.asarray(self._gains[slot][0])

    def sweep(self, slot: int) -> Array:
        """About what change in each element moves an output across its spread, or by one."""
        with np.errstate(all="ignore"):
            return np.asarray(1 / self._gains[slot][1])

    def of(
        self, slot: int, units: IndexArray, width: Array, error: Array, slope: Array | float = 1.0
    ) -> Array:
        """Scales for quantities of this width and error that drive `units` with this slope."""
        with np.errstate(all="ignore"):
            fine, coarse = 1 / (self._gains[slot][:, units] * slope)
        allowed = np.fmin(np.fmax(width / _COMFORTABLE_RANGE, fine), np.fmax(fine, coarse))
        return power_of_two(np.fmin(np.maximum(width, _ABOVE_ROUNDING * error), allowed))


def weighted_gains(program: Program, bounds: SlotBounds, weights: Array) -> list[Array]:
    """About how far the outputs, times `weights`, move for a unit change in each slot."""
    random = np.random.default_rng(0)
    probes = random.choice([-1.0, 1.0], (2 * _PROBES, program.output_size)) * weights
    with np.errstate(all="ignore"):
        return [halves.max(axis=0) for halves in _gains(program, bounds, probes, random)]


def _output_spread(program: Program, bounds: SlotBounds, random: np.random.Generator) -> Array:
    lower, upper = np.hstack(bounds[: len(program.input_names)])
    shares = np.vstack([random.random((_PROBES, len(lower))), np.zeros_like(lower), lower * 0 + 1])
    outputs = program.run(lower + shares * (upper - lower))[program.output]
    return np.asarray(np.ptp(outputs, axis=0))


def _gains(
    program: Program, bounds: SlotBounds, probes: Array, random: np.random.Generator
) -> list[Array]:
    """The root mean square of each half of the probes, pulled back to every slot."""
    gains = [np.zeros((2, step.size)) for step in program.steps]
    pending = {program.output: probes}
    for slot in range(program.output, -1, -1):
        if slot not in pending:
            continue
        step, pulled = program.steps[slot], pending.pop(slot)
        halves = pulled.reshape(2, _PROBES, step.size)
        gains[slot] = np.hypot.reduce(halves, axis=1) / np.sqrt(_PROBES)
        if not isinstance(step, Affine):
            # Fresh signs: paths that cancel on one linear piece need not cancel on another.
            pulled = pulled * random.choice([-1.0, 1.0], pulled.shape)
        parts = _pull_back(step, pulled, [bounds[k] for k in step.operands])
        for operand, part in zip(step.operands, parts, strict=True):
            pending[operand] = pending.get(operand, 0.0) + part
    return gains


def _pull_back(step: Step, probes: Array, operands: list[Interval]) -> tuple[Array, ...]:
    match step:
        case Source():
            return ()
        case Piecewise():
            return (probes * step.curve.steepest_slope(*operands[0]),)
        case Max():
            spread = np.zeros((len(operands[0][0]), len(probes)))
            np.add.at(spread, step.groups, probes.T[:, None, :])
            return (spread.T,)
        case Bilinear():  # a factor acts most where the other is largest
            points = [np.where(-a > b, a, b) for a, b in operands]
        case Affine() | Staircase() | Smooth() | Rowwise():
            points = [a / 2 + b / 2 for a, b in operands]
        case _:
            assert_never(step)
    pulled = step.pull_back(probes, *(np.broadcast_to(p, (len(probes), len(p))) for p in points))
    return tuple(np.nan_to_num(part, posinf=0, neginf=0) for part in pulled)
