"""The hooks on the library's own functions, methods and layers."""

from collections.abc import Callable
from typing import Any, TypeAlias

from mypy.plugin import AttributeContext, FunctionContext, MethodContext
from mypy.types import Instance, TupleType, Type, UnionType, get_proper_type

from ncet_dsl.mypy_plugin import carriers
from ncet_dsl.mypy_plugin.patterns import ANY_SHAPE
from ncet_dsl.mypy_plugin.site import Site
from ncet_dsl.mypy_plugin.values import Operand, Undecidable, arguments, receivers, value_in

BUILDER_METHODS = ("input", "param", "const", "ensure_node")

_Call: TypeAlias = tuple[str, list[Any], dict[str, Any]]


def function_call(fullname: str, ctx: FunctionContext) -> Type:
    """An operator function, or the built-in `abs`."""
    return _result(ctx, ctx.default_return_type, lambda site: (fullname, *arguments(site, ctx)))


def ref_method_call(name: str, ctx: MethodContext) -> Type:
    """An arithmetic operator or an index."""
    if name == "named":
        return ctx.default_return_type
    return _method_call(f"{carriers.REF}.{name}", ctx)


def layer_call(ctx: MethodContext) -> Type:
    """A layer, applied to a `Ref`."""
    return _method_call(f"{carriers.LAYER}.__call__", ctx)


def transposed(ctx: AttributeContext) -> Type:
    """`x.T`."""
    target = f"{carriers.REF}.T.fget"
    return _result(ctx, ctx.default_attr_type, lambda site: (target, [_self(site, ctx.type)], {}))


def builder_call(name: str, ctx: MethodContext) -> Type:
    """A declaration. Of an input or a parameter, only the shape is looked at."""
    ignored = ("name", "value", "trainable") if name in ("input", "param") else ()
    target = f"ncet_dsl.mypy_plugin.dry_run.{'declared' if ignored else 'constant'}"

    def call(site: Site) -> _Call:
        by_position, by_name = arguments(site, ctx, ignored)
        return target, [*by_position, *by_name.values()], {}

    return _result(ctx, ctx.default_return_type, call)


def layer_construction(name: str, ctx: FunctionContext) -> Type:
    """Note a layer's constructor call in its type, so that the layer can be made when applied."""
    site, layer = Site(ctx), get_proper_type(ctx.default_return_type)
    if not isinstance(layer, Instance):
        return layer
    try:
        by_position, by_name = arguments(site, ctx, ignored=("name",))
    except Undecidable:
        return site.carrying(layer, "...")
    listed = [*map(repr, by_position), *(f"{key}={value!r}" for key, value in by_name.items())]
    return site.carrying(layer, f"{name}({', '.join(listed)})")


def _method_call(target: str, ctx: MethodContext) -> Type:
    def call(site: Site) -> _Call:
        receiver = _self(site, ctx.type)
        by_position, by_name = arguments(site, ctx)
        return target, [receiver, *by_position], by_name

    return _result(ctx, ctx.default_return_type, call)


def _self(site: Site, typ: Type) -> Any:
    # mypy calls the hook for each member of a union, and all but one may be ruled out at run time.
    for receiver in receivers(site.context):
        found = site.type_of(receiver)
        if isinstance(found, UnionType) and carriers.patterns_in(found):
            raise Undecidable
    return value_in(site, typ)


def _result(
    ctx: FunctionContext | MethodContext | AttributeContext,
    default: Type,
    call: Callable[[Site], _Call],
) -> Type:
    """The type of a call's result, from a dry run of it."""
    declared = get_proper_type(default)
    is_tuple = isinstance(declared, Instance) and declared.type.fullname == "builtins.tuple"
    if not carriers.is_ref(declared) and not is_tuple:
        return default
    site = Site(ctx)
    unknown = default if is_tuple else site.ref_type(ANY_SHAPE)
    try:
        target, by_position, by_name = call(site)
    except Undecidable:
        return unknown

    from ncet_dsl.mypy_plugin import dry_run  # NumPy and the DSL load only once they are needed

    match dry_run.outcome(target, by_position, by_name):
        case dry_run.Mismatch(message, shapes):
            site.report(message, shapes)
        case Operand(shape):
            return site.ref_type(shape)
        case tuple(parts) if isinstance(declared, Instance):
            fallback = declared.copy_modified(args=[site.ref_type(ANY_SHAPE)])
            return TupleType([site.ref_type(part.shape) for part in parts], fallback)
    return unknown
