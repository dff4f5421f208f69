"""The interface of the package `ncet`: `import ncet_import as ncet`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from torch import fx, nn

import ncet_dsl as nd
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import (
    ArgumentError,
    ExactnessContractError,
    GraphCaptureError,
    InvalidBoundsError,
    UnsupportedOperatorError,
)
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, by_input, input_bounds
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding
from ncet_dsl.options import checked
from ncet_import.pytorch.importer import from_torch
from ncet_import.pytorch.model.wrapper import arguments_of

__all__ = ["Bounds", "MILPEncoding", "form_milp"]

_MOVES = frozenset({"reshape", "permute", "expand", "slice", "take", "concat"})


class InexactOperatorError(ExactnessContractError, UnsupportedOperatorError):
    """An operator has no exact MILP, which `ncet` reports as an unsupported operator."""


class TrainingModeError(ExactnessContractError, GraphCaptureError):
    """A model in training mode has no exact MILP, which `ncet` reports as a failed capture."""


@checked
def form_milp(
    model: nn.Module,
    input_bounds: InputBounds,
    *,
    relu_binary_mode: Literal["reduced", "full"] = "reduced",
) -> MILPEncoding:
    """Import a PyTorch module and encode it exactly, as `ncet.form_milp` does.

    Args:
        model: A module that takes batches along axis 0.
        input_bounds: A `Bounds` or `(lower, upper)`, a list of these in input order, or a mapping
            by input name. Their shapes are the inputs' shapes, without the batch axis.
        relu_binary_mode: "reduced" gives binaries only to unstable units, "full" to every ReLU.

    Returns:
        The encoding. Its inputs, layers and activations have the names that `torch.fx` gives them.
    """
    if not isinstance(model, nn.Module):
        raise ArgumentError(
            f"form_milp takes an nn.Module, not {type(model).__name__}. For a Graph, call "
            "ncet_dsl.form_milp."
        )
    boxes = _boxes(model, input_bounds)
    try:
        graph = from_torch(model, *[box.shape for box in boxes.values()], input_names=list(boxes))
        graph = _with_fx_names(graph, model)
        return nd.form_milp(graph, list(boxes.values()), relu_binary_mode=relu_binary_mode)
    except ExactnessContractError as error:
        kind = TrainingModeError if model.training else InexactOperatorError
        raise kind(*error.args) from None


def _boxes(model: nn.Module, given: Any) -> dict[str, Bounds]:
    """The bounds of each input, in order. Optional arguments that have none keep their defaults."""
    arguments, required = arguments_of(model)
    namespace = fx.Graph()
    names = [namespace.placeholder(argument).name for argument in arguments or ["input"]]
    if isinstance(given, Mapping):
        aliases = dict(zip(arguments, names, strict=False))
        given = {aliases.get(key, key): box for key, box in given.items()}
        count = max((names.index(key) + 1 for key in given if key in names), default=0)
    else:
        count = len(given) if isinstance(given, list) else 1
    entries = by_input(tuple(names[: max(count, required, 1)]), given)
    return {name: _box(name, entry) for name, entry in entries.items()}


def _box(name: str, given: Any) -> Bounds:
    try:
        shape = Bounds(*given).shape
    except (InvalidBoundsError, TypeError):
        shape = ()  # the check below then names the input and the fault
    return input_bounds(name, shape, given)


def _with_fx_names(graph: Graph, model: nn.Module) -> Graph:
    """Name the result of a `torch.nn` layer after its path, and other values after their kind."""
    layers = {
        path
        for path, layer in model.named_modules()
        if path and fx.Tracer().is_leaf_module(layer, path)
    }
    namespace, names = fx.Graph(), {name: name for name in (*graph.input_names, *graph.parameters)}
    for name in names:
        namespace.placeholder(name)
    for node in graph.nodes:
        if node.name in names:
            continue
        kind = node.operator.kind
        if graph.depends_on_input(node.name):
            stem = node.scope if node.scope in layers and kind not in _MOVES else kind
            names[node.name] = namespace.placeholder(stem).name
        else:
            names[node.name] = f"{node.name}:constant"
    nodes = [
        replace(node, name=names[node.name], operands=tuple(map(names.__getitem__, node.operands)))
        for node in graph.nodes
    ]
    outputs = {
        f"output.{name}" if name in names.values() else name: names[value]
        for name, value in graph.outputs.items()
    }
    return replace(graph, nodes=tuple(nodes), outputs=outputs)
