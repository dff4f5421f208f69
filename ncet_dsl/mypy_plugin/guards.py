"""Code that may rule out a mismatch which the types alone would show."""

from collections.abc import Iterator, Sequence

from mypy import nodes
from mypy.nodes import Context, Expression, IfStmt, Statement
from mypy.server.subexpr import get_subexpressions
from mypy.types import Instance, TupleType, get_proper_type

from ncet_dsl.mypy_plugin.variables import blocks

_SIZE_WORDS = ("shape", "ndim", "len")


def is_guarded(
    body: Sequence[Statement], line: int, *, has_names: bool, in_loop: bool = False
) -> bool:
    """Whether a mismatch on `line` of `body` is in doubt.

    It is so under a condition on sizes, and under any condition within a loop, as mypy tries
    every branch on the first round's shapes. One between names is also in doubt after a check.
    """
    for statement in body:
        if _spans(statement, line):
            in_loop = in_loop or isinstance(statement, nodes.ForStmt | nodes.WhileStmt)
            if any(in_loop or _asks_shape(test) for test in _conditions(statement, line)):
                return True
            return any(
                is_guarded(block.body, line, has_names=has_names, in_loop=in_loop)
                for block in blocks(statement)
                if block.body and block.body[0].line <= line <= (block.body[-1].end_line or line)
            )
        if statement.line < line and _is_check(statement, has_names, in_loop):
            return True
    return False


def _spans(node: Context, line: int) -> bool:
    return node.line <= line <= (node.end_line or node.line)


def _conditions(statement: Statement, line: int) -> Iterator[Expression]:
    if isinstance(statement, IfStmt):
        yield from statement.expr
    elif isinstance(statement, nodes.MatchStmt):
        yield statement.subject
    for part in get_subexpressions(statement):
        if isinstance(part, nodes.ConditionalExpr) and _spans(part, line):
            yield part.cond


def _is_check(statement: Statement, has_names: bool, in_loop: bool) -> bool:
    """Whether the lines after `statement` run only if some condition on sizes holds."""
    if isinstance(statement, nodes.AssertStmt):
        return has_names and _compares_sizes(statement.expr)
    if not isinstance(statement, IfStmt) or not statement.body[0].body:
        return False
    last = statement.body[0].body[-1]
    if isinstance(last, nodes.RaiseStmt):
        return has_names and _compares_sizes(statement.expr[0])
    if isinstance(last, nodes.ContinueStmt | nodes.BreakStmt):
        return in_loop
    return isinstance(last, nodes.ReturnStmt) and _asks_shape(statement.expr[0])


def _compares_sizes(test: Expression) -> bool:
    return _asks_shape(test) or any(
        isinstance(part, nodes.ComparisonExpr) and {"==", "!="} & set(part.operators)
        for part in get_subexpressions(test)
    )


def _asks_shape(test: Expression) -> bool:
    return any(map(_is_about_sizes, get_subexpressions(test)))


def _is_about_sizes(part: Expression) -> bool:
    if isinstance(part, nodes.ComparisonExpr):
        return any(map(_may_be_known_size, get_subexpressions(part)))
    return isinstance(part, nodes.MemberExpr | nodes.NameExpr) and part.name in _SIZE_WORDS


def _may_be_known_size(part: Expression) -> bool:
    variable = part.node if isinstance(part, nodes.RefExpr) else None
    if not isinstance(variable, nodes.Var) or variable.is_argument:
        return False
    typ = get_proper_type(variable.type)
    return isinstance(typ, TupleType) or (
        isinstance(typ, Instance) and typ.type.fullname in ("builtins.int", "builtins.tuple")
    )
