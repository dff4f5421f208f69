"""Normalisation layers."""

from typing import Any

import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.errors import ExactnessContractError
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites

Weight = Tensor | None


@converts("batch_norm native_batch_norm _native_batch_norm_legit")
def batch_norm(call: Call, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Ref:
    mean, variance, training, *_ = rest
    if training or not isinstance(mean, Tensor):
        raise ExactnessContractError(
            "on batch statistics, each sample depends on the others. Call .eval() on the model, "
            "and keep track_running_stats=True."
        )
    return stored_batch_norm(call, x, weight, bias, mean, variance, *rest[3:5])


@converts("_native_batch_norm_legit_no_training _batch_norm_no_update")
def stored_batch_norm(call: Call, x: Tensor, *rest: Any) -> Ref:
    weight, bias, mean, variance, momentum, eps = rest
    ref, mean, variance, weight, bias = call.trailing(x, x.ndim - 1, mean, variance, weight, bias)
    # In evaluation mode torch passes 0 for momentum=None.
    dim, momentum = ref.ndim - x.ndim + 1, momentum or None
    return nd.batch_norm(ref, mean, variance, weight, bias, momentum=momentum, eps=eps, dim=dim)


@rewrites("native_layer_norm")
def native_layer_norm(_: Rewriter, x: Tensor, shape: list[int], *rest: Any) -> Any:
    """Derivatives use the other two results."""
    variance, mean = torch.var_mean(x, tuple(range(-len(shape), 0)), correction=0, keepdim=True)
    return torch.layer_norm(x, shape, *rest), mean, torch.rsqrt(variance + rest[-1])


@converts("layer_norm")
def layer_norm(
    call: Call, x: Tensor, shape: list[int], weight: Weight, bias: Weight, eps: float, *_: Any
) -> Ref:
    ref, scale, shift = call.trailing(x, len(shape), weight, bias)
    return nd.layer_norm(ref, shape, scale, shift, eps)


@converts("group_norm")
def group_norm(
    call: Call, x: Tensor, groups: int, weight: Weight, bias: Weight, eps: float, *rest: Any
) -> Ref:
    ref, scale, shift = call.trailing(x, x.ndim - 1, weight, bias)
    return nd.group_norm(ref, groups, scale, shift, eps, dim=1 - x.ndim)


@rewrites("native_group_norm")
def native_group_norm(op: Rewriter, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Any:
    *_, groups, eps = rest
    variance, mean = torch.var_mean(x.reshape(len(x), groups, -1), 2, correction=0)
    return torch.group_norm(x, groups, weight, bias, eps), mean, torch.rsqrt(variance + eps)


@rewrites("instance_norm")
def instance_norm(op: Rewriter, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Any:
    mean, variance, uses_own_statistics, _, eps, _ = rest
    if uses_own_statistics:
        return torch.group_norm(x, x.shape[1], weight, bias, eps)
    return torch.nn.functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


@converts("rms_norm")
def rms_norm(call: Call, x: Tensor, shape: list[int], weight: Weight, eps: float | None) -> Ref:
    ref, scale = call.trailing(x, len(shape), weight)
    return nd.rms_norm(ref, shape, scale, torch.finfo(x.dtype).eps if eps is None else eps)


@rewrites("_weight_norm")
def weight_norm(_: Rewriter, direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / torch.norm_except_dim(direction, 2, dim))
