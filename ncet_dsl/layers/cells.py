"""One step of an RNN, a GRU or an LSTM."""

from typing import ClassVar, Literal, TypeAlias

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.emit import shape_only
from ncet_dsl.dsl.functions.arithmetic import linear
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.parameter import Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.layers.base import BuiltIn, count, uniform
from ncet_dsl.shapes.dims import Shape, shapes_differ

State: TypeAlias = tuple[Ref, ...]
"""The hidden state, and for an LSTM the cell state too."""


class Recurrent(BuiltIn):
    """The weights and the step that a cell and its unrolled layer share."""

    _gates: ClassVar[int]
    nonlinearity = "tanh"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.input_size = count(input_size, "input_size")
        self.hidden_size, self.bias = count(hidden_size, "hidden_size"), bool(bias)

    def _add_weights(self, suffix: str, inputs: int) -> None:
        rows, init = self._gates * self.hidden_size, uniform(self.hidden_size)
        shapes: dict[str, Shape] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        for key, shape in shapes.items():
            self.register_parameter(key + suffix, Parameter(shape, init=init))

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ArgumentError(f'nonlinearity is "tanh" or "relu", not {nonlinearity!r}')
        self.nonlinearity = nonlinearity

    def _linear(self, x: Ref, part: str) -> Ref:
        return linear(x, getattr(self, f"weight_{part}"), getattr(self, f"bias_{part}", None))

    def _start(self, x: Ref, given: ArrayLike, shape: Shape) -> State:
        """The given state, or zeros."""
        size = 2 if self._gates == 4 else 1
        if given is None:
            zeros = shape_only(shape, as_ref(x))
            return (as_ref(np.zeros(shape)) if zeros is None else zeros,) * size
        if size == 2 and not (isinstance(given, tuple | list) and len(given) == 2):
            raise ArgumentError("the state of an LSTM is a pair (h, c)")
        state = tuple(map(as_ref, given if size == 2 else [given]))
        for part in state:
            if shapes_differ(part.shape, shape):
                reason = f"the state must have shape {shape}"
                raise ShapeError(shape_problem(type(self).__name__, [x.shape, part.shape], reason))
        return state

    def _step(self, driven: Ref, state: State, suffix: str) -> State:
        """The next state. `driven` is the input's share of the gates."""
        recalled, sizes = self._linear(state[0], f"hh{suffix}"), (self.hidden_size,) * self._gates
        if self._gates == 1:
            total = driven + recalled
            return (total.relu() if self.nonlinearity == "relu" else total.tanh(),)
        if self._gates == 3:
            new, old = driven.split(sizes, -1), recalled.split(sizes, -1)
            reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
            return ((1 - update) * (new[2] + reset * old[2]).tanh() + update * state[0],)
        admit, keep, candidate, emit = (driven + recalled).split(sizes, -1)
        memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
        return emit.sigmoid() * memory.tanh(), memory


class _Cell(Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, name=name)
        self._add_weights("", self.input_size)

    def _next(self, x: Ref, hx: ArrayLike) -> State:
        driven = self._linear(x, "ih")
        return self._step(driven, self._start(x, hx, (*x.shape[:-1], self.hidden_size)), "")


class RNNCell(_Cell):
    """One step of an `RNN`."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, name=name)
        self._set_nonlinearity(nonlinearity)

    def forward(self, input: Ref, hx: ArrayLike = None) -> Ref:
        """The next hidden state. By default the last is zero."""
        return self._next(input, hx)[0]


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _gates = 3

    def forward(self, input: Ref, hx: ArrayLike = None) -> Ref:
        """The next hidden state. By default the last is zero."""
        return self._next(input, hx)[0]


class LSTMCell(_Cell):
    """One step of an `LSTM`."""

    _gates = 4

    def forward(self, input: Ref, hx: tuple[ArrayLike, ArrayLike] | None = None) -> tuple[Ref, Ref]:
        """The next pair `(h, c)`. By default the last is zero."""
        hidden, memory = self._next(input, hx)
        return hidden, memory
