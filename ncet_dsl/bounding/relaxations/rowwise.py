"""Intervals and relaxations of the functions of a row."""

from functools import partial
from typing import assert_never

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.relaxations import normalization, shares, softmax
from ncet_dsl.bounding.relaxations.blending import ANCHORS, BlendedRelaxation
from ncet_dsl.bounding.relaxations.planes import CENTRE, Box, Plane, Sandwich
from ncet_dsl.primitives.program import Origin
from ncet_dsl.primitives.rowwise import Rowwise

MOST_ROW_SLOPES = 2**23
"""A rowwise step whose size times width is larger is relaxed to its interval."""


class RowwiseRelaxation(BlendedRelaxation):
    """A plane above and a plane below each element, in all the elements of its row."""

    def __init__(self, step: Rowwise, bounds: Interval, slack: Array) -> None:
        small = len(ANCHORS) * step.size * step.width <= MOST_ROW_SLOPES
        tunable = small and step.kind in ("softmax", "log_softmax")
        super().__init__(partial(sandwich, step, bounds), slack, tunable=tunable)


def interval(step: Rowwise, origin: Origin, bounds: Interval) -> Interval:
    """Bounds of the step's value. An operand that may leave its domain is refused."""
    rows = _rows(step, bounds)
    if step.kind in ("share", "ratio"):
        shares.check_domain(step, origin, *rows)
    elif step.kind in ("normalize", "rms", "l1"):
        normalization.check_domain(step, origin, *rows)
    lower, upper = _row_interval(step, rows)
    return lower.reshape(-1, step.size), upper.reshape(-1, step.size)


def sandwich(step: Rowwise, bounds: Interval, anchor: float = CENTRE) -> Sandwich:
    """A plane above and a plane below each element of a rowwise step."""
    rows = _rows(step, bounds)
    box, limits = Box.around(*rows), _row_interval(step, rows)
    if step.size * step.width > MOST_ROW_SLOPES:
        flat = [end.reshape(-1, step.size, 1) for end in (*rows, *limits)]
        unknown = Plane(np.zeros((*flat[0].shape, 1)), np.full(flat[0].shape, np.nan))
        return Sandwich.of(Box.around(*flat[:2]), (unknown, unknown), (flat[2], flat[3]), anchor)
    match step.kind:
        case "softmax" | "log_softmax":
            planes = softmax.planes(step.kind, box, *rows, anchor)
        case "normalize" | "rms" | "l1":
            planes = normalization.planes(step, box)
        case "share" | "ratio":
            planes = shares.planes(step, box, *rows)
        case _:
            assert_never(step.kind)
    return Sandwich.of(box, planes, limits, anchor)


def _rows(step: Rowwise, bounds: Interval) -> Interval:
    shape = (-1, step.size // step.width, step.width)
    return bounds[0].reshape(shape), bounds[1].reshape(shape)


def _row_interval(step: Rowwise, rows: Interval) -> Interval:
    match step.kind:
        case "softmax" | "log_softmax":
            return softmax.interval(step.kind, *rows)
        case "normalize" | "rms" | "l1":
            return normalization.interval(step, *rows)
        case "share" | "ratio":
            return shares.interval(step, *rows)
        case _:
            assert_never(step.kind)
