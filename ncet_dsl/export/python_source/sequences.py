"""Writing a chain of numbered layers as a `Sequential`."""

from collections.abc import Mapping

from ncet_dsl import layers
from ncet_dsl.export.python_source.names import is_index
from ncet_dsl.export.python_source.scopes import Scope, called_member, is_chain
from ncet_dsl.export.python_source.statements import Statement
from ncet_dsl.export.python_source.syntax import (
    Call,
    Code,
    Expr,
    Member,
    Value,
    call,
    leaves,
    rewritten,
    template,
)

_MOST_SKIPPED = 3
"""The layers, such as dropout, that may leave no node between two others."""
_LAYERS = {f"nd.{name.lower()}": name for name in layers.__all__}
_SAME_ARGUMENTS = ("pool", "flatten", "leakyrelu", "gelu", "elu", "softmax")
"""The layers whose names hold these take the arguments of their function, less the input."""


def as_sequential(scope: Scope, constructors: Mapping[Member, Expr]) -> Expr | None:
    """The `Sequential` that gives the scope's members their names, if there is one."""
    depth, body = len(scope.path), scope.body
    if not scope.members or not is_chain(body):
        return None
    steps: list[Expr] = []
    called = []
    for statement in body.statements:
        if (member := called_member(statement)) is None:
            if statement.variable or any(isinstance(k, Member) for k in leaves(statement.expr)):
                return None
            steps.append(_stateless_step(statement))
            continue
        if len(member.path) != depth + 1 or not is_index(member.path[-1]):
            return None
        skipped = int(member.path[-1]) - len(steps)
        if not 0 <= skipped <= _MOST_SKIPPED or len(list(leaves(statement.expr))) != 2:
            return None
        steps += [*[call("Identity")] * skipped, constructors[member]]
        called.append(member)
    return call("Sequential", *steps) if {*called} == scope.members.keys() else None


def _stateless_step(statement: Statement) -> Expr:
    expr = statement.expr
    if isinstance(expr, Call) and isinstance(function := expr.parts[0], Code):
        x, *rest = expr.parts[1:]
        layer = _LAYERS.get(function.text.replace("_", ""), "")
        is_plain = isinstance(x, Value) and not any(
            isinstance(k, Value) for r in rest for k in leaves(r)
        )
        if is_plain and any(word in layer.lower() for word in _SAME_ARGUMENTS):
            return call(layer, *rest)
        if is_plain and not rest:
            return function
    return template(
        "lambda x: {}", rewritten(expr, lambda k: Code("x") if isinstance(k, Value) else k)
    )
