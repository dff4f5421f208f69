"""The closure of a staircase: on a jump, the value may be that of either side."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.tolerances import MOST_DIGITS
from ncet_dsl.milp.encode.segments import Quantity, SegmentRelaxation
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.staircases import FilledThreshold, StaircaseCurve


def add_closure(pieces: SegmentRelaxation, curve: StaircaseCurve, x: Quantity, y: Quantity) -> None:
    """Tie the value `y` of a staircase to its operand `x`."""
    least, greatest = curve.values_within((x.lower, x.upper), (y.lower, y.upper))
    least, count = np.floor(least), np.ceil(greatest) - np.floor(least)
    if len(units := np.flatnonzero((count > 0) & (count <= 2))):
        _add_few_jumps(pieces, curve.select(units), x[units], y[units], least[units], count[units])
    if len(units := np.flatnonzero(count > 2)):
        _add_even_jumps(pieces, curve, x[units], y[units], least[units], count[units])


def _add_few_jumps(
    pieces: SegmentRelaxation,
    curve: StaircaseCurve,
    x: Quantity,
    y: Quantity,
    least: Array,
    count: Array,
) -> None:
    """A binary for each of one or two jumps says whether the operand has passed it."""
    is_filled, size = isinstance(curve, FilledThreshold), len(count)
    first, last = (np.clip(curve.jump_to(least + k), x.lower, x.upper) for k in (1, count))
    entered = pieces.switches("jump", size, lambda v: y.at(v) > least)
    left = entered
    if len(twice := np.flatnonzero((count == 2) | is_filled)):
        top = (least + count)[twice]
        second = pieces.switches("jump", len(twice), lambda v: y.at(v)[twice] >= top)
        pieces.require("order", second - entered[twice])
        once = np.setdiff1d(np.arange(size), twice)
        left = Form.join([second, entered[once]])[np.argsort(np.concatenate([twice, once]))]
    error = roundoff(2) * np.maximum(-x.lower, x.upper)
    start = entered.times(first - x.lower) + left.times(last - first)
    end = entered.times(last - first) + left.times(x.upper - last)
    pieces.require("jump", start.plus(x.lower, error) - x.form)
    pieces.require("jump", x.form - end.plus(first, error))
    if is_filled:
        pieces.require("level", left - y.form)
        pieces.require("level", y.form - entered)
    else:
        pieces.require("level", (entered + left.times(count - 1)).plus(least) - y.form, equal=True)


def _add_even_jumps(
    pieces: SegmentRelaxation,
    curve: StaircaseCurve,
    x: Quantity,
    y: Quantity,
    least: Array,
    count: Array,
) -> None:
    """The operand stays within one tread of the level, which is written in binary digits."""
    start, end = curve.jump_to(np.array([0.0, 1.0]))
    pieces.require("jump", y.form.plus(start) - x.form)
    pieces.require("jump", x.form - y.form.plus(end))
    digits = np.frexp(count)[1]
    units = np.flatnonzero(digits <= MOST_DIGITS)
    if pieces.segments == 1 or not len(units):
        return
    owners, places = np.nonzero(np.arange(MOST_DIGITS) < digits[units, None])
    bits = pieces.switches(
        "digit", len(owners), lambda v: (y.at(v) - least)[units][owners] // 2.0**places % 2 == 1
    )
    level = bits.times(2.0**places).summed(owners, len(units)).plus(least[units])
    pieces.require("level", level - y.form[units], equal=True)
