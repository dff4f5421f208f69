"""Functions that reshape, join, split and pad."""

from collections.abc import Sequence
from itertools import accumulate
from math import isfinite, prod
from typing import Literal

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import Dims, Sizes, integer, is_sequence, number, sizes_of
from ncet_dsl.dsl.emit import emit, names_user_line, shape_only
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.ops import rearrange
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import differ, exceeds, is_definite, shapes_differ

_NUMPY_MODES: dict[str, Literal["reflect", "edge", "wrap"]] = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


def axis_in(kind: str, x: Ref, dim: int, extra: int = 0) -> int:
    """The position of axis `dim` of `x`, or of `x` with `extra` more axes."""
    try:
        return rules.axis_of(integer(dim, "dim"), x.ndim + extra)
    except ShapeError as error:
        raise ShapeError(shape_problem(kind, [x.shape], error)) from None


@names_user_line
def reshape(input: ArrayLike, shape: Sizes) -> Ref:
    """The same elements in C order under another shape, of which one size may be -1."""
    return emit(rearrange.Reshape(sizes_of(shape, "shape")), input)


@names_user_line
def flatten(input: ArrayLike, start_dim: int = 0, end_dim: int = -1) -> Ref:
    """Merge the axes from `start_dim` to `end_dim`, by default all."""
    x = as_ref(input)
    start, end = (axis_in("flatten", x, dim, not x.shape) for dim in (start_dim, end_dim))
    if start > end:
        raise ShapeError(shape_problem("flatten", [x.shape], "start_dim comes after end_dim"))
    return reshape(x, (*x.shape[:start], prod(x.shape[start : end + 1]), *x.shape[end + 1 :]))


@names_user_line
def squeeze(input: ArrayLike, dim: Dims = None) -> Ref:
    """Drop the axes of size 1 among `dim`, by default all of them."""
    x = as_ref(input)
    dims = range(x.ndim) if dim is None else sizes_of(dim, "dim")
    axes = {axis_in("squeeze", x, entry) for entry in dims}
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes or size > 1])


@names_user_line
def unsqueeze(input: ArrayLike, dim: int) -> Ref:
    """Insert an axis of size 1 at `dim`."""
    x = as_ref(input)
    axis = axis_in("unsqueeze", x, dim, 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@names_user_line
def permute(input: ArrayLike, dims: Sequence[int]) -> Ref:
    """Reorder the axes."""
    return emit(rearrange.Permute(sizes_of(dims, "dims")), input)


@names_user_line
def transpose(input: ArrayLike, dim0: int, dim1: int) -> Ref:
    """Swap two axes."""
    x = as_ref(input)
    order = list(range(x.ndim))
    first, second = axis_in("transpose", x, dim0), axis_in("transpose", x, dim1)
    order[first], order[second] = second, first
    return permute(x, order)


@names_user_line
def expand(input: ArrayLike, size: Sequence[int]) -> Ref:
    """Broadcast to `size`, in which -1 keeps an axis as it is."""
    x, sizes = as_ref(input), list(sizes_of(size, "size"))
    for axis in range(-min(x.ndim, len(sizes)), 0):
        if is_definite(sizes[axis]) and sizes[axis] == -1:
            sizes[axis] = x.shape[axis]
    return emit(rearrange.Expand(tuple(sizes)), x)


def _listed(tensors: Sequence[ArrayLike], kind: str) -> Sequence[ArrayLike]:
    if not isinstance(tensors, list | tuple) or not tensors:
        raise ArgumentError(f"{kind} takes a non-empty list or tuple of values")
    return tensors


@names_user_line
def concat(tensors: Sequence[ArrayLike], dim: int = 0) -> Ref:
    """Join along an existing axis."""
    return emit(rearrange.Concat(integer(dim, "dim")), *_listed(tensors, "concat"))


@names_user_line
def cat(tensors: Sequence[ArrayLike], dim: int = 0) -> Ref:
    """`concat`, under its other name in torch."""
    return concat(_listed(tensors, "cat"), dim)


@names_user_line
def stack(tensors: Sequence[ArrayLike], dim: int = 0) -> Ref:
    """Join along a new axis."""
    refs = [as_ref(tensor) for tensor in _listed(tensors, "stack")]
    if any(shapes_differ(refs[0].shape, ref.shape) for ref in refs):
        raise ShapeError(shape_problem("stack", [ref.shape for ref in refs], "the shapes differ"))
    return concat([unsqueeze(ref, dim) for ref in refs], dim)


@names_user_line
def split(tensor: ArrayLike, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Ref, ...]:
    """Cut along `dim` into parts of the listed sizes, or of one size with a shorter last part."""
    x = as_ref(tensor)
    axis = axis_in("split", x, dim)
    size, sections = x.shape[axis], sizes_of(split_size_or_sections, "the sections")
    if any(exceeds(1, section) for section in sections):
        raise ShapeError(shape_problem("split", [x.shape], "each part needs at least one element"))
    if not is_sequence(split_size_or_sections):
        sections = tuple(min(sections[0], size - start) for start in range(0, size, sections[0]))
    if differ(sum(sections), size):
        reason = f"the sections {sections} do not add up to {size}"
        raise ShapeError(shape_problem("split", [x.shape], reason))
    starts = accumulate(sections, initial=0)
    return tuple(
        emit(rearrange.Slice(axis, start, count), x)
        for start, count in zip(starts, sections, strict=False)
    )


@names_user_line
def chunk(input: ArrayLike, chunks: int, dim: int = 0) -> tuple[Ref, ...]:
    """Cut along `dim` into at most `chunks` parts of one size, with a shorter last part."""
    x = as_ref(input)
    if integer(chunks, "chunks") < 1:
        raise ArgumentError(f"chunks must be at least 1, not {chunks}")
    return split(x, -(-x.shape[axis_in("chunk", x, dim)] // chunks), dim)


@names_user_line
def flip(input: ArrayLike, dims: Sizes) -> Ref:
    """Reverse the order along each of `dims`."""
    x = as_ref(input)
    for axis in [axis_in("flip", x, dim) for dim in sizes_of(dims, "dims")]:
        x = emit(rearrange.Slice(axis, x.shape[axis] - 1, x.shape[axis], -1), x)
    return x


@names_user_line
def pad(
    input: ArrayLike,
    pad: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float | None = None,
) -> Ref:
    """Pad by `(before, after)` of the last axis, then of the one before it. Negative sizes crop."""
    x, sides = as_ref(input), sizes_of(pad, "pad")
    if len(sides) % 2 or len(sides) > 2 * x.ndim:
        raise ShapeError(shape_problem("pad", [x.shape], f"{sides} is not a pair for each axis"))
    if mode != "constant" and (mode not in _NUMPY_MODES or value):
        raise ArgumentError(f'pad takes a value with mode "constant", or one of {[*_NUMPY_MODES]}')
    fill = number(value or 0.0, "value")
    if not isfinite(fill):
        raise ExactnessContractError(f"pad: {fill} is not a real number. Pools pad by themselves.")
    pairs = list(zip(sides[::2], sides[1::2], strict=True))[::-1]
    grown = tuple((_growth(before), _growth(after)) for before, after in pairs)
    if mode == "constant":
        x = emit(rearrange.Pad(grown, fill), x)
    for axis, (added, (before, after)) in enumerate(zip(grown, pairs, strict=True), -len(pairs)):
        if mode != "constant" and any(added):
            x = _pad_from_itself(x, axis, added, mode)
        front, back = _growth(before) - before, _growth(after) - after
        if exceeds(front + back, 0):
            x = emit(rearrange.Slice(axis, front, x.shape[axis] - front - back), x)
    return x


def _growth(side: int) -> int:
    return 0 if exceeds(0, side) else side


def _pad_from_itself(x: Ref, axis: int, sides: tuple[int, int], mode: str) -> Ref:
    size = x.shape[axis]
    if mode == "reflect" and exceeds(max(sides) + 1, size):
        reason = f"an axis of size {size} is too short to reflect by {max(sides)}"
        raise ShapeError(shape_problem("pad", [x.shape], reason))
    grown = rules.with_size(x.shape, axis % x.ndim, size + sum(sides))
    if (result := shape_only(grown, x)) is not None:
        return result
    return emit(rearrange.Take(axis, np.pad(np.arange(size), sides, _NUMPY_MODES[mode])), x)
