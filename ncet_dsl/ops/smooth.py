"""Smooth elementwise functions. Evaluation uses torch's own kernels, or else SciPy's."""

from abc import abstractmethod
from math import isfinite, pi, sqrt
from typing import get_args

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import is_torch
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ResourceLimitError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.tensors import namespace
from ncet_dsl.primitives import derivative_curves, smooth_curves
from ncet_dsl.primitives.smooth import SmoothCurve
from ncet_dsl.shapes.dims import Shape


class SmoothOperator(Operator):
    """Applies one smooth curve to each element."""

    def __post_init__(self) -> None:
        for name, value in self.attributes.items():
            if isinstance(value, float) and not isfinite(value):
                raise ExactnessContractError(f"{self.kind}: {name} is not finite: {value}")

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    @abstractmethod
    def curve(self) -> SmoothCurve:
        """What bounds know of the function."""

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.curve(operands[0].slot, self.curve())


class _Plain(SmoothOperator):
    """A function that NumPy and torch both know by the operator's kind."""

    def evaluate(self, *values: Tensor) -> Tensor:
        return getattr(namespace(values[0]), self.kind)(values[0])


def _sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid() if is_torch(x) else scipy.special.expit(x)


class Sigmoid(SmoothOperator, kind="sigmoid"):
    curve = smooth_curves.Sigmoid

    def evaluate(self, *values: Tensor) -> Tensor:
        return _sigmoid(values[0])


class Tanh(_Plain, kind="tanh"):
    curve = smooth_curves.Tanh


class Exp(_Plain, kind="exp"):
    curve = smooth_curves.Exp


class Log(_Plain, kind="log"):
    curve = smooth_curves.Log


class Sin(_Plain, kind="sin"):
    curve = smooth_curves.Sin


class Cos(_Plain, kind="cos"):
    curve = smooth_curves.Cos


class Square(_Plain, kind="square"):
    curve = smooth_curves.Square


class Reciprocal(_Plain, kind="reciprocal"):
    curve = smooth_curves.Reciprocal


class Sqrt(_Plain, kind="sqrt"):
    def curve(self) -> SmoothCurve:
        return smooth_curves.Power(0.5)


class Erf(SmoothOperator, kind="erf"):
    curve = smooth_curves.Erf

    def evaluate(self, *values: Tensor) -> Tensor:
        return values[0].erf() if is_torch(values[0]) else scipy.special.erf(values[0])


class Pow(SmoothOperator, kind="pow"):
    exponent: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exponent in (0, 1):
            raise ArgumentError(f"pow: a power of {self.exponent:g} is not a curve")

    def evaluate(self, *values: Tensor) -> Tensor:
        return values[0] ** self.exponent

    def curve(self) -> SmoothCurve:
        return smooth_curves.Power(self.exponent)


class Softplus(SmoothOperator, kind="softplus"):
    """`log(1 + exp(x))`, with no switch to `x` at a threshold."""

    curve = smooth_curves.Softplus

    def evaluate(self, *values: Tensor) -> Tensor:
        x, library = values[0], namespace(values[0])
        return library.logaddexp(x, library.zeros_like(x))


class GELU(SmoothOperator, kind="gelu"):
    approximate: str = "none"

    def __post_init__(self) -> None:
        if self.approximate not in ("none", "tanh"):
            raise ArgumentError(f"gelu: approximate is 'none' or 'tanh', not {self.approximate!r}")

    def evaluate(self, *values: Tensor) -> Tensor:
        x = values[0]
        if is_torch(x):
            from torch.nn.functional import gelu

            return gelu(x, approximate=self.approximate)
        if self.approximate == "none":
            return x * scipy.special.ndtr(x)
        near = np.clip(x, -1e3, 1e3)  # the cube would overflow where tanh is flat
        return x / 2 * (1 + np.tanh(sqrt(2 / pi) * (near + 0.044715 * near**3)))

    def curve(self) -> SmoothCurve:
        return smooth_curves.Gelu() if self.approximate == "none" else smooth_curves.TanhGelu()


class SiLU(SmoothOperator, kind="silu"):
    curve = smooth_curves.Silu

    def evaluate(self, *values: Tensor) -> Tensor:
        return values[0] * _sigmoid(values[0])


class ELU(SmoothOperator, kind="elu"):
    alpha: float = 1.0

    def evaluate(self, *values: Tensor) -> Tensor:
        x, library = values[0], namespace(values[0])
        return library.where(x > 0, x, self.alpha * library.expm1(x.clip(None, 0.0)))

    def curve(self) -> SmoothCurve:
        return smooth_curves.Elu(self.alpha)


class Derivative(SmoothOperator, kind="derivative"):
    """A derivative of an S-shaped or gated curve. As one curve it has tighter bounds."""

    function: derivative_curves.CurveName
    order: int

    def __post_init__(self) -> None:
        if self.function not in get_args(derivative_curves.CurveName) or self.order < 1:
            raise ArgumentError(
                f"there is no derivative of order {self.order} of {self.function!r}"
            )
        if self.order > derivative_curves.HIGHEST_ORDER:
            raise ResourceLimitError(
                f"derivatives of {self.function} go up to order {derivative_curves.HIGHEST_ORDER}, "
                "beyond which float64 is too coarse to bound them"
            )

    def evaluate(self, *values: Tensor) -> Tensor:
        x, library = values[0], derivative_curves.NUMPY
        if is_torch(x):
            library = derivative_curves.Functions(*(getattr(type(x), f) for f in library._fields))
        return derivative_curves.derivative_at(self.function, self.order, x, library)

    def curve(self) -> SmoothCurve:
        return derivative_curves.derivative_curve(self.function, self.order)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        # Each call of `grad` on a network asks for the same slopes again.
        slot = operands[0].slot
        return target.shared((slot, self), lambda: target.curve(slot, self.curve()))
