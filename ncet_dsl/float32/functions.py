"""The float32 error of activations, library functions and softmaxes. Arrays are `(boxes, size)`."""

from math import log, sqrt

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.float32.coverage import SAFE_LIMIT, TINY
from ncet_dsl.float32.sums import relative_error
from ncet_dsl.ir.operator import Operator
from ncet_dsl.primitives.steps import Piecewise, Rowwise

LIBRARY_ERROR = 2.0**-20
"""The unit of what is assumed of library functions: sixteen roundings."""


def piecewise_error(
    kind: str, step: Piecewise, roundings: int, operand: Interval, result: Interval
) -> Array:
    """The error of a curve whose constants are rounded so many times."""
    if kind == "hardsigmoid":
        return np.full(result[0].shape, relative_error(8))
    if kind in ("leaky_relu", "prelu"):
        slope, below = np.abs(step.curve.slopes[0]), np.maximum(-operand[0], 0)
        gain = (1 + slope) * (1 + below)
        error = relative_error(roundings + 3) * slope * below + 4 * TINY * gain
        return np.where(gain < SAFE_LIMIT, error, np.inf)
    # Rounding the end of a clamp matters only to a result that is next to it.
    return np.asarray(relative_error(2 * roundings + 2) * magnitude(*result) + TINY)


def smooth_error(operator: Operator, operand: Interval, result: Interval) -> Array:
    """The error of the one smooth curve in a node: for `mul` a square, for `div` a reciprocal."""
    x, y, kind = magnitude(*operand), magnitude(*result), operator.kind
    match kind:
        case "sigmoid" | "tanh" | "erf" | "softplus" | "log":
            scale = 1 + y
        case "gelu" | "silu" | "sin" | "cos":
            scale = 1 + x
        case "elu":
            scale = 1 + y + abs(operator.attributes["alpha"])
        case "exp":
            scale = y * (1 + x)
        case "pow":
            scale = y * operator.attributes["exponent"]
        case _:
            scale = y
    error = LIBRARY_ERROR * scale + (sqrt(TINY) if kind == "sqrt" else 4 * TINY)
    if kind in ("log", "reciprocal", "div"):  # a subnormal operand may count as zero
        return np.where((operand[0] >= TINY) | (operand[1] <= -TINY), error, np.inf)
    return np.asarray(error)


def softmax_error(step: Rowwise, operand: Interval) -> Array:
    """The error of a softmax or log-softmax that subtracts each row's largest element.

    An exponential of `-d` errs by `LIBRARY_ERROR * (1 + d)` of itself, and the mean of `d` under
    the softmax is at most the logarithm of the row's width.
    """
    x, spread = magnitude(*operand), 1 + log(step.width)
    error = relative_error(step.width + 4) + 4 * LIBRARY_ERROR * spread
    if step.kind == "softmax":
        return np.full(x.shape, error)
    largest = x.reshape(len(x), -1, step.width).max(axis=2).repeat(step.width, axis=1)
    return np.asarray(2 * error + relative_error(6) * largest)
