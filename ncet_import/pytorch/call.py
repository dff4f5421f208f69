"""What a converter works with, and the tables of converters."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.arrays import BoolArray
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_import.compositions import Labels, reshaped
from ncet_import.pytorch import reasons
from ncet_import.pytorch.layout import SHARED, Layout, MixingError
from ncet_import.pytorch.memory import Memory, alike, numbers
from ncet_import.switches import Jump

if TYPE_CHECKING:
    from ncet_import.pytorch.recorder import Recorder

Function = TypeVar("Function", bound=Callable[..., Any])

CONVERTERS: dict[str, Callable[..., Any]] = {}
"""By ATen name. Each takes a `Call` and the operator's arguments, and gives a `Ref`, or a tuple
with a `Ref` or an error for each result."""

REWRITES: dict[str, list[Callable[..., Any]]] = {}
"""By ATen name. Each takes a `Rewriter` and the operator's arguments, and computes the result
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


def tensors_in(*values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


@dataclass(frozen=True)
class Rewriter:
    """What a rewrite of the operator `name` can ask. Its own torch calls are recorded."""

    name: str
    recorder: "Recorder"

    def depends_on_input(self, *values: Any) -> bool:
        return self.recorder.depends_on_input(values)

    def constant(self, tensor: Tensor) -> Tensor:
        """A constant's values, with no link to the parameters."""
        with self.recorder.operation(self.name, paused=True):
            self.recorder.transcript.freeze([tensor])
            return tensor.clone()

    def infinities(self, tensor: Tensor) -> Tensor:
        with self.recorder.operation(self.name, paused=True):
            return self.recorder.memory.infinities(tensor)


def axes(tensor: Tensor) -> Labels:
    """Labels that line up from the right, as broadcasting does."""
    return list(range(-tensor.ndim, 0))


class Call:
    """One operator call. A converter says which axes go where, and gets the per-sample `Ref`s."""

    def __init__(self, memory: Memory, name: str) -> None:
        self.memory, self.name = memory, name
        self.layout = Layout(memory.batch)
        """The layout of the results."""
        self.is_elementwise = False
        self.operands: list[Ref] = []
        self.jumps: list[Ref] = []
        self._dropped: Hashable = None

    def bind(self, operands: Sequence[tuple[Tensor, Labels]], result: Labels) -> list[Ref]:
        """The operands per sample. Axes of one label line up, and the batch's must reach `result`.

        The label None marks an axis that the operator works along.
        """
        layouts = [self.memory.layout(tensor) for tensor, _ in operands]
        found = {
            (labels[at.axis], at.run, tensor.shape[at.axis]) if at.axis is not None else at.owner
            for (tensor, labels), at in zip(operands, layouts, strict=True)
        } - {SHARED}
        batch = self.memory.batch
        if batch == 1 and found:
            found = {(result[0], 1, 1) if _leads_with_one(operands, result) else 0}
        if len(found) > 1:
            raise MixingError
        place = found.pop() if found else SHARED
        if isinstance(place, int):
            self.layout = Layout(batch, owner=place)
            layouts = [Layout(batch, owner=place)] * len(operands)
        else:
            label, run, size = place
            if label is None or label not in result or any(n.count(label) > 1 for _, n in operands):
                raise MixingError
            self.layout = Layout(batch, result.index(label), run)
            self._dropped = label if size == batch else None
            layouts = [_along(label, tensor, labels, self.layout) for tensor, labels in operands]
        self.operands = [
            self._read(*operand, layout) for operand, layout in zip(operands, layouts, strict=True)
        ]
        return self.operands

    def _read(self, tensor: Tensor, labels: Labels, layout: Layout) -> Ref:
        ref = self.memory.read(tensor, layout)
        if layout.axis is None and self._dropped is not None and self._dropped in labels:
            axis = labels.index(self._dropped)
            return reshaped(ref, ref.shape[:axis] + ref.shape[axis + 1 :])
        return ref

    def of_each_sample(self, mask: Tensor) -> BoolArray:
        """A constant mask in the shape of the result, per sample."""
        return alike(self.layout.samples(numbers(mask))).astype(np.bool_)

    def require_real(self, dtype: torch.dtype | None) -> None:
        if dtype is not None and not dtype.is_floating_point:
            raise reasons.jumps()

    def per_sample(self, labels: Labels) -> Labels:
        """The labels of the axes that a sample has."""
        return [label for label in labels if label is None or label != self._dropped]

    def elementwise(self, *values: Any) -> list[Any]:
        """`Ref`s for the tensors among `values`, which broadcast. The rest stay as they are."""
        tensors = [value for value in values if isinstance(value, Tensor)]
        refs = iter(self.bind([(t, axes(t)) for t in tensors], max(map(axes, tensors), key=len)))
        self.is_elementwise = True
        return [next(refs) if isinstance(value, Tensor) else value for value in values]

    def along(
        self, x: Tensor, dims: int | Iterable[int] | None, keepdim: bool = True
    ) -> tuple[Ref, tuple[int, ...]]:
        """`x` and `dims` per sample, for an operator that works along `dims`, by default all."""
        listed = [dims] if isinstance(dims, int) else list(dims or range(x.ndim))
        used = {dim % max(x.ndim, 1) for dim in listed}
        labels: Labels = [None if axis in used else axis for axis in range(x.ndim)]
        (ref,) = self.bind([(x, labels)], [n for n in labels if keepdim or n is not None])
        if not x.ndim:
            return reshaped(ref, (1,)), (0,)
        return ref, tuple(a for a, label in enumerate(self.per_sample(labels)) if label is None)

    def trailing(self, x: Tensor, rank: int, *weights: Tensor | None) -> list[Any]:
        """`x` and its weights, for an operator that works on the last `rank` axes."""
        labels: Labels = [*range(x.ndim - rank), *[None] * rank]
        given: list[tuple[Tensor, Labels]] = [
            (w, [None] * w.ndim) for w in weights if w is not None
        ]
        refs = iter(self.bind([(x, labels), *given], labels))
        return [next(refs), *(None if w is None else next(refs) for w in weights)]

    def is_positive(self, x: Ref) -> Ref:
        """1 where `x > 0`, else 0. The jump must cancel before it reaches an output."""
        if x.is_constant:
            raise UnsupportedOperatorError("a comparison of constants is folded")
        self.jumps.append(nd.apply(Jump(), x))
        return self.jumps[-1]


def _leads_with_one(operands: Sequence[tuple[Tensor, Labels]], result: Labels) -> bool:
    if not result or result[0] is None:
        return False
    sizes = [n for x, labels in operands for n, label in zip(x.shape, labels, strict=True)
             if label == result[0]]  # fmt: skip
    return set(sizes) == {1}


def _along(label: Hashable, tensor: Tensor, labels: Labels, result: Layout) -> Layout:
    if label not in labels or tensor.shape[labels.index(label)] < result.batch:
        return Layout(result.batch)
    axis = labels.index(label)
    return Layout(result.batch, axis, result.run)
