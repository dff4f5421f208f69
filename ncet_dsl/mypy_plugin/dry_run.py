"""Running the library's real functions on `Ref`s that have shapes and no values."""

import ast
import inspect
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import ncet_dsl
from ncet_dsl import layers
from ncet_dsl.arrays import Array, ArrayLike
from ncet_dsl.dsl.arguments import sizes_of
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.ir.operator import Operator
from ncet_dsl.mypy_plugin.patterns import Axes, StaticShape
from ncet_dsl.mypy_plugin.sizes import UNKNOWN, Size, Symbol, Unknown, named
from ncet_dsl.mypy_plugin.values import Operand, Recipe, Undecidable
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape


@dataclass(frozen=True)
class Mismatch:
    """A `ShapeError`, and the shapes of the call's operands."""

    message: str
    shapes: list[StaticShape]


Outcome: TypeAlias = Operand | tuple[Operand, ...] | Mismatch | None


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
        return _ShapeBuilder()


class _ShapeBuilder(Builder):
    def param(
        self, name: str, shape: Sequence[int], value: ArrayLike = None, *, trainable: bool = True
    ) -> Ref:
        return declared(shape)


_SHAPES_ONLY = _ShapesOnly()


def declared(shape: Sequence[int]) -> Ref:
    """An input or a parameter."""
    return Ref(_SHAPES_ONLY, None, check_shape(sizes_of(shape, "shape")))


def constant(value: ArrayLike) -> Ref:
    """A literal."""
    return as_ref(value)


def outcome(target: str, by_position: list[Any], by_name: dict[str, Any]) -> Outcome:
    """What calling the function named `target` gives: shapes, a mismatch, or None for unknown.

    A run of axes such as `*batch` is tried as one axis, as none and as two. The call is wrong if
    it fails each time, and its result is known if each one that passes agrees with the first.
    """
    function = pkgutil.resolve_name(target)
    first = _Trial(1)
    found = first.run(function, by_position, by_name)
    if found is None or not first.met_axes:
        return found
    for trial in (_Trial(0), _Trial(2)):
        other = trial.run(function, by_position, by_name)
        if isinstance(other, Mismatch):
            continue
        if isinstance(found, Mismatch):
            return None
        expected = _map(found, trial.as_run)
        if repr(expected) != repr(other):
            return None
    return found


def _map(result: Any, change: Callable[[Any], Any]) -> Any:
    return tuple(map(change, result)) if isinstance(result, tuple) else change(result)


class _Trial:
    """One run, in which each run of axes has `count` of them."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._shapes: list[StaticShape] = []

    @property
    def met_axes(self) -> bool:
        return any(isinstance(size, Axes) for shape in self._shapes for size in shape)

    def run(
        self, function: Callable[..., Any], by_position: list[Any], by_name: dict[str, Any]
    ) -> Outcome:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                call = inspect.signature(function).bind(*by_position, **by_name)
                for name, value in call.arguments.items():
                    is_operand = call.signature.parameters[name].annotation is ArrayLike
                    is_number = is_operand and isinstance(value, Symbol) and name != "key"
                    call.arguments[name] = 0.0 if is_number else self._real(value)
                result = function(*call.args, **call.kwargs)
                return cast(Outcome, _map(result, lambda ref: Operand(self._folded(ref.shape))))
        except ShapeError as error:
            return Mismatch(str(error).partition("\n  at ")[0], self._shapes)
        except Exception:  # a question that the sizes cannot answer, or an error that is not ours
            return None

    def as_run(self, operand: Operand) -> Operand:
        """`operand` with definite axes in the place of its runs of axes."""
        shape: list[Size] = []
        for size in operand.shape:
            shape += self._axes(size) if isinstance(size, Axes) else [size]
        return Operand(tuple(shape))

    def _axes(self, run: Axes) -> list[Symbol]:
        make = named if run.name else Unknown  # two unnamed runs need not be the same
        return [make(repr(run) + "'" * position) for position in range(self._count)]

    def _folded(self, shape: Shape) -> StaticShape:
        if self._count != 1:
            return shape
        runs = {repr(size): size for known in self._shapes for size in known}
        return tuple(runs.get(repr(size), size) for size in shape)

    def _real(self, value: Any) -> Any:
        match value:
            case Operand(shape):
                self._shapes.append(shape)
                return Ref(_SHAPES_ONLY, None, cast(Shape, self.as_run(value).shape))
            case Recipe(text):
                return _made(ast.parse(text, mode="eval").body)
            case tuple() | list():
                return type(value)(map(self._real, value))
        return value


def _made(node: ast.expr) -> Any:
    """The layer, function or number that a part of a recipe stands for."""
    match node:
        case ast.Call(func=ast.Name(id=name)):
            named_arguments = {str(keyword.arg): _made(keyword.value) for keyword in node.keywords}
            return getattr(layers, name)(*map(_made, node.args), **named_arguments)
        case ast.Tuple() | ast.List():
            return tuple(map(_made, node.elts))
        case ast.Name(id=name) if name in dir(ncet_dsl):
            return getattr(ncet_dsl, name)
        case ast.Name() | ast.BinOp():
            return UNKNOWN
    return ast.literal_eval(node)
