"""`If`, `Loop` and `Scan`, written out where the path through them depends on no input."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import onnx

import ncet_dsl as nd
from ncet_dsl.errors import ExactnessContractError, FormatError, UnsupportedOperatorError
from ncet_import.onnx_reader.model.limits import check_size, check_steps
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import convert_as
from ncet_import.onnx_reader.nodes.values import BlockedError, Value, literal, value_of

Body: TypeAlias = Callable[[Sequence[Value], str], list[Value]]
"""Converts a subgraph on these inputs. The text is added to the names of its values."""
Enter: TypeAlias = Callable[[onnx.GraphProto], Body]


def _branch(call: Call, enter: Enter) -> list[Value]:
    if call.x.is_variable:
        raise ExactnessContractError(
            "its condition depends on an input. Write the choice with Where, Max, Min or Clip."
        )
    graph = call.attribute("then_branch" if call.x.array.item() else "else_branch")
    if not isinstance(graph, onnx.GraphProto) or len(graph.output) != len(call.node.output):
        raise FormatError("its branch is missing, or has another number of outputs")
    outputs = enter(graph)([], "")
    call.replace([call.x, *outputs])
    return outputs


def _loop(call: Call, enter: Enter) -> list[Value]:
    graph = _body(call, len(call.inputs), len(call.node.output) + 1)
    limit, given = call.optional(0), call.optional(1)
    count = np.inf if limit is None else _known(call, limit, "trip count")
    if given is None or _keeps_condition(graph):
        check_steps(count)
    body, states = enter(graph), [call.operand(place) for place in range(2, len(call.inputs))]
    condition = given or literal(call.builder, np.array(True))
    history: list[list[Value]] = []
    while len(history) < count and _known(call, condition, "condition"):
        check_steps(len(history) + 1)
        step = literal(call.builder, np.array(len(history), np.int64))
        condition, *results = body([step, condition, *states], f"[{len(history)}]")
        call.inputs = [*call.inputs[:2], condition]  # so that a failure in it is reported
        states, rest = results[: len(states)], results[len(states) :]
        history.append(rest)
    if given is None and len(history) < count:
        raise UnsupportedOperatorError(
            "it has no condition but its body ends it early, on which runtimes disagree."
        )
    return _results(call, states, history, [0] * (len(call.node.output) - len(states)))


def _scan(call: Call, enter: Enter) -> list[Value]:
    if call.opset < 9:
        raise UnsupportedOperatorError("it is implemented from opset 9 on.")
    body = enter(_body(call, len(call.inputs), len(call.node.output)))
    carried = len(call.inputs) - call.attribute("num_scan_inputs")
    states, sequences = call.operands[:carried], call.operands[carried:]
    width = len(call.node.output) - carried
    axes = call.attribute("scan_input_axes", [0] * len(sequences))
    backward = call.attribute("scan_input_directions", [0] * len(sequences))
    (count,) = {value.shape[axis] for value, axis in zip(sequences, axes, strict=True)}
    check_steps(count)
    history = []
    for step in range(count):
        places = [np.array(count - 1 - step if back else step, np.int64) for back in backward]
        items = [
            convert_as(call, "Gather", [value, literal(call.builder, place)], axis=axis)
            for value, place, axis in zip(sequences, places, axes, strict=True)
        ]
        results = body([*states, *items], f"[{step}]")
        states = results[:carried]
        history.append(results[carried:])
    for column, back in enumerate(call.attribute("scan_output_directions", ())):
        for row, item in zip(history, [row[column] for row in history][::-1], strict=True):
            row[column] = item if back else row[column]
    return _results(call, states, history, call.attribute("scan_output_axes", [0] * width))


def _body(call: Call, inputs: int, outputs: int) -> onnx.GraphProto:
    graph: onnx.GraphProto = call.attribute("body")
    if (len(graph.input), len(graph.output)) != (inputs, outputs):
        raise FormatError(f"its body should have {inputs} inputs and {outputs} outputs")
    return graph


def _keeps_condition(body: onnx.GraphProto) -> bool:
    """Whether a loop's body hands on the condition that it was given."""
    copies = [node.output[0] for node in body.node if _is_copy(node, body.input[1].name)]
    return body.output[0].name in (body.input[1].name, *copies)


def _is_copy(node: onnx.NodeProto, name: str) -> bool:
    return node.op_type == "Identity" and list(node.input) == [name]


def _known(call: Call, value: Value, role: str) -> int:
    if value.is_variable:
        raise ExactnessContractError(
            f"its {role} depends on an input, so it cannot be unrolled. Give it a fixed number of "
            "steps."
        )
    if not value.element:
        raise BlockedError
    call.freeze(value)
    return int(value.array.item())


def _results(
    call: Call, states: Sequence[Value], history: Sequence[Sequence[Value]], axes: Sequence[int]
) -> list[Value]:
    """The last states, and then each of the other outputs of all steps, stacked."""
    call.replace([*call.operands, *states, *(value for row in history for value in row)])
    stacks = [
        _stacked(call, [row[column] for row in history], axis)
        if call.uses_output(len(states) + column)
        else Value()
        for column, axis in enumerate(axes)
    ]
    return [*states, *stacks]


def _stacked(call: Call, steps: Sequence[Value], axis: int) -> Value:
    if not steps:
        raise UnsupportedOperatorError("it takes no step, and empty tensors are not implemented.")
    first = steps[0]
    check_size((len(steps), *first.shape), "the result")
    if not all(value.element for value in steps):
        raise BlockedError
    if not any(value.is_variable or value.is_weight for value in steps):
        return literal(call.builder, np.stack([value.array for value in steps], axis))
    stack = nd.stack([value.reshaped(first.shape) for value in steps], axis)
    return value_of(stack, first.rank + 1, first.element)


CONTROL_FLOW: dict[str, Callable[[Call, Enter], list[Value]]] = {
    "If": _branch,
    "Loop": _loop,
    "Scan": _scan,
}
