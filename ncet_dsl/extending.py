"""What the `lower` method of your own `Operator` works with."""

from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.smooth import SmoothCurve

__all__ = ["Lowering", "Operand", "PiecewiseCurve", "SmoothCurve"]
