"""Convolutions, pools and interpolation."""

from math import prod
from typing import Any

import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.dsl.functions.interpolation import resized
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites
from ncet_import.pytorch.refusals import reasons


def _rank(call: Call) -> int:
    return next(int(letter) for letter in call.name if letter.isdigit())


def _each(sizes: list[int], rank: int) -> list[int]:
    return sizes * rank if len(sizes) == 1 else sizes


@converts("convolution _convolution")
def convolution(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Ref:
    stride, padding, dilation, is_transposed, extra, groups, *_ = rest
    rank = weight.ndim - 2
    stride, padding, dilation, extra = (_each(n, rank) for n in (stride, padding, dilation, extra))
    ref, kernel, shift = call.trailing(x, rank + 1, weight, bias)
    if is_transposed:
        return nd.conv_transpose(ref, kernel, shift, stride, padding, extra, groups, dilation)
    return nd.conv(ref, kernel, shift, stride, padding, dilation, groups)


def _window(call: Call, x: Tensor, kernel: list[int], stride: list[int], *rest: Any) -> list[Any]:
    rank = _rank(call)
    given = (kernel, stride or kernel, *rest)
    return [*call.trailing(x, rank), *(_each(n, rank) if isinstance(n, list) else n for n in given)]


@converts("max_pool1d max_pool2d max_pool3d max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(call: Call, x: Tensor, *window: Any) -> Any:
    return nd.max_pool(*_window(call, x, *window)), reasons.chosen_index()


@converts("avg_pool1d avg_pool2d avg_pool3d")
def avg_pool(call: Call, x: Tensor, *window: Any) -> Ref:
    return nd.avg_pool(*_window(call, x, *window))


@converts("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Tensor, size: list[int]) -> Any:
    return nd.adaptive_max_pool(call.trailing(x, len(size))[0], size), reasons.chosen_index()


@converts(
    "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d "
    "_adaptive_avg_pool2d _adaptive_avg_pool3d"
)
def adaptive_avg_pool(call: Call, x: Tensor, size: list[int]) -> Ref:
    return nd.adaptive_avg_pool(call.trailing(x, len(size))[0], size)


@converts(
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d "
    "_upsample_bilinear2d_aa _upsample_bicubic2d_aa"
)
def interpolate(call: Call, x: Tensor, size: list[int], aligns_corners: bool, *scales: Any) -> Ref:
    mode = "bicubic" if "cubic" in call.name else "linear"
    ref = call.trailing(x, len(size))[0]
    return resized(ref, size, scales, mode, aligns_corners, antialias=call.name.endswith("_aa"))


@rewrites("grid_sampler grid_sampler_2d grid_sampler_3d")
def sample_on_grid(op: Rewriter, x: Tensor, grid: Tensor, *modes: Any) -> Any:
    """On a constant grid it is linear, and sampling an identity matrix gives its weights."""
    if not op.depends_on_input(x) or op.depends_on_input(grid):
        return NotImplemented
    pixels = prod(x.shape[2:])
    identity = torch.eye(pixels, dtype=x.dtype, device=x.device).view(1, pixels, *x.shape[2:])
    grid = op.constant(grid)
    weights = torch.grid_sampler(identity.expand(len(x), *identity.shape[1:]), grid, *modes)
    return (x.flatten(2) @ weights.flatten(2)).unflatten(2, grid.shape[1:-1])
