"""Functions that jump. They can be bounded and branched on, but have no exact MILP."""

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.dsl.emit import emit, get_const, names_user_line
from ncet_dsl.dsl.functions.arithmetic import broadcasting
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.state import BuildState
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ops import arithmetic, piecewise, rearrange, steps

_KEEP_TRUTH_VALUES = (
    rearrange.Rearrangement
    | rearrange.Reshape
    | rearrange.Identity
    | arithmetic.Mul
    | piecewise.Maximum
    | piecewise.Minimum
    | piecewise.AMax
    | piecewise.AMin
    | steps.Choose
)


@names_user_line
def sign(input: ArrayLike) -> Ref:
    """-1 where `input` is negative, 0 where it is zero, and 1 where it is positive."""
    return emit(steps.Sign(), input)


@names_user_line
def floor(input: ArrayLike) -> Ref:
    """The largest whole number that is at most `input`."""
    return emit(steps.Floor(), input)


@names_user_line
def ceil(input: ArrayLike) -> Ref:
    """The smallest whole number that is at least `input`."""
    return emit(steps.Ceil(), input)


@names_user_line
def round(input: ArrayLike) -> Ref:
    """The nearest whole number. A half goes to the even one, as in torch and NumPy."""
    return emit(steps.Round(), input)


@names_user_line
def compare(relation: steps.Relation, input: ArrayLike, other: ArrayLike) -> Ref:
    """1 where the relation holds and 0 elsewhere, with broadcasting."""
    return broadcasting(steps.Compare(relation), input, other)


def trunc(input: Ref) -> Ref:
    """The whole part of `input`: rounding towards zero."""
    return floor(emit(piecewise.ReLU(), input)) - floor(emit(piecewise.ReLU(), -input))


def remainder(input: Ref, other: Ref, *, truncated: bool = False) -> Ref:
    """What a division leaves over: with the sign of `other`, or if `truncated` that of `input`."""
    return input - (trunc if truncated else floor)(input / other) * other


def equal(input: ArrayLike, other: ArrayLike) -> Ref:
    """1 where the two are equal and 0 elsewhere, with broadcasting."""
    return logical_and(compare("ge", input, other), compare("le", input, other))


@names_user_line
def kink_slope(input: ArrayLike, other: ArrayLike, at_kink: float) -> Ref:
    """The slope of `maximum(input, other)` in `input`. Bounds cover all of [0, 1] at a tie."""
    return emit(steps.KinkSlope(at_kink), input, other)


@names_user_line
def logical_and(input: ArrayLike, other: ArrayLike) -> Ref:
    """1 where both conditions hold, and 0 elsewhere."""
    return broadcasting(piecewise.Minimum(), as_condition(input), as_condition(other))


@names_user_line
def logical_or(input: ArrayLike, other: ArrayLike) -> Ref:
    """1 where either condition holds, and 0 elsewhere."""
    return broadcasting(piecewise.Maximum(), as_condition(input), as_condition(other))


@names_user_line
def logical_not(input: ArrayLike) -> Ref:
    """1 where the condition does not hold, and 0 elsewhere."""
    return 1.0 - as_condition(input)


def as_condition(value: ArrayLike) -> Ref:
    """A value that is only ever 0 or 1. A constant is true where it is not zero."""
    ref = as_ref(value)
    if _is_condition(ref):
        return ref
    if ref.is_constant:
        return emit(steps.Compare("gt"), abs(ref), 0.0)
    raise ExactnessContractError(
        "a condition that depends on an input must come from comparisons, such as x > 0 or "
        "(x > 0) & (x < 1), with brackets around each."
    )


def _is_condition(root: Ref) -> bool:
    interpreter, pending, seen = root._interpreter, [root], set()
    while pending and isinstance(interpreter, BuildState):
        ref = pending.pop()
        if (key := interpreter.key_of(ref)) in seen:
            continue
        seen.add(key)
        match interpreter.definition(ref):
            case (steps.Compare(), _):
                pass
            case _ if ref.is_constant and np.isin(get_const(ref), (0, 1)).all():
                pass
            case (arithmetic.Sub(), (one, other)) if one.is_constant and np.all(
                get_const(one) == 1
            ):
                pending.append(other)
            case (rearrange.Pad(value=value), _) if value not in (0, 1):
                return False
            case (operator, operands) if isinstance(operator, _KEEP_TRUTH_VALUES):
                pending += operands
            case _:
                return False
    return not pending
