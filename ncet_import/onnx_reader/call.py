"""One node with its operands, and the tables of what converts it."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import onnx
from numpy.typing import NDArray

from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError, NCETError, UnsupportedOperatorError
from ncet_dsl.shapes.dims import Shape
from ncet_import.compositions import reshaped
from ncet_import.onnx_reader.interface import Interface
from ncet_import.onnx_reader.limits import check_size
from ncet_import.onnx_reader.structure import STANDARD_DOMAINS
from ncet_import.onnx_reader.values import PRECISIONS, BlockedError, Value, computed


@dataclass(eq=False)
class Call:
    """A node being converted.

    Attributes:
        inputs: The operands, with None for one that is left out.
        used: The names of the values that the model reads.
        read: The attributes that were asked for. A node with any other is refused.
        problem: Why the node could not be converted, or why its result is of no use alone.
        frozen: The parameters whose present numbers are written into its result.
        is_replaced: Whether `inputs` are those of a group of nodes that it ends.
    """

    node: onnx.NodeProto
    inputs: Sequence[Value | None]
    builder: Builder
    opset: int
    interface: Interface
    used: Container[str]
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

    def accept(self, *names: str) -> None:
        """Allow attributes that have no effect on the function over the real numbers."""
        self.read.update(names)

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """A number or list that is an attribute in early opsets and an operand in later ones."""
        array = self.constant(position, name)
        return self.attribute(name, default) if array is None else array.tolist()

    def wants(self, position: int) -> bool:
        """Whether the model reads this output."""
        return position < len(self.node.output) and self.node.output[position] in self.used

    def result(self, ref: Ref, rank: int) -> Value:
        """An output of `rank` axes, with the element type of the real operands."""
        reals = (value.element for value in self.operands if value.element in PRECISIONS)
        return computed(ref, rank, next(reals, self.x.element))

    def reshaped(self, ref: Ref, shape: Iterable[int]) -> Value:
        """An output with the elements of `ref` in `shape`."""
        shape = tuple(shape)
        return self.result(reshaped(ref, self.held(shape)), len(shape))

    def held(self, shape: Shape) -> Shape:
        """The shape in which to hold a new value: without its batch axis, if it may have one."""
        check_size(shape, "the result")
        variable = any(value.is_variable for value in self.operands)
        return shape[1:] if variable and self.interface.is_batched and shape[:1] == (1,) else shape


def from_end(axis: int, rank: int) -> int:
    """An axis as a negative number, which leading axes do not affect."""
    if not -rank <= axis < rank:
        raise FormatError(f"there is no axis {axis} among {rank}")
    return axis % rank - rank


Result: TypeAlias = Value | Ref | Sequence[Value | Ref]
"""The outputs of a node. A bare `Ref` has the rank and element type of the first operand."""
Converter = TypeVar("Converter", bound=Callable[[Call], Result])
Pattern = TypeVar("Pattern", bound=Callable[[Call], Value | None])

CONVERTERS: dict[str, Callable[[Call], Result]] = {}
PATTERNS: dict[str, list[Callable[[Call], Value | None]]] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    """Register the converter of these operators."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def ends_pattern(*op_types: str) -> Callable[[Pattern], Pattern]:
    """Register a function that converts several nodes as one, or gives None."""

    def register(pattern: Pattern) -> Pattern:
        for op_type in op_types:
            PATTERNS.setdefault(op_type, []).append(pattern)
        return pattern

    return register
