"""The names of a model's outputs, and where the samples lie in each."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from ncet_dsl.arrays import Array
from ncet_dsl.errors import GraphCaptureError
from ncet_import.pytorch.shadow.blocks import values_of
from ncet_import.pytorch.shadow.layout import SHARED, BatchLayout, MixingError


def named_outputs(result: Any, taken: Collection[str]) -> dict[str, Tensor]:
    """The tensors in `result`. Keys and fields keep their names, unless they are `taken`."""
    outputs: dict[str, Tensor] = {}
    for name, tensor in _leaves(result, ""):
        while name in taken or name in outputs:
            name = f"output.{name}"
        outputs[name] = tensor
    if not outputs:
        raise GraphCaptureError("the model returns no tensor")
    return outputs


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        if value.numel():
            yield name or "output", value
    elif (fields := _fields(value)) is not None:
        for key, item in fields.items():
            yield from _leaves(item, f"{name}.{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        for position, item in enumerate(value):
            yield from _leaves(item, f"{name or 'output'}_{position}")
    elif not isinstance(value, str | int | float | None):
        raise GraphCaptureError(
            f"the model returns a {type(value).__name__}. Return tensors, alone or in tuples, "
            "lists, dicts or dataclasses."
        )


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "__match_args__"):  # named tuples, torch's too
        return dict(zip(value.__match_args__, value, strict=True))
    return None


def output_layout(
    tensor: Tensor, found: BatchLayout, in_other_batch: Tensor | None, batch_axis: int | None
) -> BatchLayout:
    """The layout to read an output in, given the one that its elements show."""
    batch = found.batch
    fits = batch_axis is not None and tensor.shape[batch_axis:][:1] == (batch,)
    if batch == 1:
        return BatchLayout(1, batch_axis) if fits else BatchLayout(1, owner=0)
    if found.owner != SHARED:
        raise MixingError("is computed from a single sample of the batch")
    if found.axis is not None:
        return found
    # A constant has no owners, so only its size shows whether it has a batch axis.
    if in_other_batch is None:
        return BatchLayout(batch, batch_axis) if fits else found
    sizes = zip(tensor.shape, in_other_batch.shape, strict=False)
    return BatchLayout(batch, next((axis for axis, (a, b) in enumerate(sizes) if a != b), None))


def samples_of(tensor: Tensor, layout: BatchLayout, shape: tuple[int, ...], batch: int) -> Array:
    """An output's samples along axis 0. One of the wrong size is left for the check to report."""
    values, size = values_of(tensor), int(np.prod(shape))
    if layout.axis is None and values.size == size:
        return np.broadcast_to(values.reshape(shape), (batch, *shape))
    if batch == 1 or layout.axis is None or values.size != batch * size:
        return values
    return dataclasses.replace(layout, batch=batch).samples(values)
