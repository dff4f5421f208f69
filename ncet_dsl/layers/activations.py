"""Activations as layers. `inplace` is accepted and ignored, as a `Ref` never changes."""

from dataclasses import dataclass
from typing import Literal

from ncet_dsl.dsl.functions import activations, attention, modes, piecewise, smooth
from ncet_dsl.dsl.parameter import Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.layers.base import Layer, count
from ncet_dsl.shapes.static import Known_co


@dataclass(eq=False, repr=False)
class ReLU(Layer[Known_co]):
    """`nd.relu`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.relu(x)


@dataclass(eq=False, repr=False)
class ReLU6(Layer[Known_co]):
    """`nd.relu6`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.relu6(x)


@dataclass(eq=False, repr=False)
class LeakyReLU(Layer[Known_co]):
    """`nd.leaky_relu`."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.leaky_relu(x, self.negative_slope)


class PReLU(Layer[Known_co]):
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
class Hardtanh(Layer[Known_co]):
    """`nd.hardtanh`."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.hardtanh(x, self.min_val, self.max_val)


@dataclass(eq=False, repr=False)
class Hardsigmoid(Layer[Known_co]):
    """`nd.hardsigmoid`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return piecewise.hardsigmoid(x)


@dataclass(eq=False, repr=False)
class Hardswish(Layer[Known_co]):
    """`nd.hardswish`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.hardswish(x)


class Sigmoid(Layer[Known_co]):
    """`nd.sigmoid`."""

    def forward(self, x: Ref) -> Ref:
        return smooth.sigmoid(x)


class Tanh(Layer[Known_co]):
    """`nd.tanh`."""

    def forward(self, x: Ref) -> Ref:
        return smooth.tanh(x)


@dataclass(eq=False, repr=False)
class ELU(Layer[Known_co]):
    """`nd.elu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return smooth.elu(x, self.alpha)


@dataclass(eq=False, repr=False)
class CELU(Layer[Known_co]):
    """`nd.celu`."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.celu(x, self.alpha)


@dataclass(eq=False, repr=False)
class SELU(Layer[Known_co]):
    """`nd.selu`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.selu(x)


@dataclass(eq=False, repr=False)
class GELU(Layer[Known_co]):
    """`nd.gelu`."""

    approximate: Literal["none", "tanh"] = "none"

    def forward(self, x: Ref) -> Ref:
        return smooth.gelu(x, self.approximate)


@dataclass(eq=False, repr=False)
class SiLU(Layer[Known_co]):
    """`nd.silu`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return smooth.silu(x)


@dataclass(eq=False, repr=False)
class Mish(Layer[Known_co]):
    """`nd.mish`."""

    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return activations.mish(x)


@dataclass(eq=False, repr=False)
class Softplus(Layer[Known_co]):
    """`nd.softplus`."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, x: Ref) -> Ref:
        return smooth.softplus(x, self.beta, self.threshold)


class Softsign(Layer[Known_co]):
    """`nd.softsign`."""

    def forward(self, x: Ref) -> Ref:
        return activations.softsign(x)


class LogSigmoid(Layer[Known_co]):
    """`nd.logsigmoid`."""

    def forward(self, x: Ref) -> Ref:
        return activations.logsigmoid(x)


@dataclass(eq=False, repr=False)
class GLU(Layer[Known_co]):
    """`nd.glu`."""

    dim: int = -1

    def forward(self, x: Ref) -> Ref:
        return activations.glu(x, self.dim)


@dataclass(eq=False, repr=False)
class Softmax(Layer[Known_co]):
    """`nd.softmax` along a per-sample axis."""

    dim: int = -1

    def forward(self, x: Ref) -> Ref:
        return attention.softmax(x, self.dim)


@dataclass(eq=False, repr=False)
class LogSoftmax(Layer[Known_co]):
    """`nd.log_softmax` along a per-sample axis."""

    dim: int = -1

    def forward(self, x: Ref) -> Ref:
        return attention.log_softmax(x, self.dim)


@dataclass(eq=False, repr=False)
class Dropout(Layer[Known_co]):
    """Dropout in evaluation mode, which changes nothing."""

    p: float = 0.5
    inplace: bool = False

    def forward(self, x: Ref) -> Ref:
        return modes.dropout(x, self.p)


class Dropout1d(Dropout[Known_co]):
    """Dropout of whole channels in evaluation mode, which changes nothing."""


class Dropout2d(Dropout[Known_co]):
    """Dropout of whole channels in evaluation mode, which changes nothing."""


class Dropout3d(Dropout[Known_co]):
    """Dropout of whole channels in evaluation mode, which changes nothing."""


class Identity(Layer[Known_co]):
    """Gives its input."""

    def forward(self, x: Ref) -> Ref:
        return x
