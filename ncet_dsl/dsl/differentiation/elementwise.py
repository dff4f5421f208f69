"""The derivatives of elementwise operators, which multiply a change by a slope."""

from collections.abc import Sequence

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.differentiation.linearization import Partial, Partials
from ncet_dsl.dsl.emit import emit
from ncet_dsl.dsl.functions.piecewise import clamp
from ncet_dsl.dsl.functions.steps import kink_slope
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ops import arithmetic, piecewise, smooth, steps
from ncet_dsl.ops.rearrange import Identity
from ncet_dsl.primitives.derivative_curves import CurveName

UNCHANGED = Partial(lambda change: change, lambda gradient: gradient)
_NEGATED = Partial(Ref.__neg__, Ref.__neg__)

_CURVE_NAMES: dict[Operator, CurveName] = {
    smooth.Sigmoid(): "sigmoid",
    smooth.Tanh(): "tanh",
    smooth.Erf(): "erf",
    smooth.GELU("none"): "gelu",
    smooth.GELU("tanh"): "tanh_gelu",
    smooth.SiLU(): "silu",
}


def times(left: ArrayLike, right: ArrayLike) -> Ref:
    """A product, without the warning that users get when both operands grow."""
    return emit(arithmetic.Mul(), left, right)


def scaling(slope: ArrayLike) -> Partial:
    """Multiplication by a slope, which is its own transpose."""
    return Partial(lambda change: times(change, slope), lambda gradient: times(gradient, slope))


def _dividing(divisor: Ref) -> Partial:
    def divide(ref: Ref) -> Ref:
        return emit(arithmetic.Div(), ref, divisor)

    return Partial(divide, divide)


def partials(operator: Operator, operands: Sequence[Ref], y: Ref) -> Partials | None:
    """The partial derivatives of an elementwise operator, or None for any other operator."""
    x, other = operands[0], operands[-1]
    match operator:
        case Identity() | arithmetic.Add():
            return UNCHANGED, UNCHANGED
        case arithmetic.Sub():
            return UNCHANGED, _NEGATED
        case arithmetic.Neg():
            return (_NEGATED,)
        case arithmetic.Mul():
            return scaling(other), scaling(x)
        case arithmetic.Div():
            return _dividing(other), scaling(times(-x, other**-2))
        case piecewise.Maximum() | piecewise.Minimum():
            larger = kink_slope(x, other, 0.5)
            pair = scaling(larger), scaling(1 - larger)
            return pair if isinstance(operator, piecewise.Maximum) else pair[::-1]
        case piecewise.PReLU():
            slope = other + times(1 - other, kink_slope(x, 0.0, 0.0))
            return scaling(slope), scaling(clamp(x, None, 0.0))
        case piecewise.ClampBetween():
            low, high = emit(piecewise.Minimum(), *operands[1:]), other
            past_low, past_high = kink_slope(x, low, 1.0), kink_slope(x, high, 0.0)
            on_low = times(1 - past_low, emit(steps.Compare("lt"), low, high))
            within = past_low - past_high
            return scaling(within), scaling(on_low), scaling(1 - within - on_low)
        case piecewise.Activation():
            return (scaling(_piecewise_slope(operator, x)),)
        case steps.Choose():
            return None, _chosen(x, is_first=True), _chosen(x, is_first=False)
        case steps.Discontinuous():
            return ()
    slope_of_curve = curve_slope(operator, x, y)
    return None if slope_of_curve is None else (scaling(slope_of_curve),)


def _chosen(condition: Ref, *, is_first: bool) -> Partial:
    def keep(ref: Ref) -> Ref:
        return emit(steps.Choose(), condition, *((ref, 0.0) if is_first else (0.0, ref)))

    return Partial(keep, keep)


def _piecewise_slope(operator: piecewise.Activation, x: Ref) -> ArrayLike:
    """The first slope, plus the change at each kink. On a kink it is the slope that torch takes."""
    curve = operator.curve()
    knots, slopes = curve.knots[:, 0].tolist(), curve.slopes[:, 0].tolist()
    total: ArrayLike = slopes[0] or None
    for knot, change in zip(knots, np.diff(slopes).tolist(), strict=True):
        match operator:
            case piecewise.Abs():
                at_kink = 0.5
            case piecewise.Clamp():
                at_kink = float(change > 0)
            case piecewise.HardSigmoid():
                at_kink = float(change < 0)
            case _:
                at_kink = float(isinstance(operator, piecewise.PiecewiseLinear))
        if change:
            term = kink_slope(x, knot, at_kink)
            term = term if change == 1 else term * change
            total = term if total is None else total + term
    return 0.0 if total is None else total


def curve_slope(operator: Operator, x: Ref, y: Ref) -> Ref | None:
    """The slope of the smooth curve that gave `y` from `x`, or None for any other operator."""
    match operator:
        case smooth.Derivative(name, order):
            return emit(smooth.Derivative(name, order + 1), x)
        case smooth.Softplus():
            return emit(smooth.Sigmoid(), x)
        case smooth.Exp():
            return y
        case smooth.Log():
            return x**-1
        case smooth.Sin():
            return emit(smooth.Cos(), x)
        case smooth.Cos():
            return -emit(smooth.Sin(), x)
        case smooth.Square():
            return 2 * x
        case smooth.Sqrt():
            return 0.5 * x**-0.5
        case smooth.Reciprocal():
            return -(x**-2)
        case smooth.Pow(exponent):
            return exponent * x ** (exponent - 1)
        case smooth.ELU(alpha):
            left = emit(smooth.Exp(), clamp(x, None, 0.0))
            return left if alpha == 1 else alpha * left + (1 - alpha) * kink_slope(x, 0.0, 0.0)
        case smooth.SmoothOperator() if operator in _CURVE_NAMES:
            return emit(smooth.Derivative(_CURVE_NAMES[operator], 1), x)
    return None
