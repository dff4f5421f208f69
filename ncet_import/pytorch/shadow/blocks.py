"""The values that a shadow memory gives addresses to, and the numbers that tensors hold."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ncet_dsl import Ref
from ncet_dsl.arrays import Array, as_array
from ncet_import.pytorch.shadow.layout import BatchLayout, UnevenConstantError


@dataclass(frozen=True, eq=False)
class Block:
    """A value of the graph, or plain numbers, at the addresses from `start` on."""

    value: Ref | Array
    start: int
    parameters: frozenset[str] = frozenset()
    """For a constant, the parameters that it is computed from."""

    @property
    def is_constant(self) -> bool:
        return not isinstance(self.value, Ref) or self.value.is_constant


@dataclass(frozen=True)
class PlacedBlock:
    """A block, laid out as one whole tensor."""

    block: Block
    layout: BatchLayout


def values_of(tensor: Tensor) -> Array:
    """The values that the tensor holds now."""
    return as_array(tensor if tensor.layout == torch.strided else tensor.to_dense(), "a tensor")


def common_sample(samples: Array) -> Array:
    """The value that every sample of a constant has."""
    # Rows of one constant product can differ in their last bits.
    if len(samples) > 1 and not np.allclose(samples, samples[0], 1e-6, 0, equal_nan=True):
        raise UnevenConstantError(
            "uses a constant that differs from one sample of the batch to the next"
        )
    return np.asarray(samples[0])
