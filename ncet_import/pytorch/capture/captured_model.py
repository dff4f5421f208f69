"""One recorded run of a model, and the graph that it gives."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit._fuser import optimized_execution
from torch.nn.attention import SDPBackend, sdpa_kernel

from ncet_dsl import Graph
from ncet_dsl.arrays import Array
from ncet_dsl.errors import BroadcastWarning, GraphCaptureError, NCETError
from ncet_import.pytorch.capture.dispatch_mode import RecordingMode
from ncet_import.pytorch.capture.function_mode import PythonAccessGuard
from ncet_import.pytorch.conversion import custom
from ncet_import.pytorch.conversion.recording import Recording
from ncet_import.pytorch.model.outputs import named_outputs, output_layout, samples_of
from ncet_import.pytorch.model.wrapper import ModelError, TorchModel
from ncet_import.pytorch.refusals import reasons
from ncet_import.pytorch.shadow.layout import BatchLayout


def recorded(
    model: TorchModel, inputs: dict[str, Tensor], *, keep_values: bool = False
) -> tuple[Recording, Any]:
    """The recording of a run on `inputs`, and what the model returned."""
    batch = len(next(iter(inputs.values())))
    recording = Recording(model.module, batch, model.dtype, keep_values=keep_values)
    for name, tensor in inputs.items():
        recording.add_input(name, tensor)
    for name, value in model.module.state_dict(keep_vars=True).items():
        if isinstance(value, Tensor):
            recording.add_parameter(name, value)
    if _reads_lists(model.module):
        with recording.operation("tolist"):
            recording.forbid(reasons.control_flow())
    recorder = RecordingMode(recording)
    layers, guard = _converted_layers(model.module, recorder), PythonAccessGuard(recording)
    operators = _plain_operators(model.uses_autograd)
    try:
        with recording.refusals.before_other_errors(), operators, layers, recorder, guard:
            return recording, model(inputs)
    finally:
        if guard.saw_autograd and not model.uses_autograd:
            raise AutogradNeededError from None


class AutogradNeededError(Exception):
    """A model that was recorded without autograd turned out to use it, so the run says nothing."""


def _reads_lists(module: nn.Module) -> bool:
    """Whether TorchScript calls `tolist`, which no mode can see."""
    forwards = [getattr(layer, "forward", None) for layer in module.modules()]
    graphs = [getattr(forward, "inlined_graph", None) for forward in forwards]
    return any(graph.findAllNodes("prim::tolist") for graph in graphs if graph is not None)


@contextmanager
def _plain_operators(uses_autograd: bool) -> Iterator[None]:
    """Keep operators from being fused and, unless autograd must run, from being split for it."""
    with (
        warnings.catch_warnings(),
        sdpa_kernel(SDPBackend.MATH) if uses_autograd else torch._C._AutoDispatchBelowAutograd(),
        optimized_execution(False),
        ExitStack() as stack,
    ):
        warnings.simplefilter("ignore", BroadcastWarning)  # the advice is for the DSL's users
        stack.callback(torch._C._set_mkldnn_enabled, torch._C._get_mkldnn_enabled())
        torch._C._set_mkldnn_enabled(False)
        yield


@contextmanager
def _converted_layers(module: nn.Module, recorder: RecordingMode) -> Iterator[None]:
    def forward(original: Any, converter: Any, *args: Any, **kwargs: Any) -> Any:
        if recorder.recording.is_busy:
            return original(*args, **kwargs)
        with recorder.recording.operation("forward", paused=True):
            return recorder.convert(original, converter, args, kwargs)

    with ExitStack() as stack:
        for layer in module.modules():
            if converter := custom.layer_converter(layer, recorder.memory):
                stack.callback(setattr, layer, "forward", layer.forward)
                layer.forward = partial(forward, layer.forward, converter)
        yield


class CapturedModel:
    """A model's graph, with the means to run the model for comparison."""

    def __init__(self, model: TorchModel, batch: int, ends: tuple[float, float] = (0, 1)) -> None:
        self.model, self.batch = model, batch
        recording, result = recorded(model, model.tensors(batch, ends))
        self._taken = {*model.shapes, *model.module.state_dict()}
        self._layouts: dict[str, BatchLayout] = {}
        with recording.refusals.before_other_errors():
            outputs = named_outputs(result, self._taken)
        refs = {}
        for name, tensor in outputs.items():
            with recording.operation(f"the output {name!r}"):
                try:
                    self._layouts[name] = layout = self._layout(recording, name, tensor)
                    refs[name] = recording.memory.read(tensor, layout)
                except NCETError as error:
                    recording.refuse_output(error, tensor)
        self.graph: Graph = recording.graph(refs)
        for name, value in model.module.state_dict().items():
            if name in self.graph and recording.memory.depends_on_input(value):
                raise GraphCaptureError(
                    f"the model reads {name!r} and then updates it from its input, so one call "
                    "affects the next. Call .eval(), or make the state an input and an output."
                )

    def _layout(self, recording: Recording, name: str, tensor: Tensor) -> BatchLayout:
        is_constant = not recording.memory.depends_on_input(tensor)
        other = self._in_other_batch.get(name) if is_constant else None
        return output_layout(tensor, recording.memory.layout(tensor), other, self.model.batch_axis)

    @cached_property
    def _in_other_batch(self) -> dict[str, Tensor]:
        try:
            return self._outputs(self.model.tensors(self.batch + 1))
        except ModelError:
            return {}

    def _outputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return named_outputs(self.model(inputs), self._taken)

    def _tensors(self, inputs: dict[str, Array]) -> dict[str, Tensor]:
        dtype, device = self.model.dtype, self.model.device
        return {name: torch.tensor(x, dtype=dtype, device=device) for name, x in inputs.items()}

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """The model's own outputs, with the samples along axis 0."""
        outputs, batch = self._outputs(self._tensors(inputs)), len(next(iter(inputs.values())))
        if list(outputs) != list(self._layouts):
            raise ModelError(f"the model's outputs changed from {[*self._layouts]} to {[*outputs]}")
        return {
            name: samples_of(outputs[name], self._layouts[name], shape, batch)
            for name, shape in self.graph.output_shapes.items()
        }

    def takes_one_sample(self) -> bool:
        """Whether the model runs on a batch of one, which a bare `squeeze()` can prevent."""
        try:
            outputs = self._outputs(self.model.tensors(1))
        except ModelError:
            return False
        sizes = [prod(shape) for shape in self.graph.output_shapes.values()]
        return [tensor.numel() for tensor in outputs.values()] == sizes

    def trace(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """What torch computes for each node."""
        return recorded(self.model, self._tensors(inputs), keep_values=True)[0].values or {}
