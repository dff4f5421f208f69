"""Running the top level of the user's modules."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ncet_dsl.mypy_plugin.sources import Source
from ncet_dsl.mypy_plugin.symbolic.values import Opaque, Origin, Site
from ncet_dsl.mypy_plugin.tracing import attributes, calls, control, definitions, operators
from ncet_dsl.mypy_plugin.tracing.attributes import Namespace
from ncet_dsl.mypy_plugin.tracing.builtin_names import Builtins
from ncet_dsl.mypy_plugin.tracing.changes import changes_in, names_set_by
from ncet_dsl.mypy_plugin.tracing.expressions import HELPERS
from ncet_dsl.mypy_plugin.tracing.packages import Package
from ncet_dsl.mypy_plugin.tracing.rewriting import rewritten
from ncet_dsl.mypy_plugin.tracing.trace import MAX_STEPS, GaveUp, Raised, Trace, current

# Each name that rewritten code calls is in one of these modules.
_RUNTIME = {
    name: value
    for module in (attributes, calls, control, definitions, operators)
    for name, value in vars(module).items()
} | {"slice": slice}


class UsersModule(Namespace):
    """One of the user's modules. Its code runs when a member is first needed."""

    def __init__(self, source: Source, project: "Project") -> None:
        self.source, self._project = source, project
        self.globals: dict[str, Any] = {}

    def member(self, name: str) -> Any:
        members = self.loaded()
        if name in members and not name.startswith(("__", HELPERS)):
            return members[name]
        if f"{self.source.name}.{name}" not in self._project.sources:
            raise AttributeError(name)
        return self._project.load(f"{self.source.name}.{name}")

    def assign(self, name: str, value: Any) -> None:
        self.loaded()[name] = value

    def loaded(self) -> dict[str, Any]:
        """The globals. Mistakes on the way are for the module's own check to report."""
        if not self.globals:
            with Trace(max_steps=MAX_STEPS // 5).running():
                self.run(self.source.name)
            self.forget_changing_globals()
        return self.globals

    def run(self, name: str) -> None:
        """Run the statements under the `__name__` given.

        What a statement sets is unknown if it fails, or if it depends on a guess.
        """
        trace, program = current(), rewritten(self.source)
        given = Builtins()
        given.update({HELPERS: self._project.helpers, "_sites": program.sites})
        self.globals.update(__name__=name, __builtins__=given)
        for statement in program.statements:
            asked, is_complete = sum(trace.asked.values()), False
            with suppress(Raised, GaveUp, Exception):
                exec(statement.code, self.globals)
                is_complete = True
            if not is_complete or sum(trace.asked.values()) > asked:
                self._forget(statement.written, is_complete)
            # Leave some steps for the later definitions.
            trace.steps = min(trace.steps, trace.max_steps * 9 // 10)

    def _forget(self, statement: ast.stmt, is_complete: bool) -> None:
        why = "depends on an unknown condition" if is_complete else "could not be followed"
        line, column = statement.lineno, statement.col_offset
        for name in names_set_by(statement):
            site = Site(self.source.name, line, column, line, column + 1, name)
            self.globals[name] = Opaque(Origin(site, f'the value of "{name}" {why}'))

    def forget_changing_globals(self) -> None:
        """A function may be called at any time, so it can count only on the steady globals."""
        for name, line in changes_in(self.source).globals.items():
            site = Site(self.source.name, line, 0, line, 1, name)
            if name in self.globals and not isinstance(self.globals[name], Namespace):
                self.globals[name] = Opaque(Origin(site, f'the global "{name}" changes'))


class Project:
    """The user's modules, as one check of one of them loads them."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = sources
        self.helpers = SimpleNamespace(**_RUNTIME, load=self.load, load_all=self._load_all)
        self._modules: dict[str, UsersModule] = {}

    def load(self, name: str) -> Namespace:
        """What `import name` gives."""
        return self.module(name) if name in self.sources else Package(name)

    def module(self, name: str) -> UsersModule:
        """One of the user's modules."""
        return self._modules.setdefault(name, UsersModule(self.sources[name], self))

    def _load_all(self, module: Namespace, importer: str) -> None:
        names = module.names() if isinstance(module, Package) else []
        if isinstance(module, UsersModule):
            members = module.loaded()
            names = members.get("__all__", [name for name in members if name[0] != "_"])
        self.module(importer).globals.update({name: module.member(name) for name in names})
