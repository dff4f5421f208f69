"""The one path by which an operator is applied to `Ref`s."""

from collections.abc import Sequence

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.locating import names_user_line as names_user_line
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ExactnessContractError, GraphError
from ncet_dsl.ir.node import check_constant_operands
from ncet_dsl.ir.operator import Operator
from ncet_dsl.shapes.dims import Shape


@names_user_line
def emit(operator: Operator, *operands: ArrayLike) -> Ref:
    """Apply an operator: check its contract, and hand it to the operands' interpreter.

    Nothing changes if this fails. Numbers, arrays and tensors become constants.
    """
    if not isinstance(operator, Operator):
        raise ArgumentError(f"expected an Operator, not {type(operator).__name__}")
    refs = [as_ref(operand) for operand in operands]
    interpreter = interpreter_of(refs)
    shape = interpreter.result_shape(operator, [ref.shape for ref in refs])
    refs = [adopt(interpreter, ref) for ref in refs]
    check_constant_operands(operator, [ref.is_constant for ref in refs])
    return interpreter.apply(operator, refs, shape)


def interpreter_of(refs: Sequence[Ref]) -> Interpreter:
    """The interpreter in which an operator on `refs` runs."""
    if not refs:
        raise ArgumentError("an operator needs at least one operand")
    return max((ref._interpreter for ref in refs), key=lambda found: found.precedence)


def shape_only(shape: Shape, *refs: Ref) -> Ref | None:
    """A result of `shape` if only the shapes of `refs` are followed, as in mypy, and else None.

    A function asks this before it builds a table, for which it needs definite sizes.
    """
    interpreter = interpreter_of(refs)
    return None if interpreter.has_values else Ref(interpreter, None, shape)


def adopt(interpreter: Interpreter, ref: Ref) -> Ref:
    """`ref` as a value of `interpreter`."""
    owner = ref._interpreter
    if owner is interpreter:
        return ref
    if owner.precedence < interpreter.precedence and ref.is_constant:
        return interpreter.constant(owner.value_of(ref))
    raise GraphError(
        "Refs of two different builders or evaluations do not mix. To reuse a network, build it "
        "and call the Graph on this builder's Refs."
    )


@names_user_line
def get_const(ref: Ref) -> Array:
    """A snapshot of the value of a `Ref` that depends on no input."""
    ref = as_ref(ref)
    if not ref.is_constant:
        raise ExactnessContractError(
            "a constant is needed here, but this value depends on an input. Build the graph and "
            "run it to get the value for one input."
        )
    return np.array(ref._interpreter.value_of(ref))


def apply(operator: Operator, *operands: ArrayLike) -> Ref:
    """Apply an instance of your own `Operator` subclass, by the path that every operator takes."""
    return emit(operator, *operands)
