"""The values and nodes of an ONNX graph while it is converted.

A model is converted for a batch of one. A `Value` has the shape that the file gives it then, and
its `Ref` may lack leading axes of size 1. Broadcasting and axes counted from the end do not
notice these, so the batch axis drops out without a reshape.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import ncet_dsl as nd
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, NCETError, UnsupportedOperatorError
from ncet_dsl.shapes.dims import Shape
from ncet_import.onnx_reader.model.simplification import STANDARD_DOMAINS
from ncet_import.onnx_reader.model.tensors import dtype_of


class BlockedError(NCETError):
    """An operand has no form, because of an earlier failure that is reported instead."""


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
    origin: "OnnxNode | None" = field(default=None, repr=False)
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

    def reshaped(self, shape: Shape) -> Ref:
        """The same elements in `shape`."""
        return reshaped(self.ref, shape)

    def with_axes(self, count: int) -> Ref:
        """The value with at least its last `count` axes."""
        return self.ref if self.ref.ndim >= count else self.reshaped(self.shape[-count:])

    def squeezed(self, count: int) -> Ref:
        """The value with its last `count` axes, and no needless axis before them."""
        return self.reshaped(without_leading_ones(self.shape, count))

    def made_by(self, *op_types: str) -> "OnnxNode | None":
        """The node that computed the value, if it is of one of these types and stands alone."""
        origin = self.origin
        return origin if origin and origin.op_type in op_types and not origin.is_replaced else None


@dataclass(eq=False)
class OnnxNode:
    """A node of the file with its operands.

    Attributes:
        inputs: The operands, with None for one that is left out.
        read: The attributes that were asked for. A node with any other is refused.
        problem: Why the node could not be converted.
        frozen: The parameters whose present numbers are written into its result.
        is_replaced: Whether `inputs` are those of a group of nodes that it ends.
    """

    node: onnx.NodeProto
    inputs: Sequence[Value | None]
    read: set[str] = field(default_factory=set)
    problem: NCETError | None = None
    frozen: set[str] = field(default_factory=set)
    is_replaced: bool = False

    @property
    def op_type(self) -> str:
        domain, name = self.node.domain, self.node.op_type
        return name if domain in STANDARD_DOMAINS else f"{domain}::{name}"

    @property
    def operands(self) -> list[Value]:
        """The operands that are present."""
        return [value for value in self.inputs if value is not None]

    @property
    def x(self) -> Value:
        """The first operand."""
        return self.operand(0)

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def operand(self, position: int) -> Value:
        if (value := self.optional(position)) is None:
            raise FormatError(f"operand {position} is missing")
        return value

    def constant(self, position: int, role: str) -> NDArray[Any] | None:
        """The numbers of an operand that may not depend on an input, or None if it is absent."""
        value = self.optional(position)
        if value is None:
            return None
        if value.is_variable:
            if value.origin is not None and value.origin.problem is not None:
                raise BlockedError
            raise UnsupportedOperatorError(
                f"it is not implemented for {role} computed from an input. Make that a constant."
            )
        self.freeze(value)
        return value.array

    def freeze(self, *values: Value) -> None:
        """Note that these constants are used as numbers, so that their parameters cannot change."""
        seen: set[Value] = set()
        pending = list(values)
        while pending:
            if (value := pending.pop()).is_weight and value not in seen:
                seen.add(value)
                if value.origin is None:
                    self.frozen.add(value.parameter)
                else:
                    pending.extend(value.origin.operands)

    def replace(self, inputs: Sequence[Value]) -> None:
        """Stand for all the nodes since `inputs`, whose own problems are then not reported."""
        self.inputs, self.problem, self.is_replaced = inputs, None, True

    def attribute(self, name: str, default: Any = None) -> Any:
        """The value of an attribute, which the caller must honour."""
        self.read.add(name)
        for attribute in self.node.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default

    def choice(self, name: str, *honoured: Any) -> Any:
        """An attribute that must have one of these values, the first being its default."""
        value = self.attribute(name, honoured[0])
        if value not in honoured:
            raise UnsupportedOperatorError(
                f"{name}={value!r:.80} is not implemented, only {', '.join(map(repr, honoured))}."
            )
        return value

    def ignore(self, *names: str) -> None:
        """Allow attributes that have no effect on the function over the real numbers."""
        self.read.update(names)

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """A number or list that is an attribute in early opsets and an operand in later ones."""
        array = self.constant(position, name)
        return self.attribute(name, default) if array is None else array.tolist()


def without_leading_ones(shape: Shape, count: int) -> Shape:
    """`shape` without leading axes of size 1, but with its last `count` axes."""
    while len(shape) > count and shape[0] == 1:
        shape = shape[1:]
    return shape


def value_of(ref: Ref, rank: int, element: int) -> Value:
    """The value of `rank` axes that `ref` holds."""
    shape = (1,) * (rank - ref.ndim) + tuple(ref.shape)
    constant = ref.is_constant
    return Value(shape, element, lambda: ref, is_weight=constant, is_variable=not constant)


def literal(builder: Builder, array: NDArray[Any]) -> Value:
    """A constant that is neither trained nor loaded."""
    element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return Value(array.shape, element, lambda: builder.const(array.astype(np.float64)), array)
