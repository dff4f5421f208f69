"""Calls after which a shape in a type can no longer be trusted."""

from mypy import nodes
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import Instance, Type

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
        variable = _variable(site, receiver)
        if variable is not None and variable.is_inferred and variable.type is not None:
            variable.type = site.forget(variable.type)  # for zip, enumerate and their like
    return site.forget(ctx.default_return_type)


def higher_order_call(ctx: FunctionContext | MethodContext) -> Type:
    """`reduce` and its like promise the type that they were given, but not its shape."""
    result = ctx.default_return_type
    return Site(ctx).forget(result) if patterns_in(result) else result


def _variable(site: Site, expression: nodes.Expression) -> nodes.Var | None:
    node = expression.node if isinstance(expression, nodes.RefExpr) else None
    if node is None and isinstance(expression, nodes.MemberExpr):
        holder = site.type_of(expression.expr)
        symbol = holder.type.get(expression.name) if isinstance(holder, Instance) else None
        node = symbol.node if symbol else None
    return node if isinstance(node, nodes.Var) else None
