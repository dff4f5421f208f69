"""A row that is a monotone function of one element further back in the program."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.relaxations import step_interval
from ncet_dsl.primitives.maps import Diagonal
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.smooth import SmoothCurve
from ncet_dsl.primitives.smooth_curves import Sigmoid, Softplus
from ncet_dsl.primitives.steps import Affine, Primitive, Rowwise, Smooth

_LARGEST = float(np.finfo(np.float64).max)
_ORIGIN = Origin("outputs", "curve")


@dataclass(frozen=True, eq=False)
class MonotoneTail:
    """`row = steps(argument)`, where the argument is a sum of signed elements of one slot.

    Its bounds come from interval arithmetic on the steps, so they hold even if it is not monotone.
    """

    steps: tuple[Primitive, ...]
    slot: int
    elements: tuple[int, ...]
    signs: tuple[float, ...]

    def highest(self, limits: Array) -> Array:
        """An upper bound of the row wherever the argument is at most each of the limits."""
        bounds = np.full((len(limits), 1), -np.inf), limits[:, None]
        for step in self.steps:
            bounds = step_interval(step, _ORIGIN, [bounds])
        return bounds[1][:, 0]

    def inverse(self, level: float) -> float:
        """The largest argument up to which the row is proven to be below the level."""
        # Floats are ordered as their bits are, so a few rounds of many trials find the last one.
        ends = [-(top := int(np.float64(_LARGEST).view(np.int64))), top]
        first, last = self.highest(np.array([-_LARGEST, np.inf])) < level
        if last or not first:
            return np.inf if last else -np.inf
        while ends[1] - ends[0] > 1:
            trials = [ends[0] + (ends[1] - ends[0]) * k // 256 for k in range(257)]
            below = self.highest(_floats(trials[1:-1])) < level
            count = int(np.append(below, False).argmin())
            ends = trials[count : count + 2]
        return float(_floats(ends)[0])


def _floats(ranks: list[int]) -> Array:
    return np.asarray(np.copysign(np.abs(np.array(ranks, np.int64)).view(np.float64), ranks))


def monotone_tail(
    program: Program, slot: int, element: int, weight: float, offset: float
) -> MonotoneTail | None:
    """The tail of `weight * value + offset`, which rises with its argument. None if no curve."""
    steps: list[Primitive] = [_line(weight, offset)]
    sign, found = np.sign(weight), None
    while True:
        step = program.steps[slot]
        if isinstance(step, Affine) and all(linear.fan_in == 1 for linear in step.maps):
            rows = [linear.sparse_rows(np.array([element])) for linear in step.maps]
            if sum(row.nnz for row in rows) != 1:
                return found
            slot, row = next(pair for pair in zip(step.operands, rows, strict=True) if pair[1].nnz)
            steps.append(_line(row.data[0], step.offset[element], step.offset_error[element]))
            sign, element = sign * np.sign(row.data[0]), int(row.indices[0])
        elif isinstance(step, Smooth) and (direction := _direction(step.curve)):
            steps.append(step.select(np.array([element])))
            sign, slot = sign * direction, step.operands[0]
            found = MonotoneTail((_line(sign), *reversed(steps)), slot, (element,), (sign,))
        elif isinstance(step, Rowwise) and step.width == 2 and step.kind in _TWO_CLASSES:
            inner = (_line(sign), *_TWO_CLASSES[step.kind], *reversed(steps))
            return MonotoneTail(inner, step.operands[0], (element, element ^ 1), (sign, -sign))
        else:
            return found


def _direction(curve: SmoothCurve) -> float:
    """1 for a curve that rises on the whole line, -1 for one that falls, and otherwise 0."""
    if curve.domain != "x real" or len(curve.extrema(np.zeros(1))):
        return 0.0
    return float(np.sign(np.diff(curve(np.array([-1.0, 1.0]))))[0])


def _line(weight: float, offset: float = 0.0, error: float = 0.0) -> Affine:
    return Affine((0,), (Diagonal(np.array([weight])),), np.array([offset]), np.array([error]))


_TWO_CLASSES: dict[str, tuple[Primitive, ...]] = {
    "softmax": (Smooth((0,), 1, Sigmoid()),),
    "log_softmax": (_line(-1.0), Smooth((0,), 1, Softplus()), _line(-1.0)),
}
"""An element of a row of two, as a function of its lead over the other."""
