"""Smooth elementwise functions. They can be bounded, but have no exact MILP."""

from math import inf
from typing import Literal

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.arguments import number
from ncet_dsl.dsl.emit import emit, names_user_line
from ncet_dsl.dsl.functions.piecewise import clamp
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ExactnessContractError, UnsupportedOperatorError
from ncet_dsl.ops import smooth

_TORCH_THRESHOLD = 20.0


@names_user_line
def sigmoid(input: ArrayLike) -> Ref:
    """`1 / (1 + exp(-input))`."""
    return emit(smooth.Sigmoid(), input)


@names_user_line
def tanh(input: ArrayLike) -> Ref:
    """The hyperbolic tangent."""
    return emit(smooth.Tanh(), input)


@names_user_line
def erf(input: ArrayLike) -> Ref:
    """The error function."""
    return emit(smooth.Erf(), input)


@names_user_line
def exp(input: ArrayLike) -> Ref:
    """The exponential."""
    return emit(smooth.Exp(), input)


@names_user_line
def log(input: ArrayLike) -> Ref:
    """The natural logarithm. Bounds need `input > 0` over the whole input set."""
    return emit(smooth.Log(), input)


@names_user_line
def safe_log(
    input: ArrayLike, eps: float = 1e-6, *, mode: Literal["clamp", "softplus"] = "clamp"
) -> Ref:
    """A logarithm that is defined everywhere.

    By default it is `log(max(input, eps))`, which equals `log` from `eps` up. With
    `mode="softplus"` it is the smooth `log(softplus(input) + eps)`, as in TorchLean.
    """
    eps = number(eps, "eps")
    if not 0 < eps < inf:
        raise ArgumentError(f"safe_log: eps must be positive and finite, not {eps}")
    if mode not in ("clamp", "softplus"):
        raise ArgumentError(f'safe_log: mode is "clamp" or "softplus", not {mode!r}')
    return log(clamp(input, eps) if mode == "clamp" else softplus(input) + eps)


@names_user_line
def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = _TORCH_THRESHOLD) -> Ref:
    """`log(1 + exp(beta * input)) / beta`, without overflow.

    torch returns `input` once `beta * input > threshold`, a jump of at most `2.1e-9 / beta` at its
    default. This function does not jump, and refuses a lower threshold.
    """
    beta = number(beta, "beta")
    if not 0 < abs(beta) < inf:
        raise ArgumentError(f"softplus: beta must be finite and not 0, not {beta}")
    if not number(threshold, "threshold") >= _TORCH_THRESHOLD:
        raise ExactnessContractError(
            f"softplus with threshold={threshold} jumps there, and a jump has no faithful form. "
            f"Use a threshold of {_TORCH_THRESHOLD:g} or more."
        )
    if beta == 1:
        return emit(smooth.Softplus(), input)
    return emit(smooth.Softplus(), as_ref(input) * beta) / beta


@names_user_line
def sqrt(input: ArrayLike) -> Ref:
    """The square root. Bounds need `input >= 0` over the whole input set."""
    return emit(smooth.Sqrt(), input)


@names_user_line
def square(input: ArrayLike) -> Ref:
    """`input * input`."""
    return emit(smooth.Square(), input)


@names_user_line
def reciprocal(input: ArrayLike) -> Ref:
    """`1 / input`. Bounds need each element to keep one sign over the whole input set."""
    return emit(smooth.Reciprocal(), input)


@names_user_line
def pow(input: ArrayLike, exponent: float) -> Ref:
    """`input ** exponent`, for a plain number `exponent`."""
    if isinstance(exponent, Ref) and not exponent.is_constant:
        raise UnsupportedOperatorError(
            "pow is not implemented for an exponent that depends on an input. For a positive "
            "base, write nd.exp(exponent * nd.log(base))."
        )
    exponent = number(exponent, "the exponent")
    if exponent in (0, 1):
        return as_ref(input) if exponent else as_ref(input) * 0.0 + 1.0
    named = {2.0: square, 0.5: sqrt, -1.0: reciprocal}
    return named[exponent](input) if exponent in named else emit(smooth.Pow(exponent), input)


@names_user_line
def gelu(input: ArrayLike, approximate: Literal["none", "tanh"] = "none") -> Ref:
    """`input` times the normal distribution function of it, or the tanh form of that."""
    return emit(smooth.GELU(approximate), input)


@names_user_line
def silu(input: ArrayLike) -> Ref:
    """`input * sigmoid(input)`, as one curve, which has tighter bounds than the product."""
    return emit(smooth.SiLU(), input)


@names_user_line
def elu(input: ArrayLike, alpha: float = 1.0) -> Ref:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return emit(smooth.ELU(number(alpha, "alpha")), input)


@names_user_line
def sin(input: ArrayLike) -> Ref:
    """The sine."""
    return emit(smooth.Sin(), input)


@names_user_line
def cos(input: ArrayLike) -> Ref:
    """The cosine."""
    return emit(smooth.Cos(), input)
