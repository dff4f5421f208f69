"""The exact encoding of piecewise-linear curves.

A unit with kinks `k1 < k2 < ...` inside its bounds is `x = k1 - below + above1 + above2 + ...`,
with one column for each segment and one binary for each kink, which is 1 to its right. A segment
can be entered only when the one before it is full. For a ReLU this is the big-M form with the
weights written once, and its LP relaxation is the triangle.
"""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.tolerances import SHORTEST_BIG_M
from ncet_dsl.milp.encode.binaries import KinkBinaries, SingleKinks
from ncet_dsl.milp.encode.partial import PartialEncoding
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.steps import Piecewise

_NEGLIGIBLE_OUTPUT = 1e-9


def encode_piecewise(encoding: PartialEncoding, slot: int, step: Piecewise) -> Form:
    """Add the step's columns and rows, and give its form."""
    operand = encoding.forms[step.operands[0]]
    lower, upper = encoding.bounds[step.operands[0]]
    steepest = step.curve.steepest_slope(lower, upper)
    # A kink that is inside the bounds only by their widening for rounding gets no binary.
    with np.errstate(all="ignore"):
        harmless = _NEGLIGIBLE_OUTPUT / (encoding.scales.gain(slot) * steepest)
    margin = np.fmin(16 * operand.error + 1e-300, harmless)
    inside = step.curve.kinks_within(lower + margin, upper - margin)
    ignored = (step.curve.kinks_within(lower, upper) & ~inside).any(axis=0)
    bent = inside.any(axis=0)
    stable, unstable = np.flatnonzero(~bent), np.flatnonzero(bent)

    centre = lower[stable] / 2 + upper[stable] / 2
    parts = [_along_one_piece(encoding, step.curve.select(stable), operand[stable], centre)]
    parts[0] = encoding.settle(slot, stable, parts[0])
    if len(unstable):
        segments = _Segments(step.curve, inside, (lower, upper))
        width = upper[unstable] - lower[unstable]
        scale = encoding.scales.of(
            slot, unstable, width, operand.error[unstable], steepest[unstable]
        )
        parts.append(segments.encode(encoding, step.operands[0], scale))
    if encoding.every_relu_binary and len(step.curve.knots) == 1:
        _fix_stable(encoding, stable, centre, step.curve.select(stable).knots[0])
    form = Form.join(parts)[np.argsort(np.concatenate([stable, unstable]))]
    return form.plus(0.0, np.where(ignored, 4 * margin * steepest, 0.0))


def _along_one_piece(
    encoding: PartialEncoding, curve: PiecewiseCurve, operand: Form, centre: Array
) -> Form:
    slope = curve.derivative(centre)
    if curve.is_relu:
        return operand.times(slope)
    nearest = np.maximum((curve.knots < centre).sum(axis=0) - 1, 0)[None]
    knot, value = (
        np.take_along_axis(np.broadcast_to(table, (len(table), len(centre))), nearest, axis=0)[0]
        for table in (curve.knots, curve.values)
    )
    size = np.abs(slope) * (encoding.builder.magnitude(operand) + np.abs(knot)) + np.abs(value)
    return operand.plus(-knot).times(slope).plus(value, roundoff(4) * size * (slope != 0))


def _fix_stable(encoding: PartialEncoding, units: IndexArray, centre: Array, knot: Array) -> None:
    """Give stable units binaries too. Rows fix them, since SCIP ignores bounds on booleans."""
    state = (centre >= knot).astype(np.float64)
    columns = encoding.builder.binaries("on", units, lambda values, columns: state)
    encoding.builder.add("stable", units, Form.of_columns(columns).plus(-state), equal=True)


class _Segments:
    """The kinks of the unstable units, sorted by unit and then from left to right."""

    def __init__(self, curve: PiecewiseCurve, inside: np.ndarray, operand: Interval) -> None:
        self.unit, index = np.nonzero(inside.T)
        self.knot, value, left_slope, self.slope = (
            np.broadcast_to(table, inside.shape)[index, self.unit]
            for table in (curve.knots, curve.values, curve.slopes[:-1], curve.slopes_after)
        )
        is_first = np.diff(self.unit, prepend=-1) > 0
        self.is_last = np.append(is_first[1:], True)
        self.first, self.later = np.flatnonzero(is_first), np.flatnonzero(~is_first)
        self.owner = np.cumsum(is_first) - 1
        self.value, self.left_slope = value[self.first], left_slope[self.first]
        self.length = np.where(self.is_last, operand[1][self.unit], np.roll(self.knot, -1))
        self.length -= self.knot
        self.left_length = (self.knot - operand[0][self.unit])[self.first]

    def encode(self, encoding: PartialEncoding, operand: int, scale: Array) -> Form:
        builder, unit, knot, first = encoding.builder, self.unit, self.knot, self.first
        units, each = unit[first], scale[self.owner]
        left = _outer_length(self.left_length / scale)
        right = np.where(self.is_last, _outer_length(self.length / each), self.length / each)

        def past(values: list[Array]) -> Array:
            return np.asarray((values[operand][unit] - knot) / each)

        below = builder.columns(
            "below", units, 0.0, left, lambda v, _: np.clip(-past(v)[first], 0.0, left)
        )
        above = builder.columns("above", unit, 0.0, right, lambda v, _: np.clip(past(v), 0, right))
        on = builder.binaries("on", unit, lambda v, _: past(v) > 0)
        self._add_order(encoding, (below, left), (above, right), on)

        shifted = encoding.forms[operand][units]
        distance = shifted.plus(-knot[first], roundoff(0) * np.abs(knot[first])).times(1 / scale)
        filled = Form.of_columns(above).summed(self.owner, len(units)) - Form.of_columns(below)
        builder.add("split", units, distance - filled, equal=True)

        big_m = float(max(self.length.max(), self.left_length.max()))
        encoding.switches[builder.slot] = KinkBinaries(unit, knot, on, big_m)
        alone = np.flatnonzero(self.is_last[first])
        kink = first[alone]
        encoding.hinges[builder.slot] = SingleKinks(
            KinkBinaries(unit[kink], knot[kink], on[kink], big_m),
            scale[alone],
            distance[alone],
            below[alone],
            above[kink],
        )
        rise = Form.of_columns(above, self.slope * each).summed(self.owner, len(units))
        form = (rise - Form.of_columns(below, self.left_slope * scale)).plus(self.value)
        return form.plus(0.0, roundoff(2) * builder.magnitude(form))

    def _add_order(
        self,
        encoding: PartialEncoding,
        below: tuple[IndexArray, Array],
        above: tuple[IndexArray, Array],
        on: IndexArray,
    ) -> None:
        """The big-M rows. Each pair is the segments' columns and lengths."""
        add, unit, first, later = encoding.builder.add, self.unit, self.first, self.later
        column = Form.of_columns
        add("if_on", unit, column(above[0]) - column(on, above[1]))
        add("if_off", unit[first], (column(below[0]) + column(on[first], below[1])).plus(-below[1]))
        if len(later):
            full = column(on[later], above[1][later - 1]) - column(above[0][later - 1])
            add("full", unit[later], full)
            # Implied, unless the segment between two kinks is shorter than the solver's tolerance.
            add("order", unit[later], column(on[later]) - column(on[later - 1]))


def _outer_length(length: Array) -> Array:
    return np.asarray(np.maximum(length * (1 + roundoff(0)), SHORTEST_BIG_M))
