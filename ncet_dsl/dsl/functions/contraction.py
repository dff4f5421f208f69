"""Einstein summation, as matrix products and sums."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import TypeAlias

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.emit import names_user_line, shape_only
from ncet_dsl.dsl.functions import arithmetic
from ncet_dsl.dsl.functions.indexing import take
from ncet_dsl.dsl.functions.layout import permuted, reshaped
from ncet_dsl.dsl.functions.rearrange import expand
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import differ

Labels: TypeAlias = list[Hashable]

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


@names_user_line
def einsum(equation: str, *operands: ArrayLike) -> Ref:
    """Einstein summation over per-sample axes, as in `einsum("ij,jk->ik", a, b)`.

    It has an exact MILP if at most one operand depends on an input.
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple) and "," in str(equation):
        operands = tuple(operands[0])
    refs = [as_ref(operand) for operand in operands]
    try:
        labels, result = einsum_labels(equation, [x.ndim for x in refs])
        sizes = _sizes(refs, labels)
    except ShapeError as error:
        raise ShapeError(shape_problem("einsum", [x.shape for x in refs], error)) from None
    if (y := shape_only(tuple(sizes[name] for name in result), *refs)) is not None:
        return y
    return contract(refs, labels, result)


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """A label for each axis of the operands and the result. An ellipsis gets negative numbers."""
    text = equation.replace(" ", "") if isinstance(equation, str) else "?"
    left, arrow, right = text.partition("->")
    terms = left.split(",")
    if not all(re.fullmatch(_TERM, term) for term in (*terms, right)):
        raise ArgumentError(f"einsum takes an equation such as 'ij,jk->ik', not {equation!r}")
    if len(terms) != len(ranks):
        raise ShapeError(f"{equation!r} takes {len(terms)} operands, not {len(ranks)}")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, rank, span in zip(terms, ranks, spans, strict=True):
        if span < 0 or (span and "..." not in term):
            raise ShapeError(f"the term {term!r} does not fit {rank} axes (there is no batch axis)")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    if any(c.isalpha() and (c not in left or right.count(c) > 1) for c in right):
        raise ArgumentError(f"einsum: the result of {equation!r} has an unknown or repeated letter")

    def labels(term: str, span: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *(range(-span, 0) if dots else ()), *after]

    return list(map(labels, terms, spans)), labels(right, max(spans))


def _sizes(operands: Sequence[Ref], labels: Sequence[Labels]) -> dict[Hashable, int]:
    """The size of each label. It broadcasts between operands, but not within one."""
    sizes: dict[Hashable, int] = {}
    for x, names in zip(operands, labels, strict=True):
        for name, size in zip(names, x.shape, strict=True):
            if differ(own := x.shape[names.index(name)], size):
                raise ShapeError(f"the diagonal {name!r} has the sizes {own} and {size}")
            try:
                (sizes[name],) = rules.broadcast((sizes.get(name, 1),), (size,))
            except ShapeError:
                what = repr(name) if isinstance(name, str) else "an axis of the ellipsis"
                raise ShapeError(f"{what} is both {sizes[name]} and {size}") from None
    return sizes


def contract(operands: Sequence[Ref], labels: Sequence[Labels], result: Labels) -> Ref:
    """Multiply operands whose axes are labelled, and sum over the labels not in `result`."""
    terms = list(map(_diagonal, operands, labels))
    x, names = terms[0]
    for position, (y, others) in enumerate(terms[1:], start=2):
        needed = [*result, *(name for _, later in terms[position:] for name in later)]
        x, names = _summed(x, names, [*needed, *others])
        y, others = _summed(y, others, [*needed, *names])
        x, names = _product(x, names, y, others, needed)
    x, names = _summed(x, names, result)
    return permuted(x, [names.index(name) for name in result])


def _diagonal(x: Ref, names: Labels) -> tuple[Ref, Labels]:
    distinct = list(dict.fromkeys(names))
    if len(distinct) == len(names):
        return x, names
    positions = np.arange(math.prod(x.shape)).reshape(x.shape)
    axes = [distinct.index(name) for name in names]
    return take(x, np.einsum(positions, axes, list(range(len(distinct))))), distinct


def _summed(x: Ref, names: Labels, kept: Labels) -> tuple[Ref, Labels]:
    dims = tuple(axis for axis, name in enumerate(names) if name not in kept)
    return (arithmetic.sum(x, dims) if dims else x), [name for name in names if name in kept]


def _product(x: Ref, left: Labels, y: Ref, right: Labels, needed: Labels) -> tuple[Ref, Labels]:
    sizes = _sizes([x, y], [left, right])
    shared = [name for name in left if name in right and name in needed]
    inner = [name for name in left if name in right and name not in needed]
    rows = [name for name in left if name not in right]
    columns = [name for name in right if name not in left]

    def matrices(z: Ref, names: Labels, first: Labels, second: Labels) -> Ref:
        full = tuple(sizes[name] for name in names)
        z = z if z.shape == full else expand(z, full)
        z = permuted(z, [names.index(name) for name in [*shared, *first, *second]])
        sides = [math.prod(sizes[name] for name in group) for group in (first, second)]
        return reshaped(z, [*(sizes[name] for name in shared), *sides])

    a, b = matrices(x, left, rows, inner), matrices(y, right, inner, columns)
    names = [*shared, *rows, *columns]
    return reshaped(a @ b if inner else a * b, [sizes[name] for name in names]), names
