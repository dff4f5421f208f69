"""What gives meaning to the operator functions."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, ClassVar

from ncet_dsl.arrays import Array
from ncet_dsl.errors import GraphError
from ncet_dsl.ir.node import result_shape
from ncet_dsl.ir.operator import Operator
from ncet_dsl.shapes.dims import Shape

if TYPE_CHECKING:
    from ncet_dsl.dsl.builder import Builder
    from ncet_dsl.dsl.ref import Ref


class Interpreter(ABC):
    """Builds a graph, computes values or follows shapes. Every `Ref` belongs to one."""

    precedence: ClassVar[int]
    """An operator runs in its operands' highest interpreter, which adopts lower constants."""

    has_values: ClassVar[bool] = True
    """False where only shapes are followed."""

    @abstractmethod
    def constant(self, value: Array) -> "Ref":
        """A `Ref` for a literal."""

    @abstractmethod
    def apply(self, operator: Operator, operands: Sequence["Ref"], shape: Shape) -> "Ref":
        """The result of an operator whose contract has been checked."""

    @abstractmethod
    def is_constant(self, ref: "Ref") -> bool:
        """Whether `ref` depends on no input."""

    @abstractmethod
    def value_of(self, ref: "Ref") -> Array:
        """The value of a constant."""

    def builder(self) -> "Builder | None":
        """The builder in which a module declares its parameters, if there is one."""
        return None

    def definition(self, ref: "Ref") -> "tuple[Operator, Sequence[Ref]] | None":
        """The operator that gave `ref` and its operands, or None if the value was given."""
        return None

    def key_of(self, ref: "Ref") -> Hashable:
        """Equal for two `Ref`s that stand for one value."""
        return id(ref)

    def result_shape(self, operator: Operator, shapes: Sequence[Shape]) -> Shape:
        """Check the operator's shape contract, and give the shape of its result."""
        return result_shape(operator, shapes)

    def name_of(self, ref: "Ref") -> str:
        """The name of the value in the graph."""
        raise GraphError("only the values of a Builder have names")

    def fix(self, ref: "Ref") -> None:  # noqa: B027
        """Note that a constant's value is baked into the graph, so no other may be loaded."""

    def rename(self, ref: "Ref", name: str) -> None:  # noqa: B027
        """Name the value, if values have names here."""
