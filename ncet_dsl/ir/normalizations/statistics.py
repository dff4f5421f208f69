"""Recognising the statistics of a row: its mean, its variance and its norms."""

from fractions import Fraction

from ncet_dsl.ir.normalizations.divisors import exponent_of, square_root_of
from ncet_dsl.ir.normalizations.elements import Elements, Tracer


def without_level(tracer: Tracer, rows: Elements) -> tuple[Elements, Elements | None]:
    """The rows before one element was taken from each of them, and that element."""
    if tracer.kind(rows) == "sub":
        bare, level = tracer.operands(rows)
        if (level.positions == level.positions[:, :1]).all():
            return bare, level.at((slice(None), 0))
    return rows, None


def _averaged(tracer: Tracer, elements: Elements) -> Elements | None:
    """The rows that the elements are the means of."""
    if tracer.kind(elements) == "mean":
        return tracer.terms(elements)
    for kind, power in (("div", 1), ("mul", -1)):
        if (parts := tracer.split(elements, kind)) and tracer.kind(parts[0]) == "sum":
            terms = tracer.terms(parts[0])
            if tracer.number(parts[1]) == Fraction(terms.positions.shape[1]) ** power:
                return terms
    return None


def is_mean(tracer: Tracer, elements: Elements, rows: Elements) -> bool:
    """Whether each of the elements is the mean of its row."""
    terms = _averaged(tracer, elements)
    return terms is not None and terms.permutes(rows)


def variance_by_moments(tracer: Tracer, elements: Elements) -> Elements | None:
    """The rows `x` for which the elements are `mean(x ** 2) - mean(x) ** 2`."""
    if tracer.kind(elements) != "sub":
        return None
    first, second = tracer.operands(elements)
    squares, mean = _averaged(tracer, first), square_root_of(tracer, second)
    rows = squares and square_root_of(tracer, squares)
    return rows if rows and mean and is_mean(tracer, mean, rows) else None


def sum_of_squares(tracer: Tracer, elements: Elements) -> tuple[Elements, Fraction] | None:
    """The rows and the gain for which the elements are `gain * mean(rows ** 2)`."""
    kind, rows = tracer.kind(elements), None
    if kind in ("sum", "mean"):
        rows = square_root_of(tracer, tracer.terms(elements))
    elif kind == "matmul" and (pair := tracer.factors(elements))[0].equals(pair[1]):
        rows = pair[0]
    return rows and (rows, Fraction(1 if kind == "mean" else rows.positions.shape[1]))


def other_norm(tracer: Tracer, elements: Elements) -> Elements | None:
    """The rows `x` for which the elements are `max(abs(x))` or `sum(abs(x) ** p) ** (1 / p)`."""
    if tracer.kind(elements) == "amax":
        sizes = tracer.terms(elements)
    elif (root := exponent_of(tracer, elements)) and root > 0:
        if tracer.kind(total := tracer.operands(elements)[0]) != "sum":
            return None
        power = exponent_of(tracer, powers := tracer.terms(total))
        if not power or root != 1 / power:
            return None
        sizes = tracer.operands(powers)[0]
    else:
        return None
    return tracer.operands(sizes)[0] if tracer.kind(sizes) == "abs" else None
