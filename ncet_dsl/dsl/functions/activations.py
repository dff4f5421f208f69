"""Activations that are composed from other operators."""

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import number
from ncet_dsl.dsl.emit import names_user_line
from ncet_dsl.dsl.functions import smooth
from ncet_dsl.dsl.functions.piecewise import hardsigmoid
from ncet_dsl.dsl.functions.rearrange import axis_in, split
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.shapes.dims import indivisible

# From Klambauer et al., "Self-Normalizing Neural Networks".
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@names_user_line
def hardswish(input: ArrayLike) -> Ref:
    """`input * hardsigmoid(input)`."""
    return as_ref(input) * hardsigmoid(input)


@names_user_line
def mish(input: ArrayLike) -> Ref:
    """`input * tanh(softplus(input))`."""
    return as_ref(input) * smooth.tanh(smooth.softplus(input))


@names_user_line
def logsigmoid(input: ArrayLike) -> Ref:
    """`log(sigmoid(input))`, without overflow."""
    return -smooth.softplus(-as_ref(input))


@names_user_line
def softsign(input: ArrayLike) -> Ref:
    """`input / (abs(input) + 1)`."""
    x = as_ref(input)
    return x / (abs(x) + 1)


@names_user_line
def selu(input: ArrayLike) -> Ref:
    """The scaled ELU of self-normalising networks."""
    return smooth.elu(input, _SELU_ALPHA) * _SELU_SCALE


@names_user_line
def celu(input: ArrayLike, alpha: float = 1.0) -> Ref:
    """`alpha * elu(input / alpha)`, for a positive `alpha`."""
    if not (alpha := number(alpha, "alpha")) > 0:
        raise ArgumentError(f"celu: alpha must be positive, not {alpha}")
    return smooth.elu(input) if alpha == 1 else smooth.elu(as_ref(input) / alpha) * alpha


@names_user_line
def glu(input: ArrayLike, dim: int = -1) -> Ref:
    """The first half along `dim`, times the sigmoid of the second half."""
    x = as_ref(input)
    size = x.shape[axis_in("glu", x, dim)]
    if indivisible(size, 2):
        raise ShapeError(shape_problem("glu", [x.shape], f"{size} elements have no halves"))
    value, gate = split(x, (size // 2, size // 2), dim)
    return value * smooth.sigmoid(gate)


@names_user_line
def rsqrt(input: ArrayLike) -> Ref:
    """`1 / sqrt(input)`. Bounds need `input > 0` over the whole input set."""
    return smooth.pow(input, -0.5)
