"""The relaxation of a staircase."""

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.relaxations.hull import HullRelaxation
from ncet_dsl.primitives.staircases import StaircaseCurve

_STEEPEST = 64.0
"""No line is more than so many times as steep as the chord."""
_MOST_ROUNDING = 2.0**-10
"""No line is so steep that the operand's rounding moves it by more of the staircase's rise."""


class StaircaseRelaxation(HullRelaxation):
    """The hull of the staircase with both ends of each jump, within the bounds of its value.

    Jumps are evenly spaced, so the first and the last give the hull. One level gives a constant.
    """

    def __init__(
        self,
        curve: StaircaseCurve,
        operand: Interval,
        value: Interval,
        slack: Array,
        relative: float,
    ) -> None:
        least, greatest = curve.values_within(operand, value)
        greatest = np.maximum(least, greatest)  # they cross in an empty set, where anything holds
        start = np.clip(curve.jump_to(np.ceil(least)), *operand)
        end = np.clip(curve.jump_to(np.floor(greatest) + 1), start, operand[1])
        second, second_last = np.floor(least) + 1, np.ceil(greatest) - 1
        first, last = (np.clip(curve.jump_to(k), start, end) for k in (second, np.ceil(greatest)))
        xs = np.stack([start, first, first, last, last, end], axis=1)
        ys = np.stack([least, least, second, second_last, greatest, greatest], axis=1)
        # The slack also covers the rounding of a jump that lies beyond the whole floats.
        slack = slack + relative * magnitude(start, end)
        run = np.maximum((end - start) / _STEEPEST, slack / _MOST_ROUNDING)
        sloping = np.isfinite(run) & (run > 0) & (least < greatest)
        steepest = np.where(sloping, (greatest - least) / run, 0.0)
        super().__init__(
            np.where(sloping[:, None], xs, 0.0),
            np.clip(ys, least[:, None], greatest[:, None]),
            steepest[:, None],
            np.where(sloping, steepest * slack, 0.0) + relative * magnitude(least, greatest),
        )
