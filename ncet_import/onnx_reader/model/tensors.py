"""ONNX's element types, and the numbers of a stored tensor."""

from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ncet_dsl.errors import FormatError

_TYPES = onnx.TensorProto
BOOL: int = _TYPES.BOOL
INTEGERS: frozenset[int] = frozenset(
    number for name, number in _TYPES.DataType.items() if name.startswith(("INT", "UINT"))
)
FLOAT32: int = _TYPES.FLOAT
FLOAT64: int = _TYPES.DOUBLE
PRECISIONS: dict[int, str] = {
    _TYPES.BFLOAT16: "bfloat16",
    _TYPES.FLOAT16: "float16",
    _TYPES.FLOAT: "float32",
    _TYPES.DOUBLE: "float64",
}
"""The element types that stand for real numbers, from the coarsest to the finest."""


def is_half(element: int) -> bool:
    """Whether the type is a real one of 16 bits."""
    return element in (_TYPES.FLOAT16, _TYPES.BFLOAT16)


def dtype_of(element: int) -> np.dtype[Any]:
    """The NumPy type of an ONNX element type."""
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))


def decoded(tensor: onnx.TensorProto) -> NDArray[Any]:
    """The numbers of a stored tensor, whose claimed shape is not trusted."""
    dims = tuple(tensor.dims)
    lists = tensor.float_data, tensor.int32_data, tensor.int64_data, tensor.double_data
    listed = sum(map(len, (*lists, tensor.uint64_data, tensor.string_data)))
    bytes_held = len(tensor.raw_data) + 8 * listed
    if min(dims, default=0) < 0 or prod(dims) > 8 * bytes_held:
        raise FormatError(
            f"tensor {tensor.name!r} claims shape {dims!r:.200}, but the file does not hold "
            "that many numbers"
        )
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise FormatError(f"tensor {tensor.name!r} is damaged: {error}") from None
