"""The forms that a PyTorch model comes in, each as a module with named, shaped inputs."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ncet_dsl.errors import ArgumentError, GraphCaptureError
from ncet_dsl.shapes.dims import Shape
from ncet_import.pytorch.model.files import load_model
from ncet_import.pytorch.model.grad_context import NO_GRAD, GradContext

PRECISIONS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
"""The dtypes that a model can compute in, from the finest to the coarsest."""


@dataclass(frozen=True)
class TorchModel:
    """A model, and how to call it."""

    module: nn.Module
    shapes: dict[str, Shape]
    dtype: torch.dtype
    device: torch.device
    batch_axis: int | None
    fixed_batch: int | None
    context: GradContext = NO_GRAD
    uses_autograd: bool = False
    """Whether it must be recorded with autograd running, which splits operators into parts."""

    def tensors(self, batch: int, ends: tuple[float, float] = (0, 1)) -> dict[str, Tensor]:
        """Inputs to record the model on."""
        generator = torch.Generator().manual_seed(0)
        return {
            name: torch.empty(batch, *shape)
            .uniform_(*ends, generator=generator)
            .to(self.device, self.dtype)
            for name, shape in self.shapes.items()
        }

    def __call__(self, inputs: dict[str, Tensor]) -> Any:
        runs_on_gpus = isinstance(self.module, nn.DataParallel)
        module = _unwrapped(self.module) if runs_on_gpus else self.module
        inputs = {name: self._arranged(x) for name, x in inputs.items()}
        try:
            with self.context.entered(), _uncompiled():
                return module(*inputs.values())
        except Exception as error:
            given = ", ".join(f"{name}: {tuple(x.shape)}" for name, x in inputs.items())
            raise ModelError(
                f"the model fails on {self.dtype} inputs of shapes {given}, with "
                f"{type(error).__name__}: {error}\nGive one shape for each input of forward, "
                "without the batch axis."
            ) from error

    def _arranged(self, batch: Tensor) -> Tensor:
        x = batch[0] if self.batch_axis is None else batch.movedim(0, self.batch_axis).contiguous()
        return x.detach().requires_grad_() if self.context.inputs_require_grad else x


def _uncompiled() -> AbstractContextManager[Any]:
    is_loaded = "torch._dynamo" in sys.modules  # if not, nothing is compiled
    return torch.compiler.set_stance("force_eager") if is_loaded else nullcontext()


class ModelError(GraphCaptureError):
    """The model itself raised an exception."""


class _Function(nn.Module):
    """A function, with the modules that it calls. A single one keeps the names of its weights."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function
        self.original_name = getattr(function, "__name__", type(function).__name__)
        called = {
            n: value for n, value in _visible(function).items() if isinstance(value, nn.Module)
        }
        owner = next(iter(called.values())) if len(called) == 1 else None
        if owner is None or isinstance(owner, torch.jit.ScriptModule):
            self._modules.update(called)
        else:
            self.owners = [owner]  # in a list it is no child, but its state is still restored
            for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
                vars(self)[table] = vars(owner)[table]


def _visible(function: object) -> dict[str, Any]:
    """The objects that a function refers to, by name."""
    if isinstance(function, partial):
        return {"model": function.func, **_visible(function.func), **function.keywords}
    if inspect.ismethod(function):
        return {"model": function.__self__}
    if not inspect.isfunction(function):
        return {}
    variables = inspect.getclosurevars(function)
    return {**variables.globals, **variables.nonlocals}


def wrap_model(
    model: Any,
    shapes: Sequence[Shape],
    names: Sequence[str] | None,
    dtype: torch.dtype | None,
    batch_axis: int | None,
    trusted: bool,
) -> TorchModel:
    """`model` with its inputs. An exported program knows them itself."""
    if isinstance(model, str | os.PathLike):
        model = load_model(Path(model), trusted)
    batch = 1 if batch_axis is None else None
    if isinstance(model, torch.export.ExportedProgram):
        examples = _examples(model, batch_axis or 0)
        shapes = shapes or [_fixed_shape(name, x, batch_axis) for name, x in examples.items()]
        first = next(iter(examples.values()))
        names, dtype = names or list(examples), dtype or first.dtype
        if batch_axis is not None and isinstance(first.shape[batch_axis], int):
            batch = first.shape[batch_axis]
        model = model.module()
    elif isinstance(model, torch.fx.GraphModule) and batch_axis is not None:
        batch = _exported_batch(model, batch_axis)
    if isinstance(model, type) or not callable(model):
        raise ArgumentError(
            "from_torch takes a module, a function, an exported program or the path of one, not "
            f"{model!r:.60}. A state_dict holds no architecture: load it into its module first."
        )
    module = model if isinstance(model, nn.Module) else _Function(model)
    if not shapes:
        raise ArgumentError("give each input's shape without the batch axis: from_torch(m, (4,))")
    if (batch_axis or 0) > min(map(len, shapes)):
        raise ArgumentError(f"batch_axis={batch_axis} is beyond the axes of the shapes {shapes}")
    names = names or input_names(module, len(shapes))
    if len(set(names)) != len(shapes) or len(names) != len(shapes):
        raise ArgumentError(f"{len(shapes)} shapes need as many distinct names, not {list(names)}")
    like, weights = _first_weight(module), module.state_dict()
    names = [f"{name}_" if name in weights else name for name in names]
    if (dtype := dtype or like.dtype) not in PRECISIONS:
        raise ArgumentError(f"the inputs must have a floating-point dtype, not {dtype!r}")
    inputs = dict(zip(names, shapes, strict=True))
    return TorchModel(module, inputs, dtype, like.device, batch_axis, batch)


def input_names(module: nn.Module, count: int) -> list[str]:
    """The names of the first `count` arguments of `forward`."""
    names, _ = arguments_of(module)
    return [names[i] if i < len(names) else f"input_{i}" for i in range(count)]


def arguments_of(module: nn.Module) -> tuple[list[str], int]:
    """The names of the positional arguments of `forward`, and how many of them are required."""
    forward = _unwrapped(module).forward
    if schema := getattr(forward, "schema", None):
        arguments = schema.arguments[1:]
        return [n.name for n in arguments], sum(not n.has_default_value() for n in arguments)
    try:
        parameters = inspect.signature(forward).parameters.values()
    except ValueError:  # a built-in function
        return [], 0
    named = [n for n in parameters if n.kind in (n.POSITIONAL_ONLY, n.POSITIONAL_OR_KEYWORD)]
    return [n.name for n in named], sum(n.default is n.empty for n in named)


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else _unwrapped(compiled)


def _first_weight(module: nn.Module) -> Tensor:
    weights = [*module.named_parameters(), *module.named_buffers()]
    for name, weight in weights:
        if nn.parameter.is_lazy(weight) or weight.is_meta:
            raise GraphCaptureError(
                f"{name!r} has no value yet. Load the weights, or run a lazy module once."
            )
    return next((weight for _, weight in weights if weight.is_floating_point()), torch.empty(0))


def _examples(program: torch.export.ExportedProgram, axis: int) -> dict[str, Tensor]:
    nodes = {node.name: node for node in program.graph.nodes}
    examples: dict[str, Any] = {
        str(name): nodes[name].meta.get("val") if name in nodes else None
        for name in program.graph_signature.user_inputs
    }
    if not examples or not all(isinstance(x, Tensor) and x.ndim > axis for x in examples.values()):
        raise GraphCaptureError("export the program with batched tensors as its only inputs")
    return examples


def _exported_batch(module: torch.fx.GraphModule, axis: int) -> int | None:
    """The batch size that an export wrote into the module, if it did."""
    examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
    sizes = [x.shape[axis] for x in examples if isinstance(x, Tensor) and x.ndim > axis]
    return sizes[0] if sizes and isinstance(sizes[0], int) else None


def _fixed_shape(name: str, example: Tensor, batch_axis: int | None) -> Shape:
    shape = tuple(size for axis, size in enumerate(example.shape) if axis != batch_axis)
    if not all(isinstance(size, int) for size in shape):
        raise ArgumentError(f"input {name!r} has dynamic sizes, so its shape must be given")
    return shape
