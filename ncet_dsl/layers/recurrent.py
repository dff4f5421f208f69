"""RNN, GRU and LSTM, unrolled over the sequence."""

from typing import Literal

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.emit import shape_only
from ncet_dsl.dsl.functions.layout import movedim
from ncet_dsl.dsl.functions.rearrange import cat, stack
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.layers.base import count, depths, sequence_of
from ncet_dsl.layers.cells import Recurrent, State
from ncet_dsl.shapes.dims import is_definite


class _Unrolled(Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, name=name)
        self.num_layers = count(num_layers, "num_layers")
        self.batch_first, self.bidirectional = batch_first, bidirectional
        ways = ("", "_reverse") if bidirectional else ("",)
        self._suffixes = [[f"_l{layer}{way}" for way in ways] for layer in depths(self.num_layers)]
        for layer, suffixes in enumerate(self._suffixes):
            for suffix in suffixes:
                self._add_weights(
                    suffix, len(ways) * self.hidden_size if layer else self.input_size
                )

    def _run(self, input: Ref, hx: ArrayLike) -> tuple[Ref, State]:
        """The last layer's output at each step, and every layer's last state."""
        x, ways = movedim(sequence_of(input, self.batch_first), -2, 0), len(self._suffixes[0])
        starts = self._start(input, hx, (self.num_layers * ways, *x.shape[1:-1], self.hidden_size))
        ends: list[State] = []
        for suffixes in self._suffixes:
            outputs = []
            for suffix in suffixes:
                output, end = self._scan(x, tuple(start[len(ends)] for start in starts), suffix)
                outputs.append(output)
                ends.append(end)
            x = cat(outputs, -1) if ways > 1 else outputs[0]
        last = (
            tuple(map(stack, zip(*ends, strict=True))) if is_definite(self.num_layers) else starts
        )
        return sequence_of(movedim(x, 0, -2), self.batch_first), last

    def _scan(self, x: Ref, state: State, suffix: str) -> tuple[Ref, State]:
        driven = self._linear(x, f"ih{suffix}")
        if (output := shape_only((x.shape[0], *state[0].shape), driven)) is not None:
            return output, state
        order, history = -1 if suffix.endswith("reverse") else 1, []
        for step in range(len(x))[::order]:
            state = self._step(driven[step], state, suffix)
            history.append(state[0])
        return stack(history[::order]), state


class RNN(_Unrolled):
    """`nn.RNN` on a sequence `(steps, features)`. With `"relu"` it has an exact MILP."""

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, name=name)
        self._set_nonlinearity(nonlinearity)

    def forward(self, input: Ref, hx: ArrayLike = None) -> tuple[Ref, Ref]:
        """The output at each step, and the last state of each layer and direction."""
        output, (hidden,) = self._run(input, hx)
        return output, hidden


class GRU(_Unrolled):
    """`nn.GRU` on a sequence `(steps, features)`."""

    _gates = 3

    def forward(self, input: Ref, hx: ArrayLike = None) -> tuple[Ref, Ref]:
        """The output at each step, and the last state of each layer and direction."""
        output, (hidden,) = self._run(input, hx)
        return output, hidden


class LSTM(_Unrolled):
    """`nn.LSTM` on a sequence `(steps, features)`, without `proj_size`."""

    _gates = 4

    def forward(
        self, input: Ref, hx: tuple[ArrayLike, ArrayLike] | None = None
    ) -> tuple[Ref, tuple[Ref, Ref]]:
        """The output at each step, and the last `(h, c)` of each layer and direction."""
        output, (hidden, memory) = self._run(input, hx)
        return output, (hidden, memory)
