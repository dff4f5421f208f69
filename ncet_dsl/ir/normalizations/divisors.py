"""Reading the divisor of a normalisation: a sum over each row, with a root, guards and scales."""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import sqrt
from typing import Literal, NamedTuple

from ncet_dsl.arrays import Array
from ncet_dsl.ir.normalizations.elements import Elements, Tracer

_SAFE_NUMBERS = Fraction(1, 2**300), Fraction(2**300)
"""A derived number outside this range might not survive in float64."""


class Factor(NamedTuple):
    """Constants that multiply each element of a result, or for a power of -1 divide it."""

    values: Array
    power: int


class _Link(NamedTuple):
    """One function of a number: `x * number`, `x + number` or `max(x, number)`."""

    action: Literal["times", "plus", "max"]
    number: Fraction


@dataclass(frozen=True)
class Guard:
    """The function `gain * (max(x, floor) + offset)`, in exact fractions. The gain is positive."""

    gain: Fraction
    floor: Fraction | None = None
    offset: Fraction = Fraction(0)

    def then(self, links: list[_Link]) -> "Guard":
        """This function followed by the links."""
        guard = self
        for action, number in links:
            if action == "times":
                guard = replace(guard, gain=guard.gain * number)
            elif action == "plus":
                guard = replace(guard, offset=guard.offset + number / guard.gain)
            else:
                floor = number / guard.gain - guard.offset
                guard = replace(
                    guard, floor=floor if guard.floor is None else max(floor, guard.floor)
                )
        return guard

    @property
    def is_safe(self) -> bool:
        """Whether float64 holds each of the numbers to its full precision."""
        least, most = _SAFE_NUMBERS
        return all(least < abs(x) < most for x in (self.gain, self.floor, self.offset) if x)


@dataclass(frozen=True)
class Divisor:
    """A value is divided by `outer(sqrt(inner(base)))`, or without `inner` by `outer(base)`.

    Both are chains of links. The value is also multiplied by the `factors`.
    """

    base: Elements
    inner: list[_Link] | None
    outer: list[_Link]
    factors: list[Factor]

    def guard(self, gain: Fraction) -> tuple[float, Guard] | None:
        """`eps` and the guard of the scale, given that the base is `gain` times a moment."""
        eps, guard = Fraction(0), Guard(gain)
        if self.inner is not None:
            under = guard.then(self.inner)
            if not under.is_safe or under.offset < 0:
                return None
            eps, guard = under.offset, Guard(Fraction(sqrt(under.gain)))
            if under.floor is not None and under.floor > 0:
                guard = replace(guard, floor=Fraction(sqrt(under.floor + eps)))
        guard = guard.then(self.outer)
        return (float(eps), guard) if guard.is_safe else None


def without_factor(tracer: Tracer, elements: Elements) -> tuple[Elements, Factor] | None:
    """The elements before they were multiplied or divided by constants, and those."""
    for kind, power in (("mul", 1), ("div", -1)):
        if parts := tracer.split(elements, kind):
            return parts[0], Factor(tracer.values(parts[1]), power)
    return None


def read_divisor(tracer: Tracer, elements: Elements, power: int) -> Divisor | None:
    """The divisor that is meant by multiplying with the elements to the power of 1 or -1."""
    factors = []
    while True:
        kind = tracer.kind(elements)
        if peeled := without_factor(tracer, elements):
            elements, factor = peeled
            factors.append(Factor(factor.values, factor.power * power))
        elif exponent_of(tracer, elements) == -1:
            elements, power = tracer.operands(elements)[0], -power
        elif kind == "div" and tracer.kind((pair := tracer.operands(elements))[0]) == "constant":
            factors.append(Factor(tracer.values(pair[0]), power))
            elements, power = pair[1], -power
        else:
            break
    elements, outer = _chain(tracer, elements) if power == -1 else (elements, [])
    if exponent_of(tracer, elements) == -power / 2:
        base, inner = _chain(tracer, tracer.operands(elements)[0])
        return Divisor(base, inner, outer, factors)
    return Divisor(elements, None, outer, factors) if power == -1 else None


def square_root_of(tracer: Tracer, elements: Elements) -> Elements | None:
    """What the elements are the squares of."""
    if exponent_of(tracer, elements) == 2:
        root = tracer.operands(elements)[0]
    elif tracer.kind(elements) == "mul" and (pair := tracer.operands(elements))[0].equals(pair[1]):
        root = pair[0]
    else:
        return None
    return tracer.operands(root)[0] if tracer.kind(root) == "abs" else root


def exponent_of(tracer: Tracer, elements: Elements) -> float | None:
    """The power that the elements are of their operand, if they are one."""
    if (kind := tracer.kind(elements)) == "pow":
        return float(tracer.operator(elements).exponent)
    return {"square": 2.0, "sqrt": 0.5, "reciprocal": -1.0}.get(kind)


def _chain(tracer: Tracer, elements: Elements) -> tuple[Elements, list[_Link]]:
    """The elements before any links, and those in the order in which they apply."""
    links: list[_Link] = []
    while found := _last_link(tracer, elements):
        elements = found[0]
        links.insert(0, found[1])
    return elements, links


def _last_link(tracer: Tracer, elements: Elements) -> tuple[Elements, _Link] | None:
    kind, operator = tracer.kind(elements), tracer.operator(elements)
    if kind == "relu" or (kind == "clamp" and operator.high is None):
        return tracer.operands(elements)[0], _Link("max", Fraction(getattr(operator, "low", 0)))
    parts = tracer.split(elements, kind) if kind in ("add", "mul", "div", "maximum") else None
    if parts is None or (number := tracer.number(parts[1])) is None:
        return None
    if kind in ("add", "maximum"):
        return parts[0], _Link("plus" if kind == "add" else "max", number)
    if number <= 0:
        return None
    return parts[0], _Link("times", number if kind == "mul" else 1 / number)
