"""Convolution and transposed convolution of any rank."""

from math import prod

import numpy as np

from ncet_dsl.arrays import IndexArray, is_torch
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.affine import check_bias, product_term
from ncet_dsl.ops.tensors import namespace, with_rank
from ncet_dsl.primitives.convolution import Convolution, TransposedConvolution
from ncet_dsl.primitives.maps import Gather, LinearMap, Sparse
from ncet_dsl.primitives.sliding import Sliding
from ncet_dsl.shapes.dims import Shape, differ, exceeds, indivisible
from ncet_dsl.shapes.windows import Padding, check_window, span, window_counts


class _Convolving(Operator):
    """The operands are `(x, weight[, bias])`; `x` is `([copies,] channels, *image)`."""

    stride: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]
    groups: int

    arity = (2, 3)

    @property
    def rank(self) -> int:
        return len(self.stride)

    def _check(self, x: Shape, weight: Shape) -> None:
        if len(weight) != self.rank + 2:
            raise ShapeError(f"the weight needs two channel axes and {self.rank} kernel axes")
        if len(x) not in (self.rank + 1, self.rank + 2):
            raise ShapeError(f"the input needs a channel axis and then {self.rank} spatial axes")
        check_window(weight[2:], self.stride, self.padding, self.dilation)
        if exceeds(1, self.groups) or indivisible(weight[0], self.groups):
            raise ShapeError(f"{weight[0]} channels do not split into {self.groups} groups")

    def _check_channels(self, x: Shape, wanted: int) -> None:
        if differ(x[-self.rank - 1], wanted):
            hint = "" if differ(x[-1], wanted) else "; channels must come before the image axes"
            raise ShapeError(
                f"the weight takes {wanted} channels, but got {x[-self.rank - 1]}{hint}"
            )

    def _sliding(self, image: Shape, windows: Shape, weight: Shape) -> Sliding:
        rank, before = self.rank, tuple(pair[0] for pair in self.padding)
        image, windows, kernel = (tuple(shape[-rank:]) for shape in (image, windows, weight))
        return Sliding(image, windows, kernel, self.stride, before, self.dilation)

    def _plus_bias(self, y: Tensor, bias: list[Tensor]) -> Tensor:
        if not bias:
            return y
        return y + with_rank(bias[0].reshape(*bias[0].shape, *(1,) * self.rank), y.ndim - 1)

    def _affine(
        self, target: Lowering, term: tuple[Operand, LinearMap], bias: list[Operand]
    ) -> int:
        columns = [Operand((*b.shape, *(1,) * self.rank), b.slot, b.value) for b in bias]
        return target.affine([term, *map(target.scaled, columns)])

    def patches(self, image: Shape, windows: Shape, weight: Shape) -> IndexArray:
        """`(copies, groups, per_group * taps, windows)` positions in images, -1 in the padding."""
        sliding, per_group = self._sliding(image, windows, weight), weight[1]
        planes = prod(image[: -self.rank])
        starts = np.arange(planes)[:, None, None] * prod(sliding.image)
        positions = np.where(sliding.positions < 0, -1, starts + sliding.positions)
        return positions.reshape(
            -1, self.groups, per_group * len(sliding.taps), positions.shape[-1]
        )


class Conv(_Convolving, kind="conv"):
    def shape(self, *shapes: Shape) -> Shape:
        x, weight, *bias = shapes
        self._check(x, weight)
        self._check_channels(x, weight[1] * self.groups)
        check_bias(bias, weight[0])
        image = x[-self.rank :]
        windows = window_counts(image, weight[2:], self.stride, self.padding, self.dilation)
        return (*x[: -self.rank - 1], weight[0], *windows)

    def evaluate(self, *values: Tensor) -> Tensor:
        x, weight, *bias = values
        shape = self.shape(tuple(x.shape[1:]), tuple(weight.shape[1:]))
        if is_torch(x) and self.rank <= 3 and weight.shape[0] == 1:
            return self._plus_bias(self._with_torch(x, weight[0]).reshape(-1, *shape), bias)
        xp, sliding = namespace(x), self._sliding(x.shape, shape, weight.shape)
        padded = xp.zeros((*x.shape[: -self.rank], *sliding.padded), dtype=x.dtype)
        padded[..., *sliding.interior] = x
        patches = xp.stack([padded[..., *tap] for tap in sliding.taps], axis=-self.rank - 1)
        fan_in = prod(weight.shape[2:])
        patches = patches.reshape(x.shape[0], -1, self.groups, fan_in, prod(sliding.windows))
        y = weight.reshape(weight.shape[0], 1, self.groups, -1, fan_in) @ patches
        return self._plus_bias(y.reshape(-1, *shape), bias)

    def _with_torch(self, x: Tensor, weight: Tensor) -> Tensor:
        from torch.nn import functional

        sides = [side for pair in reversed(self.padding) for side in pair]
        images = functional.pad(x.reshape(-1, *x.shape[-self.rank - 1 :]), sides)
        convolve = getattr(functional, f"conv{self.rank}d")
        return convolve(images, weight, None, self.stride, 0, self.dilation, self.groups)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x, weight, *bias = operands
        sliding = self._sliding(x.shape, target.shape, weight.shape)
        if weight.value is None:
            patches = self.patches(x.shape, target.shape, weight.shape)
            filters = weight.positions.reshape(self.groups, -1, patches.shape[2])
            return self._affine(target, product_term(target, weight, filters, x, patches), bias)
        copies = prod(x.shape[: -self.rank - 1])
        linear = Convolution(weight.value, sliding, self.groups, copies)
        return self._affine(target, (x, linear), bias)


class ConvTranspose(_Convolving, kind="conv_transpose"):
    """`padding` is cut from the full result, which `output_padding` extends at the end."""

    output_padding: tuple[int, ...]

    def shape(self, *shapes: Shape) -> Shape:
        x, weight, *bias = shapes
        self._check(x, weight)
        self._check_channels(x, weight[0])
        check_bias(bias, weight[1] * self.groups)
        extra = self.output_padding
        if len(extra) != self.rank or any(exceeds(0, size) for size in extra):
            raise ShapeError(f"the output padding {extra} needs {self.rank} non-negative sizes")
        image = tuple(
            (x[axis] - 1) * self.stride[axis]
            + span(weight[axis], self.dilation[axis])
            - sum(self.padding[axis])
            + extra[axis]
            for axis in range(-self.rank, 0)
        )
        return (*x[: -self.rank - 1], weight[1] * self.groups, *image)

    def evaluate(self, *values: Tensor) -> Tensor:
        x, weight, *bias = values
        shape = self.shape(tuple(x.shape[1:]), tuple(weight.shape[1:]))
        sliding, leading = self._sliding(shape, x.shape, weight.shape), shape[: -self.rank]
        per_group = weight.shape[1] // self.groups
        filters = weight.reshape(weight.shape[0], 1, self.groups, per_group, -1).swapaxes(-1, -2)
        patches = filters @ x.reshape(x.shape[0], -1, self.groups, per_group, prod(sliding.windows))
        patches = patches.reshape(-1, prod(leading), len(sliding.taps), *sliding.windows)
        padded = namespace(x).zeros((*patches.shape[:2], *sliding.padded), dtype=x.dtype)
        for number, tap in enumerate(sliding.taps):
            padded[..., *tap] += patches[:, :, number]
        return self._plus_bias(padded[..., *sliding.interior].reshape(-1, *shape), bias)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x, weight, *bias = operands
        sliding = self._sliding(target.shape, x.shape, weight.shape)
        copies = prod(x.shape[: -self.rank - 1])
        if weight.value is not None:
            forward = Convolution(weight.value, sliding, self.groups, copies)
            return self._affine(target, (x, TransposedConvolution(forward)), bias)
        filters = weight.positions.reshape(self.groups, weight.shape[0] // self.groups, -1)
        images = x.positions.reshape(copies, self.groups, filters.shape[1], -1)
        products = target.affine([product_term(target, weight, filters.swapaxes(1, 2), x, images)])
        patches = self.patches(target.shape, x.shape, weight.shape)
        overlay = Sparse(Gather(patches.ravel(), prod(target.shape)).sparse().T.tocsr())
        return self._affine(target, (target.flat(products), overlay), bias)
