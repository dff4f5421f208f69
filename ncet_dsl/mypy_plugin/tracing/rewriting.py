"""Rewriting a module so that each operation goes through a function that can bear unknown values.

Python then runs the copy, which leaves scopes, closures, classes and generators to Python.
"""

import ast
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from ncet_dsl.mypy_plugin.sources import Source
from ncet_dsl.mypy_plugin.tracing.expressions import ExpressionRewriter, helper, targets_of

_SHAPE_ERRORS = ("ShapeError", "NCETError", "ValueError")
_SHAPE_WORDS = ("shape", "ndim")
_FIELD_MARKERS = ("InitVar", "KW_ONLY")


class Statement(NamedTuple):
    """A top-level statement as it was written, and its rewritten code."""

    written: ast.stmt
    code: CodeType


class Program(NamedTuple):
    """A rewritten module. Its code finds the `Site`s in the global `_sites`."""

    statements: list[Statement]
    sites: list[Any]


@lru_cache(maxsize=256)
def rewritten(source: Source) -> Program:
    """The module's statements, each compiled by itself so that one can fail alone."""
    rewriter, statements = _StatementRewriter(source), []
    for written, copy in zip(source.parse().body, source.parse().body, strict=True):
        try:
            module = ast.fix_missing_locations(rewriter.visit(ast.Module([copy], [])))
            code = compile(module, f"<{source.name}>", "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError):
            code = compile("raise SyntaxError", f"<{source.name}>", "exec")
        statements.append(Statement(written, code))
    return Program(statements, rewriter.sites)


def _mentions(node: ast.AST, words: tuple[str, ...]) -> bool:
    return any(getattr(part, "attr", getattr(part, "id", "")) in words for part in ast.walk(node))


def _store(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _expecting_errors(body: list[Any]) -> list[Any]:
    return [ast.With([ast.withitem(helper("expecting_errors"))], body)]


class _StatementRewriter(ExpressionRewriter):
    def __init__(self, source: Source) -> None:
        super().__init__(source.name)
        self._source = source
        self._is_in_class = False

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        module: ast.Module = self.visit(ast.Module(body, []))
        return module.body

    def _scope(self, node: ast.FunctionDef | ast.ClassDef, mark: ast.expr) -> None:
        decorators = [helper("decorator", self.site(d), self.visit(d)) for d in node.decorator_list]
        node.decorator_list = [*decorators, mark]
        outer, self._is_in_class = self._is_in_class, isinstance(node, ast.ClassDef)
        with self.within(is_conditional=False):
            node.body = self._block(node.body) or [ast.Pass()]
        self._is_in_class = outer

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        site = self.heading(node)
        parameters = [part for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)]
        written = {part.arg: part.annotation for part in parameters} | {"return": node.returns}
        hints = {name: self.hint(hint) for name, hint in written.items() if hint is not None}
        for parameter in parameters:
            parameter.annotation = None
        node.returns, node.args = None, self.visit(node.args)
        table = ast.Dict([ast.Constant(name) for name in hints], list(hints.values()))
        self._scope(node, helper("define_function", site, table))
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.stmt:
        return _store(node.name, helper("Opaque"))

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        node.bases, node.keywords = [helper("base", self.visit(base)) for base in node.bases], []
        self._scope(node, helper("define_class", self.heading(node)))
        return node

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        if node.value is None:
            return node
        return ast.Return(helper("returning", self.site(node.value, True), self.visit(node.value)))

    def visit_Assign(self, node: ast.Assign) -> ast.stmt | list[ast.stmt]:
        site, value = self.site(node.value), self.visit(node.value)
        statements = [_store("_assigned", value)] if len(node.targets) > 1 else []
        for target in node.targets:
            given = ast.Name("_assigned", ast.Load()) if len(node.targets) > 1 else value
            if (targets := targets_of(target)) is not None:
                given = helper("unpack", site, given, ast.Constant(targets))  # type: ignore[arg-type]
            statements.append(ast.Assign([self.target(target)], given))
        return statements

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        site = self.site(node, True)
        before = self.visit(ast.copy_location(self.loaded(node.target), node.target))
        name = ast.Constant(f"i{self.operator_name(node.op).rstrip('_')}")
        value = helper("operate", site, name, before, self.visit(node.value))
        return ast.Assign([self.target(node.target)], value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        is_field = self._is_in_class and not _mentions(node.annotation, ("ClassVar",))
        if is_field:
            is_marker = _mentions(node.annotation, _FIELD_MARKERS)
            node.annotation = (self.visit if is_marker else self.hint)(node.annotation)
            node.value = node.value and self.visit(node.value)
            return node
        if node.value is None:
            return ast.Pass()
        if _mentions(node.annotation, ("TypeAlias",)):
            return ast.Assign([self.target(node.target)], self.annotation(node.value))
        site = self.site(node.value, True)
        value = helper("assigned", site, self.visit(node.value), self.hint(node.annotation))
        return ast.Assign([self.target(node.target)], value)

    def visit_Delete(self, node: ast.Delete) -> ast.stmt:
        return ast.Delete([self.target(target) for target in node.targets])

    def visit_If(self, node: ast.If) -> ast.stmt:
        with self.within(is_conditional=True):
            return ast.If(self.test(node.test), self._block(node.body), self._block(node.orelse))

    def visit_While(self, node: ast.While) -> ast.stmt:
        test = helper("goes_on", self.site(node.test), self.visit(node.test))
        return ast.While(test, self._block(node.body), self._block(node.orelse))

    def visit_For(self, node: ast.For) -> ast.stmt:
        node.target, node.iter = self.loop(node.target, node.iter)
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        is_about_shapes = ast.Constant(_mentions(node.test, _SHAPE_WORDS))
        return ast.Expr(
            helper("check", self.site(node.test), self.visit(node.test), is_about_shapes)
        )

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        return ast.Expr(helper("stop"))

    def visit_Try(self, node: ast.Try | ast.TryStar) -> list[ast.stmt]:
        """No operation raises in the copy, so the handlers never run."""
        body = self._block(node.body)
        if any(
            handler.type and _mentions(handler.type, _SHAPE_ERRORS) for handler in node.handlers
        ):
            body = _expecting_errors(body)
        return [*body, *self._block(node.orelse), *self._block(node.finalbody)]

    visit_TryStar = visit_Try

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        body: list[Any] = self._block(node.body)
        for item in reversed(node.items):
            if _mentions(item.context_expr, _SHAPE_ERRORS):  # such as `pytest.raises(ShapeError)`
                body = _expecting_errors(body)
            if item.optional_vars:
                value = ast.copy_location(ast.Name("_entered", ast.Load()), item.context_expr)
                body = [*self._block([ast.Assign([item.optional_vars], value)]), *body]
            manager = helper("entered", self.visit(item.context_expr))
            entered = ast.withitem(manager, ast.Name("_entered", ast.Store()))
            statement: ast.stmt = ast.With([entered], body)
            body = [statement]
        return body

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        node.subject = helper("subject", self.site(node.subject), self.visit(node.subject))
        for case in node.cases:
            case.guard, case.body = case.guard and self.test(case.guard), self._block(case.body)
        return node

    def visit_Import(self, node: ast.Import) -> list[ast.stmt]:
        names = {
            alias.asname or (top := alias.name.partition(".")[0]): alias.name
            if alias.asname
            else top
            for alias in node.names
        }
        return [_store(name, helper("load", ast.Constant(path))) for name, path in names.items()]

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        module, site = helper("load", ast.Constant(self._source.absolute(node))), self.site(node)
        return [
            ast.Expr(helper("load_all", module, ast.Constant(self._source.name)))
            if alias.name == "*"
            else _store(
                alias.asname or alias.name,
                helper("attribute", site, module, ast.Constant(alias.name)),
            )
            for alias in node.names
        ]
