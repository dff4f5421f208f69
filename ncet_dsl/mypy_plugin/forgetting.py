"""Calls after which a shape in a type can no longer be trusted."""

from mypy.plugin import FunctionContext, MethodContext
from mypy.types import Type

from ncet_dsl.mypy_plugin.carriers import patterns_in
from ncet_dsl.mypy_plugin.site import Site
from ncet_dsl.mypy_plugin.values import receivers

CONTAINERS = frozenset(
    {f"builtins.{name}" for name in ("list", "dict", "set")}
    | {f"collections.{name}" for name in ("deque", "defaultdict", "OrderedDict")}
)


def container_call(ctx: MethodContext) -> Type:
    """A container that was made with one shape may be given others."""
    if not patterns_in(ctx.type):
        return ctx.default_return_type
    site = Site(ctx)
    for receiver in receivers(ctx.context):
        variable = site.variable(receiver)
        if variable is not None and variable.is_inferred and variable.type is not None:
            variable.type = site.forget(variable.type)  # for zip, enumerate and their like
    return site.forget(ctx.default_return_type)


def higher_order_call(ctx: FunctionContext | MethodContext) -> Type:
    """`reduce` and its like promise the type that they were given, but not its shape."""
    result = ctx.default_return_type
    return Site(ctx).forget(result) if patterns_in(result) else result
