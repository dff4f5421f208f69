"""The spellings of LayerNorm, RMSNorm, unit vectors, shares and softmax.

A match is an identity over the reals. It follows the very elements that each operator reads, and
takes constants as the exact numbers that they are: a sum times the float nearest to a third is not
a mean. So no match rests on a sample or a tolerance.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from math import inf, prod
from typing import NamedTuple

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.normalizations.divisors import (
    Divisor,
    Factor,
    read_divisor,
    without_factor,
)
from ncet_dsl.ir.normalizations.elements import Elements, Tracer
from ncet_dsl.ir.normalizations.statistics import (
    is_mean,
    other_norm,
    sum_of_squares,
    variance_by_moments,
    without_level,
)
from ncet_dsl.primitives.rowwise import RowKind

_OVER_ROWS = ("sum", "mean", "amax", "matmul", "log_softmax")
"""A graph with none of these kinds spells out no normalisation."""


@dataclass(frozen=True)
class Normalization:
    """A value that is `factors * f(rows).ravel()[picks] + shift`, for a `Rowwise` function `f`."""

    kind: RowKind
    rows: Elements
    picks: IndexArray
    eps: float = 0.0
    floor: float = -inf
    offset: float = 0.0
    factors: list[Factor] = field(default_factory=list)
    shift: Array | None = None
    norms: Elements | None = None
    """For the kind "ratio", the norm of each row."""

    @property
    def sources(self) -> list[str]:
        """The values that it reads."""
        return [self.rows.name, *([self.norms.name] if self.norms else [])]


class _Numerator(NamedTuple):
    """`x`, or `x - centre`."""

    x: Elements
    centre: Elements | None = None


def find_normalizations(graph: Graph) -> dict[str, Normalization]:
    """The normalisation that each node completes, for the nodes that complete one."""
    varying = [node for node in graph.nodes if graph.depends_on_input(node.name)]
    if not any(node.operator.kind in _OVER_ROWS for node in varying):
        return {}
    tracer, found = Tracer(graph), {}
    for node in varying:
        read = _READERS.get(node.operator.kind)
        if read and all(map(graph.depends_on_input, node.operands)):
            result = Elements(node.name, np.arange(prod(node.shape)))
            for match in read(tracer, *tracer.operands(result)):
                if match and tracer.kind(match.rows) != "constant" and _is_finite(match):
                    found[node.name] = match
                    break
    return found


def _is_finite(match: Normalization) -> bool:
    """Anything else is left to the operators, which refuse it by name."""
    parts = [f.values for f in match.factors] + ([] if match.shift is None else [match.shift])
    divisors = [f.values for f in match.factors if f.power < 0]
    return all(np.isfinite(part).all() for part in parts) and all(d.all() for d in divisors)


def _quotients(
    tracer: Tracer, top: Elements, other: Elements, power: int = -1
) -> Iterator[Normalization | None]:
    """`top * other ** power`, where `top` may have been scaled by constants first."""
    if (divisor := read_divisor(tracer, other, power)) is None:
        return
    while True:
        yield _divided(tracer, _Numerator(top), divisor)
        if tracer.kind(top) == "sub":
            yield _divided(tracer, _Numerator(*tracer.operands(top)), divisor)
        if not (peeled := without_factor(tracer, top)):
            return
        top, divisor = peeled[0], replace(divisor, factors=[*divisor.factors, peeled[1]])


def _products(tracer: Tracer, left: Elements, right: Elements) -> Iterator[Normalization | None]:
    yield from _quotients(tracer, left, right, 1)
    yield from _quotients(tracer, right, left, 1)


def _sums(tracer: Tracer, left: Elements, right: Elements) -> Iterator[Normalization | None]:
    """`x * inverse + (shift - mean * inverse)`, as TensorFlow writes LayerNorm."""
    if tracer.kind(left) != "mul" or tracer.kind(right) != "sub":
        return
    shift, product = tracer.operands(right)
    if tracer.kind(shift) != "constant" or tracer.kind(product) != "mul":
        return
    (x, inverse), (centre, again) = tracer.operands(left), tracer.operands(product)
    if inverse.equals(again) and (divisor := read_divisor(tracer, inverse, 1)):
        match = _divided(tracer, _Numerator(x, centre), divisor)
        yield match and replace(match, shift=tracer.values(shift))


def _differences(tracer: Tracer, x: Elements, other: Elements) -> Iterator[Normalization | None]:
    """Log-softmax: `x - log(sum(exp(x)))`, with or without a number taken out of the sum."""
    if tracer.kind(other) == "sub":  # `logsumexp` is any element less its log-softmax
        member, logs = tracer.operands(other)
        if tracer.kind(logs) == "log_softmax" and tracer.operands(logs)[0].equals(member):
            distinct, row_of = _distinct(logs)
            picks = _picks(x, rows := tracer.rows_around(distinct), row_of)
            yield None if picks is None else Normalization("log_softmax", rows, picks)
    readings: list[tuple[Elements, Elements | None]] = [(other, None)]
    if tracer.kind(other) == "add":
        left, right = tracer.operands(other)
        readings = [(left, right), (right, left)]
    for log, added in readings:
        if tracer.kind(log) != "log" or tracer.kind(total := tracer.operands(log)[0]) != "sum":
            continue
        distinct, row_of = _distinct(total)
        if tracer.kind(terms := tracer.terms(distinct)) != "exp":
            continue
        (rows,) = tracer.operands(terms)
        bare, level = without_level(tracer, rows)
        if added is None or (level is not None and level.at(row_of).equals(added)):
            picks = _picks(x, rows if added is None else bare, row_of)
            yield None if picks is None else Normalization("log_softmax", bare, picks)


_READERS: dict[str, Callable[[Tracer, Elements, Elements], Iterator[Normalization | None]]] = {
    "div": _quotients,
    "mul": _products,
    "add": _sums,
    "sub": _differences,
}


def _divided(tracer: Tracer, top: _Numerator, divisor: Divisor) -> Normalization | None:
    base, row_of = _distinct(divisor.base)
    for kind, rows, gain, picks in _readings(tracer, top, base, row_of, divisor.inner is not None):
        if picks is None or (found := divisor.guard(gain)) is None:
            continue
        eps, guard = found
        if guard.offset < 0 and kind != "share":
            continue
        if (
            kind == "share"
            and tracer.kind(rows) == "exp"
            and (guard.floor or 0) <= 0 == guard.offset
        ):
            kind, rows = "softmax", without_level(tracer, tracer.operands(rows)[0])[0]
        factors = [Factor(np.array(float(1 / guard.gain)), 1)] * (guard.gain != 1) + divisor.factors
        floor = -inf if guard.floor is None else float(guard.floor)
        norms = base if kind == "ratio" else None
        return Normalization(
            kind, rows, picks, eps, floor, float(guard.offset), factors, None, norms
        )
    return None


def _readings(
    tracer: Tracer, top: _Numerator, base: Elements, row_of: IndexArray, has_root: bool
) -> Iterator[tuple[RowKind, Elements, Fraction, IndexArray | None]]:
    """Each kind that the base may belong to, with its rows, its gain and the numerator's picks."""

    def picks(rows: Elements) -> IndexArray | None:
        return None if top.centre else _picks(top.x, rows, row_of)

    def centred_picks(rows: Elements) -> IndexArray | None:
        if top.centre is None:
            return None
        pairs = np.unique(np.stack([top.centre.positions, row_of]), axis=1)
        is_centred = is_mean(tracer, Elements(top.centre.name, pairs[0]), rows.at(pairs[1]))
        return _picks(top.x, rows, row_of) if is_centred else None

    if not has_root and tracer.kind(base) in ("sum", "mean"):
        terms = tracer.terms(base)
        width = terms.positions.shape[1]
        gain = Fraction(width if tracer.kind(base) == "sum" else 1)
        yield "share", terms, gain / width, picks(terms)
        if tracer.kind(terms) == "abs":
            yield "l1", (sizes := tracer.operands(terms)[0]), gain, picks(sizes)
    elif not has_root:
        if rows := other_norm(tracer, base):
            yield "ratio", rows, Fraction(1), picks(rows)
    elif rows := variance_by_moments(tracer, base):
        yield "normalize", rows, Fraction(1), centred_picks(rows)
    elif squares := sum_of_squares(tracer, base):
        rows, gain = squares
        bare, level = without_level(tracer, rows)
        if level is not None and is_mean(tracer, level, bare):
            yield "normalize", bare, gain, picks(rows)
            yield "normalize", bare, gain, centred_picks(bare)
        yield "rms", rows, gain, picks(rows)


def _distinct(elements: Elements) -> tuple[Elements, IndexArray]:
    """Each of the elements once, and where each of the given ones is among those."""
    positions, places = np.unique(elements.positions, return_inverse=True)
    return Elements(elements.name, positions), places


def _picks(x: Elements, rows: Elements, row_of: IndexArray) -> IndexArray | None:
    """Where each element lies in the flattened rows, if each is in the row that it belongs to."""
    if x.name != rows.name:
        return None
    stride = max(rows.positions.max(), x.positions.max()) + 1
    keys = (rows.positions + stride * np.arange(len(rows.positions))[:, None]).ravel()
    order, wanted = np.argsort(keys), x.positions + stride * row_of
    picks = order[np.minimum(np.searchsorted(keys, wanted, sorter=order), len(keys) - 1)]
    return picks if (keys[picks] == wanted).all() else None
