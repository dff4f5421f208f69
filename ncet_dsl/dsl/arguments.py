"""Reading the non-array arguments of the operator functions."""

from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from ncet_dsl.arrays import as_array
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ShapeError
from ncet_dsl.shapes.dims import Shape, SymbolicSize
from ncet_dsl.shapes.windows import Padding

Sizes: TypeAlias = int | Sequence[int]
PaddingLike: TypeAlias = int | Sequence[int | tuple[int, int]]
Dims: TypeAlias = int | Sequence[int] | None


def _refuse_ref(value: object, what: str) -> None:
    if isinstance(value, Ref):
        raise ExactnessContractError(
            f"{what} is a Ref, but must be a plain number that is fixed when the graph is built. "
            "For a constant, pass nd.get_const of it."
        )


def integer(value: object, what: str) -> int:
    """`value` as a plain integer, or as the symbolic size that stands for one."""
    _refuse_ref(value, what)
    if isinstance(value, SymbolicSize):
        return cast(int, value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentError(f"{what} must be an integer, not {value!r}")
    return int(value)


def number(value: object, what: str) -> float:
    """`value` as a plain float."""
    _refuse_ref(value, what)
    array = as_array(value, what)
    if array.size != 1:
        raise ArgumentError(f"{what} must be one number, not an array of shape {array.shape}")
    return float(array.item())


def is_sequence(value: object) -> bool:
    """Whether `value` lists several numbers rather than being one."""
    return (
        value.ndim > 0 if isinstance(value, np.ndarray) else isinstance(value, tuple | list | range)
    )


def sizes_of(values: Any, what: str) -> Shape:
    """One integer or several, as a tuple."""
    listed = values if is_sequence(values) else [values]
    return tuple(integer(value, f"each entry of {what}") for value in listed)


def for_each_axis(values: Any, rank: int | None, what: str) -> list[Any]:
    """One entry for each of `rank` axes, or for as many as are listed."""
    listed = list(values) if is_sequence(values) else [values]
    rank = len(listed) if rank is None else rank
    if len(listed) not in (1, rank):
        raise ShapeError(f"{what} needs one entry, or one for each of {rank} axes, not {values}")
    return listed * rank if len(listed) == 1 else listed


def per_axis(values: Sizes, rank: int, what: str) -> Shape:
    """One integer for each of `rank` axes."""
    return sizes_of(for_each_axis(values, rank, what), what)


def padding_of(padding: PaddingLike, rank: int) -> Padding:
    """A `(before, after)` pair for each of `rank` axes."""
    pairs = [per_axis(entry, 2, "padding") for entry in for_each_axis(padding, rank, "padding")]
    return tuple((before, after) for before, after in pairs)


def dims_of(dim: Dims, rank: int) -> Shape:
    """The axes of a reduction. As in torch, none means all."""
    return (() if dim is None else sizes_of(dim, "dim")) or tuple(range(rank))
