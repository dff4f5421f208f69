"""The operators of torch's backward pass, for models that take derivatives.

Most of that pass is ordinary operators. The others take a gradient `g`, and multiply it by a slope
or by the transpose of a Jacobian.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.dsl.functions.derivatives import vjp
from ncet_dsl.dsl.functions.steps import kink_slope
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_dsl.ops.arithmetic import Mul
from ncet_dsl.ops.smooth import Derivative
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import CONVERTERS, Rewriter, converts, rewrites


def torch_decomposition(func: Any) -> Callable[..., Any] | None:
    """Torch's own formula for an operator that only autograd calls."""
    name = func.overloadpacket.__name__
    is_autograds = "_backward" in name or name == "log_sigmoid_forward"
    return decomposition_table.get(func) if is_autograds else None


def _slope_at_result(
    call: Call, y: Tensor, name: str, slope: Callable[[Ref], Ref]
) -> Tensor | None:
    """`slope(x)` in the layout of `y`, if `y` is the result of the activation `name` on `x`.

    As a curve of `x`, a slope has tighter bounds than as a formula of `y`.
    """
    memory, blocks = call.memory, call.memory.blocks(y)
    activation, x = memory.arguments.get(blocks[0], ("", None)) if len(blocks) == 1 else ("", None)
    if x is None or activation != name:
        return None
    if blocks[0] not in memory.slopes:
        memory.slopes[blocks[0]] = memory.allocate(slope(x))
    return memory.moved_to(y, blocks[0], memory.slopes[blocks[0]])


def _times(g: Any, slope: Any) -> Ref:
    return nd.apply(Mul(), g, slope)


@converts("tanh_backward sigmoid_backward")
def s_shaped(call: Call, g: Tensor, y: Tensor) -> Ref:
    name: Any = call.name.removesuffix("_backward")
    slope = _slope_at_result(call, y, name, lambda x: nd.apply(Derivative(name, 1), x))
    if slope is not None:
        return _times(*call.elementwise(g, slope))
    gradient, ref = call.elementwise(g, y)
    return _times(gradient, 1 - nd.square(ref) if name == "tanh" else ref - nd.square(ref))


@converts("threshold_backward")
def threshold(call: Call, g: Tensor, x: Tensor, limit: float) -> Ref:
    """For a ReLU, `x` is its result."""
    slope = None if limit else _slope_at_result(call, x, "relu", lambda z: kink_slope(z, 0.0, 0.0))
    if slope is not None:
        return _times(*call.elementwise(g, slope))
    gradient, ref = call.elementwise(g, x)
    return _times(gradient, kink_slope(ref, limit, 0.0))


@converts("hardtanh_backward")
def hardtanh(call: Call, g: Tensor, x: Tensor, low: float, high: float) -> Ref:
    gradient, ref = call.elementwise(g, x)
    return _times(gradient, kink_slope(ref, low, 0.0) - kink_slope(ref, high, 1.0))


@converts("leaky_relu_backward")
def leaky_relu(call: Call, g: Tensor, x: Tensor, slope: float, is_result: bool) -> Ref:
    gradient, ref = call.elementwise(g, x)
    return _times(gradient, slope + (1 - slope) * kink_slope(ref, 0.0, 0.0))


def _pulled_back(call: Call, g: Tensor, x: Tensor, *rest: Any, **options: Any) -> Ref:
    """Convert the forward operator on `x`, and take `g` back through it."""
    backward, call.name = call.name, call.name.removesuffix("_backward")
    y = CONVERTERS[call.name](call, x, *rest, **options)
    y, call.name = y[0] if isinstance(y, tuple) else y, backward
    return vjp(y, call.operands[0], nd.reshape(call.memory.read(g, call.layout), y.shape))


@rewrites("gelu_backward silu_backward softplus_backward mish_backward hardswish_backward")
def with_one_shape(op: Rewriter, g: Tensor, x: Tensor, *rest: Any, **options: Any) -> Any:
    """`vmap` repeats only the gradient, and a constant `x` has no axis for the samples."""
    if g.shape == x.shape and op.depends_on_input(x) >= op.depends_on_input(g):
        return NotImplemented
    return g * getattr(torch.ops.aten, op.name)(x.new_ones(x.shape), x, *rest, **options)


converts("gelu_backward silu_backward softplus_backward mish_backward hardswish_backward")(
    _pulled_back
)


@rewrites("elu_backward")
def elu(
    _: Rewriter, g: Tensor, alpha: float, scale: float, rate: float, is_result: bool, x: Tensor
) -> Tensor:
    below = x.clamp(max=0)
    left = (
        rate * (below + alpha * scale) if is_result else alpha * scale * rate * (below * rate).exp()
    )
    return g * (left if alpha * rate == 1 else torch.where(x > 0, scale, left))


@converts("avg_pool2d_backward avg_pool3d_backward")
def average_pool(call: Call, g: Tensor, x: Tensor, *window: Any) -> Ref:
    return _pulled_back(call, g, x, *window)


@converts("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
def max_pool(call: Call, g: Tensor, x: Tensor, *window: Any) -> Ref:
    return _pulled_back(call, g, x, *window[:-1])


@converts(
    "_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward "
    "adaptive_max_pool2d_backward adaptive_max_pool3d_backward"
)
def adaptive_pool(call: Call, g: Tensor, x: Tensor, *_: Any) -> Ref:
    return _pulled_back(call, g, x, list(g.shape[-2 if "2d" in call.name else -3 :]))


@converts("convolution_backward")
def convolution(call: Call, g: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any) -> Ref:
    *options, wanted = rest
    if not wanted[0]:
        raise UnsupportedOperatorError("only the derivative in the input is, not in the weights.")
    return _pulled_back(call, g, x, weight, None, *options)


_RANKS = "123"
_LINEAR_BY_SIZE = [
    *(
        f"{name}{rank}d"
        for name in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in _RANKS
    ),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
]
_LINEAR_BY_OPERAND = [
    f"{name}_pad{rank}d" for name in ("reflection", "replication") for rank in _RANKS
]


@rewrites(" ".join(f"{name}_backward" for name in (*_LINEAR_BY_SIZE, *_LINEAR_BY_OPERAND)))
def resampling(op: Rewriter, g: Tensor, first: Any, second: Any, *rest: Any) -> Tensor:
    """These are linear, and applying one to an identity matrix gives its weights."""
    name, rank = op.name.removesuffix("_backward"), int(op.name.removesuffix("d_backward")[-1])
    shape, arguments = (
        (second, (first, *rest)) if name in _LINEAR_BY_SIZE else (first.shape, (second,))
    )
    pixels = prod(shape[-rank:])
    identity = torch.eye(pixels, dtype=g.dtype, device=g.device).view(1, pixels, *shape[-rank:])
    weights = getattr(torch.ops.aten, name).default(identity, *arguments).view(pixels, -1)
    return torch.nn.functional.linear(g.flatten(-rank), weights).view(shape)
