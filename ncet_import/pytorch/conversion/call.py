"""One call of an operator, as a converter sees it: per-sample `Ref`s in place of tensors."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ncet_dsl import Ref
from ncet_dsl.arrays import BoolArray
from ncet_dsl.dsl.functions.contraction import Labels
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_import.pytorch.shadow.blocks import common_sample, values_of
from ncet_import.pytorch.shadow.layout import SHARED, BatchLayout, MixingError
from ncet_import.pytorch.shadow.memory import ShadowMemory


def tensors_in(*values: Any) -> list[Tensor]:
    """The tensors within lists, tuples and dicts. It is faster than torch's `tree_leaves`."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += tensors_in(*(value.values() if isinstance(value, dict) else value))
    return found


def axes(tensor: Tensor) -> Labels:
    """Labels that line up from the right, as broadcasting does."""
    return list(range(-tensor.ndim, 0))


class Call:
    """One operator call. A converter says which axes go where, and gets the per-sample `Ref`s."""

    def __init__(self, memory: ShadowMemory, name: str) -> None:
        self.memory, self.name = memory, name
        self.layout = BatchLayout(memory.batch)
        """The layout of the results."""
        self.is_elementwise = False
        self.jumps = False
        """Whether the result is a step function, so that rounding can change it outright."""
        self.operands: list[Ref] = []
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
            self.layout = BatchLayout(batch, owner=place)
            layouts = [BatchLayout(batch, owner=place)] * len(operands)
        else:
            label, run, size = place
            if label is None or label not in result or any(n.count(label) > 1 for _, n in operands):
                raise MixingError
            self.layout = BatchLayout(batch, result.index(label), run)
            self._dropped = label if size == batch else None
            layouts = [_along(label, tensor, labels, self.layout) for tensor, labels in operands]
        self.operands = [
            self._read(*operand, layout) for operand, layout in zip(operands, layouts, strict=True)
        ]
        return self.operands

    def _read(self, tensor: Tensor, labels: Labels, layout: BatchLayout) -> Ref:
        ref = self.memory.read(tensor, layout)
        if layout.axis is None and self._dropped is not None and self._dropped in labels:
            axis = labels.index(self._dropped)
            return reshaped(ref, ref.shape[:axis] + ref.shape[axis + 1 :])
        return ref

    def of_each_sample(self, mask: Tensor) -> BoolArray:
        """A constant mask in the shape of the result, per sample."""
        return common_sample(self.layout.samples(values_of(mask))).astype(np.bool_)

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


def _leads_with_one(operands: Sequence[tuple[Tensor, Labels]], result: Labels) -> bool:
    if not result or result[0] is None:
        return False
    sizes = [n for x, labels in operands for n, label in zip(x.shape, labels, strict=True)
             if label == result[0]]  # fmt: skip
    return set(sizes) == {1}


def _along(label: Hashable, tensor: Tensor, labels: Labels, result: BatchLayout) -> BatchLayout:
    if label not in labels or tensor.shape[labels.index(label)] < result.batch:
        return BatchLayout(result.batch)
    axis = labels.index(label)
    return BatchLayout(result.batch, axis, result.run)
