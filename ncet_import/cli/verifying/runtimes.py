"""Running a network where it came from, to replay a counterexample.

A runtime holds its file's bytes, so that it can be sent to a worker that has no access to the file.
"""

import io
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.properties.unsafe import Inputs

if TYPE_CHECKING:
    from ncet_import.onnx_reader.model.inputs import ModelInput

_FATAL_ONLY = 4


@dataclass(eq=False)
class Runtime(ABC):
    """The source of `graph`."""

    name: ClassVar[str]
    graph: nd.Graph

    def values(self, inputs: Inputs, names: Sequence[str]) -> list[Array]:
        """The named values at one sample, each flat and in float64."""
        with np.errstate(all="ignore"):
            found = self._run(inputs)
        return [_first_sample(found[name], self.graph.node(name).shape) for name in names]

    @abstractmethod
    def _run(self, inputs: Inputs) -> dict[str, Any]:
        """The values by name. They may be those of a batch of copies of the sample."""

    def __reduce__(self) -> tuple[Any, ...]:
        """What has been loaded from the bytes stays behind."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))


class ArchiveRuntime(Runtime):
    """An archive holds the graph itself, which runs in float64."""

    name = "float64"

    def _run(self, inputs: Inputs) -> dict[str, Any]:
        return {**self.graph.constants, **inputs, **self.graph.run_all(inputs)}


@dataclass(eq=False)
class OnnxRuntime(Runtime):
    """onnxruntime on the CPU, with its default optimisations, as the competition runs it."""

    name = "onnxruntime"
    content: bytes
    inputs: Sequence["ModelInput"]

    def _run(self, inputs: Inputs) -> dict[str, Any]:
        from onnx.helper import tensor_dtype_to_np_dtype

        feeds = {}
        for entry in self.inputs:
            x = np.array(inputs[entry.name], tensor_dtype_to_np_dtype(entry.element), order="C")
            feeds[entry.name] = (
                x if entry.axis is None else np.stack([x] * (entry.batch or 1), entry.axis)
            )
        names = list(self.graph.output_names)
        return dict(zip(names, self._session.run(names, feeds), strict=True))

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        obstacle = "it takes no bfloat16 arrays"
        if self.graph.source_dtype != "bfloat16":
            try:
                providers = ["CPUExecutionProvider"]
                return onnxruntime.InferenceSession(
                    self.content, options, providers, enable_fallback=False
                )
            except Exception as error:  # onnxruntime's errors share no base
                obstacle = str(error)
        from onnx.reference import ReferenceEvaluator

        warnings.warn(
            "counterexamples are replayed in ONNX's reference evaluator, because onnxruntime "
            f"cannot run this model: {obstacle}",
            stacklevel=1,
        )
        return ReferenceEvaluator(self.content)


@dataclass(eq=False)
class TorchRuntime(Runtime):
    """An exported program that the user trusts, in torch."""

    name = "torch"
    content: bytes

    def _run(self, inputs: Inputs) -> dict[str, Any]:
        return dict(zip(self.graph.output_names, self._forward(inputs), strict=True))

    @cached_property
    def _forward(self) -> Callable[[Inputs], list[Array]]:
        import torch

        from ncet_import.pytorch.model.outputs import named_outputs
        from ncet_import.pytorch.model.wrapper import wrap_model

        program = torch.export.load(io.BytesIO(self.content))
        model = wrap_model(program, (), None, None, 0, True)

        def forward(inputs: Inputs) -> list[Array]:
            batches = {name: np.stack([x] * (model.fixed_batch or 1)) for name, x in inputs.items()}
            tensors = {n: torch.tensor(x).to(model.device, model.dtype) for n, x in batches.items()}
            with torch.no_grad():
                outputs = named_outputs(model(tensors), ())
            return [tensor.detach().double().cpu().numpy() for tensor in outputs.values()]

        return forward


def _first_sample(value: Any, shape: tuple[int, ...]) -> Array:
    """One sample of a value that may have a batch along any axis."""
    array = np.asarray(value, dtype=np.float64)
    copies = array.size // prod(shape)
    splits = (
        array.reshape(prod(array.shape[:axis]), copies, -1)
        for axis, size in enumerate(array.shape)
        if size % copies == 0
    )
    # The samples are copies, so the batch lies along the axis where the value varies least.
    batch = min(splits, key=lambda split: np.ptp(split, axis=1).max(), default=None)
    return (array if batch is None else batch[:, 0]).ravel()
