"""The inputs of a model: their shapes, batch axes and precision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import onnx

from ncet_dsl.errors import (
    ArgumentError,
    FormatError,
    ShapeError,
    UnsupportedOperatorError,
    suggestion,
)
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape, with_size
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.model.simplification import names_used
from ncet_import.onnx_reader.model.tensors import PRECISIONS

BatchAxis: TypeAlias = Literal["auto"] | int | None
Sizes: TypeAlias = list[int | None]


@dataclass(frozen=True)
class ModelInput:
    """An input. `batch` is the size that the file fixes for its batch axis, if it does."""

    name: str
    element: int
    sample_shape: Shape
    axis: int | None
    batch: int | None

    @property
    def shape(self) -> Shape:
        """The shape in the file, for a batch of one."""
        if self.axis is None:
            return self.sample_shape
        return (*self.sample_shape[: self.axis], 1, *self.sample_shape[self.axis :])


@dataclass(frozen=True)
class ModelInputs:
    """The inputs of a model."""

    entries: tuple[ModelInput, ...]

    @cached_property
    def is_batched(self) -> bool:
        return any(entry.axis is not None for entry in self.entries)

    @cached_property
    def fixed_batch(self) -> int | None:
        """The number of samples that the file takes at once, or None for any number."""
        sizes = [entry.batch for entry in self.entries if entry.axis is not None]
        return max(filter(None, sizes), default=None) if sizes else 1

    @cached_property
    def element(self) -> int:
        """The coarsest element type."""
        return min((entry.element for entry in self.entries), key=list(PRECISIONS).index)

    def sample_shape(self, shape: Shape) -> Shape:
        """An output's shape without its batch axis."""
        for axis in (*(entry.axis for entry in self.entries), 0 if self.is_batched else None):
            if axis is not None and shape[axis : axis + 1] == (1,):
                return with_size(shape, axis)
        return shape


def read_inputs(
    graph: onnx.GraphProto, batch_axis: BatchAxis, shapes: Mapping[str, Sequence[int]]
) -> ModelInputs:
    """The inputs that are not initializers, with the per-sample `shapes` that the user gave."""
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in stored]
    # A table's columns of text or integers are inputs even where the model drops them.
    read = names_used(graph)
    inputs = [v for v in inputs if v.name in read or v.type.tensor_type.elem_type in PRECISIONS]
    names = [value.name for value in inputs]
    if not names or not all(names) or len(set(names)) < len(names):
        raise FormatError(f"a model needs inputs with distinct names, but this has {names!r:.200}")
    for name in shapes:
        if name not in names:
            raise ArgumentError(
                f"input_shapes names {name!r}, but the inputs are {names}.{suggestion(name, names)}"
            )
    return ModelInputs(tuple(_input(value, batch_axis, shapes.get(value.name)) for value in inputs))


def _input(
    value: onnx.ValueInfoProto, batch_axis: BatchAxis, given: Sequence[int] | None
) -> ModelInput:
    name, tensor = value.name, value.type.tensor_type
    if tensor.elem_type not in PRECISIONS:
        raise UnsupportedOperatorError(
            f"input {name!r} is not a floating-point tensor, and only those are implemented. "
            "Export the model with a floating-point input, or make it a constant."
        )
    sizes: Sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
    if not tensor.HasField("shape"):
        sizes = [None] * ((1 if given is None else len(given)) + (batch_axis is not None))
    axis = _batch_axis(name, sizes, batch_axis, given)
    batch = None if axis is None else sizes.pop(axis)
    shape = _sample_shape(name, sizes, given)
    check_size((batch or 1, *shape), f"input {name!r}")
    return ModelInput(name, tensor.elem_type, shape, axis, batch)


def _batch_axis(
    name: str, sizes: Sizes, batch_axis: BatchAxis, given: Sequence[int] | None
) -> int | None:
    if batch_axis == "auto":
        if len(sizes) == 1:  # a vector of unknown length can only be read as a batch of scalars
            return 0 if sizes[0] is None and not given else None
        return 0 if sizes and sizes[0] in (1, None) else None
    if batch_axis is not None and not -len(sizes) <= batch_axis < len(sizes):
        raise ArgumentError(f"batch_axis={batch_axis}, but input {name!r} has {len(sizes)} axes")
    return None if batch_axis is None else batch_axis % len(sizes)


def _sample_shape(name: str, sizes: Sizes, given: Sequence[int] | None) -> Shape:
    shown = f"({', '.join(str(size or '?') for size in sizes)})"
    if given is None:
        if None in sizes:
            raise ShapeError(
                f"input {name!r} has the per-sample shape {shown}: give the open sizes with "
                f"input_shapes={{{name!r}: ...}}"
            )
        return check_shape(tuple(filter(None, sizes)))
    if len(given) != len(sizes) or any(
        size not in (None, wanted) for size, wanted in zip(sizes, given, strict=True)
    ):
        raise ShapeError(f"input {name!r} has the per-sample shape {shown}, not {tuple(given)}")
    return check_shape(tuple(given))
