"""The smooth curves that the built-in operators lower to."""

from abc import abstractmethod
from dataclasses import dataclass
from math import inf, pi, sqrt

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.primitives.smooth import Domain, Points, SmoothCurve


class _SShaped(SmoothCurve):
    bends = (0.0,)

    def curvature(self, x: Array) -> Array:
        return -x


class Sigmoid(_SShaped):
    image = (0.0, 1.0)

    def __call__(self, x: Array) -> Array:
        return np.asarray(scipy.special.expit(x))

    def derivative(self, x: Array) -> Array:
        return np.asarray(scipy.special.expit(x) * scipy.special.expit(-x))


class Tanh(_SShaped):
    image = (-1.0, 1.0)

    def __call__(self, x: Array) -> Array:
        return np.tanh(x)

    def derivative(self, x: Array) -> Array:
        return np.asarray(4 * scipy.special.expit(2 * x) * scipy.special.expit(-2 * x))


class Erf(_SShaped):
    image = (-1.0, 1.0)
    error_floor = 1.0

    def __call__(self, x: Array) -> Array:
        return np.asarray(scipy.special.erf(x))

    def derivative(self, x: Array) -> Array:
        return 2 / sqrt(pi) * np.exp(-np.square(x))


class _PositiveConvex(SmoothCurve):
    image = (0.0, inf)

    def curvature(self, x: Array) -> Array:
        return np.ones_like(x)


class Exp(_PositiveConvex):
    def __call__(self, x: Array) -> Array:
        return np.exp(x)

    def derivative(self, x: Array) -> Array:
        return np.exp(x)


class Softplus(_PositiveConvex):
    def __call__(self, x: Array) -> Array:
        return np.logaddexp(x, 0.0)

    def derivative(self, x: Array) -> Array:
        return np.asarray(scipy.special.expit(x))


class Log(SmoothCurve):
    @property
    def domain(self) -> Domain:
        return "x > 0"

    def __call__(self, x: Array) -> Array:
        return np.log(x)

    def derivative(self, x: Array) -> Array:
        return 1 / x

    def curvature(self, x: Array) -> Array:
        return -np.ones_like(x)


class Power(SmoothCurve):
    """`x ** exponent`, for any exponent but 0 and 1."""

    def __init__(self, exponent: float) -> None:
        self.exponent = float(exponent)
        self.is_odd = exponent % 2 == 1
        self.image = (-inf if self.is_odd else 0.0, inf)
        self.turns = (0.0,) if exponent > 0 and exponent % 2 == 0 else ()
        self.bends = (0.0,) if exponent > 0 and self.is_odd else ()

    @property
    def domain(self) -> Domain:
        if self.exponent.is_integer():
            return "x real" if self.exponent > 0 else "x != 0"
        return "x >= 0" if self.exponent > 0 else "x > 0"

    def __call__(self, x: Array) -> Array:
        return x**self.exponent

    def derivative(self, x: Array) -> Array:
        return np.asarray(self.exponent * x ** (self.exponent - 1))

    def curvature(self, x: Array) -> Array:
        return x if self.is_odd else np.full_like(x, self.exponent * (self.exponent - 1))

    def error(self, result: Array) -> Array:
        # Rounding `exponent - 1` moves the slope by up to its logarithm times the roundoff.
        return super().error(result) * (1 if (2 * self.exponent).is_integer() else 32)


class Square(Power):
    def __init__(self) -> None:
        super().__init__(2)


class Reciprocal(Power):
    def __init__(self) -> None:
        super().__init__(-1)


class _Gated(SmoothCurve):
    """`x * gate(x)` for an S-shaped gate: one dip, and convex between two inflections."""

    image = (-0.28, inf)
    error_floor = 1.0

    @abstractmethod
    def gate(self, x: Array) -> Array: ...

    @abstractmethod
    def gate_slope(self, x: Array) -> Array: ...

    def __call__(self, x: Array) -> Array:
        return x * self.gate(x)

    def derivative(self, x: Array) -> Array:
        near = np.clip(x, -1e3, 1e3)  # the gate is flat beyond, and powers of x would overflow
        return self.gate(near) + near * self.gate_slope(near)

    def curvature(self, x: Array) -> Array:
        return self.bends[1] - np.abs(x)


class Gelu(_Gated):
    turns = (-0.7517915246935645,)
    bends = (-sqrt(2), sqrt(2))

    def gate(self, x: Array) -> Array:
        return np.asarray(scipy.special.ndtr(x))

    def gate_slope(self, x: Array) -> Array:
        return np.exp(-np.square(x) / 2) / sqrt(2 * pi)


class TanhGelu(_Gated):
    turns = (-0.7524614220710163,)
    bends = (-1.4185040087908283, 1.4185040087908283)
    _SCALE, _CUBIC = sqrt(8 / pi), 0.044715

    def gate(self, x: Array) -> Array:
        near = np.clip(x, -1e3, 1e3)
        return np.asarray(scipy.special.expit(self._SCALE * near * (1 + self._CUBIC * near * near)))

    def gate_slope(self, x: Array) -> Array:
        return self.gate(x) * self.gate(-x) * self._SCALE * (1 + 3 * self._CUBIC * x * x)


class Silu(_Gated):
    turns = (-1.2784645427610737,)
    bends = (-2.3993572805154675, 2.3993572805154675)

    def gate(self, x: Array) -> Array:
        return np.asarray(scipy.special.expit(x))

    def gate_slope(self, x: Array) -> Array:
        return self.gate(x) * self.gate(-x)


@dataclass
class Elu(SmoothCurve):
    alpha: float = 1.0
    turns = bends = (0.0,)

    def __call__(self, x: Array) -> Array:
        return np.where(x > 0, x, self.alpha * np.expm1(np.minimum(x, 0)))

    def derivative(self, x: Array) -> Array:
        return np.where(x > 0, 1.0, self.alpha * np.exp(np.minimum(x, 0)))

    def curvature(self, x: Array) -> Array:
        return np.full_like(x, self.alpha)


class _Wave(SmoothCurve):
    image = (-1.0, 1.0)
    error_floor = 1.0
    first_zero: float
    """In half periods."""

    def curvature(self, x: Array) -> Array:
        return -self(x)

    def extrema(self, lower: Array) -> Points:
        return self._half_periods(lower, self.first_zero + 0.5)

    def inflections(self, lower: Array) -> Points:
        return self._half_periods(lower, self.first_zero)

    def is_charted(self, lower: Array, upper: Array) -> BoolArray:
        # Further out, multiples of pi are too inexact to stand for the turns and bends.
        return (upper - lower < 2 * pi) & (np.abs(lower) < 1e7)

    @staticmethod
    def _half_periods(lower: Array, phase: float) -> Points:
        first = np.ceil(lower / pi - phase) + phase
        return [(first + k) * pi for k in range(3)]


class Sin(_Wave):
    first_zero = 0.0

    def __call__(self, x: Array) -> Array:
        return np.sin(x)

    def derivative(self, x: Array) -> Array:
        return np.cos(x)


class Cos(_Wave):
    first_zero = 0.5

    def __call__(self, x: Array) -> Array:
        return np.cos(x)

    def derivative(self, x: Array) -> Array:
        return -np.sin(x)
