"""The derivatives, of any order, of the S-shaped and the gated curves.

Each is a *bump* times a polynomial. For an inner polynomial `g(x)`, the bump is either
`exp(-g)` or `1 - s ** 2` with `s = tanh(g)`, and the polynomial is in `x` and `s`. The first
derivative of a gated curve has the gate as one more term.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import inf, pi, sqrt
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run
from numpy.polynomial.polynomial import polyder

from ncet_dsl.arrays import Array
from ncet_dsl.primitives.smooth import SmoothCurve

CurveName: TypeAlias = Literal["sigmoid", "tanh", "erf", "gelu", "tanh_gelu", "silu"]

HIGHEST_ORDER = 12
"""Beyond it, the polynomials cancel too much for float64 to place their roots."""
_GRID_POINTS, _BISECTIONS = 8000, 60


class Functions(NamedTuple):
    """What the formula needs of an array library, beside `+`, `*` and `/`."""

    exp: Callable[[Any], Any]
    tanh: Callable[[Any], Any]
    erf: Callable[[Any], Any]
    clip: Callable[[Any, float, float], Any]


NUMPY = Functions(np.exp, np.tanh, lambda x: scipy.special.erf(x), np.clip)


@dataclass(frozen=True)
class _Family:
    """A curve whose slope, or whose gate's, is the bump times `height` times the slope of `g`.

    For a Gaussian bump the last factor is left out.
    """

    inner: tuple[float, ...]
    height: float
    reach: float
    """The bump is below 1e-34 beyond this, and nothing overflows in float32 within it."""
    is_gaussian: bool = False
    is_gated: bool = False


_FAMILIES: dict[CurveName, _Family] = {
    "tanh": _Family((0, 1), 1.0, 40),
    "sigmoid": _Family((0, 0.5), 0.5, 80),
    "silu": _Family((0, 0.5), 0.5, 80, is_gated=True),
    "tanh_gelu": _Family((0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi)), 0.5, 9.7, is_gated=True),
    "erf": _Family((0, 0, 1), 2 / sqrt(pi), 9, is_gaussian=True),
    "gelu": _Family((0, 0, 0.5), 1 / sqrt(2 * pi), 12.7, is_gaussian=True, is_gated=True),
}


def _times(first: Array, second: Array) -> Array:
    """The product of two polynomials in `x` and `s`, whose powers run along axes 0 and 1."""
    product = np.zeros(np.add(first.shape, second.shape) - 1)
    for (i, j), factor in np.ndenumerate(second):
        product[i : i + first.shape[0], j : j + first.shape[1]] += factor * first
    return product


def _plus(*terms: Array) -> Array:
    total = np.zeros(np.max([term.shape for term in terms], axis=0))
    for term in terms:
        total[: term.shape[0], : term.shape[1]] += term
    return total


@cache
def _polynomial(name: CurveName, order: int) -> Array:
    family = _FAMILIES[name]
    rate = np.asarray(polyder(family.inner), dtype=np.float64)[:, None]
    slope = family.height * (np.ones((1, 1)) if family.is_gaussian else rate)
    if order == 1:
        return _times(slope, np.array([[0.0], [1.0]])) if family.is_gated else slope
    last = _polynomial(name, order - 1)
    along_x, along_s = (np.asarray(polyder(last, axis=k), dtype=np.float64) for k in (0, 1))
    in_g = -last
    if not family.is_gaussian:
        in_g = _plus(_times(last, np.array([[0, -2.0]])), _times(along_s, np.array([[1, 0, -1.0]])))
    return _plus(along_x, _times(in_g, rate), slope * (family.is_gated and order == 2))


def _horner(coefficients: list[Any], x: Any) -> Any:
    """`sum(c * x ** k)`, with no operation on a coefficient that is the number 0."""
    total: Any = 0.0
    for coefficient in reversed(coefficients):
        total = total if _is_zero(total) else x * total
        if not _is_zero(coefficient):
            total = coefficient if _is_zero(total) else total + coefficient
    return total


def _is_zero(value: Any) -> bool:
    return isinstance(value, float | int) and value == 0


def _factors(family: _Family, polynomial: Array, x: Any, library: Functions) -> tuple[Any, Any]:
    """The bump and the polynomial at `x`."""
    inner = _horner(list(family.inner), x)
    if family.is_gaussian:
        return library.exp(inner * -1.0), _horner(polynomial[:, 0].tolist(), x)
    s, twice_cosh = library.tanh(inner), library.exp(inner) + library.exp(inner * -1.0)
    rows = [_horner(row, s) for row in polynomial.tolist()]
    return 4.0 / (twice_cosh * twice_cosh), _horner(rows, x)


def derivative_at(name: CurveName, order: int, x: Any, library: Functions = NUMPY) -> Any:
    """A derivative of the named curve, computed with the functions of any array library."""
    family = _FAMILIES[name]
    x = library.clip(x, -family.reach, family.reach)
    bump, polynomial = _factors(family, _polynomial(name, order), x, library)
    if not (family.is_gated and order == 1):
        return bump * polynomial
    if family.is_gaussian:
        return bump * polynomial + (library.erf(x * sqrt(0.5)) + 1.0) * 0.5
    return bump * polynomial + (library.tanh(_horner(list(family.inner), x)) + 1.0) * 0.5


def _sign_changes(name: CurveName, order: int) -> tuple[tuple[float, ...], float]:
    """Where the polynomial of a derivative changes sign, and its sign beyond the last of those."""
    family, polynomial = _FAMILIES[name], _polynomial(name, order)

    def signs(x: Array) -> Array:
        return np.asarray(np.sign(_factors(family, polynomial, x, NUMPY)[1] + 0 * x))

    grid = np.linspace(-family.reach, family.reach, _GRID_POINTS)
    on_grid = signs(grid)
    cells = np.flatnonzero(np.diff(on_grid))
    low, high = grid[cells], grid[cells + 1]
    for _ in range(_BISECTIONS):
        middle = low / 2 + high / 2
        is_before = signs(middle) == on_grid[cells]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return tuple(high.tolist()), float(on_grid[-1])


def _term_size(name: CurveName, order: int) -> float:
    """How large the terms of a derivative get, times the operations whose rounding they suffer."""
    family, polynomial = _FAMILIES[name], _polynomial(name, order)
    x = np.linspace(0, family.reach, _GRID_POINTS // 8)
    bump, terms = _factors(family, np.abs(polynomial), x, NUMPY)
    operations = sum(polynomial.shape) + _horner(list(family.inner), x)
    return float((bump * terms * operations).max())


class Derivative(SmoothCurve):
    """A derivative as one curve. It turns and bends where the next two change sign."""

    def __init__(self, name: CurveName, order: int) -> None:
        self.name, self.order = name, order
        self.turns, _ = _sign_changes(name, order + 1)
        self.bends, self._last_curvature = _sign_changes(name, order + 2)
        self.error_floor = 1 + max(_term_size(name, order), _term_size(name, order + 1))
        self.image = (0.0 if order == 1 and not _FAMILIES[name].is_gated else -inf, inf)

    def __call__(self, x: Array) -> Array:
        return np.asarray(derivative_at(self.name, self.order, x))

    def derivative(self, x: Array) -> Array:
        return np.asarray(derivative_at(self.name, self.order + 1, x))

    def curvature(self, x: Array) -> Array:
        # Counted and not evaluated, because in the tails the value is lost to rounding.
        bends_beyond = len(self.bends) - np.searchsorted(self.bends, x)
        return np.asarray(self._last_curvature * (-1.0) ** bends_beyond)


@cache
def derivative_curve(name: CurveName, order: int) -> Derivative:
    """The curve of a derivative, whose turns and bends are found once."""
    return Derivative(name, order)
