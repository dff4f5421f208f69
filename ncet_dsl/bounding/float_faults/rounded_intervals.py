"""Intervals of what the source model computes, when it rounds the value of every node.

Rounding is monotone, so rounding the ends of an interval follows it closely: `1 - sigmoid(x)`
reaches 0, while `1 - tanh(x) ** 2 + 1e-6` does not. The intervals are estimates that serve a
warning. They prove nothing, since a runtime may order and fuse its operations in other ways.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.relaxations import step_interval
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.numerics.float_formats import FloatFormat
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine, Primitive, Source


@dataclass(frozen=True)
class FloatFault:
    """A step whose result overflows, or whose operand is rounded out of the step's domain."""

    slot: int
    kind: Literal["overflow", "domain"]


@dataclass(frozen=True)
class Finding:
    """What the intervals of one box show.

    Attributes:
        fault: The first fault that they do not rule out.
        is_complete: False if they leave a domain even over the reals, and so stop short.
    """

    fault: FloatFault | None = None
    is_complete: bool = True


def first_fault(
    program: Program, dtype: FloatFormat, box: Interval, known: Mapping[int, Interval]
) -> Finding:
    """Look through a batch of boxes at once, and report the first step at which any goes wrong.

    Args:
        program: The lowered graph.
        dtype: What the source computes in.
        box: The ends of the flat inputs, each `(boxes, size)`.
        known: Proven bounds of some slots over the reals, which tighten the intervals.
    """
    nodes, inputs = set(program.slots.values()), _input_intervals(program, box)
    reals: list[Interval] = []
    floats: list[Interval] = []
    for slot, (step, origin) in enumerate(zip(program.steps, program.origins, strict=True)):
        if isinstance(step, Source):
            real = rounded = next(inputs)
        else:
            if (exact := _interval(step, origin, reals)) is None:
                return Finding(is_complete=False)
            if (inexact := _interval(step, origin, floats)) is None:
                return Finding(FloatFault(slot, "domain"))
            real, rounded = exact, _with_summation_error(step, inexact, floats, dtype)
        if slot in known:
            real, rounded = _tightened(real, rounded, known[slot])
        if slot in nodes:  # the steps within one node, such as a reciprocal, are not the source's
            rounded = dtype.rounded(rounded[0]), dtype.rounded(rounded[1])
            if np.isinf(magnitude(*rounded)).any():
                return Finding(FloatFault(slot, "overflow"))
        reals.append(real)
        floats.append(rounded)
    return Finding()


def _input_intervals(program: Program, box: Interval) -> Iterator[Interval]:
    for name in program.input_names:
        span = program.span(name, program.input_names)
        yield box[0][:, span], box[1][:, span]


def _interval(step: Primitive, origin: Origin, slots: Sequence[Interval]) -> Interval | None:
    """The step's interval, or None if an operand leaves its domain."""
    try:
        return step_interval(step, origin, [slots[operand] for operand in step.operands])
    except InvalidBoundsError:
        return None


def _with_summation_error(
    step: Primitive, result: Interval, slots: Sequence[Interval], dtype: FloatFormat
) -> Interval:
    """Widen each end of a long sum by the rounding of the terms that add up to that end."""
    lower, upper = result
    if isinstance(step, Affine):
        for linear, operand in zip(step.maps, step.operands, strict=True):
            if linear.fan_in > 1:
                low, high = (np.abs(end) * dtype.unit_roundoff / 2 for end in slots[operand])
                both, lean = linear.absolute.apply(low + high), linear.apply(high - low)
                lower, upper = lower - (both - lean), upper + (both + lean)
    return lower, upper


def _tightened(real: Interval, rounded: Interval, known: Interval) -> tuple[Interval, Interval]:
    """Move the real ends in to the known ones, and keep the rounded ends as far from them."""

    def moved(end: int, is_tighter: BoolArray) -> tuple[Array, Array]:
        error = np.nan_to_num(rounded[end] - real[end], posinf=0.0, neginf=0.0)
        return (
            np.where(is_tighter, known[end], real[end]),
            np.where(is_tighter, known[end] + error, rounded[end]),
        )

    lower, upper = moved(0, known[0] > real[0]), moved(1, known[1] < real[1])
    return (lower[0], upper[0]), (np.minimum(lower[1], upper[1]), np.maximum(lower[1], upper[1]))
