"""How a shape travels in a mypy type: as `Ref[Dims[Literal['c h w']]]`.

A name means something only in the function whose parameters bind it, so the literal also notes
that function, where `reveal_type` does not show it. A layer's type carries its constructor call.
"""

from collections.abc import Callable
from typing import NamedTuple

from mypy.nodes import FuncDef, TypeInfo
from mypy.types import (
    ExtraAttrs,
    Instance,
    LiteralType,
    TupleType,
    Type,
    TypeAliasType,
    UnionType,
    get_proper_type,
)

REF = "ncet_dsl.dsl.ref.Ref"
BUILDER = "ncet_dsl.dsl.builder.Builder"
FUNCTIONS = "ncet_dsl.dsl.functions."
LAYERS = "ncet_dsl.layers"
LAYER = f"{LAYERS}.base.Layer"
DIMS = "ncet_dsl.shapes.static.Dims"
CHECKS = "ncet_dsl.shapes.static.Checks"


class Carried(NamedTuple):
    """The string in a type, and the function whose names it uses."""

    text: str
    owner: str = ""


def owner_key(module: str, function: FuncDef | None) -> str:
    """What identifies a function as the owner of names."""
    return f"{module}:{function.fullname}" if function else ""


def carrying(carrier: Instance, carried: Carried, dims: TypeInfo, string: Instance) -> Instance:
    """`carrier` with `carried` as its type argument."""
    fallback = Instance(string.type, [])
    if carried.owner and any(map(str.isalpha, carried.text)):
        fallback.extra_attrs = ExtraAttrs({}, {carried.owner})
    return carrier.copy_modified(args=[Instance(dims, [LiteralType(carried.text, fallback)])])


def carried_by(typ: Type | None) -> Carried | None:
    """What a `Ref` or a layer carries, if it is one and carries one definite thing."""
    carrier = get_proper_type(typ)
    if not isinstance(carrier, Instance) or len(carrier.args) != 1:
        return None
    dims = get_proper_type(carrier.args[0])
    if not isinstance(dims, Instance) or dims.type.fullname != DIMS:
        return None
    literal = get_proper_type(dims.args[0])
    if not isinstance(literal, LiteralType):
        return None
    notes = literal.fallback.extra_attrs
    return Carried(str(literal.value), min(notes.immutable) if notes else "")


def is_ref(typ: Type | None) -> bool:
    """Whether `typ` is `Ref`, of any shape."""
    proper = get_proper_type(typ)
    return isinstance(proper, Instance) and proper.type.fullname == REF


def map_carriers(typ: Type, change: Callable[[Instance, Carried], Type]) -> Type:
    """`typ` with each carrier in it changed, also within tuples, unions and containers."""
    if isinstance(typ, TypeAliasType) and typ.is_recursive:
        return typ
    proper = get_proper_type(typ)
    if isinstance(proper, Instance) and proper.args:
        if carried := carried_by(proper):
            return change(proper, carried)
        return proper.copy_modified(args=[map_carriers(arg, change) for arg in proper.args])
    if isinstance(proper, TupleType):
        return proper.copy_modified(items=[map_carriers(item, change) for item in proper.items])
    if isinstance(proper, UnionType):
        return UnionType([map_carriers(item, change) for item in proper.items])
    return typ


def patterns_in(typ: Type) -> list[str]:
    """Everything that is carried anywhere in `typ`."""
    found: list[str] = []

    def note(carrier: Instance, carried: Carried) -> Type:
        found.append(carried.text)
        return carrier

    map_carriers(typ, note)
    return found
