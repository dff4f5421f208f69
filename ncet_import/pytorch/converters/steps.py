"""Signs, rounding, remainders and fake quantisation. They have bounds, but no exact MILP."""

from typing import Any

import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.dsl.functions.steps import remainder, trunc
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites
from ncet_import.pytorch.refusals import reasons


def as_integers(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The values that a cast gives. Types of 8 and 16 bits wrap around on ordinary numbers."""
    whole, limits = x.trunc() if x.is_floating_point() else x.long(), torch.iinfo(dtype)
    return whole if limits.bits > 16 else (whole - limits.min) % 2**limits.bits + limits.min


@converts("sign sgn floor ceil round trunc frac")
def rounding(call: Call, x: Tensor, decimals: int = 0) -> Ref:
    (ref,), call.jumps = call.elementwise(x), True
    if call.name in ("trunc", "frac"):
        return trunc(ref) if call.name == "trunc" else ref - trunc(ref)
    if decimals:
        return nd.round(ref * 10.0**decimals) / 10.0**decimals
    result: Ref = getattr(nd, "sign" if call.name == "sgn" else call.name)(ref)
    return result


@converts("floor_divide remainder fmod")
def whole_division(call: Call, x: Any, y: Any) -> Ref:
    (a, b), call.jumps = call.elementwise(x, y), True
    if call.name == "floor_divide":
        return nd.floor(nd.div(a, b))
    return remainder(a, b, truncated=call.name == "fmod")


@rewrites("signbit")
def sign_bit(op: Rewriter, x: Tensor) -> Any:
    return x < 0 if op.depends_on_input(x) else NotImplemented


def _fake_quantized(x: Tensor, scale: Any, zero_point: Any, least: int, most: int) -> Any:
    """The value, and the mask of the elements in range that the backward pass takes."""
    scale = torch.as_tensor(scale, dtype=torch.float32, device=x.device)
    levels, low, high = x * scale.reciprocal(), least - zero_point, most - zero_point
    in_range = (levels.round() >= low) & (levels.round() <= high)
    return levels.clamp(low, high).round() * scale, in_range


def _along(x: Tensor, axis: int, *vectors: Tensor) -> list[Tensor]:
    return [vector.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) for vector in vectors]


@rewrites("fake_quantize_per_tensor_affine_cachemask")
def per_tensor(_: Rewriter, x: Tensor, *parameters: Any) -> Any:
    return _fake_quantized(x, *parameters)


@rewrites("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
def per_tensor_if_enabled(
    op: Rewriter, x: Tensor, scale: Tensor, zero_point: Tensor, enabled: Tensor, *limits: int
) -> Any:
    if not op.constant(enabled):
        return x.clone(), torch.ones(x.shape, dtype=torch.bool, device=x.device)
    return _fake_quantized(x, scale.reshape(()), zero_point.reshape(()), *limits)


@rewrites("fake_quantize_per_channel_affine_cachemask")
def per_channel(
    _: Rewriter, x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, *limits: int
) -> Any:
    if zero_point.is_floating_point():  # that kernel rounds after the shift
        return NotImplemented
    scale, zero_point = _along(x, axis, scale, zero_point)
    return _fake_quantized(x, scale, zero_point, *limits)


@rewrites("_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine")
def learnable(op: Rewriter, x: Tensor, scale: Tensor, zero_point: Tensor, *rest: Any) -> Any:
    *axis, least, most, _ = rest
    scale, zero_point = _along(x, *axis, scale, zero_point) if axis else (scale[0], zero_point[0])
    zero_point = zero_point.round().clamp(least, most)
    return _fake_quantized(x, scale, zero_point, least, most)[0]


@rewrites("_fused_moving_avg_obs_fq_helper")
def with_observer(op: Rewriter, x: Tensor, observes: Tensor, enabled: Tensor, *rest: Any) -> Any:
    """The fused form of quantisation-aware training, once its observer is off."""
    least, most, axis, is_per_channel = rest[5:9]
    if op.constant(observes):
        if op.depends_on_input(x):
            op.recording.forbid(reasons.observer())
        return NotImplemented
    if not op.constant(enabled):
        return x.clone(), torch.ones(x.shape, dtype=torch.bool, device=x.device)
    # The kernel works the scale and zero point out anew, into the tensors that it is given.
    given = [op.constant(tensor) for tensor in (x.new_zeros(x.shape), observes, enabled, *rest[:4])]
    torch.ops.aten._fused_moving_avg_obs_fq_helper(*given, *rest[4:])
    scale, zero_point = (
        _along(x, axis, *given[-2:]) if is_per_channel else (given[-2][0], given[-1][0])
    )
    return _fake_quantized(x, scale, zero_point, least, most)
