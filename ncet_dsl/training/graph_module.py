"""A graph as a trainable torch module. Importing this file imports torch."""

from collections import Counter
from typing import Any, TypeAlias

import torch

from ncet_dsl.arrays import ArrayLike, as_array
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir import execution
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant, Parameter
from ncet_dsl.ops.affine import BatchNorm
from ncet_dsl.ops.tensors import batched_axis

Statistics: TypeAlias = dict[str, tuple[torch.Tensor, torch.Tensor]]
"""The mean and the variance that a BatchNorm took from the batch, by the name of its node."""


def to_torch(graph: Graph, *, dtype: "torch.dtype | None" = None) -> "GraphModule":
    """The module of `graph`, with its weights stored in `dtype` or in the source's precision."""
    if dtype is None:
        dtype = torch.float64 if graph.source_dtype == "float64" else torch.float32
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise ArgumentError(f"to_torch: dtype must be a floating-point torch.dtype, not {dtype!r}")
    return GraphModule(graph, dtype).eval()


class _Holder(torch.nn.Module):
    """A module in which a weight may have any name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":
            object.__setattr__(self, name, value)
        else:
            super().__setattr__(name, value)


class GraphModule(_Holder):
    """Runs a graph on a batch, in the precision of its inputs, with its own copy of the weights.

    It starts in evaluation mode, where it computes the graph. After `train()`, BatchNorm uses the
    statistics of the batch and moves its running ones towards them, as in torch.
    """

    def __init__(self, graph: Graph, dtype: torch.dtype) -> None:
        super().__init__()
        self._graph = graph
        self._tracked = _tracked_statistics(graph)
        self._batches_seen: Counter[str] = Counter()
        buffers = graph.parameters.buffers.union(*self._tracked.values())
        for name, value in graph.parameters.items():
            owner, key = self._owner(name)
            tensor = torch.tensor(value, dtype=dtype)
            # register_parameter would refuse names that a module uses itself, such as "type".
            if name in buffers:
                owner._buffers[key] = tensor
            else:
                owner._parameters[key] = torch.nn.Parameter(tensor)

    def forward(self, /, *inputs: ArrayLike, **named_inputs: ArrayLike) -> Any:
        """The only output, or a tuple of the outputs. Inputs go by position or by name."""
        graph = self._graph
        given = self._batches(execution.bind_inputs(graph.input_names, inputs, named_inputs))
        values, batch = self._run(given, {}), len(next(iter(given.values())))
        outputs = tuple(
            values[name].expand(batch, *graph.node(name).shape).contiguous()
            for name in graph.outputs.values()
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def _run(self, given: dict[str, torch.Tensor], statistics: Statistics) -> dict[str, Any]:
        """The outputs. Each BatchNorm that trains puts what it used into `statistics`."""
        like = next(iter(given.values()))

        def apply(node: Node, *operands: torch.Tensor) -> Any:
            if isinstance(node.operator, Parameter):
                return self._weight(node.name).to(like.dtype)[None]
            if isinstance(node.operator, Constant):
                return torch.tensor(node.operator.value, dtype=like.dtype, device=like.device)[None]
            if isinstance(node.operator, BatchNorm) and self._is_training(node.name):
                mean, variance = statistics[node.name] = self._track(
                    node, node.operator, operands[0]
                )
                operands = operands[0], mean, variance, *operands[3:]
            return node.operator.evaluate(*operands)

        graph = self._graph
        return execution.interpret(graph.nodes, given, apply, list(graph.outputs.values()))

    def _is_training(self, name: str) -> bool:
        """Each layer has a mode of its own, so that `module.bn1.eval()` freezes one."""
        return name in self._tracked and self._owner(self._tracked[name][0])[0].training

    def _batch_statistics(self, given: dict[str, torch.Tensor]) -> Statistics:
        """The statistics of each BatchNorm that trains, which also tracks them."""
        statistics: Statistics = {}
        if any(map(self._is_training, self._tracked)):
            self._run(given, statistics)
        return statistics

    def _track(
        self, node: Node, operator: BatchNorm, x: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and the variance of each channel, towards which the running ones move."""
        rows = x.movedim(batched_axis(operator.dim), 0).reshape(node.shape[operator.dim], -1)
        if (count := rows.shape[1]) < 2:
            raise ShapeError(
                f"{node.name!r} needs more than one value in each channel to train. Use a larger "
                "batch, or call .eval() on the module."
            )
        variance, mean = torch.var_mean(rows, 1, correction=0)
        names = self._tracked[node.name]
        self._batches_seen[names[0]] += 1
        rate = 1 / self._batches_seen[names[0]] if operator.momentum is None else operator.momentum
        for name, value in zip(names, (mean, variance * count / (count - 1)), strict=True):
            running = self._weight(name)
            running.lerp_(value.detach().to(running), rate)
        return mean[None], variance[None]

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


def graph_of(module: GraphModule) -> Graph:
    """The graph that the module runs, with the weights that it started from."""
    return module._graph


def _tracked_statistics(graph: Graph) -> dict[str, tuple[str, ...]]:
    """For each BatchNorm of an input, its mean and variance, if both are free parameters."""
    free = graph.parameters.keys() - graph.parameters.fixed
    return {
        node.name: node.operands[1:3]
        for node in graph.nodes
        if isinstance(node.operator, BatchNorm)
        and graph.depends_on_input(node.name)
        and free.issuperset(node.operands[1:3])
    }


def _floating(value: ArrayLike, name: str) -> torch.Tensor:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value
    return torch.tensor(as_array(value, f"input {name!r}"))
