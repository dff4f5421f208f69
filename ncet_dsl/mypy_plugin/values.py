"""What mypy knows of a call's arguments, as Python values."""

from collections.abc import Collection
from dataclasses import dataclass
from math import prod
from typing import Any

from mypy import nodes
from mypy.nodes import Context, Expression
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import Instance, LiteralType, NoneType, TupleType, Type, UnionType, get_proper_type

from ncet_dsl.mypy_plugin import carriers, variables
from ncet_dsl.mypy_plugin.patterns import ANY_SHAPE, ARITHMETIC, Axes, StaticShape
from ncet_dsl.mypy_plugin.site import Site
from ncet_dsl.mypy_plugin.sizes import UNKNOWN, Symbol

_MAX_EXPONENT = 64


class Undecidable(Exception):
    """Too little is known to work out a shape."""


@dataclass(frozen=True)
class Operand:
    """A `Ref` argument."""

    shape: StaticShape


@dataclass(frozen=True)
class Recipe:
    """A layer or an operator function, as the expression that makes it."""

    text: str

    def __repr__(self) -> str:
        return self.text


# For the arguments that never change the result's shape, where nothing is known of them.
_STAND_INS = {"bias": None} | dict.fromkeys(("running_mean", "running_var"), Operand((UNKNOWN,)))


def receivers(context: Context) -> list[Expression]:
    """The expressions of which one is the `self` of the method call at `context`."""
    match context:
        case nodes.OpExpr():
            return [context.left, context.right]
        case nodes.OperatorAssignmentStmt():
            return [context.lvalue]
        case nodes.IndexExpr():
            return [context.base]
        case nodes.UnaryExpr() | nodes.MemberExpr():
            return [context.expr]
        case nodes.CallExpr(callee=nodes.MemberExpr() as method):
            return [method, method.expr]
        case nodes.CallExpr():
            return [context.callee]
    return []


def arguments(
    site: Site, ctx: FunctionContext | MethodContext, ignored: Collection[str] = ()
) -> tuple[list[Any], dict[str, Any]]:
    """The positional and the named arguments, without those for the `ignored` parameters."""
    by_position, by_name = [], {}
    for formal, *actuals in zip(
        ctx.callee_arg_names, ctx.args, ctx.arg_types, ctx.arg_kinds, ctx.arg_names, strict=True
    ):
        for expression, typ, kind, name in zip(*actuals, strict=True):
            if formal in ignored:
                continue
            if kind.is_star():
                raise Undecidable
            try:
                value = value_of(site, expression, typ)
            except Undecidable:
                if formal not in _STAND_INS:
                    raise
                value = _STAND_INS[formal]
            if name is None:
                by_position.append(value)
            else:
                by_name[name] = value
    return by_position, by_name


def value_of(site: Site, expression: Expression, typ: Type | None = None) -> Any:
    """The value of an expression, with `UNKNOWN` for each integer that is not known."""
    match expression:
        case nodes.IntExpr() | nodes.FloatExpr() | nodes.StrExpr():
            return expression.value
        case nodes.EllipsisExpr():
            return ...
        case nodes.TupleExpr():
            return tuple(_items(site, expression.items))
        case nodes.ListExpr():
            return _items(site, expression.items)
        case nodes.SliceExpr():
            parts = (expression.begin_index, expression.end_index, expression.stride)
            return slice(*(part and value_of(site, part) for part in parts))
        case nodes.RefExpr(node=nodes.Var(is_final=True, final_value=int() | float() as value)):
            return value
        case nodes.RefExpr() if expression.fullname.startswith(carriers.FUNCTIONS):
            return Recipe(expression.name)  # type: ignore[attr-defined]
    try:
        return _computed(site, expression)
    except (Undecidable, ArithmeticError, IndexError, TypeError):
        return value_in(site, typ or site.type_of(expression))


def value_in(site: Site, typ: Type | None) -> Any:
    """The value of anything of type `typ`."""
    typ = get_proper_type(typ)
    if carriers.is_ref(typ) and (shape := site.shape_of(typ)) != ANY_SHAPE:
        return Operand(shape)
    if not carriers.is_ref(typ) and (carried := carriers.carried_by(typ)):
        return Recipe(carried.text)
    match typ:
        case NoneType():
            return None
        case LiteralType() if not typ.is_enum_literal():
            return typ.value
        case Instance(last_known_value=LiteralType() as literal):
            return value_in(site, literal)
        case Instance() if typ.type.has_base("builtins.int"):
            return UNKNOWN
        case Instance() if typ.type.has_base("builtins.float"):
            return 1.0  # no shape depends on a float
        case TupleType():
            return tuple(value_in(site, item) for item in typ.items)
        case UnionType() if all(_is_size(value_in(site, item)) for item in typ.items):
            return UNKNOWN
    raise Undecidable


def _items(site: Site, expressions: list[Expression]) -> list[Any]:
    items: list[Any] = []
    for expression in expressions:
        if not isinstance(expression, nodes.StarExpr):
            items.append(value_of(site, expression))
        elif isinstance(spread := value_of(site, expression.expr), tuple | list):
            items += spread
        else:
            raise Undecidable
    return items


def _computed(site: Site, expression: Expression) -> Any:
    """Arithmetic on sizes, and the sizes in `x.shape`, of which types say nothing."""
    match expression:
        case nodes.UnaryExpr(op="-"):
            return -value_of(site, expression.expr)
        case nodes.OpExpr() if expression.op in ARITHMETIC:
            sides = value_of(site, expression.left), value_of(site, expression.right)
            if all(map(_is_size, sides)) or all(isinstance(side, tuple) for side in sides):
                return ARITHMETIC[expression.op](*sides)
        case nodes.MemberExpr(name="shape"):
            shape = site.shape_of(site.type_of(expression.expr))
            if not any(isinstance(size, Axes) for size in shape):
                return shape
        case nodes.OpExpr(op="**"):
            base, exponent = value_of(site, expression.left), value_of(site, expression.right)
            if _is_size(base) and isinstance(exponent, int) and 0 <= exponent <= _MAX_EXPONENT:
                return prod([base] * exponent)
        case nodes.CallExpr(callee=nodes.RefExpr(fullname="math.prod"), args=[factors]):
            if all(map(_is_size, sizes := value_of(site, factors))):
                return prod(sizes)
        case nodes.NameExpr(node=nodes.Var() as variable) if not carriers.is_ref(variable.type):
            return _held(site, expression, variable)
        case nodes.IndexExpr():
            if isinstance(items := value_of(site, expression.base), tuple):
                return items[value_of(site, expression.index)]
    raise Undecidable


def _held(site: Site, use: nodes.NameExpr, variable: nodes.Var) -> Any:
    """The value of a `Final` constant, or of a variable that its own scope assigns just once."""
    tree = site.checker.tree
    scope = tree if variable.is_final else site.function or tree
    is_foreign = use.kind == nodes.GDEF and scope is not tree  # any module may set a global
    if not is_foreign and (assigned := variables.only_value(scope, use)):
        found = value_of(site, assigned)
        if _is_frozen(found) or (isinstance(found, list) and variables.is_used_once(scope, use)):
            return found
    raise Undecidable


def _is_frozen(value: object) -> bool:
    return all(map(_is_frozen, value)) if isinstance(value, tuple) else not isinstance(value, list)


def _is_size(value: object) -> bool:
    return isinstance(value, int | Symbol)
