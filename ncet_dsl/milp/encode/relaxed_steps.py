"""Sound piecewise-linear enclosures of the steps that have no exact model."""

from typing import assert_never

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.relaxations import normalization, rowwise, softmax
from ncet_dsl.bounding.relaxations.planes import Box
from ncet_dsl.errors import ResourceLimitError
from ncet_dsl.lp.forms import Form
from ncet_dsl.milp.encode.encoder import Encoder, relax_to_box
from ncet_dsl.milp.encode.jumps import add_closure
from ncet_dsl.milp.encode.segments import Quantity, SegmentRelaxation
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import Sparse, rows_of
from ncet_dsl.primitives.smooth_curves import Exp, Square
from ncet_dsl.primitives.steps import Bilinear, Nonlinear, Rowwise, Smooth, Staircase

MOST_PIECES = 2_000_000
"""The limit on one step's terms times its segments."""


def relax_step(encoder: Encoder, slot: int, *, segments: int) -> Form:
    """Add columns for the step, tied to its operands ever more closely as `segments` grows."""
    step = encoder.program.steps[slot]
    assert isinstance(step, Staircase | Smooth | Bilinear | Rowwise)
    _check_size(encoder, slot, step, segments)
    pieces = SegmentRelaxation(encoder.builder, segments, step.size)
    x, *other = (_quantity(encoder, operand, encoder.forms[operand]) for operand in step.operands)
    y = _quantity(encoder, slot, relax_to_box(encoder, slot))
    with np.errstate(all="ignore"):  # bounds fall back to intervals where slopes overflow
        match step:
            case Staircase():
                add_closure(pieces, step.curve, x, y)
            case Smooth():
                pieces.curve(step.curve, x, y.form)
            case Bilinear():
                _enclose_product(pieces, step, x, other[0], y)
            case Rowwise():
                _add_planes(pieces, step, x, y)
                _ROWS[step.kind](pieces, step, x, y)
            case _:
                assert_never(step)
    return y.form


def _check_size(encoder: Encoder, slot: int, step: Nonlinear, segments: int) -> None:
    count = step.size * segments * (step.inner if isinstance(step, Bilinear) else 1)
    count += step.size * step.width if isinstance(step, Rowwise) else 0
    if count > MOST_PIECES:
        raise ResourceLimitError(
            f"enclosing {encoder.program.origins[slot]} takes {count:,} pieces, past the limit of "
            f"{MOST_PIECES:,}. Use fewer segments, or bounds alone (propagate_bounds)."
        )


def _quantity(encoder: Encoder, slot: int, form: Form) -> Quantity:
    return Quantity(form, *encoder.bounds[slot], lambda values: values[slot])


def _enclose_product(
    pieces: SegmentRelaxation, step: Bilinear, x: Quantity, y: Quantity, z: Quantity
) -> None:
    left, right = step.terms()
    terms = pieces.products(x, left, y, right)
    pieces.require("product", _sums(pieces, terms, step.inner) - z.form, equal=True)


def _sums(pieces: SegmentRelaxation, form: Form, width: int, weight: float = 1.0) -> Form:
    """`weight` times the sum of each run of `width` elements."""
    runs = np.arange(len(form)).reshape(-1, width)
    return pieces.builder.mapped(Sparse(rows_of(np.array(weight), runs, len(form))), form)


def _add_planes(pieces: SegmentRelaxation, step: Rowwise, x: Quantity, y: Quantity) -> None:
    planes = rowwise.sandwich(step, (x.lower[None], x.upper[None]))
    runs = np.repeat(np.arange(step.size).reshape(-1, step.width), step.width, axis=0)
    for sign, side in ((1.0, planes.value), (-1.0, planes.negation)):
        slopes = Sparse(rows_of(side.slopes.reshape(runs.shape), runs, step.size))
        plane = pieces.builder.mapped(slopes, x.form).plus(side.offset[0])
        pieces.require("plane", y.form.times(sign) - plane)


def _enclose_softmax(pieces: SegmentRelaxation, step: Rowwise, x: Quantity, y: Quantity) -> None:
    """Log-softmax is `x` less one number for each row, and its exponentials sum to 1."""
    if step.kind == "log_softmax":
        logs, shares = y, pieces.curve_of(Exp(), y)
    else:
        rows = (end.reshape(-1, step.width) for end in (x.lower, x.upper))
        lower, upper = (end.ravel() for end in softmax.interval("log_softmax", *rows))
        exact = Rowwise(step.operands, step.size, step.width, "log_softmax")
        logs, shares = pieces.quantity("log", lower, upper, lambda v: exact.evaluate(x.at(v))[0]), y
        pieces.curve(Exp(), logs, shares.form)
    shift, later = x.form - logs.form, np.flatnonzero(np.arange(step.size) % step.width)
    pieces.require("shift", shift[later] - shift[later - 1], equal=True)
    pieces.require("total", _sums(pieces, shares.form, step.width).plus(-1.0), equal=True)


def _enclose_normalized(pieces: SegmentRelaxation, step: Rowwise, x: Quantity, y: Quantity) -> None:
    """`y` times the divisor is the row, after any centring, and the scale is a root of squares."""
    error, rows, weight = roundoff(0), np.arange(step.size) // step.width, 1 / step.width

    def shaped(vector: Array) -> Array:
        return vector.reshape(-1, step.width)

    spread = normalization.spread_of(step, Box.around(shaped(x.lower), shaped(x.upper)))
    centred = x
    if step.kind == "normalize":
        reach = spread.reach + error * np.abs(spread.centre)
        centred = Quantity(
            x.form - _sums(pieces, x.form, step.width, weight)[rows],
            (spread.centre - reach).ravel(),
            (spread.centre + reach).ravel(),
            lambda v: step.centred(shaped(x.at(v))).ravel(),
        )
        pieces.require("total", _sums(pieces, y.form, step.width), equal=True)
    scale = pieces.quantity(
        "scale",
        normalization.scale_of(step, spread.least_moment).ravel() * (1 - error),
        normalization.scale_of(step, spread.greatest_moment).ravel() * (1 + error),
        lambda v: step.scale(shaped(centred.at(v)))[0].ravel(),
    )
    if step.kind == "l1":
        pieces.require(
            "scale", _sums(pieces, pieces.absolute(x), step.width, weight) - scale.form, equal=True
        )
    else:
        # Segments of the scale serve the product too, and are short where the root is steep.
        moment = _sums(pieces, pieces.curve_of(Square(), centred).form, step.width, weight)
        pieces.curve(Square(), scale, moment.plus(step.eps, error * step.eps))
    _add_division(pieces, step, centred.form, scale, y)


def _enclose_share(pieces: SegmentRelaxation, step: Rowwise, x: Quantity, y: Quantity) -> None:
    _add_division(pieces, step, x.form, x[np.arange(step.width - 1, step.size, step.width)], y)


def _add_division(
    pieces: SegmentRelaxation, step: Rowwise, top: Form, scale: Quantity, y: Quantity
) -> None:
    """`y * (scale + offset)` is `top`, but for what the floor can add to the scale."""
    units = np.arange(step.size)
    rows, product = units // step.width, y.form.times(step.offset)
    product = product + pieces.products(scale, rows, y, units)
    size, reach = np.maximum(-y.lower, y.upper), np.abs(np.maximum(step.floor, scale.lower))
    miss = (product - top).plus(0.0, roundoff(0) * (abs(step.offset) + reach[rows]) * size)
    lifted = np.maximum(step.floor - scale.lower, 0.0)[rows] * size
    pieces.require("scaled", miss.plus(-lifted), equal=not lifted.any())
    if lifted.any():
        pieces.require("scaled", miss.times(-1.0).plus(-lifted))


_ROWS = {
    "softmax": _enclose_softmax,
    "log_softmax": _enclose_softmax,
    "normalize": _enclose_normalized,
    "rms": _enclose_normalized,
    "l1": _enclose_normalized,
    "share": _enclose_share,
    "ratio": _enclose_share,
}
