"""Where variables are assigned, which tells the steady ones from those that may have changed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mypy import nodes
from mypy.nodes import Expression, FuncDef, Statement, Var
from mypy.server.subexpr import get_subexpressions


class Binding(NamedTuple):
    """One assignment. A parameter has no `target`, and a loop's variable no single `value`."""

    variable: nodes.SymbolNode | None
    target: Expression | None
    value: Expression | None
    function: FuncDef | None


def blocks(statement: Statement) -> list[nodes.Block]:
    """The blocks of a compound statement that belong to its scope."""
    found: list[nodes.Block | None] = []
    match statement:
        case nodes.IfStmt():
            found = [*statement.body, statement.else_body]
        case nodes.ForStmt() | nodes.WhileStmt():
            found = [statement.body, statement.else_body]
        case nodes.WithStmt():
            found = [statement.body]
        case nodes.TryStmt():
            ends = [statement.else_body, statement.finally_body]
            found = [statement.body, *statement.handlers, *ends]
        case nodes.MatchStmt():
            found = [*statement.bodies]
    return [block for block in found if block]


def bindings(body: Sequence[Statement], function: FuncDef | None = None) -> Iterator[Binding]:
    """Every assignment in `body` but those by `:=`, also within its functions and classes."""
    for statement in body:
        for target, value in _assignments(statement):
            yield from _unpacked(target, value, function)
        for block in blocks(statement):
            yield from bindings(block.body, function)
        match statement:
            case nodes.Decorator():
                yield from bindings([statement.func], function)
            case nodes.OverloadedFuncDef():
                parts = [*statement.items, *([statement.impl] if statement.impl else [])]
                yield from bindings(parts, function)
            case nodes.ClassDef():
                yield from bindings(statement.defs.body, function)
            case FuncDef():
                for argument in statement.arguments:
                    yield Binding(argument.variable, None, None, statement)
                yield from bindings(statement.body.body, statement)


def only_value(scope: Statement | nodes.MypyFile, use: nodes.NameExpr) -> Expression | None:
    """The expression that gave a variable its value, if `scope` assigns it once, before `use`."""
    body = scope.defs if isinstance(scope, nodes.MypyFile) else [scope]
    match [binding.value for binding in bindings(body) if binding.variable is use.node]:
        case [Expression() as value] if (value.end_line or value.line) < use.line:
            parts = get_subexpressions(scope)
            assigned = [part.target for part in parts if isinstance(part, nodes.AssignmentExpr)]
            return None if _mentions(assigned, use) else value
    return None


def is_used_once(scope: Statement | nodes.MypyFile, use: nodes.NameExpr) -> bool:
    """Whether nothing but its assignment and `use` mentions a variable, so nothing mutates it."""
    return _mentions(get_subexpressions(scope), use) == 2


def may_change_unseen(variable: Var, found: Sequence[Binding], reader: FuncDef | None) -> bool:
    """Whether another function than `reader` takes part in giving `variable` several values."""
    if variable.info:  # an attribute, whose assignments mypy links to it only in the first
        return variable.is_inferred and any(
            isinstance(target := binding.target, nodes.MemberExpr)
            and target.name == variable.name
            and not target.is_new_def
            for binding in found
        )
    writers = [binding.function for binding in found if binding.variable is variable]
    return len(writers) > 1 and any(writer is not reader for writer in writers)


def _mentions(expressions: Sequence[Expression], use: nodes.NameExpr) -> int:
    return sum(isinstance(part, nodes.NameExpr) and part.node is use.node for part in expressions)


def _assignments(statement: Statement) -> list[tuple[Expression, Expression | None]]:
    match statement:
        case nodes.AssignmentStmt():
            value = statement.rvalue if len(statement.lvalues) == 1 else None
            return [(target, value) for target in statement.lvalues]
        case nodes.OperatorAssignmentStmt():
            return [(statement.lvalue, None)]
        case nodes.ForStmt():
            return [(statement.index, None)]
        case nodes.WithStmt():
            return [(target, None) for target in statement.target if target]
        case nodes.MatchStmt():
            return [
                (part, None) for case in statement.patterns for part in get_subexpressions(case)
            ]
    return []


def _unpacked(
    target: Expression, value: Expression | None, function: FuncDef | None
) -> Iterator[Binding]:
    match target:
        case nodes.RefExpr():
            yield Binding(target.node, target, value, function)
        case nodes.StarExpr():
            yield from _unpacked(target.expr, None, function)
        case nodes.TupleExpr() | nodes.ListExpr():
            offset = 0
            for position, item in enumerate(target.items):
                if isinstance(item, nodes.StarExpr):
                    offset = len(target.items)  # the rest count from the end
                yield from _unpacked(item, value and _item(value, position - offset), function)


def _item(value: Expression, position: int) -> Expression:
    item = nodes.IndexExpr(value, nodes.IntExpr(position))
    item.set_line(value)
    return item
