"""Running a graph."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, as_array
from ncet_dsl.errors import ArgumentError, InvalidBoundsError, ShapeError, suggestion
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant, Parameter

if TYPE_CHECKING:
    from ncet_dsl.ir.graph import Graph

Value = TypeVar("Value")


def interpret(
    nodes: Sequence[Node],
    given: Mapping[str, Value],
    apply: Callable[..., Value],
    wanted: Collection[str],
) -> dict[str, Value]:
    """Call `apply(node, *operands)` for the nodes not `given`, and free values once used."""
    last_use = {name: node.name for node in nodes for name in node.operands}
    kept, values = set(wanted), dict(given)
    for node in nodes:
        if node.name in given:
            continue
        values[node.name] = apply(node, *[values[name] for name in node.operands])
        for name in node.operands:
            if last_use[name] == node.name and name not in kept:
                values.pop(name, None)
    return {name: values[name] for name in wanted}


def fold_constants(graph: "Graph") -> dict[str, Array]:
    """The values of the nodes that depend on no input."""
    values: dict[str, Array] = {}
    for node in graph.nodes:
        if isinstance(node.operator, Parameter):
            values[node.name] = graph.parameters[node.name]
        elif isinstance(node.operator, Constant):
            values[node.name] = node.operator.value
        elif not graph.depends_on_input(node.name):
            with np.errstate(all="ignore"):  # lowering refuses what is not finite, by name
                batch = node.operator.evaluate(*[values[name][None] for name in node.operands])
            values[node.name] = batch[0, ...]
            values[node.name].setflags(write=False)
    return values


def bind_inputs(
    names: tuple[str, ...], by_position: tuple[Any, ...], by_name: Mapping[str, Any]
) -> dict[str, Any]:
    """Match arguments to input names as Python would; one mapping stands for keywords."""
    if len(by_position) == 1 and isinstance(mapping := by_position[0], Mapping):
        by_position, by_name = (), {**mapping, **by_name}
    if len(by_position) > len(names):
        raise ArgumentError(f"{len(by_position)} values were given for the inputs {names}")
    bound = dict(zip(names, by_position, strict=False))
    for name, value in by_name.items():
        if name not in names:
            raise ArgumentError(
                f"{name!r} is not among the inputs {names}.{suggestion(name, names)}"
            )
        if name in bound:
            raise ArgumentError(f"input {name!r} was given twice")
        bound[name] = value
    if missing := [name for name in names if name not in bound]:
        raise ArgumentError(f"no value was given for the inputs {missing}")
    return {name: bound[name] for name in names}


def check_inside_domain(graph: "Graph", name: str, value: ArrayLike) -> None:
    """Refuse a value of an input that lies outside the box that the graph was pruned for."""
    if name in graph.domain and not graph.domain[name].contains(value):
        raise InvalidBoundsError(f"input {name!r} leaves the box that the graph was pruned for")


def run(graph: "Graph", inputs: Mapping[str, ArrayLike], names: Sequence[str]) -> dict[str, Array]:
    """The values that `names` names, on one sample or a batch."""
    given = {name: value[None] for name, value in graph.constants.items()}
    batches = set()
    for name, shape in graph.input_shapes.items():
        array = as_array(inputs[name], f"input {name!r}")
        if array.shape != shape and array.shape[1:] != shape:
            raise ShapeError(
                f"input {name!r} takes shape {shape}, or a batch of it, not {array.shape}"
            )
        check_inside_domain(graph, name, array)
        if array.shape != shape:
            batches.add(len(array))
        given[name] = array.reshape(-1, *shape)
    if len(batches) > 1:
        raise ShapeError(f"the inputs have different batch sizes: {sorted(batches)}")
    nodes = {name: graph.node(name) for name in names}
    if batches == {0}:
        return {name: np.empty((0, *node.shape)) for name, node in nodes.items()}
    values = interpret(
        graph.nodes,
        given,
        lambda node, *operands: node.operator.evaluate(*operands),
        [node.name for node in nodes.values()],
    )
    return {
        name: np.array(np.broadcast_to(values[node.name], (*batches, *node.shape)))
        if batches
        else np.array(values[node.name][0])
        for name, node in nodes.items()
    }
