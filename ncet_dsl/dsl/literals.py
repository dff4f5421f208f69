"""Plain numbers and arrays as `Ref`s that belong to no builder."""

from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, as_array, is_torch, read_only
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ir.operator import Operator
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape


class _Literals(Interpreter):
    precedence = 0

    def constant(self, value: Array) -> Ref:
        return Ref(self, value, check_shape(value.shape))

    def apply(self, operator: Operator, operands: Sequence[Ref], shape: Shape) -> Ref:
        with np.errstate(all="ignore"):  # a builder refuses what is not finite
            value = operator.evaluate(*[ref._handle[None] for ref in operands])[0, ...]
        return self.constant(read_only(value))  # it may be a view of the caller's array

    def is_constant(self, ref: Ref) -> bool:
        return True

    def value_of(self, ref: Ref) -> Array:
        return np.asarray(ref._handle)


_LITERALS = _Literals()

DIFFERENTIATING: ContextVar[Interpreter | None] = ContextVar("DIFFERENTIATING", default=None)
"""The evaluation on tensors that is under way. As a literal, a tensor would lose its gradient."""


def as_ref(value: ArrayLike) -> Ref:
    """`value` if it is a `Ref`, and else a constant that any interpreter can adopt."""
    if isinstance(value, Ref):
        return value._resolved()
    if is_torch(value) and value.requires_grad and (evaluation := DIFFERENTIATING.get()):
        return evaluation.constant(value)
    return _LITERALS.constant(as_array(value, "an operand"))
