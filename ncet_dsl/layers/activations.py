"""Activations as layers. `inplace` is accepted and ignored, as a `Ref` never changes."""

from dataclasses import dataclass
from typing import Literal

from ncet_dsl.dsl.functions import activations, attention, modes, piecewise, smooth
from ncet_dsl.dsl.parameter import Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.layers.base import Layer, count


@dataclass(eq=False, repr=False)
class ReLU(Layer):
    """`nd.relu`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.relu(x)


@dataclass(eq=False, repr=False)
class ReLU6(Layer):
    """`nd.relu6`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.relu6(x)


@dataclass(eq=False, repr=False)
class LeakyReLU(Layer):
    """`nd.leaky_relu`."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.leaky_relu(x, self.negative_slope)


class PReLU(Layer):
    """`nd.prelu` with the parameter `weight`: one slope, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.num_parameters = count(num_parameters, "num_parameters")
        self.weight = Parameter((self.num_parameters,), init=init)

    def forward(self, x: Ref) -> Ref:
        return piecewise.prelu(x, self.weight)


@dataclass(eq=False, repr=False)
class Hardtanh(Layer):
    """`nd.hardtanh`."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.hardtanh(x, self.min_val, self.max_val)


@dataclass(eq=False, repr=False)
class Hardsigmoid(Layer):
    """`nd.hardsigmoid`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.hardsigmoid(x)


@dataclass(eq=False, repr=False)
class Hardswish(Layer):
    """`nd.hardswish`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.hardswish(x)


class Sigmoid(Layer):
    """`nd.sigmoid`."""

    def forward(self, x: Ref) -> Ref:
        return smooth.sigmoid(x)


class Tanh(Layer):
    """`nd.tanh`."""

    def forward(self, x: Ref) -> Ref:
        return smooth.tanh(x)


@dataclass(eq=False, repr=False)
class ELU(Layer):
    """`nd.elu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return smooth.elu(x, self.alpha)


@dataclass(eq=False, repr=False)
class CELU(Layer):
    """`nd.celu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.celu(x, self.alpha)


@dataclass(eq=False, repr=False)
class SELU(Layer):
    """`nd.selu`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.selu(x)


@dataclass(eq=False, repr=False)
class GELU(Layer):
    """`nd.gelu`."""

    approximate: Literal["none", "tanh"] = "none"

    def forward(self, x: Ref) -> Ref:
        return smooth.gelu(x, self.approximate)


@dataclass(eq=False, repr=False)
class SiLU(Layer):
    """`nd.silu`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return smooth.silu(x)


@dataclass(eq=False, repr=False)
class Mish(Layer):
    """`nd.mish`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.mish(x)


@dataclass(eq=False, repr=False)
class Softplus(Layer):
    """`nd.softplus`."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, x: Ref) -> Ref:
        return smooth.softplus(x, self.beta, self.threshold)


class Softsign(Layer):
    """`nd.softsign`."""

    def forward(self, x: Ref) -> Ref:
        return activations.softsign(x)


class LogSigmoid(Layer):
    """`nd.logsigmoid`."""

    def forward(self, x: Ref) -> Ref:
        return activations.logsigmoid(x)


@dataclass(eq=False, repr=False)
class GLU(Layer):
    """`nd.glu`."""

    dim: int = -1

    def forward(self, x: Ref) -> Ref:
        return activations.glu(x, self.dim)


@dataclass(eq=False, repr=False)
class Softmax(Layer):
    """`nd.softmax` along a per-sample axis."""

    dim: int = -1

    def forward(self, x: Ref) -> Ref:
        return attention.softmax(x, self.dim)


@dataclass(eq=False, repr=False)
class LogSoftmax(Layer):
    """`nd.log_softmax` along a per-sample axis."""

    dim: int = -1

    def forward(self, x: Ref) -> Ref:
        return attention.log_softmax(x, self.dim)


@dataclass(eq=False, repr=False)
class Dropout(Layer):
    """Dropout in evaluation mode, which changes nothing."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return modes.dropout(x, self.p)


class Dropout1d(Dropout):
    """Dropout of whole channels in evaluation mode, which changes nothing."""


class Dropout2d(Dropout):
    """Dropout of whole channels in evaluation mode, which changes nothing."""


class Dropout3d(Dropout):
    """Dropout of whole channels in evaluation mode, which changes nothing."""


class Identity(Layer):
    """Gives its input."""

    def forward(self, x: Ref) -> Ref:
        return x
