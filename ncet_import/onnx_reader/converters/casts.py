"""Casts, and the rules for whole numbers that depend on an input."""

import ml_dtypes
import numpy as np

from ncet_dsl.dsl.functions.steps import equal, trunc
from ncet_dsl.errors import ExactnessContractError, UnsupportedOperatorError
from ncet_import.onnx_reader.model.tensors import BOOL, INTEGERS, PRECISIONS, dtype_of, is_half
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value, literal, value_of

_ROUNDINGS = ("Floor", "Ceil", "Round", "Sign")
# Each element of their result is an element of an operand, so that any type can hold it.
_SELECTING = frozenset(
    """
    Clip Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND GlobalMaxPool
    Identity Max MaxPool Min Pad ReduceMax ReduceMin Relu Reshape ReverseSequence Slice SpaceToDepth
    Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where
    """.split()  # noqa: SIM905
)
# They give whole numbers of whole numbers, unless those wrap around.
_ARITHMETIC = frozenset(
    """
    Abs Add CumSum Div Einsum MatMul Mod Mul Neg ReduceL1 ReduceSum ReduceSumSquare Sign Sub
    """.split()  # noqa: SIM905
)


def integer_range(element: int) -> tuple[int, int]:
    """The smallest and the largest number of an integer type."""
    limits = ml_dtypes.iinfo(dtype_of(element))
    return int(limits.min), int(limits.max)


def _is_wide(element: int) -> bool:
    """Whether it is int32 or int64, which are taken never to overflow, as floats are."""
    return integer_range(element)[0] <= -(2**31)


def check_integer_arithmetic(call: Call) -> None:
    """Refuse a standard operator whose result on integers is not its result on the reals."""
    is_any_variable = any(value.is_variable for value in call.operands)
    if not is_any_variable or call.x.element not in INTEGERS or call.op_type in _SELECTING:
        return
    if call.op_type in _ARITHMETIC and not _is_wide(call.x.element):
        raise ExactnessContractError(
            f"arithmetic in {dtype_of(call.x.element)} wraps around. Cast to int32 first."
        )
    if call.op_type not in _ARITHMETIC and not _reads_integers(call.op_type):
        raise UnsupportedOperatorError("it is not implemented for integers. Cast to a float first.")


def _reads_integers(op_type: str) -> bool:
    """Whether its converter deals with the types itself, or its result is no number."""
    name = op_type.rpartition("::")[2]
    starts = ("Cast", "Dequantize", "Equal", "Greater", "Less", "QGemm", "QLinear", "Shape", "Size")
    return name.startswith(starts) or op_type.startswith("ai.onnx.ml")


@converts("Cast", "CastLike")
def cast(call: Call) -> Value:
    call.ignore("saturate", "round_mode")  # these concern 8-bit floats, which are refused
    x = call.x
    element = call.attribute("to") if call.op_type == "Cast" else call.operand(1).element
    if element == x.element:
        return x
    if not x.is_variable:
        converted = x.array.astype(dtype_of(element))
        if x.is_weight and element in PRECISIONS and np.array_equal(converted, x.array):
            return value_of(x.ref, x.rank, element)
        call.freeze(x)
        return literal(call.builder, converted)
    if element == BOOL:
        return value_of(1 - equal(x.ref, 0.0), x.rank, element)
    if element in INTEGERS:
        _check_fit(x, element)
        return value_of(x.ref if _is_whole(x) else trunc(x.ref), x.rank, element)
    if element not in PRECISIONS or (is_half(element) and element != call.model_inputs.element):
        raise ExactnessContractError(
            "a cast to less precision than the model's has no form over the real numbers. Export "
            "without it."
        )
    return value_of(x.ref, x.rank, element)


def _check_fit(x: Value, element: int) -> None:
    (low, high), (least, most) = _known_range(x), integer_range(element)
    if not _is_wide(element) and not (least - 1 < low and high < most + 1):
        raise ExactnessContractError(
            f"a number outside the range of {dtype_of(element)} has no defined cast. Clip it to "
            f"[{least}, {most}] first, or cast to int32."
        )


def _known_range(x: Value) -> tuple[float, float]:
    """Limits that the type of a value, or the nodes just before it, put on it."""
    if x.element == BOOL:
        return 0, 1
    if x.made_by("Sign"):
        return -1, 1
    if clip := x.made_by("Clip"):
        if any(limit.is_variable for limit in clip.operands[1:]):
            return -np.inf, np.inf
        low, high = clip.setting("min", 1, -np.inf), clip.setting("max", 2, np.inf)
        return min(np.min(low), np.min(high)), np.max(high)
    if rounding := x.made_by(*_ROUNDINGS):
        low, high = _known_range(rounding.x)
        return np.floor(low), np.ceil(high)
    return integer_range(x.element) if x.element in INTEGERS else (-np.inf, np.inf)


def _is_whole(x: Value) -> bool:
    if clip := x.made_by("Clip"):
        return _is_whole(clip.x) and all(float(end).is_integer() for end in _known_range(x))
    return x.element not in PRECISIONS or x.made_by(*_ROUNDINGS) is not None
