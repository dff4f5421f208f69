"""Piecewise-linear activations, maxima and minima."""

from abc import abstractmethod
from itertools import pairwise
from math import isfinite, prod

import numpy as np

from ncet_dsl.errors import ArgumentError, ExactnessContractError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Operator, Tensor
from ncet_dsl.ops.arithmetic import Binary, Reduction
from ncet_dsl.ops.tensors import aligned, namespace
from ncet_dsl.primitives.piecewise import RELU, PiecewiseCurve
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape


class Activation(Operator):
    """Applies one piecewise-linear curve to each element."""

    def __post_init__(self) -> None:
        for name, value in self.attributes.items():
            numbers = value if isinstance(value, tuple) else [value or 0.0]
            if not all(map(isfinite, numbers)):
                raise ExactnessContractError(f"{self.kind}: {name} is not finite: {value}")

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    @abstractmethod
    def curve(self) -> PiecewiseCurve: ...

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.curve(operands[0].slot, self.curve())


class ReLU(Activation, kind="relu"):
    def evaluate(self, *values: Tensor) -> Tensor:
        x = values[0]
        return np.maximum(x, 0.0) if isinstance(x, np.ndarray) else x.relu()

    def curve(self) -> PiecewiseCurve:
        return RELU


class LeakyReLU(Activation, kind="leaky_relu"):
    negative_slope: float = 0.01

    def evaluate(self, *values: Tensor) -> Tensor:
        x = values[0]
        return namespace(x).where(x > 0, x, self.negative_slope * x)

    def curve(self) -> PiecewiseCurve:
        return PiecewiseCurve.through([0.0], [0.0], self.negative_slope, 1.0)


class Abs(Activation, kind="abs"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return abs(values[0])

    def curve(self) -> PiecewiseCurve:
        return PiecewiseCurve.through([0.0], [0.0], -1.0, 1.0)


class HardSigmoid(Activation, kind="hardsigmoid"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return (values[0] + 3).clip(0.0, 6.0) / 6

    def curve(self) -> PiecewiseCurve:
        return PiecewiseCurve.through([-3.0, 3.0], [0.0, 1.0], 0.0, 0.0)


class Clamp(Activation, kind="clamp"):
    """Clamps to numbers. As in torch, `high` wins if the two are crossed."""

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.low is None and self.high is None:
            raise ArgumentError("clamp needs a min or a max")

    def evaluate(self, *values: Tensor) -> Tensor:
        return values[0].clip(self.low, self.high)

    def curve(self) -> PiecewiseCurve:
        knots = [end for end in (self.low, self.high) if end is not None]
        knots = [min(knot, knots[-1]) for knot in knots]
        return PiecewiseCurve.through(knots, knots, self.low is None, self.high is None)


class PiecewiseLinear(Activation, kind="piecewise_linear"):
    """The curve through `(knots[i], values[i])`, with the given slopes beyond the ends."""

    knots: tuple[float, ...]
    values: tuple[float, ...]
    left_slope: float
    right_slope: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.knots or len(self.knots) != len(self.values):
            raise ArgumentError("piecewise_linear needs as many values as knots, and at least one")
        if any(left >= right for left, right in pairwise(self.knots)):
            raise ExactnessContractError(
                f"piecewise_linear: the knots {self.knots} must increase strictly. A jump has "
                "no faithful form; give it a steep segment instead."
            )

    def evaluate(self, *values: Tensor) -> Tensor:
        x, where = values[0], namespace(values[0]).where
        y = self.values[0] + self.left_slope * (x - self.knots[0])
        for (x0, y0), (x1, y1) in pairwise(zip(self.knots, self.values, strict=True)):
            y = where(x >= x0, y0 + (y1 - y0) * ((x - x0) / (x1 - x0)), y)
        end = self.knots[-1]
        return where(x >= end, self.values[-1] + self.right_slope * (x - end), y)

    def curve(self) -> PiecewiseCurve:
        return PiecewiseCurve.through(self.knots, self.values, self.left_slope, self.right_slope)


class PReLU(Binary, kind="prelu"):
    """A leaky ReLU whose slopes, the second operand, broadcast against the first."""

    constant_operands = ((1, "slope"),)

    def evaluate(self, *values: Tensor) -> Tensor:
        x, slope = aligned(*values)
        return namespace(x).where(x > 0, x, slope * x)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        x, slope = operands
        curve = PiecewiseCurve.through([0.0], [0.0], target.spread(slope.value), 1.0)
        return target.curve(target.affine([target.scaled(x)]), curve)


class ClampBetween(Operator, kind="clamp_between"):
    """Clamps the first operand between two constant arrays."""

    arity = (3, 3)
    constant_operands = ((1, "min"), (2, "max"))

    def shape(self, *shapes: Shape) -> Shape:
        return rules.broadcast(*shapes)

    def evaluate(self, *values: Tensor) -> Tensor:
        x, low, high = aligned(*values)
        return namespace(x).minimum(namespace(x).maximum(x, low), high)

    def lower(self, target: Lowering, *operands: Operand) -> int:
        low, high = (target.spread(end.value) for end in operands[1:])
        knots = [np.minimum(low, high), high]
        curve = PiecewiseCurve.through(knots, knots, 0.0, 0.0)
        return target.curve(target.affine([target.scaled(operands[0])]), curve)


def _pairwise_extreme(target: Lowering, operands: tuple[Operand, ...], largest: bool) -> int:
    slots = [target.affine([target.scaled(o)]) for o in operands if o.value is None]
    if len(slots) == 1:
        knots = [target.spread(o.value) for o in operands if o.value is not None]
        return target.curve(slots[0], PiecewiseCurve.through(knots, knots, not largest, largest))
    pairs = np.arange(2 * prod(target.shape)).reshape(2, -1).T
    return target.extreme(target.join([target.flat(s) for s in slots]), pairs, largest=largest)


class Maximum(Binary, kind="maximum"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return namespace(values[0]).maximum(*aligned(*values))

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return _pairwise_extreme(target, operands, largest=True)


class Minimum(Binary, kind="minimum"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return namespace(values[0]).minimum(*aligned(*values))

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return _pairwise_extreme(target, operands, largest=False)


class AMax(Reduction, kind="amax"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return self._reduce("max", values[0])

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.extreme(operands[0].slot, self.members(operands[0].shape))


class AMin(Reduction, kind="amin"):
    def evaluate(self, *values: Tensor) -> Tensor:
        return self._reduce("min", values[0])

    def lower(self, target: Lowering, *operands: Operand) -> int:
        return target.extreme(operands[0].slot, self.members(operands[0].shape), largest=False)
