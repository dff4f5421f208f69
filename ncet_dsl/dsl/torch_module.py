"""A graph as a trainable torch module. Importing this file imports torch."""

from typing import Any

import torch

from ncet_dsl.arrays import ArrayLike, as_array
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir import execution
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant, Parameter


def to_torch(graph: Graph, *, dtype: "torch.dtype | None" = None) -> "GraphModule":
    """The module of `graph`, with its weights stored in `dtype` or in the source's precision."""
    if dtype is None:
        dtype = torch.float64 if graph.source_dtype == "float64" else torch.float32
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise ArgumentError(f"to_torch: dtype must be a floating-point torch.dtype, not {dtype!r}")
    return GraphModule(graph, dtype)


class _Holder(torch.nn.Module):
    """A module in which a weight may have any name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)


class GraphModule(_Holder):
    """Runs a graph on a batch, in the precision of its inputs, with its own copy of the weights.

    It computes the same function in training and in evaluation mode.
    """

    def __init__(self, graph: Graph, dtype: torch.dtype) -> None:
        super().__init__()
        self._graph = graph
        for name, value in graph.parameters.items():
            owner, key = self._owner(name)
            tensor = torch.tensor(value, dtype=dtype)
            # register_parameter would refuse names that a module uses itself, such as "type".
            if name in graph.parameters.buffers:
                owner._buffers[key] = tensor
            else:
                owner._parameters[key] = torch.nn.Parameter(tensor)

    def forward(self, /, *inputs: ArrayLike, **named_inputs: ArrayLike) -> Any:
        """The only output, or a tuple of the outputs. Inputs go by position or by name."""
        graph = self._graph
        given = self._batches(execution.bind_inputs(graph.input_names, inputs, named_inputs))
        like = next(iter(given.values()), torch.empty(1, dtype=torch.float64))

        def apply(node: Node, *operands: torch.Tensor) -> Any:
            if isinstance(node.operator, Parameter):
                return self._weight(node.name).to(like.dtype)[None]
            if isinstance(node.operator, Constant):
                return torch.tensor(node.operator.value, dtype=like.dtype, device=like.device)[None]
            return node.operator.evaluate(*operands)

        values = execution.interpret(graph.nodes, given, apply, list(graph.outputs.values()))
        outputs = tuple(
            values[name].expand(len(like), *graph.node(name).shape).contiguous()
            for name in graph.outputs.values()
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def extra_repr(self) -> str:
        return repr(self._graph)

    def _batches(self, inputs: dict[str, ArrayLike]) -> dict[str, torch.Tensor]:
        batches = {name: _floating(value, name) for name, value in inputs.items()}
        for name, shape in self._graph.input_shapes.items():
            found = tuple(batches[name].shape)
            if not found or found[1:] != shape:
                raise ShapeError(
                    f"input {name!r} takes a batch of shape {shape} along a leading axis, "
                    f"not {found}"
                )
            execution.check_inside_domain(self._graph, name, batches[name])
        if len(sizes := {len(batch) for batch in batches.values()}) > 1:
            raise ShapeError(f"the inputs have different batch sizes: {sorted(sizes)}")
        if len({batch.dtype for batch in batches.values()}) > 1:
            return {name: batch.double() for name, batch in batches.items()}
        return batches

    def _owner(self, name: str) -> tuple[torch.nn.Module, str]:
        """The submodule that holds a dotted name, made on first use, and the name within it."""
        *path, key = name.split(".")
        owner: torch.nn.Module = self
        for part in path:
            child = owner._modules.get(part) or _Holder()
            owner._modules[part] = child
            owner = child
        return owner, key

    def _weight(self, name: str) -> Any:
        owner, key = self._owner(name)
        return owner._buffers[key] if key in owner._buffers else owner._parameters[key]


def _floating(value: ArrayLike, name: str) -> torch.Tensor:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value
    return torch.tensor(as_array(value, f"input {name!r}"))
