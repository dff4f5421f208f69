"""Indexing with slices and constant indices."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import ArrayLike, IndexArray, as_numpy
from ncet_dsl.dsl.arguments import integer
from ncet_dsl.dsl.emit import emit, get_const, names_user_line, shape_only
from ncet_dsl.dsl.functions.rearrange import axis_in, flatten, permute, reshape, unsqueeze
from ncet_dsl.dsl.functions.steps import as_condition
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.state import BuildState
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ShapeError
from ncet_dsl.ir.node import result_shape, shape_problem
from ncet_dsl.ops.rearrange import Select, Slice, Take
from ncet_dsl.ops.steps import Choose
from ncet_dsl.shapes.dims import SymbolicSize, exceeds, shapes_differ
from ncet_dsl.shapes.rules import with_size


def constant_array(value: ArrayLike, what: str) -> NDArray[Any]:
    """The numbers of an index or a mask. The parameters that they come from become fixed."""
    if not isinstance(value, Ref):
        return as_numpy(value, what)
    if not value.is_constant:
        raise ExactnessContractError(
            f"{what} that depends on an input makes the result jump, which has no faithful form. "
            "Use a constant, or choose continuously with nd.maximum, nd.amax or nd.clamp."
        )
    ref = as_ref(value)
    ref._interpreter.fix(ref)
    return get_const(ref)


def constant_indices(value: ArrayLike) -> IndexArray:
    """`value` as an array of whole numbers."""
    array = constant_array(value, "an index")
    if not (np.abs(array.astype(np.float64)) < 2**53).all() or (array % 1).any():
        raise ArgumentError(f"indices must be whole numbers, not {array}")
    return array.astype(np.intp)


@names_user_line
def index_select(input: ArrayLike, dim: int, index: ArrayLike) -> Ref:
    """Replace axis `dim` by the axes of the constant `index`."""
    x = as_ref(input)
    axis = axis_in("index_select", x, dim)
    if isinstance(index, Ref):
        result = shape_only(with_size(x.shape, axis, *index.shape), x, as_ref(index))
        if result is not None:
            return result
    return emit(Take(axis, constant_indices(index)), x)


@names_user_line
def take(input: ArrayLike, index: ArrayLike) -> Ref:
    """The elements at the constant flat positions `index`, in its shape."""
    x, indices = as_ref(input), constant_indices(index)
    return emit(Take(0, indices), x if x.ndim == 1 else flatten(x))


@names_user_line
def where(condition: ArrayLike, input: ArrayLike, other: ArrayLike) -> Ref:
    """`input` where the `condition` is true and `other` elsewhere, with broadcasting.

    The condition is a constant, or comes from comparisons such as `x > 0`. The second kind makes a
    jump, and so has no exact MILP.
    """
    if isinstance(condition, Ref):
        condition = as_ref(condition)
        if not (condition.is_constant and isinstance(condition._interpreter, BuildState)):
            return emit(Choose(), as_condition(condition), input, other)
    return emit(Select(constant_array(condition, "a condition") != 0), input, other)


@names_user_line
def index(x: Ref, key: Any) -> Ref:
    """`x[key]`. As in torch, integers and slices apply before the index arrays."""
    items = _spelled_out(x, key if isinstance(key, tuple) else (key,))
    arrays: dict[int, IndexArray] = {}
    axis = 0
    for item in items:
        if item is None:
            x = unsqueeze(x, axis)
        elif isinstance(item, slice):
            x = _sliced(x, axis, item)
        elif isinstance(item, SymbolicSize):
            x = emit(Take(axis, np.zeros((), np.intp)), x)
            continue
        elif item.dtype == np.bool_:
            if shapes_differ(x.shape[axis : axis + item.ndim], item.shape):
                reason = f"the mask does not fit at axis {axis}"
                raise ShapeError(shape_problem("index", [x.shape, item.shape], reason))
            arrays |= dict(enumerate(item.nonzero(), axis))
            axis += item.ndim - 1
        elif item.ndim == 0:
            x = emit(Take(axis, constant_indices(item)), x)
            continue
        else:
            arrays[axis] = constant_indices(item)
        axis += 1
    return _take_together(x, arrays) if arrays else x


def _spelled_out(x: Ref, key: tuple[Any, ...]) -> list[Any]:
    """The items with arrays for numbers and lists, and with slices for `...`."""
    plain = slice | SymbolicSize | None
    items = [k if k is ... or isinstance(k, plain) else constant_array(k, "an index") for k in key]
    masks = [k for k in items if isinstance(k, np.ndarray) and k.dtype == np.bool_]
    used = sum(k is not None and k is not ... for k in items) + sum(m.ndim - 1 for m in masks)
    dots = [position for position, item in enumerate(items) if item is ...]
    if len(dots) > 1 or any(mask.ndim == 0 for mask in masks):
        raise ArgumentError("an index may hold one ellipsis, and no lone True or False")
    if used > x.ndim:
        raise ShapeError(shape_problem("index", [x.shape], f"{used} indices are too many"))
    if dots:
        items[dots[0] : dots[0] + 1] = [slice(None)] * (x.ndim - used)
    return items


def _sliced(x: Ref, axis: int, item: slice) -> Ref:
    start, stop, step = (
        None if part is None else integer(part, "a slice's end or step")
        for part in (item.start, item.stop, item.step)
    )
    size, step = x.shape[axis], 1 if step is None else step
    if step == 0:
        raise ArgumentError("a slice's step must not be zero")
    if start is None and stop is None and step == 1:
        return x
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clipped(end: int | None, default: int) -> int:
        if end is None:
            return default
        end = end + size if exceeds(0, end) else end
        return low if exceeds(low, end) else high if exceeds(end, high) else end

    first = clipped(start, low if step > 0 else high)
    last = clipped(stop, high if step > 0 else low)
    count = (last - first + step - (1 if step > 0 else -1)) // step
    return emit(Slice(axis, first, count, step), x)


def _take_together(x: Ref, arrays: dict[int, IndexArray]) -> Ref:
    axes = list(arrays)
    if len(axes) == 1:
        return emit(Take(axes[0], arrays[axes[0]]), x)
    for axis, indices in arrays.items():
        result_shape(Take(axis, indices), [x.shape])
    sizes = [x.shape[axis] for axis in axes]
    try:
        together = np.broadcast_arrays(*arrays.values())
    except ValueError:
        shapes = [indices.shape for indices in arrays.values()]
        raise ShapeError(f"the index arrays of shapes {shapes} do not broadcast") from None
    flat = np.ravel_multi_index(together, sizes, mode="wrap")
    first = axes[0]
    if axes[-1] - first >= len(axes):  # arrays that are apart put their axes in front
        x, first = permute(x, axes + [axis for axis in range(x.ndim) if axis not in arrays]), 0
    merged = reshape(x, (*x.shape[:first], prod(sizes), *x.shape[first + len(axes) :]))
    return emit(Take(first, np.asarray(flat)), merged)
