"""Calling a built graph on `Ref`s."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.emit import adopt, emit, interpreter_of, names_user_line
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.state import BuildState
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ShapeError
from ncet_dsl.ir.execution import interpret
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant
from ncet_dsl.shapes.dims import Shape, shapes_differ


class Outputs(tuple[Ref, ...]):
    """Several outputs, by position or by name."""

    names: tuple[str, ...]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str) and key not in self.names:
            raise ArgumentError(f"{key!r} is not among the outputs {self.names}")
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)


@names_user_line
def inline(graph: Graph, inputs: Mapping[str, ArrayLike]) -> Ref | Outputs:
    """Apply the operators of `graph` to `inputs`."""
    if not any(isinstance(value, Ref) for value in inputs.values()):
        raise ArgumentError("a Graph is called on Refs; for arrays, use graph.run")
    if graph.domain:
        raise ExactnessContractError(
            "this graph was pruned for a box, and nothing keeps the Refs inside it. Call the "
            "original graph, and prune the result."
        )
    refs = {name: as_ref(value) for name, value in inputs.items()}
    check_inputs(graph.input_shapes, refs)
    interpreter = interpreter_of(list(refs.values()))
    refs = {name: adopt(interpreter, ref) for name, ref in refs.items()}
    if isinstance(interpreter, BuildState):
        values = _record(graph, refs, interpreter)
    else:
        given = {name: interpreter.constant(value) for name, value in graph.constants.items()}
        values = interpret(graph.nodes, given | refs, _apply, list(graph.outputs.values()))
    outputs = Outputs(values[value] for value in graph.outputs.values())
    outputs.names = graph.output_names
    return outputs if len(outputs) > 1 else next(iter(outputs))


def check_inputs(shapes: Mapping[str, Shape], refs: Mapping[str, Ref]) -> None:
    """Check that each input is given a `Ref` of its shape."""
    for name, shape in shapes.items():
        if shapes_differ(refs[name].shape, shape):
            raise ShapeError(f"input {name!r} takes shape {shape}, not {refs[name].shape}")


def _apply(node: Node, *operands: Ref) -> Ref:
    return emit(node.operator, *operands)


def _record(graph: Graph, inputs: dict[str, Ref], state: BuildState) -> dict[str, Ref]:
    def record(node: Node, *operands: Ref) -> Ref:
        with state.at(node.source, state.scoped(node.scope) if node.scope else None):
            if isinstance(node.operator, Constant):
                return state.constant(node.operator.value)
            return _apply(node, *operands)

    if graph not in state.called:
        constants = [node for node in graph.nodes if not graph.depends_on_input(node.name)]
        names = [node.name for node in constants]
        state.called[graph] = interpret(constants, _declare(graph, state), record, names)
    given = state.called[graph] | inputs
    return interpret(graph.nodes, given, record, list(graph.outputs.values()))


def _declare(graph: Graph, state: BuildState) -> dict[str, Ref]:
    """Declare the parameters in the current scope, under `graph_1.` and so on if names clash."""

    def is_free(name: str, full_name: str) -> bool:
        if full_name in state.parameters:
            return np.array_equal(
                state.value_of(state.parameters[full_name]), graph.parameters[name]
            )
        return full_name not in state.by_name or not state.by_name[full_name].name_is_chosen

    for attempt in count():
        prefix = f"graph_{attempt}." if attempt else ""
        full_names = {name: state.scoped(prefix + name) for name in graph.parameters}
        if all(is_free(*pair) for pair in full_names.items()):
            break
    for name, full_name in full_names.items():
        if full_name not in state.parameters:
            trainable = name not in graph.parameters.buffers
            state.add_parameter(full_name, graph.parameters[name], trainable)
    state.fixed.update(full_names[name] for name in graph.parameters.fixed)
    return {name: state.parameters[full_name] for name, full_name in full_names.items()}
