"""RNN, GRU and LSTM, unrolled over the sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import ncet_dsl as nd
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_import.onnx_reader.model.limits import check_steps
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value

_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}


@dataclass(frozen=True)
class _Cell:
    """The recurrent half of one direction. `driven` is the input's half of the gates."""

    weight: Ref
    bias: Ref | None
    activations: Sequence[Callable[[Ref], Ref]]
    resets_after: bool

    def rnn(self, driven: Ref, hidden: Ref) -> list[Ref]:
        return [self.activations[0](driven + nd.linear(hidden, self.weight, self.bias))]

    def gru(self, driven: Ref, hidden: Ref) -> list[Ref]:
        gate, activation = self.activations
        inputs = nd.chunk(driven, 3, -1)
        states = nd.chunk(nd.linear(hidden, self.weight, self.bias), 3, -1)
        update, reset = gate(inputs[0] + states[0]), gate(inputs[1] + states[1])
        if self.resets_after:
            recalled = reset * states[2]
        else:
            recalled = nd.chunk(nd.linear(reset * hidden, self.weight, self.bias), 3, -1)[2]
        return [(1 - update) * activation(inputs[2] + recalled) + update * hidden]

    def lstm(self, driven: Ref, hidden: Ref, memory: Ref) -> list[Ref]:
        gate, inward, outward = self.activations
        gates = driven + nd.linear(hidden, self.weight, self.bias)
        admit, emit, keep, candidate = nd.chunk(gates, 4, -1)
        memory = gate(keep) * memory + gate(admit) * inward(candidate)
        return [gate(emit) * outward(memory), memory]


@converts(*_DEFAULT_ACTIVATIONS)
def recurrent(call: Call) -> list[Value]:
    layout, hidden = call.choice("layout", 0, 1), call.operand(2).shape[-1]
    steps, batch = call.x.shape[layout], call.x.shape[1 - layout]
    _check_options(call, steps, hidden)
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    backward = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    runs = [_unrolled(call, side, reverse, layout) for side, reverse in enumerate(backward)]
    # Each run holds its sequence as (steps, [batch,] hidden), then its last states.
    outputs = []
    for position, refs in enumerate(zip(*runs, strict=True)):
        shape = (*[steps] * (position == 0), len(runs), batch, hidden)
        joined = refs[0] if len(runs) == 1 else nd.stack(refs, int(position == 0))
        if layout:
            order = (2, 0, 1, 3) if position == 0 else (1, 0, 2)
            joined = nd.permute(reshaped(joined, shape), order)
            shape = tuple(joined.shape)
        outputs.append(call.reshaped(joined, shape))
    return outputs


def _check_options(call: Call, steps: int, hidden: int) -> None:
    call.choice("hidden_size", hidden)
    call.choice("input_forget", 0)
    lengths = call.constant(4, "sequence lengths")
    if (lengths is not None and (lengths != steps).any()) or call.optional(7):
        raise UnsupportedOperatorError("short sequences and peepholes are not implemented.")
    check_steps(steps)


def _activations(call: Call, side: int) -> list[Callable[[Ref], Ref]]:
    default = _DEFAULT_ACTIVATIONS[call.op_type]
    listed = [name.decode() for name in call.attribute("activations", ())] or default * 2
    names = listed[side * len(default) :][: len(default)]
    if not {name.lower() for name in names} <= {"relu", "tanh", "sigmoid"}:
        raise UnsupportedOperatorError(f"of {names}, only Relu, Tanh and Sigmoid are implemented.")
    return [getattr(nd, name.lower()) for name in names]


def _unrolled(call: Call, side: int, reverse: bool, layout: int) -> list[Ref]:
    x, biases = call.x, call.optional(3)
    steps, batch = x.shape[layout], x.shape[1 - layout]
    rows = (batch,) if batch > 1 else ()
    sequence = (
        nd.transpose(x.ref, 0, 1) if layout and rows else x.reshaped((steps, *rows, x.shape[2]))
    )
    input_bias, state_bias = nd.chunk(biases.with_axes(2)[side], 2) if biases else (None, None)
    driven = nd.linear(sequence, call.operand(1).with_axes(3)[side], input_bias)
    resets_after = bool(call.attribute("linear_before_reset", 0))
    cell = _Cell(
        call.operand(2).with_axes(3)[side], state_bias, _activations(call, side), resets_after
    )
    shape = (*rows, cell.weight.shape[-1])
    states = [
        reshaped(start.with_axes(3)[(slice(None),) * layout + (side,)], shape)
        if (start := call.optional(position))
        else call.builder.const(np.zeros(shape))
        for position in ((5, 6) if call.op_type == "LSTM" else (5,))
    ]
    order = -1 if reverse else 1
    history = []
    for step in range(steps)[::order]:
        states = getattr(cell, call.op_type.lower())(driven[step], *states)
        history.append(states[0])
    return [nd.stack(history[::order], 0), *states]
