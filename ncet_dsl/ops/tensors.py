"""Helpers for evaluating operators on NumPy arrays and torch tensors alike."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from ncet_dsl.arrays import ArrayLike, IndexArray, is_torch
from ncet_dsl.ir.operator import Tensor


def namespace(value: Tensor) -> Any:
    """The array API functions for `value`."""
    return array_namespace(value) if is_torch(value) else np


def like(constant: ArrayLike, value: Tensor) -> Tensor:
    """`constant` as an array of the same library and type as `value`."""
    return value.new_tensor(constant) if is_torch(value) else np.asarray(constant, value.dtype)


def with_rank(value: Tensor, rank: int) -> Tensor:
    """`value` with axes of size 1 after the batch axis, up to `rank` per-sample axes."""
    return value.reshape(value.shape[0], *(1,) * (rank + 1 - value.ndim), *value.shape[1:])


def aligned(*values: Tensor) -> list[Tensor]:
    """The values at one rank, so that their per-sample axes broadcast."""
    rank = max(value.ndim for value in values) - 1
    return [with_rank(value, rank) for value in values]


def batched_axis(dim: int) -> int:
    """Where per-sample axis `dim` lies in a batch."""
    return dim + 1 if dim >= 0 else dim


def take(value: Tensor, indices: IndexArray, axis: int) -> Tensor:
    """`value` with `axis` replaced by the axes of `indices`."""
    # The copy is for torch, which warns about read-only index arrays.
    return value[(slice(None),) * (axis % value.ndim) + (indices.copy(),)]
