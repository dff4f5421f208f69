"""One value of a graph, and the contract that its operands must meet."""

from collections.abc import Sequence
from dataclasses import dataclass

from ncet_dsl.errors import GraphError, ShapeError, UnsupportedOperatorError
from ncet_dsl.ir.operator import Operator
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape
from ncet_dsl.source import SourceLine


@dataclass(frozen=True, slots=True)
class Node:
    """A named value: `operator` applied to the values that `operands` names.

    Attributes:
        name: Unique in its graph.
        operator: The operator, with its attributes.
        operands: Names of earlier nodes, in argument order.
        shape: The per-sample shape.
        scope: The dotted path of the scopes or modules that it was written in.
        source: The user's line that wrote it.
    """

    name: str
    operator: Operator
    operands: tuple[str, ...]
    shape: Shape
    scope: str = ""
    source: SourceLine | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "operands", tuple(self.operands))
        object.__setattr__(self, "shape", tuple(self.shape))


def shape_problem(kind: str, shapes: Sequence[Shape], reason: object) -> str:
    """The wording of every shape error: the operator, its operands' shapes and the reason."""
    return f"{kind} of {' and '.join(map(str, shapes))}: {reason}"


def result_shape(operator: Operator, shapes: Sequence[Shape]) -> Shape:
    """Check the shape contract of `operator`, and give the shape of its result."""
    fewest, most = operator.arity
    if len(shapes) < fewest or (most is not None and len(shapes) > most):
        raise GraphError(f"{operator.kind} cannot take {len(shapes)} operands")
    try:
        return check_shape(operator.shape(*shapes))
    except ShapeError as error:
        raise ShapeError(shape_problem(operator.kind, shapes, error)) from None


def check_constant_operands(operator: Operator, is_constant: Sequence[bool]) -> None:
    """Refuse an input-dependent operand where the operator needs a constant."""
    for position, role in operator.constant_operands:
        if position < len(is_constant) and not is_constant[position]:
            raise UnsupportedOperatorError(
                f"{operator.kind} is not implemented for a {role} that depends on an input. "
                "Make it a parameter, or write the formula with + - * /."
            )
