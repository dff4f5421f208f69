"""The place in the user's code at which a hook runs."""

from collections.abc import Iterable
from typing import cast

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode
from mypy.lookup import lookup_fully_qualified
from mypy.nodes import Context, Expression, FuncDef, TypeInfo
from mypy.plugin import AttributeContext, FunctionContext, MethodContext
from mypy.server.subexpr import get_subexpressions
from mypy.types import CallableType, Instance, ProperType, Type, get_proper_type

from ncet_dsl.mypy_plugin import carriers, guards, variables
from ncet_dsl.mypy_plugin.carriers import Carried
from ncet_dsl.mypy_plugin.patterns import ANY_SHAPE, Bindings, StaticShape, shape_text

SHAPE = ErrorCode("shape", "Check that the shapes of Refs fit", "ncet-dsl")


class Site:
    """Reads and writes shapes in the terms of the enclosing function, and reports errors."""

    def __init__(self, ctx: FunctionContext | MethodContext | AttributeContext) -> None:
        self.checker = cast(TypeChecker, ctx.api)
        self.context: Context = ctx.context
        scopes = reversed(self.checker.scope.stack)
        self.function = next((scope for scope in scopes if isinstance(scope, FuncDef)), None)
        self.owner = carriers.owner_key(self.checker.tree.fullname, self.function)

    def own_names(self) -> Bindings:
        """The names that the enclosing function's parameters bind."""
        signature = self.function.type if self.function else None
        parameters = signature.arg_types if isinstance(signature, CallableType) else []
        return Bindings.rigid(text for typ in parameters for text in carriers.patterns_in(typ))

    def type_of(self, expression: Expression) -> ProperType | None:
        """The type of an expression that mypy has already seen."""
        return get_proper_type(self.checker.lookup_type_or_none(expression))

    def variable(self, expression: Expression) -> nodes.Var | None:
        """The variable or the attribute that an expression names."""
        node = expression.node if isinstance(expression, nodes.RefExpr) else None
        if node is None and isinstance(expression, nodes.MemberExpr):
            holder = self.type_of(expression.expr)
            symbol = holder.type.get(expression.name) if isinstance(holder, Instance) else None
            node = symbol.node if symbol else None
        return node if isinstance(node, nodes.Var) else None

    def shape_of(self, typ: Type | None) -> StaticShape:
        """The shape of a `Ref`. That of anything else, a union included, is `ANY_SHAPE`."""
        carried = carriers.carried_by(typ)
        if carried is None or not carriers.is_ref(typ):
            return ANY_SHAPE
        names = self.own_names() if carried.owner == self.owner else Bindings()
        return names.shape(carried.text)

    def ref_type(self, shape: StaticShape) -> Instance:
        """The type of a `Ref` of `shape`."""
        ref = Instance(self._class(carriers.REF), [])
        return self.carrying(ref, shape_text(shape))

    def carrying(self, carrier: Instance, text: str) -> Instance:
        """`carrier` with `text` as its type argument."""
        dims = self._class(carriers.DIMS)
        string = self.checker.named_type("builtins.str")
        return carriers.carrying(carrier, Carried(text, self.owner), dims, string)

    def _class(self, fullname: str) -> TypeInfo:
        symbol = lookup_fully_qualified(fullname, self.checker.modules)
        assert symbol and isinstance(symbol.node, TypeInfo), "whoever sees a Ref has loaded it"
        return symbol.node

    def forget(self, typ: Type) -> Type:
        """`typ` with every shape in it unknown."""
        unknown = shape_text(ANY_SHAPE)
        return carriers.map_carriers(typ, lambda carrier, _: self.carrying(carrier, unknown))

    def report(self, message: str, shapes: Iterable[StaticShape]) -> None:
        """Report a mismatch among `shapes`, unless the code around it may rule it out."""
        has_names = any(letter.isalpha() for shape in shapes for letter in shape_text(shape))
        body = self.function.body.body if self.function else self.checker.tree.defs
        if guards.is_guarded(body, self.context.line, has_names=has_names) or self._is_stale():
            return
        # mypy would take an error in `x + y` as a reason to try `y.__radd__`, and then give Any.
        watchers = self.checker.errors._watchers
        is_operator = isinstance(self.context, nodes.OpExpr | nodes.OperatorAssignmentStmt)
        trial = [watchers.pop()] if is_operator and watchers else []
        self.checker.fail(message, self.context, code=SHAPE)
        watchers += trial

    def _is_stale(self) -> bool:
        """Whether the code so far has read a shape that another function may have changed."""
        found = list(variables.bindings(self.checker.tree.defs))
        start = self.function or self.checker.tree
        return any(
            variables.may_change_unseen(variable, found, self.function)
            for part in get_subexpressions(start)
            if part.line <= (self.context.end_line or self.context.line)
            and carriers.carried_by(self.type_of(part))
            and (variable := self.variable(part))
        )
