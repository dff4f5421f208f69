"""Reads and writes at constant indices."""

import math
from typing import Literal

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import ArrayLike, IndexArray
from ncet_dsl.dsl.emit import names_user_line, shape_only
from ncet_dsl.dsl.functions.arithmetic import add
from ncet_dsl.dsl.functions.indexing import constant_indices, take
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.functions.piecewise import amax, amin
from ncet_dsl.dsl.functions.rearrange import axis_in, concat
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.sparse import SparseConstant
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape, exceeds, shapes_differ


@names_user_line
def gather(input: ArrayLike, dim: int, index: ArrayLike) -> Ref:
    """As `torch.gather`: `result[i][j] = input[index[i][j]][j]` for `dim=0`, and so on."""
    x, places = as_ref(input), as_ref(index)
    axis = _checked_axis("gather", x, dim, places.shape)
    if (result := shape_only(places.shape, x, places)) is not None:
        return result
    return take(x, _positions("gather", x, axis, places))


@names_user_line
def scatter_add(input: ArrayLike, dim: int, index: ArrayLike, src: ArrayLike) -> Ref:
    """`input` plus each `src[i][j]` at `[index[i][j]][j]` for `dim=0`, and so on.

    The index is a constant. As in torch, elements of `src` beyond its shape take no part.
    """
    x, places, source = as_ref(input), as_ref(index), as_ref(src)
    axis = _checked_axis("scatter_add", x, dim, places.shape)
    if source.ndim != places.ndim or any(map(exceeds, places.shape, source.shape)):
        reason = "src needs an element for each index"
        raise ShapeError(
            shape_problem("scatter_add", [x.shape, places.shape, source.shape], reason)
        )
    if (result := shape_only(x.shape, x, places, source)) is not None:
        return result
    updates = source if source.shape == places.shape else source[tuple(map(slice, places.shape))]
    return scatter(x, _positions("scatter_add", x, axis, places), updates, "add")


@names_user_line
def index_add(
    input: ArrayLike, dim: int, index: ArrayLike, source: ArrayLike, *, alpha: float = 1
) -> Ref:
    """`input` plus `alpha` times slice `i` of `source` at slice `index[i]`, along `dim`."""
    x, places, slices = as_ref(input), as_ref(index), as_ref(source)
    axis = axis_in("index_add", x, dim)
    wanted = rules.with_size(x.shape, axis, *places.shape)
    if places.ndim != 1 or shapes_differ(slices.shape, wanted):
        reason = "it takes a vector of indices, and one slice of the source for each"
        raise ShapeError(shape_problem("index_add", [x.shape, places.shape, slices.shape], reason))
    if (result := shape_only(x.shape, x, places, slices)) is not None:
        return result
    totals = _totals(_within("index_add", x, axis, places), x.shape[axis])
    return add(x, totals.applied_to(slices, axis), alpha=alpha)


def _checked_axis(kind: str, x: Ref, dim: int, index: Shape) -> int:
    axis = axis_in(kind, x, dim)
    others = (rules.with_size(shape, axis) for shape in (index, x.shape))
    if len(index) != x.ndim or any(map(exceeds, *others)):
        reason = f"the index needs as many axes, and may be longer only along axis {axis}"
        raise ShapeError(shape_problem(kind, [x.shape, index], reason))
    return axis


def _within(kind: str, x: Ref, axis: int, index: Ref) -> IndexArray:
    indices = constant_indices(index)
    if (outside := indices[(indices < 0) | (indices >= x.shape[axis])]).size:
        reason = f"the index {outside[0]} is outside axis {axis}"
        raise ShapeError(shape_problem(kind, [x.shape, index.shape], reason))
    return indices


def _positions(kind: str, x: Ref, axis: int, index: Ref) -> IndexArray:
    """The flat position in `x` that each element of `index` stands for."""
    coordinates = list(np.indices(index.shape, sparse=True))
    coordinates[axis] = _within(kind, x, axis, index)
    return np.asarray(np.ravel_multi_index(coordinates, x.shape))


def _totals(targets: IndexArray, size: int) -> SparseConstant:
    """The matrix that adds element `i` to row `targets[i]`."""
    entries = np.ones(len(targets)), (targets, np.arange(len(targets)))
    return SparseConstant(scipy.sparse.coo_array(entries, shape=(size, len(targets))))


def scatter(
    x: Ref,
    targets: IndexArray,
    updates: Ref,
    reduction: Literal["none", "add", "max", "min"] = "none",
) -> Ref:
    """Put `updates` at the flat positions `targets` of `x`. Without a reduction the last wins."""
    size, flat = math.prod(x.shape), np.ravel(targets)
    updates = reshaped(updates, (flat.size,))
    if reduction == "add":
        return x + reshaped(_totals(flat, size).applied_to(updates, 0), x.shape)
    pool, own = concat([reshaped(x, (size,)), updates]), np.arange(size)
    if reduction == "none":
        own[flat] = size + np.arange(flat.size)
        return take(pool, own.reshape(x.shape))
    table = scatter_table(size, flat)
    rows = take(pool, np.where(table < 0, own[:, None], table).reshape(*x.shape, -1))
    return amax(rows, -1) if reduction == "max" else amin(rows, -1)


def scatter_table(size: int, targets: IndexArray) -> IndexArray:
    """For each of `size` elements, a row of itself, of `size + i` for each update `i`, and -1s."""
    order = np.argsort(targets, kind="stable")
    rank = np.arange(targets.size) - np.searchsorted(targets[order], targets[order])
    table = np.full((size, rank.max(initial=0) + 2), -1, np.intp)
    table[:, 0] = np.arange(size)
    table[targets[order], rank + 1] = size + order
    return table
