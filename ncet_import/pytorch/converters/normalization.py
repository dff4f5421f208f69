"""Normalisation layers."""

from math import prod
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
    weight, bias, mean, variance, _, eps = rest
    ref, mean, variance, weight, bias = call.trailing(x, x.ndim - 1, mean, variance, weight, bias)
    return nd.batch_norm(ref, mean, variance, weight, bias, eps=eps, dim=ref.ndim - x.ndim + 1)


@converts("layer_norm native_layer_norm")
def layer_norm(
    call: Call, x: Tensor, shape: list[int], weight: Weight, bias: Weight, eps: float, *_: Any
) -> Ref:
    ref, scale, shift = call.trailing(x, len(shape), weight, bias)
    return nd.layer_norm(ref, shape, scale, shift, eps)


@rewrites("group_norm")
def group_norm(
    _: Rewriter, x: Tensor, groups: int, weight: Weight, bias: Weight, eps: float, *rest: Any
) -> Tensor:
    rows = x.reshape(len(x), groups, prod(x.shape[1:]) // groups)
    y = torch.layer_norm(rows, rows.shape[2:], eps=eps).reshape(x.shape)
    channels = (-1, *[1] * (x.ndim - 2))
    y = y if weight is None else y * weight.reshape(channels)
    return y if bias is None else y + bias.reshape(channels)


@rewrites("native_group_norm")
def native_group_norm(op: Rewriter, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Any:
    *_, groups, eps = rest
    variance, mean = torch.var_mean(x.reshape(len(x), groups, -1), 2, correction=0)
    return group_norm(op, x, groups, weight, bias, eps), mean, torch.rsqrt(variance + eps)


@rewrites("instance_norm")
def instance_norm(op: Rewriter, x: Tensor, weight: Weight, bias: Weight, *rest: Any) -> Any:
    mean, variance, uses_own_statistics, _, eps, _ = rest
    if uses_own_statistics:
        return group_norm(op, x, x.shape[1], weight, bias, eps)
    return torch.nn.functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


@rewrites("rms_norm")
def rms_norm(_: Rewriter, x: Tensor, shape: list[int], weight: Weight, eps: float | None) -> Tensor:
    power = x.square().mean(tuple(range(-len(shape), 0)), keepdim=True)
    y = x * torch.rsqrt(power + (torch.finfo(x.dtype).eps if eps is None else eps))
    return y if weight is None else y * weight


@rewrites("_weight_norm")
def weight_norm(_: Rewriter, direction: Tensor, length: Tensor, dim: int) -> Tensor:
    return direction * (length / torch.norm_except_dim(direction, 2, dim))
