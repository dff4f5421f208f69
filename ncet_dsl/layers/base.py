"""What the layers share."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array, is_torch
from ncet_dsl.dsl.arguments import integer, is_sequence
from ncet_dsl.dsl.module import Module
from ncet_dsl.dsl.parameter import Initializer, Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.shapes.dims import Shape, exceeds, is_definite


class BuiltIn(Module):
    """A module of the library, which prints as its constructor call."""

    def _shown_parts(self) -> Iterator[tuple[str, str]]:
        return iter(())


@dataclass(eq=False, repr=False)
class Layer(BuiltIn):
    """The base of the layers that take one `Ref` and give one.

    Args:
        name: The prefix of its parameters' names. Within another module it takes the place of the
            attribute's name, or of the position.
    """

    name: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        Module.__init__(self, name=self.name)
        for option in fields(self):
            setattr(self, option.name, frozen(getattr(self, option.name)))

    def __call__(self, x: Ref) -> Ref:
        """Apply the layer in the builder of `x`."""
        return self.forward(x)

    def forward(self, x: Ref) -> Ref:
        """What the layer computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward")


def frozen(option: Any) -> Any:
    """The value of an option, with tuples and numbers for the caller's lists and arrays."""
    if isinstance(option, np.ndarray | np.generic) or is_torch(option):
        option = option.tolist()
    return tuple(map(frozen, option)) if is_sequence(option) else option


def count(value: int, what: str) -> int:
    """`value` as a width or another positive integer."""
    checked = integer(value, what)
    if exceeds(1, checked):
        raise ArgumentError(f"{what} must be at least 1, not {checked}")
    return checked


def uniform(fan: int, gain: float = 1.0) -> Initializer:
    """Initial values within `sqrt(gain / fan)`, which is PyTorch's rule for most layers."""
    return partial(_uniform, fan, gain)


def _uniform(fan: int, gain: float, generator: np.random.Generator, shape: Shape) -> Array:
    limit = sqrt(gain) / sqrt(fan)
    return generator.uniform(-limit, limit, shape)


def weight_and_bias(shape: Shape, outputs: int, has_bias: bool) -> tuple[Ref, Ref | None]:
    """The parameters of a linear layer or a convolution."""
    init = uniform(prod(shape[1:]))
    return Parameter(shape, init=init), Parameter((outputs,), init=init) if has_bias else None


def sequence_of(x: Ref, batch_first: bool) -> Ref:
    """A sequence with its steps on the last axis but one, or back in torch's order of axes."""
    if x.ndim not in (2, 3):
        raise ShapeError(f"a sequence has the axes (steps, features), but the shape is {x.shape}")
    return x if x.ndim == 2 or batch_first else x.transpose(0, 1)


def depths(num_layers: int) -> range:
    """The position of each layer of a stack."""
    # In mypy the depth may be a name. Two layers then meet every shape that more would.
    return range(num_layers if is_definite(num_layers) else 2)
