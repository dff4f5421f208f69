"""The tables of converters and rewrites, by ATen name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from ncet_dsl import Ref
from ncet_import.pytorch.conversion.call import tensors_in
from ncet_import.pytorch.conversion.recording import Recording

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
"""Each takes a `Call` and the operator's arguments, and gives a `Ref`, or a tuple
with a `Ref` or an error for each result."""

REWRITES: dict[str, list[Callable[..., Any]]] = {}
"""Each takes a `Rewriter` and the operator's arguments, and computes the result
with other torch operators, or gives `NotImplemented` to leave the operator as it is."""


def converts(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def rewrites(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        for name in names.split():
            REWRITES.setdefault(name, []).append(function)
        return function

    return register


@dataclass(frozen=True)
class Rewriter:
    """What a rewrite of the operator `name` can ask. Its own torch calls are recorded."""

    name: str
    recording: Recording

    def depends_on_input(self, *values: Any) -> bool:
        return self.recording.depends_on_input(values)

    def constant(self, tensor: Tensor) -> Tensor:
        """A constant's values, with no link to the parameters."""
        with self.recording.operation(self.name, paused=True):
            self.recording.freeze([tensor])
            return tensor.clone()

    def may_hold_infinities(self, *values: Any) -> bool:
        """A quick test, which is false if each tensor is one whole value of the graph."""
        placements = map(self.recording.memory.whole, tensors_in(values))
        return not all(placed and isinstance(placed.block.value, Ref) for placed in placements)

    def infinities(self, tensor: Tensor) -> Tensor:
        with self.recording.operation(self.name, paused=True):
            return self.recording.memory.infinities(tensor)
