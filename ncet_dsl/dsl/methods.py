"""The methods that a `Ref` shares with a torch tensor. Each is the function of its name."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import isfunction
from math import prod
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload

import ncet_dsl as nd  # its names load on first use, so the functions can import Ref
from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.locating import names_user_line
from ncet_dsl.errors import ShapeError
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import axis_of

if TYPE_CHECKING:
    from ncet_dsl.dsl.arguments import Dims, Sizes
    from ncet_dsl.dsl.functions.ordering import Extreme
    from ncet_dsl.dsl.ref import Ref

Class = TypeVar("Class")


def _listed(sizes: tuple[Any, ...]) -> Any:
    """Torch takes `x.view(2, 3)` and `x.view((2, 3))` alike."""
    return sizes[0] if len(sizes) == 1 else sizes


def _naming_user_lines(cls: type[Class]) -> type[Class]:
    for name, member in list(vars(cls).items()):
        if isfunction(member):
            setattr(cls, name, names_user_line(member))
    return cls


@_naming_user_lines
class TensorMethods:
    """Axes are per sample, so `x.size(0)` and `x.flatten(1)` do not see a batch."""

    __slots__ = ()
    _shape: Shape

    @overload
    def size(self) -> Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Shape | int:
        return self._shape if dim is None else self._shape[axis_of(dim, len(self._shape))]

    def dim(self) -> int:
        return len(self._shape)

    def numel(self) -> int:
        return prod(self._shape)

    def contiguous(self) -> Self:
        return self

    def clone(self) -> Self:
        return self

    def reshape(self, *shape: Sizes) -> Ref:
        return nd.reshape(self, _listed(shape))

    def view(self, *shape: Sizes) -> Ref:
        return nd.reshape(self, _listed(shape))

    def view_as(self, other: Ref) -> Ref:
        return nd.reshape(self, other.shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Ref:
        return nd.flatten(self, start_dim, end_dim)

    def unflatten(self, dim: int, sizes: Sequence[int]) -> Ref:
        return nd.unflatten(self, dim, sizes)

    def squeeze(self, dim: Dims = None) -> Ref:
        return nd.squeeze(self, dim)

    def unsqueeze(self, dim: int) -> Ref:
        return nd.unsqueeze(self, dim)

    def permute(self, *dims: Sizes) -> Ref:
        return nd.permute(self, _listed(dims))

    def transpose(self, dim0: int, dim1: int) -> Ref:
        return nd.transpose(self, dim0, dim1)

    def t(self) -> Ref:
        if len(self._shape) > 2:
            raise ShapeError(f"t() takes at most two axes, but the shape is {self._shape}")
        return self.transpose(0, -1)

    @property
    def mT(self) -> Ref:
        return self.transpose(-1, -2)

    def movedim(self, source: int, destination: int) -> Ref:
        return nd.movedim(self, source, destination)

    def expand(self, *size: Sizes) -> Ref:
        return nd.expand(self, _listed(size))

    def expand_as(self, other: Ref) -> Ref:
        return nd.expand(self, other.shape)

    def repeat(self, *repeats: Sizes) -> Ref:
        return nd.tile(self, _listed(repeats))

    def repeat_interleave(self, repeats: int, dim: int | None = None) -> Ref:
        return nd.repeat_interleave(self, repeats, dim)

    def flip(self, *dims: Sizes) -> Ref:
        return nd.flip(self, _listed(dims))

    def roll(self, shifts: Sizes, dims: Dims = None) -> Ref:
        return nd.roll(self, shifts, dims)

    def split(self, split_size: Sizes, dim: int = 0) -> tuple[Ref, ...]:
        return nd.split(self, split_size, dim)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Ref, ...]:
        return nd.chunk(self, chunks, dim)

    def unbind(self, dim: int = 0) -> tuple[Ref, ...]:
        return nd.unbind(self, dim)

    def index_select(self, dim: int, index: ArrayLike) -> Ref:
        return nd.index_select(self, dim, index)

    def gather(self, dim: int, index: ArrayLike) -> Ref:
        return nd.gather(self, dim, index)

    def scatter_add(self, dim: int, index: ArrayLike, src: ArrayLike) -> Ref:
        return nd.scatter_add(self, dim, index, src)

    def index_add(self, dim: int, index: ArrayLike, source: ArrayLike, *, alpha: float = 1) -> Ref:
        return nd.index_add(self, dim, index, source, alpha=alpha)

    def masked_fill(self, mask: ArrayLike, value: ArrayLike) -> Ref:
        return nd.masked_fill(self, mask, value)

    def sum(self, dim: Dims = None, keepdim: bool = False) -> Ref:
        return nd.sum(self, dim, keepdim)

    def mean(self, dim: Dims = None, keepdim: bool = False) -> Ref:
        return nd.mean(self, dim, keepdim)

    def amax(self, dim: Dims = None, keepdim: bool = False) -> Ref:
        return nd.amax(self, dim, keepdim)

    def amin(self, dim: Dims = None, keepdim: bool = False) -> Ref:
        return nd.amin(self, dim, keepdim)

    @overload
    def max(self, dim: int, keepdim: bool = False) -> Extreme: ...
    @overload
    def max(self, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref: ...
    def max(self, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref:
        return nd.max(self, dim, keepdim)

    @overload
    def min(self, dim: int, keepdim: bool = False) -> Extreme: ...
    @overload
    def min(self, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref: ...
    def min(self, dim: Dims | ArrayLike = None, keepdim: bool = False) -> Ref:
        return nd.min(self, dim, keepdim)

    def cumsum(self, dim: int) -> Ref:
        return nd.cumsum(self, dim)

    def var(
        self,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Ref:
        return nd.var(self, dim, unbiased, keepdim, correction=correction)

    def std(
        self,
        dim: Dims = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Ref:
        return nd.std(self, dim, unbiased, keepdim, correction=correction)

    def norm(self, p: float | Literal["fro"] = 2, dim: Dims = None, keepdim: bool = False) -> Ref:
        return nd.norm(self, p, dim, keepdim)

    def logsumexp(self, dim: Dims, keepdim: bool = False) -> Ref:
        return nd.logsumexp(self, dim, keepdim)

    def softmax(self, dim: int = -1) -> Ref:
        return nd.softmax(self, dim)

    def log_softmax(self, dim: int = -1) -> Ref:
        return nd.log_softmax(self, dim)

    def matmul(self, other: ArrayLike) -> Ref:
        return nd.matmul(self, other)

    def clamp(self, min: ArrayLike = None, max: ArrayLike = None) -> Ref:
        return nd.clamp(self, min, max)

    def pow(self, exponent: float) -> Ref:
        return nd.pow(self, exponent)

    def abs(self) -> Ref:
        return nd.abs(self)

    def relu(self) -> Ref:
        return nd.relu(self)

    def sigmoid(self) -> Ref:
        return nd.sigmoid(self)

    def tanh(self) -> Ref:
        return nd.tanh(self)

    def exp(self) -> Ref:
        return nd.exp(self)

    def log(self) -> Ref:
        return nd.log(self)

    def sqrt(self) -> Ref:
        return nd.sqrt(self)

    def rsqrt(self) -> Ref:
        return nd.rsqrt(self)

    def square(self) -> Ref:
        return nd.square(self)

    def sin(self) -> Ref:
        return nd.sin(self)

    def cos(self) -> Ref:
        return nd.cos(self)

    def sign(self) -> Ref:
        return nd.sign(self)

    def floor(self) -> Ref:
        return nd.floor(self)

    def ceil(self) -> Ref:
        return nd.ceil(self)

    def round(self) -> Ref:
        return nd.round(self)
