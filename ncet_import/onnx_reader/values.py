"""The values of an ONNX graph while it is converted.

A model is converted for a batch of one. A `Value` has the shape that the file gives it then, and
its `Ref` may lack leading axes of size 1. Broadcasting and axes counted from the end do not
notice these, so the batch axis drops out without a reshape.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import NDArray

import ncet_dsl as nd
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, NCETError
from ncet_dsl.shapes.dims import Shape
from ncet_import.compositions import reshaped

if TYPE_CHECKING:
    from ncet_import.onnx_reader.call import Call

_TYPES = onnx.TensorProto
PRECISIONS: dict[int, str] = {
    _TYPES.BFLOAT16: "bfloat16",
    _TYPES.FLOAT16: "float16",
    _TYPES.FLOAT: "float32",
    _TYPES.DOUBLE: "float64",
}
"""The element types that stand for real numbers, from the coarsest to the finest."""


class BlockedError(NCETError):
    """An operand has no form, because of an earlier offender that is reported instead."""


def _blocked() -> Ref:
    raise BlockedError


@dataclass(eq=False)
class Value:
    """A tensor of the file.

    Attributes:
        shape: Its shape in a batch of one.
        element: Its ONNX element type, or 0 if neither that nor the shape is known.
        make: Makes its `Ref`, which is put off because many constants never need one.
        stored: Its numbers, if it is stored in the file or was folded.
        is_weight: Whether it is computed from parameters alone.
        is_variable: Whether it depends on an input.
        jumps: Whether it is an elementwise formula with a comparison in it.
        origin: The node that computed it.
        parameter: Its name, if it is a weight that the file stores.
    """

    shape: Shape = ()
    element: int = 0
    make: Callable[[], Ref] = _blocked
    stored: NDArray[Any] | None = None
    is_weight: bool = False
    is_variable: bool = False
    jumps: bool = False
    origin: "Call | None" = field(default=None, repr=False)
    parameter: str = ""

    @cached_property
    def ref(self) -> Ref:
        return self.make()

    @property
    def is_real(self) -> bool:
        """Whether it has a `Ref`, or can have one."""
        return self.make is not _blocked

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def array(self) -> NDArray[Any]:
        """The numbers of a constant, in its own type."""
        if self.stored is not None:
            return self.stored
        return np.asarray(nd.get_const(self.ref)).reshape(self.shape).astype(dtype_of(self.element))

    def scalar(self) -> float | None:
        """The number that a constant holds everywhere, or None."""
        if self.is_variable or not self.element or not self.size:
            return None
        first = self.array.flat[0]
        return float(first) if (self.array == first).all() else None

    def shaped(self, shape: Shape) -> Ref:
        """The same elements in `shape`."""
        return reshaped(self.ref, shape)

    def last(self, count: int) -> Ref:
        """The value with at least its last `count` axes."""
        return self.ref if self.ref.ndim >= count else self.shaped(self.shape[-count:])

    def tight(self, count: int) -> Ref:
        """The value with its last `count` axes, and no needless axis before them."""
        return self.shaped(without_leading_ones(self.shape, count))

    def made_by(self, *op_types: str) -> "Call | None":
        """The node that computed the value, if it is of one of these types and stands alone."""
        origin = self.origin
        return origin if origin and origin.op_type in op_types and not origin.is_replaced else None


def without_leading_ones(shape: Shape, count: int) -> Shape:
    """`shape` without leading axes of size 1, but with its last `count` axes."""
    while len(shape) > count and shape[0] == 1:
        shape = shape[1:]
    return shape


def computed(ref: Ref, rank: int, element: int) -> Value:
    """The value of `rank` axes that `ref` holds."""
    shape = (1,) * (rank - ref.ndim) + tuple(ref.shape)
    constant = ref.is_constant
    return Value(shape, element, lambda: ref, is_weight=constant, is_variable=not constant)


def literal(builder: Builder, array: NDArray[Any]) -> Value:
    """A constant that is neither trained nor loaded."""
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return Value(array.shape, element, lambda: builder.const(array.astype(np.float64)), array)


def dtype_of(element: int) -> np.dtype[Any]:
    """The NumPy type of an ONNX element type."""
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))


def decoded(tensor: onnx.TensorProto) -> NDArray[Any]:
    """The numbers of a stored tensor, whose claimed shape is not trusted."""
    dims = tuple(tensor.dims)
    lists = tensor.float_data, tensor.int32_data, tensor.int64_data, tensor.double_data
    bytes_held = len(tensor.raw_data) + 8 * sum(map(len, (*lists, tensor.uint64_data)))
    if min(dims, default=0) < 0 or prod(dims) > 8 * bytes_held:
        raise FormatError(
            f"tensor {tensor.name!r} claims shape {dims!r:.200}, but the file does not hold "
            "that many numbers"
        )
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise FormatError(f"tensor {tensor.name!r} is damaged: {error}") from None
