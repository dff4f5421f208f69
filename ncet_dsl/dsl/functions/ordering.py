"""The largest, the smallest and the sorted values, without their indices."""

from collections.abc import Callable, Iterator
from typing import Any, NoReturn, overload

import numpy as np

from ncet_dsl.arrays import ArrayLike, is_torch
from ncet_dsl.dsl.arguments import Dims
from ncet_dsl.dsl.emit import names_user_line
from ncet_dsl.dsl.functions.indexing import index_select
from ncet_dsl.dsl.functions.piecewise import amax, amin, maximum, minimum
from ncet_dsl.dsl.functions.rearrange import concat
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ExactnessContractError, UnsupportedOperatorError
from ncet_dsl.source import located, user_line

LONGEST_SORT = 64


class _Indices(Ref):
    """Can be unpacked and dropped, as in `values, _ = x.max(0)`, but not used."""

    def __init__(self, values: Ref) -> None:
        self._shape = values.shape

    @property
    def is_constant(self) -> NoReturn:
        self._resolved()

    def _resolved(self) -> NoReturn:
        reason = "the index of an extreme jumps, which has no faithful form. Use the values alone."
        raise ExactnessContractError(located(reason, user_line()))


class Extreme(Ref):
    """PyTorch's pair `(values, indices)`, of which the values can be used.

    Given to an operator, it stands for the values.
    """

    def __init__(self, values: Ref) -> None:
        super().__init__(values._interpreter, values._handle, values.shape)
        self.values: Ref = values
        self.indices: Ref = _Indices(values)

    def _resolved(self) -> Ref:
        return self.values

    def __iter__(self) -> Iterator[Ref]:
        return iter((self.values, self.indices))

    def __getitem__(self, key: Any) -> Ref:
        if not isinstance(key, int) or key not in (0, 1):
            problem = "max and min along an axis give (values, indices). Index their .values."
            raise ArgumentError(located(problem, user_line()))
        return self.indices if key else self.values


@overload
def max(input: ArrayLike, dim: int, keepdim: bool = False) -> Extreme: ...
@overload
def max(input: ArrayLike, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref: ...
@names_user_line
def max(input: ArrayLike, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref:
    """As `torch.max`: of all elements, along an axis, or elementwise with another value.

    Along one axis the result is also torch's pair, so `.values`, `[0]` and `values, _ =` all give
    the maxima. `amax` gives a plain `Ref`.
    """
    return _extreme(amax, maximum, input, dim, keepdim)


@overload
def min(input: ArrayLike, dim: int, keepdim: bool = False) -> Extreme: ...
@overload
def min(input: ArrayLike, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref: ...
@names_user_line
def min(input: ArrayLike, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref:
    """As `torch.min`, in the three forms of `max`."""
    return _extreme(amin, minimum, input, dim, keepdim)


def _extreme(
    reduction: Callable[..., Ref], of_two: Callable[..., Ref], x: ArrayLike, dim: Any, keep: bool
) -> Ref:
    if isinstance(dim, Ref | np.ndarray | float) or is_torch(dim):
        return of_two(x, dim)
    values = reduction(x, dim, keep)
    return Extreme(values) if isinstance(dim, int | np.integer) else values


def sort(x: Ref, dim: int, *, descending: bool = False) -> Ref:
    """The values in order along a short axis, by a network of maxima and minima."""
    size = x.shape[dim]
    if size > LONGEST_SORT:
        raise UnsupportedOperatorError(
            f"sorting is implemented for axes of up to {LONGEST_SORT} elements, not {size}. "
            "Use amax or amin if only the extreme is needed."
        )
    for firsts, seconds in _merge_exchange_rounds(size):
        a, b = index_select(x, dim, firsts), index_select(x, dim, seconds)
        parts = [minimum(a, b), maximum(a, b)][:: -1 if descending else 1]
        if rest := sorted(set(range(size)) - {*firsts, *seconds}):
            parts.append(index_select(x, dim, rest))
        x = index_select(concat(parts, dim), dim, np.argsort([*firsts, *seconds, *rest]))
    return x


def _merge_exchange_rounds(size: int) -> Iterator[tuple[list[int], list[int]]]:
    """Batcher's sorting network, as rounds of disjoint pairs."""
    powers = [2**k for k in reversed(range((size - 1).bit_length()))]
    for bit in powers:
        for distance, wanted in [(bit, 0), *[(q - bit, bit) for q in powers if q > bit]]:
            if firsts := [i for i in range(size - distance) if i & bit == wanted]:
                yield firsts, [i + distance for i in firsts]
