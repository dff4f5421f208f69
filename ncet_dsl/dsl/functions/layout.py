"""Functions that move and repeat elements, composed from reshapes and index lists."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import Dims, Sizes, integer, sizes_of
from ncet_dsl.dsl.emit import names_user_line, shape_only
from ncet_dsl.dsl.functions.indexing import index_select
from ncet_dsl.dsl.functions.rearrange import axis_in, expand, flatten, permute, reshape
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import is_definite


def reshaped(x: Ref, shape: Sequence[int]) -> Ref:
    """`x` in that shape, with no new node if it has it already."""
    has_it = is_definite(*x.shape, *shape) and x.shape == tuple(shape)
    return x if has_it else reshape(x, tuple(shape))


def permuted(x: Ref, order: Sequence[int]) -> Ref:
    """`x` with its axes in that order, with no new node if they are already."""
    return x if list(order) == sorted(order) else permute(x, tuple(order))


@names_user_line
def unflatten(input: ArrayLike, dim: int, sizes: Sequence[int]) -> Ref:
    """Split axis `dim` into axes of `sizes`, of which one may be -1."""
    x = as_ref(input)
    axis = axis_in("unflatten", x, dim)
    try:
        parts = rules.reshape((x.shape[axis],), sizes_of(sizes, "sizes"))
    except ShapeError as error:
        raise ShapeError(shape_problem("unflatten", [x.shape], error)) from None
    return reshape(x, rules.with_size(x.shape, axis, *parts))


@names_user_line
def movedim(input: ArrayLike, source: int, destination: int) -> Ref:
    """Move one axis, and keep the order of the others."""
    x = as_ref(input)
    order = list(range(x.ndim))
    moved = order.pop(axis_in("movedim", x, source))
    order.insert(axis_in("movedim", x, destination), moved)
    return permuted(x, order)


@names_user_line
def unbind(input: ArrayLike, dim: int = 0) -> tuple[Ref, ...]:
    """Each slice along `dim`, without that axis."""
    x = as_ref(input)
    axis = axis_in("unbind", x, dim)
    return tuple(index_select(x, axis, position) for position in range(x.shape[axis]))


@names_user_line
def tile(input: ArrayLike, dims: Sizes) -> Ref:
    """Repeat the whole value `dims` times along its last axes, or along new ones in front."""
    x, given = as_ref(input), sizes_of(dims, "dims")
    rank = max(x.ndim, len(given))
    counts, sizes = ((1,) * (rank - len(entries)) + entries for entries in (given, x.shape))
    pairs = list(zip(counts, sizes, strict=True))
    spaced = reshape(x, [entry for size in sizes for entry in (1, size)])
    copies = expand(spaced, rules.check_shape(tuple(entry for pair in pairs for entry in pair)))
    return reshape(copies, [prod(pair) for pair in pairs])


@names_user_line
def repeat_interleave(input: ArrayLike, repeats: int, dim: int | None = None) -> Ref:
    """Repeat each element `repeats` times along `dim`, by default of the flattened value."""
    x = flatten(input) if dim is None else as_ref(input)
    axis, count = axis_in("repeat_interleave", x, dim or 0), integer(repeats, "repeats")
    shape = rules.check_shape(rules.with_size(x.shape, axis, x.shape[axis] * count))
    if (result := shape_only(shape, x)) is not None:
        return result
    return index_select(x, axis, np.arange(shape[axis]) // count)


@names_user_line
def roll(input: ArrayLike, shifts: Sizes, dims: Dims = None) -> Ref:
    """Shift along each of `dims`, and wrap around. Without `dims` it shifts in C order."""
    x = as_ref(input)
    if dims is None:
        return reshaped(roll(reshaped(x, (prod(x.shape),)), shifts, 0), x.shape)
    steps, axes = (
        sizes_of(shifts, "shifts"),
        [axis_in("roll", x, n) for n in sizes_of(dims, "dims")],
    )
    if len(steps) != len(axes):
        reason = f"there are {len(steps)} shifts for {len(axes)} axes"
        raise ShapeError(shape_problem("roll", [x.shape], reason))
    if (result := shape_only(x.shape, x)) is not None:
        return result
    for step, axis in zip(steps, axes, strict=True):
        x = index_select(x, axis, np.roll(np.arange(x.shape[axis]), step))
    return x
