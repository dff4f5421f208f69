"""A lowered graph: all that bounds, the MILP and search ever see."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import GraphError
from ncet_dsl.primitives.steps import Source, Step
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.source import SourceLine


@dataclass(frozen=True)
class Origin:
    """The node of the graph that a step belongs to."""

    name: str
    operator: str
    source: SourceLine | None = None

    def __str__(self) -> str:
        return f"{self.name!r} ({self.operator})" + (f" at {self.source}" if self.source else "")


@dataclass(frozen=True, eq=False)
class Program:
    """Steps in topological order. The first ones are the inputs, in the graph's order.

    The *flat input* is the inputs, flattened in C order and joined. So is the *flat output*, and
    `steps[output]` computes it.
    """

    steps: tuple[Step, ...]
    origins: tuple[Origin, ...]
    output: int
    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    slots: Mapping[str, int]
    """The slot of each input-dependent value and of each output. Several may share one.

    The values inside a normalisation that was lowered whole have none.
    """
    constants: Mapping[str, Array]
    """The values that depend on no input."""
    shapes: Mapping[str, Shape]

    @property
    def input_size(self) -> int:
        return sum(step.size for step in self.steps[: len(self.input_names)])

    @property
    def output_size(self) -> int:
        return self.steps[self.output].size

    @cached_property
    def inexact_slots(self) -> tuple[int, ...]:
        """The steps that have no exact MILP."""
        return tuple(slot for slot, step in enumerate(self.steps) if not step.has_exact_milp)

    def slot_of(self, name: str) -> int:
        """The slot of an input-dependent value, or an error that says why it has none."""
        if name not in self.slots:
            raise GraphError(
                f"{name!r} lies inside a normalisation that could be enclosed only as a whole, so "
                "it is not encoded. Make it an output of the graph to keep it."
            )
        return self.slots[name]

    def span(self, name: str, names: tuple[str, ...]) -> slice:
        """Where `name` lies in the flat vector of `names`: the input or the output names."""
        start = sum(prod(self.shapes[before]) for before in names[: names.index(name)])
        return slice(start, start + prod(self.shapes[name]))

    def unflatten(self, flat: Array, names: tuple[str, ...]) -> dict[str, Array]:
        """Split the last axis of a flat input or output into its named, shaped values."""
        return {
            name: flat[..., self.span(name, names)].reshape(flat.shape[:-1] + self.shapes[name])
            for name in names
        }

    def run(self, points: Array) -> list[Array]:
        """The `(batch, size)` value of every slot, for a batch of flat inputs."""
        values: list[Array] = []
        start = 0
        for step in self.steps:
            if isinstance(step, Source):
                value = points[:, start : start + step.size]
                start += step.size
            else:
                value = step.evaluate(*[values[slot] for slot in step.operands])
                if not step.operands:
                    value = np.broadcast_to(value, (len(points), step.size))
            values.append(value)
        return values

    def gradient(self, values: list[Array], weights: Array) -> Array:
        """The gradient of `weights[i] . flat output` at sample `i` of the result of `run`."""
        gradients = {self.output: weights}
        for slot in range(self.output, -1, -1):
            step = self.steps[slot]
            if isinstance(step, Source) or slot not in gradients:
                continue
            pulled = step.pull_back(gradients.pop(slot), *[values[k] for k in step.operands])
            for operand, part in zip(step.operands, pulled, strict=True):
                gradients[operand] = gradients[operand] + part if operand in gradients else part
        inputs = range(len(self.input_names))
        return np.hstack(
            [gradients[k] if k in gradients else np.zeros_like(values[k]) for k in inputs]
        )
