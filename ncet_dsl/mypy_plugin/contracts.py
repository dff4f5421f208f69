"""Users' annotations, checked at calls, returns and assignments."""

from collections.abc import Iterator

from mypy.nodes import CallExpr, NameExpr
from mypy.plugin import FunctionContext, MethodContext
from mypy.subtypes import find_member
from mypy.types import (
    CallableType,
    Instance,
    NoneType,
    TupleType,
    Type,
    UnionType,
    get_proper_type,
    has_type_vars,
)

from ncet_dsl.mypy_plugin.carriers import carried_by, is_ref, map_carriers, patterns_in
from ncet_dsl.mypy_plugin.patterns import Bindings
from ncet_dsl.mypy_plugin.site import Site


def call(ctx: FunctionContext | MethodContext) -> Type:
    """Bind the callee's names to the arguments' sizes, and give the result in the caller's."""
    site = Site(ctx)
    signature = _signature(site)
    if signature is None or len(signature.arg_types) != len(ctx.arg_types):
        return site.forget(ctx.default_return_type)
    names = Bindings()
    callee = f' of "{signature.name.partition(" ")[0]}"' if signature.name else ""
    for position, declared in enumerate(signature.arg_types):
        name = signature.arg_names[position]
        what = f'argument "{name}"{callee}' if name else f"argument {position + 1}{callee}"
        for actual, kind in zip(ctx.arg_types[position], ctx.arg_kinds[position], strict=True):
            if not kind.is_star() and not _fits(site, names, declared, actual, what):
                return site.forget(ctx.default_return_type)
    if has_type_vars(signature.ret_type):
        return site.forget(ctx.default_return_type)
    return map_carriers(
        ctx.default_return_type,
        lambda ref, carried: site.ref_type(names.shape(carried.text)) if is_ref(ref) else ref,
    )


def local_call(name: str, ctx: FunctionContext) -> Type:
    """`call`, for a nested function or a callback that turns out to mention shapes."""
    match ctx.context:
        case CallExpr(callee=NameExpr() as callee) if callee.name == name:
            signature = _signature(Site(ctx))
            if signature and any(map(patterns_in, (*signature.arg_types, signature.ret_type))):
                return call(ctx)
    return ctx.default_return_type


def returned(ctx: MethodContext) -> Type:
    """Check a returned value against the function's annotation."""
    site, value = Site(ctx), ctx.arg_types[0][0]
    _fits(site, site.own_names(), site.checker.return_types[-1], value, "the returned value")
    return value


def assigned(ctx: MethodContext) -> Type:
    """Check a value against the annotation of its variable."""
    site, value = Site(ctx), ctx.arg_types[0][0]
    _fits(site, site.own_names(), ctx.arg_types[1][0], value, "the assigned value")
    return value


def _signature(site: Site) -> CallableType | None:
    if not isinstance(site.context, CallExpr):
        return None
    callee = site.type_of(site.context.callee)
    if isinstance(callee, Instance):
        callee = get_proper_type(find_member("__call__", callee, callee, is_operator=True))
    return callee if isinstance(callee, CallableType) else None


def _fits(site: Site, names: Bindings, declared: Type, actual: Type, what: str) -> bool:
    for pattern, typ in _pairs(declared, actual):
        shape = site.shape_of(typ)
        if problem := names.mismatch(pattern, shape):
            message = f'{what} has shape {shape}, but is annotated "{pattern}": {problem}'
            site.report(message, [shape, site.own_names().shape(pattern)])
            return False
    return True


def _pairs(declared: Type, actual: Type) -> Iterator[tuple[str, Type]]:
    """Each annotated pattern with the type that must fit it."""
    declared, actual = get_proper_type(declared), get_proper_type(actual)
    if is_ref(declared) and (carried := carried_by(declared)):
        yield carried.text, actual
    elif isinstance(declared, UnionType):
        options = [t for t in declared.items if not isinstance(get_proper_type(t), NoneType)]
        if len(options) == 1:
            yield from _pairs(options[0], actual)
    elif (
        isinstance(declared, TupleType)
        and isinstance(actual, TupleType)
        and len(declared.items) == len(actual.items)
    ):
        for pair in zip(declared.items, actual.items, strict=True):
            yield from _pairs(*pair)
