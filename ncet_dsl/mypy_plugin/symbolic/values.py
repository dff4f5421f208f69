"""What stands for a `Ref`, for an array, and for a value of which nothing is known."""

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Self, cast

from ncet_dsl.arrays import Array
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ir.operator import Operator
from ncet_dsl.mypy_plugin.symbolic.patterns import ANY_SHAPE, Axes, StaticShape
from ncet_dsl.mypy_plugin.symbolic.sizes import Symbol, Unknown
from ncet_dsl.shapes.dims import Shape

UNKNOWN_TEXT = "\N{REPLACEMENT CHARACTER}"
"""Stands for the unknown part of a string."""

BUILDER: ContextVar[Builder] = ContextVar("BUILDER")
"""Where layers declare their parameters."""


@dataclass(frozen=True, eq=False)
class Site:
    """An expression or a statement of the user's, with the start of its code.

    Attributes:
        is_arithmetic: Whether it is like `x + y`, which is often right for some sizes only.
        is_conditional: Whether it stands in a branch of an `if`.
        is_heading: Whether it is the first line of a function or a class, and `code` the name.
    """

    module: str
    line: int
    column: int
    end_line: int
    end_column: int
    code: str
    is_arithmetic: bool = False
    is_conditional: bool = False
    is_heading: bool = False


class Origin(NamedTuple):
    """Where something became unknown, and why."""

    site: Site
    reason: str


class Undecidable(Exception):
    """Too little is known to work out a shape."""


class UnknownRank(Undecidable):
    """A rule has asked for the axes of a `Ref` that may have any number of them."""


class Opaque:
    """A value of which nothing is known, such as the result of a function that is not followed."""

    def __init__(self, origin: Origin | None = None) -> None:
        self.origin = origin

    def __call__(self, *args: object, **kwargs: object) -> "Opaque":
        return self

    def __bool__(self) -> NoReturn:
        raise Undecidable

    def __eq__(self, other: object) -> NoReturn:
        raise Undecidable

    __hash__ = object.__hash__


@dataclass(frozen=True, eq=False)
class ArrayShape:
    """An array. `kind` is NumPy's "f", "i" or "b", or "t" for a tensor or a sparse matrix."""

    shape: StaticShape
    kind: str = "f"

    def __bool__(self) -> NoReturn:
        raise Undecidable


class _ShapesOnly(Interpreter):
    precedence = 1
    has_values = False

    def constant(self, value: Array) -> Ref:
        return Ref(self, None, value.shape)

    def apply(self, operator: Operator, operands: Sequence[Ref], shape: Shape) -> Ref:
        return Ref(self, None, shape)

    def is_constant(self, ref: Ref) -> bool:
        return True  # what needs a constant is for the builder to say

    def value_of(self, ref: Ref) -> Array:
        raise Undecidable

    def builder(self) -> Builder:
        return BUILDER.get()

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of a layer keeps to the one interpreter


_SHAPES_ONLY = _ShapesOnly()


class PartlyKnown(Ref):
    """A `Ref` with an unknown size, or with a run of axes such as `*batch`."""

    def __init__(self, pattern: StaticShape, origin: Origin | None) -> None:
        self._interpreter, self._handle = _SHAPES_ONLY, None
        self.pattern, self.origin = pattern, origin

    @property
    def _shape(self) -> Shape:  # type: ignore[override]
        if has_axes(self.pattern):
            raise UnknownRank
        return cast(Shape, self.pattern)


def shaped(shape: StaticShape, origin: Origin | None = None) -> Ref:
    """A `Ref` of `shape`. `origin` says why, if a part of that is unknown."""
    if has_axes(shape) or not is_known(shape):
        return PartlyKnown(shape, origin)
    return Ref(_SHAPES_ONLY, None, cast(Shape, shape))


def shape_of(value: object) -> StaticShape:
    """The shape of a `Ref` or an array. That of anything else is `ANY_SHAPE`."""
    if isinstance(value, PartlyKnown):
        return value.pattern
    return value.shape if isinstance(value, Ref | ArrayShape) else ANY_SHAPE


def has_axes(shape: StaticShape) -> bool:
    """Whether `shape` has a run of axes, and so no definite rank."""
    return any(isinstance(size, Axes) for size in shape)


def is_known(shape: StaticShape) -> bool:
    """Whether each size and each run of axes has a number or a name."""
    return not any(
        isinstance(size, Unknown) or (isinstance(size, Axes) and not size.name) for size in shape
    )


def is_number(value: object) -> bool:
    """Whether `value` is a number, known or not."""
    return isinstance(value, int | float | Symbol)


def is_opaque(value: object) -> bool:
    """Whether `value` is unknown, or a string with an unknown part."""
    return isinstance(value, Opaque) or (isinstance(value, str) and UNKNOWN_TEXT in value)


def leaves(value: object) -> Iterator[Any]:
    """Each value within nested lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: Any, change: Any) -> Any:
    """`value` with each value within its plain lists, tuples and dicts changed."""
    if type(value) in (list, tuple):
        return type(value)(map_leaves(item, change) for item in value)
    if type(value) is dict:
        return {key: map_leaves(item, change) for key, item in value.items()}
    return change(value)


def origin_of(value: object) -> Origin | None:
    """Why `value`, or the first value within it that has a reason, is unknown."""
    unknowns = (leaf for leaf in leaves(value) if isinstance(leaf, Opaque | PartlyKnown))
    return next((leaf.origin for leaf in unknowns if leaf.origin), None)
