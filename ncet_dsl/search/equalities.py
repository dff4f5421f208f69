"""Whether a point meets an equality that float64 gives a remainder for.

A remainder within rounding is not enough: beside a steep kink, or among vast terms, rounding can
exceed all that the row does nearby. So the row must also be seen on both sides of zero.
"""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.numerics.rounding import UNIT_ROUNDOFF
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Bilinear, Source, Staircase

_ROUNDING = 4 * UNIT_ROUNDOFF
"""Of each term. No two errors are taken to cancel, which leaves room for long sums."""
_NEARBY = 2.0**-24
"""How far from the point a zero may lie, as a share of an input's scale. Far below the gap."""
_LAST_DIGITS = 2.0**-44
"""The same, as a share of the input's value, for boxes that are only a few floats wide."""


def is_met_on_inputs(weights: Array, offset: Array, points: Array, box: Interval) -> BoolArray:
    """For each `i`, whether `weights[i] @ points[i] + offset[i]` is zero, to rounding."""
    terms = weights * points
    misses = np.abs(terms.sum(axis=1) + offset)
    rounding = 2 * _ROUNDING * (np.abs(terms).sum(axis=1) + np.abs(offset))
    # An input that is fixed can make up for nothing, however large its term.
    leeway = (np.abs(weights) * _leeway(points, box)).sum(axis=1) + _ROUNDING * np.abs(offset)
    return np.asarray(misses <= np.minimum(rounding, leeway))


def is_met_on_outputs(
    program: Program, weights: Array, points: Array, misses: Array, box: Interval
) -> BoolArray:
    """For each `i`, whether `weights[i] @ output` has a zero next to `points[i]`, in the box.

    `misses` are the sizes of those sums at the points, as the caller computed them.
    """
    here = _Evaluation.at(program, weights, points)
    # Towards a zero at the origin, the terms shrink as fast as the remainder does.
    floor = _ROUNDING * (np.abs(here.slopes) * _scale(points, box)).sum(axis=1)
    is_met = misses <= here.rounding + floor
    for side in (1.0, -1.0):
        if not is_met.any():
            break
        moves = side * np.sign(here.slopes) * _leeway(points, box)
        moves = np.clip(points + moves, *box) - points
        change = np.abs(moves * here.slopes).sum(axis=1)
        # The shortest move that clears the rounding is the least likely to pass a kink.
        needed = 4 * (misses + here.rounding)
        share = np.divide(needed, change, out=np.ones_like(change), where=change > needed)
        there = _Evaluation.at(program, weights, points + share[:, None] * moves)
        is_met &= (side * there.sums > there.rounding) & (there.levels == here.levels).all(axis=1)
    return np.asarray(is_met)


def _scale(points: Array, box: Interval) -> Array:
    return np.asarray(np.minimum(box[1] / 2 - box[0] / 2, np.maximum(np.abs(points), 1.0)))


def _leeway(points: Array, box: Interval) -> Array:
    """How far each input may move and still count as the same point."""
    return np.asarray(
        _NEARBY * _scale(points, box) + _LAST_DIGITS * np.abs(points) * (box[0] < box[1])
    )


@dataclass(frozen=True, eq=False)
class _Evaluation:
    """A weighted sum of a program's outputs at each of some points.

    Attributes:
        slopes: Its gradient.
        rounding: What rounding in all the steps can add to it, to first order.
        levels: The values of the staircases that it reads. A change of sign at a jump is no zero.
    """

    sums: Array
    slopes: Array
    rounding: Array
    levels: Array

    @staticmethod
    def at(program: Program, weights: Array, points: Array) -> "_Evaluation":
        values, effects = program.run(points), {program.output: weights}
        sizes, levels = np.zeros(len(points)), [points[:, :0]]
        for slot in range(program.output, -1, -1):
            if slot not in effects:
                continue
            step, effect = program.steps[slot], effects[slot]
            operands, terms = [values[k] for k in step.operands], np.abs(values[slot])
            if isinstance(step, Affine):
                parts = zip(step.maps, operands, strict=True)
                terms = sum((m.absolute.apply(np.abs(v)) for m, v in parts), np.abs(step.offset))
            elif isinstance(step, Bilinear):
                terms = step.evaluate(*map(np.abs, operands))
            sizes += (np.abs(effect) * terms).sum(axis=1)
            if isinstance(step, Staircase):
                levels.append(values[slot] * (effect != 0))
            elif not isinstance(step, Source):
                for k, part in zip(step.operands, step.pull_back(effect, *operands), strict=True):
                    effects[k] = effects[k] + part if k in effects else part
        slopes = [effects.get(k, 0 * values[k]) for k in range(len(program.input_names))]
        sums = (weights * values[program.output]).sum(axis=1)
        return _Evaluation(sums, np.hstack(slopes), _ROUNDING * sizes, np.hstack(levels))
