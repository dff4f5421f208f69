"""Where the check joins mypy: once for each module, and in the cache and the daemon."""

import gc
import zlib
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import cast

from mypy import nodes
from mypy.errorcodes import ErrorCode
from mypy.modulefinder import BuildSource
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, Plugin, ReportConfigContext
from mypy.semanal import SemanticAnalyzer
from mypy.server.subexpr import get_subexpressions
from mypy.server.trigger import make_trigger
from mypy.typeanal import TypeAnalyser
from mypy.types import AnyType, Instance, LiteralType, Type, TypeOfAny, UnboundType

from ncet_dsl.mypy_plugin.skipping import SkippedPackages
from ncet_dsl.mypy_plugin.sources import (
    LIBRARY,
    Source,
    Sources,
    imported_names,
    is_installed,
    may_be_followed,
)

SHAPE = ErrorCode("shape", "Check that the shapes of Refs fit", "ncet-dsl")
SHAPE_UNKNOWN = ErrorCode(
    "shape-unknown", "Report where shapes become unknown", "ncet-dsl", default_enabled=False
)

_RULE_FOLDERS = ("shapes", "ops", "dsl", "layers", "mypy_plugin")
_WATCHED = "_followed_sources"
_REVEALED = "shape of a revealed value"


class ShapePlugin(Plugin):
    """Checks each of the user's modules as a whole, as mypy begins to analyse it."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.local_partial_types and not options.allow_redefinition_old:
            options.allow_redefinition = True
        self._skipped = SkippedPackages(options)
        self._given_texts: dict[Path, bytes] = {}
        self._sources = self._new_sources()

    def _new_sources(self) -> Sources:
        for path, shadow in self.options.shadow_file or []:
            self._given_texts[Path(path).resolve()] = Path(shadow).read_bytes()
        return Sources(self.options.mypy_path, self._given_texts)

    def _reachable(self, module: str, path: str) -> dict[str, Source]:
        """One of the user's modules and those that it leads to, or nothing for any other module."""
        if not may_be_followed(module) or path.endswith(".pyi") or is_installed(Path(path)):
            return {}
        if self.options.fine_grained_incremental:  # the daemon outlives the files
            self._sources = self._new_sources()
        found = self._sources.reachable(self._sources.read(module, Path(path)))
        self._skipped.restore(name for source in found.values() for name in imported_names(source))
        return found

    def get_additional_deps(self, file: nodes.MypyFile) -> list[tuple[int, str, int]]:
        """Adds none, but is the first to see a module that is not cached."""
        if file.path == "<string>":  # `mypy -c`, whose text mypy hands to no plugin
            given = [item for item in gc.get_objects() if isinstance(item, BuildSource)]
            texts = [item.text for item in given if item.text and not item.path]
            self._given_texts[Path(file.path).resolve()] = texts[-1].encode() if texts else b""
        self._reachable(file.fullname, file.path)
        return []

    def report_config_data(self, ctx: ReportConfigContext) -> list[int] | None:
        """Makes cached results stale when a rule or the body of a followed function changes."""
        sources = self._reachable(ctx.id, ctx.path)
        if not _uses_library(sources):
            return None
        return [self._rules_checksum, *(source.checksum for source in sources.values())]

    @cached_property
    def _rules_checksum(self) -> int:
        package = Path(__file__).parent.parent
        files = sorted(file for name in _RULE_FOLDERS for file in (package / name).rglob("*.py"))
        return zlib.crc32(b"".join(file.read_bytes() for file in files))

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        """mypy has no hook for a module, but begins each one by declaring `__name__: str`."""
        return self._analyze_str if fullname == "builtins.str" else None

    def _analyze_str(self, ctx: AnalyzeTypeContext) -> Type:
        analyser = cast(TypeAnalyser, ctx.api)
        semantics = cast(SemanticAnalyzer, analyser.api)
        info = semantics.modules["builtins"].names["str"].node
        assert isinstance(info, nodes.TypeInfo), "mypy has just looked it up"
        string = analyser.analyze_type_with_type_info(info, ctx.type.args, ctx.type, False)
        if ctx.type.original_str_fallback == _REVEALED:
            return self._ref_type(str(ctx.type.original_str_expr), Instance(info, []))
        if ctx.type.name == "__builtins__.str" and "__name__" not in semantics.globals:
            self._check(semantics, Instance(info, []))
        return string

    def _check(self, semantics: SemanticAnalyzer, string: Instance) -> None:
        tree = semantics.cur_mod_node
        sources = self._reachable(tree.fullname, tree.path)
        if sources and self.options.fine_grained_incremental:
            _watch(sources, semantics, string)
        is_silent = tree.path in semantics.errors.ignored_files
        if is_silent or not _uses_library(sources):
            return

        # NumPy and the DSL load only once they are needed.
        from ncet_dsl.mypy_plugin.tracing.findings import check_module

        findings = check_module(tree.fullname, sources)
        for code, messages in ((SHAPE, findings.mistakes), (SHAPE_UNKNOWN, findings.unknowns)):
            for site, message in messages.items():
                context = nodes.Context(site.line, site.column)
                context.end_line, context.end_column = site.end_line, site.end_column
                semantics.msg.fail(message, context, code=code)
        if findings.revealed:
            _reveal(tree, {(s.line, s.column): text for s, text in findings.revealed.items()})

    def _ref_type(self, shape: str, string: Instance) -> Type:
        ref, dims = (
            symbol.node if (symbol := self.lookup_fully_qualified(name)) else None
            for name in ("ncet_dsl.dsl.ref.Ref", "ncet_dsl.shapes.static.Dims")
        )
        if not isinstance(ref, nodes.TypeInfo) or not isinstance(dims, nodes.TypeInfo):
            return AnyType(TypeOfAny.special_form)
        return Instance(ref, [Instance(dims, [LiteralType(shape, string)])])


def _uses_library(sources: Mapping[str, Source]) -> bool:
    return any(LIBRARY[0] in imported_names(source) for source in sources.values())


def _watch(sources: Mapping[str, Source], semantics: SemanticAnalyzer, string: Instance) -> None:
    """Have the daemon check this module again after any edit of a module that it follows.

    The daemon watches types and not bodies, so each module gets a variable whose type is a literal
    of the checksums of all that it follows.
    """
    here = semantics.cur_mod_id
    checksums = str([source.checksum for source in sources.values()])
    variable = nodes.Var(_WATCHED, LiteralType(checksums, string))
    variable._fullname = f"{here}.{_WATCHED}"
    semantics.globals[_WATCHED] = nodes.SymbolTableNode(nodes.GDEF, variable, module_public=False)
    for module in sources.keys() - {here}:
        semantics.add_plugin_dependency(make_trigger(f"{module}.{_WATCHED}"), here)


def _reveal(tree: nodes.MypyFile, shapes: Mapping[tuple[int, int], str]) -> None:
    """Cast the argument of each `reveal_type` to a `Ref` that shows its shape."""
    for call in get_subexpressions(tree):
        match call:
            case nodes.CallExpr(
                callee=nodes.NameExpr(name="reveal_type") | nodes.MemberExpr(name="reveal_type"),
                args=[value],
            ) if (shape := shapes.get((call.line, call.column))) is not None:
                shown = UnboundType(
                    "__builtins__.str", original_str_expr=shape, original_str_fallback=_REVEALED
                )
                plain = value.expr if isinstance(value, nodes.CastExpr) else value
                call.args[0] = nodes.CastExpr(plain, shown)
                call.args[0].set_line(value)
