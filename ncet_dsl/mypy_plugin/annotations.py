"""Reading `Float[Ref, "c h w"]`, which mypy sees as `Annotated[Ref, "c h w"]`."""

from typing import cast

from mypy import nodes
from mypy.nodes import CallExpr, Expression, MemberExpr, TempNode, TypeInfo
from mypy.plugin import AnalyzeTypeContext, Plugin
from mypy.semanal import SemanticAnalyzer
from mypy.server.subexpr import get_subexpressions
from mypy.traverser import all_return_statements
from mypy.typeanal import TypeAnalyser
from mypy.types import (
    CallableType,
    Instance,
    RawExpressionType,
    Type,
    UnboundType,
    UnionType,
    get_proper_type,
)

from ncet_dsl.mypy_plugin import carriers
from ncet_dsl.mypy_plugin.patterns import is_pattern

_TRANSPARENT = ("tuple", "Tuple", "Optional")


def analyze(plugin: Plugin, fullname: str, ctx: AnalyzeTypeContext) -> Type:
    """The type that mypy would give, with its shape if it is a jaxtyping annotation of `Ref`."""
    analyser = cast(TypeAnalyser, ctx.api)
    semantics = cast(SemanticAnalyzer, analyser.api)
    plain = analyser.try_analyze_special_unbound_type(ctx.type, fullname)
    assert plain is not None, "mypy knows Annotated"
    # Not get_proper_type, which refuses what `Annotated[Required[int], ...]` gives.
    ref = plain if isinstance(plain, Instance) else None
    if ref is None or not carriers.is_ref(ref) or len(ctx.type.args) != 2:
        return plain
    text = _string(ctx.type.args[1])
    if text is None or _is_prose(ctx.type.name, semantics):
        return plain
    return _shaped(plugin, ctx, ref, text)


def analyze_ref(plugin: Plugin, ctx: AnalyzeTypeContext) -> Type:
    """`Ref`, with the shape that mypy has dropped if this is `Image = Float[Ref, "c h w"]`."""
    analyser = cast(TypeAnalyser, ctx.api)
    semantics = cast(SemanticAnalyzer, analyser.api)
    info = _class(plugin, carriers.REF)
    assert info is not None, "mypy has just looked it up"
    plain = analyser.analyze_type_with_type_info(info, ctx.type.args, ctx.type, False)
    match semantics.statement:
        case nodes.AssignmentStmt(rvalue=value) if analyser.defining_alias:
            for part in get_subexpressions(value):
                text = _shape_beside(ctx.type, part, semantics)
                if text is not None and isinstance(ref := get_proper_type(plain), Instance):
                    return _shaped(plugin, ctx, ref, text)
    return plain


def _shape_beside(ref: Type, part: Expression, semantics: SemanticAnalyzer) -> str | None:
    match part:
        case nodes.IndexExpr(
            base=nodes.NameExpr(name=name) | MemberExpr(name=name),
            index=nodes.TupleExpr(items=[first, nodes.StrExpr(value=text)]),
        ) if (first.line, first.column) == (ref.line, ref.column):
            return None if _is_prose(name, semantics) else text
    return None


def analyze_alias(plugin: Plugin, alias: nodes.TypeAlias, ctx: AnalyzeTypeContext) -> Type:
    """An alias of a shaped `Ref`, as if it were spelled out here."""
    cast(TypeAnalyser, ctx.api).aliases_used.add(alias.fullname)  # for the daemon
    ref, carried = get_proper_type(alias.target), carriers.carried_by(alias.target)
    assert isinstance(ref, Instance) and carried, "only such aliases are sent here"
    return _shaped(plugin, ctx, ref, carried.text)


def _shaped(plugin: Plugin, ctx: AnalyzeTypeContext, ref: Instance, text: str) -> Type:
    analyser = cast(TypeAnalyser, ctx.api)
    semantics = cast(SemanticAnalyzer, analyser.api)
    dims, checks = (_class(plugin, name) for name in (carriers.DIMS, carriers.CHECKS))
    if not (dims and checks and is_pattern(text)):
        return ref
    statement = semantics.statement
    function = statement if isinstance(statement, nodes.FuncDef) else None
    if function is None and semantics.function_stack:
        inner = semantics.function_stack[-1]
        function = inner if isinstance(inner, nodes.FuncDef) else None
    carried = carriers.Carried(text, carriers.owner_key(semantics.cur_mod_id, function))
    shaped = carriers.carrying(ref, carried, dims, analyser.named_type("builtins.str"))
    _insert_checks(statement, ctx.type, shaped, checks)
    return shaped


def _class(plugin: Plugin, fullname: str) -> TypeInfo | None:
    symbol = plugin.lookup_fully_qualified(fullname)
    return symbol.node if symbol and isinstance(symbol.node, TypeInfo) else None


def _string(argument: Type) -> str | None:
    """The string that mypy has tried to read as a forward reference."""
    if isinstance(argument, RawExpressionType) and isinstance(argument.literal_value, str):
        return argument.literal_value
    text: str | None = getattr(argument, "original_str_expr", None)
    return text


def _is_prose(name: str, semantics: SemanticAnalyzer) -> bool:
    """Whether `name` is `Annotated` itself rather than one of jaxtyping's names for it."""
    return name.endswith("Annotated") or any(
        isinstance(statement, nodes.ImportFrom) and ("Annotated", name) in statement.names
        for statement in semantics.cur_mod_node.imports
    )


def _insert_checks(statement: object, annotation: Type, shaped: Type, checks: TypeInfo) -> None:
    """mypy has no hook for `return` or `=`, so their values pass through a call that has one."""
    if isinstance(statement, nodes.FuncDef):
        signature = statement.type
        if isinstance(signature, CallableType) and _is_part(annotation, signature.ret_type):
            for exit in all_return_statements(statement.body):
                if exit.expr is not None:
                    exit.expr = _checked(checks, "returned", exit.expr)
    elif isinstance(statement, nodes.AssignmentStmt) and statement.type is annotation:
        is_field = isinstance(target := statement.lvalues[0], nodes.NameExpr) and (
            target.kind == nodes.MDEF
        )
        if not is_field and not isinstance(statement.rvalue, TempNode | nodes.EllipsisExpr):
            statement.rvalue = _checked(checks, "assigned", statement.rvalue, TempNode(shaped))


def _is_part(annotation: Type, whole: Type) -> bool:
    """Whether `annotation` is `whole`, or a member of it as a tuple or a union."""
    if isinstance(whole, UnboundType) and whole.name.endswith(_TRANSPARENT):
        return any(_is_part(annotation, part) for part in whole.args)
    if isinstance(whole, UnionType):
        return any(_is_part(annotation, part) for part in whole.items)
    return annotation is whole


def _checked(checks: TypeInfo, method: str, value: Expression, *others: Expression) -> Expression:
    match value:
        case CallExpr(callee=MemberExpr(expr=TempNode())) | nodes.NameExpr(name="None"):
            return value  # the daemon analyses one tree many times
    callee = MemberExpr(TempNode(Instance(checks, []), context=value), method)
    arguments = [value, *others]
    call = CallExpr(callee, arguments, [nodes.ARG_POS] * len(arguments), [None] * len(arguments))
    for node in (callee, call):
        node.set_line(value)
    return call
