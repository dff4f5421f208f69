"""Operations that both importers compose from the operators of the DSL. Axes are per sample."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

import numpy as np

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.errors import ShapeError, UnsupportedOperatorError

LONGEST_SORT = 64
Labels = list[Hashable]


def reshaped(x: Ref, shape: Sequence[int]) -> Ref:
    """`x` in that shape, with no new node if it has it already."""
    return x if x.shape == tuple(shape) else nd.reshape(x, tuple(shape))


def permuted(x: Ref, order: Sequence[int]) -> Ref:
    """`x` with its axes in that order, with no new node if they are already."""
    return x if list(order) == sorted(order) else nd.permute(x, tuple(order))


def along(x: Ref, dim: int, matrix: Array) -> Ref:
    """Apply `matrix`, of shape (new size, old size), along one axis. This is how to interpolate."""
    dim %= x.ndim
    if ((matrix == 0) | (matrix == 1)).all() and (matrix.sum(axis=1) == 1).all():
        chosen = matrix.argmax(axis=1)
        unchanged = np.array_equal(chosen, np.arange(x.shape[dim]))
        return x if unchanged else nd.index_select(x, dim, chosen)
    order = list(range(x.ndim))
    order[dim], order[-1] = order[-1], order[dim]
    return permuted(nd.linear(permuted(x, order), matrix), order)


def cumsum(x: Ref, dim: int, *, exclusive: bool = False, reverse: bool = False) -> Ref:
    """Running sums along an axis."""
    matrix = np.tri(x.shape[dim], k=-1 if exclusive else 0)
    return along(x, dim, matrix.T if reverse else matrix)


def sort(x: Ref, dim: int, *, descending: bool = False) -> Ref:
    """The values in order along a short axis, by a network of maxima and minima."""
    size = x.shape[dim]
    if size > LONGEST_SORT:
        raise UnsupportedOperatorError(
            f"sorting is implemented for axes of up to {LONGEST_SORT} elements, not {size}. "
            "Use amax or amin if only the extreme is needed."
        )
    for firsts, seconds in _merge_exchange_rounds(size):
        a, b = nd.index_select(x, dim, firsts), nd.index_select(x, dim, seconds)
        parts = [nd.minimum(a, b), nd.maximum(a, b)][:: -1 if descending else 1]
        if rest := sorted(set(range(size)) - {*firsts, *seconds}):
            parts.append(nd.index_select(x, dim, rest))
        x = nd.index_select(nd.concat(parts, dim), dim, np.argsort([*firsts, *seconds, *rest]))
    return x


def _merge_exchange_rounds(size: int) -> Iterator[tuple[list[int], list[int]]]:
    """Batcher's sorting network, as rounds of disjoint pairs."""
    powers = [2**k for k in reversed(range((size - 1).bit_length()))]
    for bit in powers:
        for distance, wanted in [(bit, 0), *[(q - bit, bit) for q in powers if q > bit]]:
            if firsts := [i for i in range(size - distance) if i & bit == wanted]:
                yield firsts, [i + distance for i in firsts]


def scatter(
    x: Ref,
    targets: IndexArray,
    updates: Ref,
    reduction: Literal["none", "add", "max", "min"] = "none",
) -> Ref:
    """Put `updates` at the flat positions `targets` of `x`. Without a reduction the last wins."""
    size, flat = math.prod(x.shape), np.ravel(targets)
    parts = [reshaped(x, (size,)), reshaped(updates, (flat.size,))]
    own = np.arange(size)
    if reduction == "none":
        own[flat] = size + np.arange(flat.size)
        return nd.take(nd.concat(parts, 0), own.reshape(x.shape))
    # Rows are filled up with a zero, or with the element itself.
    table = scatter_table(size, flat)
    table = np.where(table < 0, size + flat.size if reduction == "add" else own[:, None], table)
    pool = nd.pad(nd.concat(parts, 0), (0, 1))
    rows = nd.take(pool, table.reshape(*x.shape, -1))
    if reduction == "add":
        return nd.sum(rows, -1)
    return nd.amax(rows, -1) if reduction == "max" else nd.amin(rows, -1)


def scatter_table(size: int, targets: IndexArray) -> IndexArray:
    """For each of `size` elements, a row of itself, of `size + i` for each update `i`, and -1s."""
    order = np.argsort(targets, kind="stable")
    rank = np.arange(targets.size) - np.searchsorted(targets[order], targets[order])
    table = np.full((size, rank.max(initial=0) + 2), -1, np.intp)
    table[:, 0] = np.arange(size)
    table[targets[order], rank + 1] = size + order
    return table


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """A label for each axis of the operands and the result. An ellipsis gets negative numbers."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ShapeError(f"einsum {equation!r} takes {len(terms)} operands, not {len(ranks)}")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))

    def labels(term: str, span: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *(range(-span, 0) if dots else ()), *after]

    return list(map(labels, terms, spans)), labels(right, max(spans))


def einsum(equation: str, *operands: Ref) -> Ref:
    """Einstein summation, as in NumPy."""
    return contract(operands, *einsum_labels(equation, [x.ndim for x in operands]))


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
    return nd.take(x, np.einsum(positions, axes, list(range(len(distinct))))), distinct


def _summed(x: Ref, names: Labels, kept: Labels) -> tuple[Ref, Labels]:
    dims = tuple(axis for axis, name in enumerate(names) if name not in kept)
    return (nd.sum(x, dims) if dims else x), [name for name in names if name in kept]


def _product(x: Ref, left: Labels, y: Ref, right: Labels, needed: Labels) -> tuple[Ref, Labels]:
    sizes: dict[Hashable, int] = {}
    for name, size in zip([*left, *right], [*x.shape, *y.shape], strict=True):
        sizes[name] = max(size, sizes.get(name, 1))
    shared = [name for name in left if name in right and name in needed]
    inner = [name for name in left if name in right and name not in needed]
    rows = [name for name in left if name not in right]
    columns = [name for name in right if name not in left]

    def matrices(z: Ref, names: Labels, first: Labels, second: Labels) -> Ref:
        full = tuple(sizes[name] for name in names)
        z = z if z.shape == full else nd.expand(z, full)
        z = permuted(z, [names.index(name) for name in [*shared, *first, *second]])
        sides = [math.prod(sizes[name] for name in group) for group in (first, second)]
        return reshaped(z, [*(sizes[name] for name in shared), *sides])

    a, b = matrices(x, left, rows, inner), matrices(y, right, inner, columns)
    names = [*shared, *rows, *columns]
    return reshaped(a @ b if inner else a * b, [sizes[name] for name in names]), names
