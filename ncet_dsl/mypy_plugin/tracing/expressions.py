"""The part of the rewriting that deals with expressions."""

import ast
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten
from typing import Any

from ncet_dsl.mypy_plugin.symbolic.values import Site

HELPERS = "_traced"
"""The global through which the rewritten code reaches the functions that it calls."""

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Pow: "pow",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.BitAnd: "and_",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Is: "is_",
    ast.IsNot: "is_not",
    ast.In: "in",
    ast.NotIn: "not_in",
}
_CODE_WIDTH = 60


def helper(name: str, *args: ast.expr) -> ast.Call:
    """A call of one of the functions that bear unknown values."""
    return ast.Call(ast.Attribute(ast.Name(HELPERS, ast.Load()), name, ast.Load()), list(args), [])


def targets_of(target: ast.expr) -> tuple[Any, ...] | None:
    """The layout of a target that unpacks, as `unpack` takes it."""
    if not isinstance(target, ast.Tuple | ast.List):
        return None
    return tuple("*" if isinstance(part, ast.Starred) else targets_of(part) for part in target.elts)


def _function_of(value: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)


class ExpressionRewriter(ast.NodeTransformer):
    """Collects a `Site` for each operation that it rewrites."""

    def __init__(self, module: str) -> None:
        self._module = module
        self.sites: list[Site] = []
        self.is_conditional = False

    @contextmanager
    def within(self, *, is_conditional: bool) -> Iterator[None]:
        """Mark the sites of a block as within a branch, or as not."""
        outer, self.is_conditional = self.is_conditional, is_conditional
        yield
        self.is_conditional = outer

    def site(self, node: ast.expr | ast.stmt, is_arithmetic: bool = False) -> ast.expr:
        """The site of a node that has not been rewritten yet."""
        code = shorten(ast.unparse(node), _CODE_WIDTH, placeholder=" ...")
        span = node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
        return self._added(Site(self._module, *span, code, is_arithmetic, self.is_conditional))

    def heading(self, node: ast.FunctionDef | ast.ClassDef) -> ast.expr:
        """The site of a definition's first line."""
        span = node.lineno, node.col_offset, node.lineno, node.col_offset + 1
        return self._added(Site(self._module, *span, node.name, is_heading=True))

    def _added(self, site: Site) -> ast.expr:
        self.sites.append(site)
        position = ast.Constant(len(self.sites) - 1)
        return ast.Subscript(ast.Name("_sites", ast.Load()), position, ast.Load())

    @staticmethod
    def operator_name(sign: ast.AST) -> str:
        """The operator's name in the `operator` module."""
        return _OPERATORS[type(sign)]

    def test(self, node: ast.expr) -> ast.expr:
        """A condition."""
        return helper("truth", self.site(node), self.visit(node))

    def annotation(self, node: ast.expr) -> ast.expr:
        """An annotation's value."""
        rewritten: ast.expr = self.visit(_unquoted(node))
        return rewritten

    def hint(self, node: ast.expr) -> ast.expr:
        """An annotation that is read later."""
        return helper("Hint", _function_of(self.annotation(node)))

    def loaded(self, target: ast.expr) -> ast.expr:
        """The expression that reads `target`."""
        read: Any = copy.deepcopy(target)
        read.ctx = ast.Load()
        return read  # type: ignore[no-any-return]

    def target(self, node: ast.expr) -> ast.expr:
        """What is assigned or deleted. A starred target takes the one value that `unpack` gives."""
        match node:
            case ast.Tuple() | ast.List():
                return ast.Tuple([self.target(part) for part in node.elts], node.ctx)
            case ast.Starred():
                return self.target(node.value)
            case ast.Attribute():
                owner = helper("Attributes", self.visit(node.value))
                return ast.Subscript(owner, ast.Constant(node.attr), node.ctx)
            case ast.Subscript():
                owner = helper("Items", self.site(node), self.visit(node.value))
                return ast.Subscript(owner, self.visit(node.slice), node.ctx)
        return node

    def loop(self, target: ast.expr, items: ast.expr) -> tuple[ast.expr, ast.expr]:
        """The target and the items of a loop."""
        site, targets = self.site(items), targets_of(target)
        if targets is None:
            return self.target(target), helper("iterate", site, self.visit(items))
        layout = ast.Constant(targets)  # type: ignore[arg-type]
        return self.target(target), helper("iterate_unpacked", site, self.visit(items), layout)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        target, items = self.loop(node.target, node.iter)
        return ast.comprehension(target, items, [self.test(test) for test in node.ifs], 0)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            return node  # it looks at the frame that calls it
        call = helper("call", self.site(node), self.visit(node.func), *map(self.visit, node.args))
        for position, keyword in enumerate(node.keywords):
            value = self.visit(keyword.value)
            if keyword.arg is None:
                value = helper("Spread", value, ast.Constant(True))
            call.keywords.append(ast.keyword(keyword.arg or f"**{position}", value))
        return call

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        return helper("Spread", self.visit(node.value))

    def visit_Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> ast.AST:
        if not any(isinstance(part, ast.Starred) for part in node.elts):
            return self.generic_visit(node)
        kind = ast.Constant(type(node).__name__.lower())
        return helper("display", kind, *map(self.visit, node.elts))

    visit_List = visit_Set = visit_Tuple

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        parts = [
            helper("Spread", self.visit(value), ast.Constant(True))
            if key is None
            else ast.Tuple([self.visit(key), self.visit(value)], ast.Load())
            for key, value in zip(node.keys, node.values, strict=True)
        ]
        return helper("mapping", *parts)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return helper("attribute", self.site(node), self.visit(node.value), ast.Constant(node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        return helper("item", self.site(node), self.visit(node.value), self.visit(node.slice))

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        parts = (node.lower, node.upper, node.step)
        return helper("slice", *(self.visit(part or ast.Constant(None)) for part in parts))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        site = self.site(node, not isinstance(node.op, ast.MatMult))
        name = ast.Constant(self.operator_name(node.op))
        return helper("operate", site, name, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return ast.UnaryOp(node.op, self.test(node.operand))
        name = ast.Constant(self.operator_name(node.op))
        return helper("operate", self.site(node), name, self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operands: list[ast.expr] = [
            helper("Operand", self.site(value), self.visit(value)) for value in node.values
        ]
        return ast.Attribute(ast.BoolOp(node.op, operands), "value", ast.Load())

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        site = self.site(node)
        names = ast.Constant(tuple(map(self.operator_name, node.ops)))  # type: ignore[arg-type]
        return helper("compare", site, names, *map(self.visit, (node.left, *node.comparators)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        with self.within(is_conditional=True):
            return ast.IfExp(self.test(node.test), self.visit(node.body), self.visit(node.orelse))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        value = helper("formatted", self.visit(node.value))
        layout = node.format_spec and self.visit(node.format_spec)
        return ast.FormattedValue(value, node.conversion, layout)


def _unquoted(node: ast.expr) -> ast.expr:
    """An annotation with its forward references parsed. Shape strings and literals stay."""
    match node:
        case ast.Constant(value=str(text)):
            try:
                parsed = ast.parse(text.strip(), mode="eval").body
            except SyntaxError:
                return node
            for part in ast.walk(parsed):
                ast.copy_location(part, node)
            return _unquoted(parsed)
        case ast.BinOp():
            node.left, node.right = _unquoted(node.left), _unquoted(node.right)
        case ast.Subscript() if not ast.unparse(node.value).endswith("Literal"):
            if isinstance(node.slice, ast.Tuple) and node.slice.elts:
                first, *others = node.slice.elts
                rest = [
                    part if isinstance(part, ast.Constant) else _unquoted(part) for part in others
                ]
                node.slice.elts = [_unquoted(first), *rest]
            else:
                node.slice = _unquoted(node.slice)
    return node
