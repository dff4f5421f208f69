"""Units that need no binary because the objective itself presses them onto their curves.

If a maximised objective never rises with a convex unit, `y >= curve(x)` is enough, and likewise
for concave units. Where that holds for every unit, what is left is the epigraph form: an LP. Such a
model has the right optimum and optimal inputs, but it is not the graph of the network.
"""

from typing import assert_never

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, SlotBounds
from ncet_dsl.lp.sparse import with_entries
from ncet_dsl.milp.encode.encoder import Encoder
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


def drop_needless_binaries(encoder: Encoder, weights: Array) -> list[int]:
    """Make continuous the binaries that maximising `weights . flat output` does not need.

    Only the signs of the weights matter. They may have several rows, for objectives and for lower
    limits on them. Any other row that reads the outputs would make the model a relaxation.

    Returns:
        The slots that still have binaries; none if the objective is proven concave.
    """
    steps, remaining = encoder.program.steps, []
    rises, falls = np.atleast_2d(weights > 0, weights < 0)
    pending = {encoder.program.output: np.array([rises.any(axis=0), falls.any(axis=0)])}
    for slot in range(len(steps) - 1, -1, -1):
        step = steps[slot]
        trend = pending.pop(slot, np.zeros((2, step.size), dtype=np.bool_))
        columns, needed = _binaries(encoder, slot, trend)
        encoder.builder.binary[columns[~needed]] = False
        remaining += [slot] if needed.any() else []
        for operand, part in zip(step.operands, _pull(step, trend, encoder.bounds), strict=True):
            pending[operand] = pending.get(operand, False) | part
    return remaining[::-1]


def _binaries(encoder: Encoder, slot: int, trend: BoolArray) -> tuple[IndexArray, BoolArray]:
    """A step's binaries, and which are needed. `trend` is where the objective may rise and fall."""
    step, (rises, falls) = encoder.program.steps[slot], trend
    if slot in encoder.selectors:
        return encoder.selectors[slot].columns, rises[encoder.selectors[slot].groups]
    if not isinstance(step, Piecewise) or slot not in encoder.switches:
        return np.empty(0, dtype=np.intp), np.empty(0, dtype=np.bool_)
    kinks = step.curve.kinks_within(*encoder.bounds[step.operands[0]])
    convex = step.curve.slopes_after > step.curve.slopes[:-1]
    needed = (rises & (kinks & convex).any(axis=0)) | (falls & (kinks & ~convex).any(axis=0))
    return encoder.switches[slot].columns, needed[encoder.switches[slot].units]


def _pull(step: Step, trend: BoolArray, bounds: SlotBounds) -> list[BoolArray]:
    sizes = [len(bounds[operand][0]) for operand in step.operands]
    match step:
        case Affine():
            return [
                trend @ with_entries(matrix, np.where(matrix.data > 0, 1.0, 0.0))
                + trend[::-1] @ with_entries(matrix, np.where(matrix.data < 0, 1.0, 0.0))
                > 0
                for matrix in (linear.sparse() for linear in step.maps)
            ]
        case Piecewise():
            slopes = step.curve.slopes_within(*bounds[step.operands[0]])
            return [(trend & (slopes > 0).any(axis=0)) | (trend[::-1] & (slopes < 0).any(axis=0))]
        case Max():
            return [np.array([np.isin(np.arange(sizes[0]), step.groups[side]) for side in trend])]
        case Source() | Staircase() | Smooth() | Bilinear() | Rowwise():
            return [np.full((2, size), trend.any()) for size in sizes]
        case _:
            assert_never(step)
