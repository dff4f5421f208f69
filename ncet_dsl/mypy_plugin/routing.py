"""Which hook sees which call."""

import zlib
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

from mypy.nodes import Decorator, FuncBase, SymbolNode, TypeAlias, TypeInfo, Var
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    FunctionContext,
    MethodContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import (
    ANNOTATED_TYPE_NAMES,
    FunctionLike,
    Instance,
    Type,
    TypeVarType,
    get_proper_type,
)

from ncet_dsl.mypy_plugin import annotations, contracts, forgetting, library
from ncet_dsl.mypy_plugin.carriers import (
    BUILDER,
    CHECKS,
    FUNCTIONS,
    LAYER,
    LAYERS,
    REF,
    carried_by,
    is_ref,
    patterns_in,
)

_RULE_SOURCES = ("shapes/*.py", "ops/*.py", "dsl/**/*.py", "layers/*.py", "mypy_plugin/*.py")


class ShapePlugin(Plugin):
    """Claims only the calls that involve shapes, which leaves all others to other plugins."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        # Without redefinition, `x = conv(x)` would leave x with its first shape.
        if options.local_partial_types and not options.allow_redefinition_old:
            options.allow_redefinition = True
            options.build_per_module_cache()

    def report_config_data(self, ctx: ReportConfigContext) -> int | None:
        """Makes cached results stale when a rule changes, which no signature would show."""
        return None if "site-packages" in Path(ctx.path).parts else self._rules_checksum

    @cached_property
    def _rules_checksum(self) -> int:
        package = Path(__file__).parent.parent
        files = sorted(file for pattern in _RULE_SOURCES for file in package.glob(pattern))
        return zlib.crc32(b"".join(file.read_bytes() for file in files))

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        if fullname in ANNOTATED_TYPE_NAMES:
            return partial(annotations.analyze, self, fullname)
        if fullname == REF:
            return partial(annotations.analyze_ref, self)
        node = self._node(fullname)
        if isinstance(node, TypeAlias) and _is_shaped_ref(node.target):
            return partial(annotations.analyze_alias, self, node)
        return None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        return library.transposed if fullname == f"{REF}.T" else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname.startswith(FUNCTIONS) or fullname == "builtins.abs":
            return partial(library.function_call, fullname)
        if fullname.isidentifier():  # a local name, which cannot be looked up
            return partial(contracts.local_call, fullname)
        node = self._node(fullname)
        if isinstance(node, TypeInfo):
            if node.module_name.startswith(LAYERS) and node.has_base(LAYER):
                return partial(library.layer_construction, node.name)
            initializer = node.get("__init__")
            node = initializer.node if initializer else None
        return _users_hook(node)

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        class_name, _, name = fullname.rpartition(".")
        if class_name in forgetting.CONTAINERS:
            return forgetting.container_call
        if class_name == CHECKS:
            return contracts.returned if name == "returned" else contracts.assigned
        info = self._node(class_name)
        definer = info.get_containing_type_info(name) if isinstance(info, TypeInfo) else None
        if definer is None:
            return None
        if definer.fullname == REF:
            return partial(library.ref_method_call, name)
        if definer.fullname == BUILDER and name in library.BUILDER_METHODS:
            return partial(library.builder_call, name)
        if definer.fullname == LAYER and name == "__call__":
            return library.layer_call
        return _users_hook(definer.names[name].node)

    def _node(self, fullname: str) -> SymbolNode | None:
        symbol = self.lookup_fully_qualified(fullname) if "." in fullname else None
        return symbol.node if symbol else None


def _is_shaped_ref(target: Type) -> bool:
    # Another alias is not expanded, since it may not be complete yet.
    return type(target) is Instance and is_ref(target) and carried_by(target) is not None


def _users_hook(node: object) -> Callable[[FunctionContext | MethodContext], Type] | None:
    declared = get_proper_type(node.type) if isinstance(node, FuncBase | Decorator | Var) else None
    if not isinstance(declared, FunctionLike):
        return None
    for signature in declared.items:
        if any(patterns_in(typ) for typ in (*signature.arg_types, signature.ret_type)):
            return contracts.call
        if isinstance(signature.ret_type, TypeVarType) and any(
            isinstance(get_proper_type(typ), FunctionLike) for typ in signature.arg_types
        ):
            return forgetting.higher_order_call
    return None
