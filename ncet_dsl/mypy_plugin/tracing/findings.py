"""Checking a module: its top level, and then each of its functions and methods."""

import inspect
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ncet_dsl.mypy_plugin.sources import Source
from ncet_dsl.mypy_plugin.symbolic.values import Origin, Site
from ncet_dsl.mypy_plugin.tracing.calls import try_unapplied_sequentials
from ncet_dsl.mypy_plugin.tracing.changes import changes_in
from ncet_dsl.mypy_plugin.tracing.definitions import definition_of
from ncet_dsl.mypy_plugin.tracing.exploring import Exploration
from ncet_dsl.mypy_plugin.tracing.loading import Project
from ncet_dsl.mypy_plugin.tracing.probes import Mode, Probe, method_names
from ncet_dsl.mypy_plugin.tracing.trace import MAX_STEPS, Failure, Trace, current

_PLENTY_STEPS = 2 * MAX_STEPS
"""Once a module has taken this many, each further trace gets a tenth of the usual."""
_VAGUE = re.compile(r"\.\.\.|\b_\b|earlier code needs")
"""After a first mistake, one that rests on unknown or narrowed sizes is likely its consequence."""


@dataclass
class Findings:
    """The messages for one module, and the shapes that `reveal_type` shows there."""

    mistakes: dict[Site, str] = field(default_factory=dict)
    unknowns: dict[Site, str] = field(default_factory=dict)
    revealed: dict[Site, str] = field(default_factory=dict)


def check_module(name: str, sources: Mapping[str, Source]) -> Findings:
    """Check the module `name`, which may lead to the other `sources`."""
    with warnings.catch_warnings(action="ignore"):
        check = _Check(name, sources)
        check.run()
    return check.findings()


def _site_of(value: Any) -> Site:
    definition = definition_of(value)
    assert definition is not None, "only the user's definitions are probed"
    return definition.site


class _Check:
    def __init__(self, name: str, sources: Mapping[str, Source]) -> None:
        self._name, self._sources = name, sources
        self._steps = 0
        self._changing = changes_in(sources[name]).attributes
        self._candidates: list[tuple[Failure, bool]] = []
        """Each failure, and whether it stands even if its line works for the sizes in view."""
        self._used: set[Site] = set()
        """The definitions that the top level, or a function that needs no argument, leads to."""
        self._working: set[Site] = set()
        """Where a check has passed on sizes that the code itself gives."""
        self._checked: set[Site] = set()
        self._applied: set[Site] = set()
        self._unchecked: list[tuple[tuple[Site, ...], Origin, bool]] = []
        self._revealed: dict[Site, str] = {}

    def run(self) -> None:
        projects: dict[int, Project] = {}

        def top_level() -> None:
            project = projects[id(current())] = Project(self._sources)
            project.module(self._name).run("__main__")
            try_unapplied_sequentials()

        exploration = Exploration(top_level, MAX_STEPS)
        self._candidates += [(failure, True) for _, failure in self._certain(exploration, True)]
        module = projects[id(exploration.usual)].module(self._name)
        module.forget_changing_globals()
        targets = [value for value in exploration.usual.defined if _is_outermost(value)]
        for target in sorted(targets, key=_needs_arguments):
            for method in [None, *(method_names(target) if isinstance(target, type) else ())]:
                self._probe(target, method)

    def _probe(self, target: Any, method: str | None) -> None:
        site = _site_of(target)
        probes: list[Probe] = []

        def explored(mode: Mode) -> Exploration:
            def action() -> None:
                probes.append(probe := Probe(mode, self._changing))
                with current().at(site):
                    try:
                        probe.run(target, method)
                        self._probe_nested()
                        if method is None and not isinstance(target, type):
                            try_unapplied_sequentials()
                    except Exception as error:  # such as a constructor that has no signature
                        reason = f'"{site.code}" cannot be called on made-up arguments: {error!r}'
                        raise current().giving_up(reason) from None

            return Exploration(action, MAX_STEPS // (10 if self._steps > _PLENTY_STEPS else 1))

        first = explored(Mode.DEFAULTS)
        has_defaults = any(probe.has_defaults for probe in probes)
        is_as_written = method is None and not _needs_arguments(target)
        for trace, failure in self._certain(first, is_as_written):
            if not failure.is_special_case:
                is_real = _is_concrete(trace) and (is_as_written or site not in self._used)
                self._candidates.append((failure, is_real))
            elif not has_defaults:  # or else another option may do without the special case
                self._candidates.append((failure, _equates_ints(failure)))
        if has_defaults:
            found = self._certain(explored(Mode.NAMES))
            self._candidates += [(failure, _equates_ints(failure)) for _, failure in found]
        if any(probe.has_shared_names for probe in probes):
            found = self._certain(explored(Mode.SHARED_NAMES))
            self._candidates += [(failure, False) for _, failure in found]

    def _probe_nested(self) -> None:
        """Call the local functions that the trace has defined and not used."""
        trace = current()
        for value in list(trace.defined):
            site = _site_of(value)
            is_function = not isinstance(value, type) and _is_outermost(value, is_local=True)
            if is_function and site not in trace.called and site.module == self._name:
                with trace.at(site):
                    Probe(Mode.NAMES, self._changing).run(value, None)

    def _certain(
        self, exploration: Exploration, is_as_written: bool = False
    ) -> list[tuple[Trace, Failure]]:
        """The failures that no guess explains. `is_as_written` if no argument was made up."""
        found = []
        for trace in exploration.traces():
            for failure in trace.failures:
                is_echo = failure is not trace.failures[0] and _VAGUE.search(failure.message)
                if not is_echo and exploration.is_certain(trace, failure):
                    found.append((trace, failure))
            self._note(trace, is_as_written and _is_concrete(trace))
        self._steps += exploration.steps
        return found

    def _note(self, trace: Trace, is_as_written: bool) -> None:
        if _is_concrete(trace):
            self._working |= trace.checked - {failure.stack[-1] for failure in trace.failures}
        if is_as_written:
            self._used |= trace.called
        self._checked |= trace.checked
        self._applied |= trace.applied
        if trace.rules_run or trace.checked:  # other code has no shapes to lose
            self._unchecked += [(*pair, is_as_written) for pair in trace.unchecked.items()]
        self._revealed = trace.revealed | self._revealed

    def findings(self) -> Findings:
        revealed = {site: t for site, t in self._revealed.items() if site.module == self._name}
        return Findings(self._mistakes(), self._unknowns(), revealed)

    def _mistakes(self) -> dict[Site, str]:
        failures = [
            failure
            for failure, is_real in self._candidates
            if is_real or failure.stack[-1] not in self._working
            if self._applied.isdisjoint(failure.stack)  # reported where it is applied
        ]
        # The fewer calls lead to a mistake, the more its message is in the words of its own code.
        failures.sort(key=lambda failure: (len(_calls(failure.stack)), "'" in failure.message))
        found: dict[Site, str] = {}
        wrong_calls: set[tuple[Site, ...]] = set()
        for failure in failures:
            callers = _calls(failure.stack)[:-1]
            if callers not in wrong_calls:  # one wrong argument would fail many lines
                site, context = self._located(failure.stack)
                found.setdefault(site, failure.message + context)
            if callers:
                wrong_calls.add(callers)
        return dict(sorted(found.items(), key=lambda item: item[0].line))

    def _unknowns(self) -> dict[Site, str]:
        lines: dict[Origin, set[int]] = {}
        for stack, origin, is_as_written in self._unchecked:
            if is_as_written or stack[-1] not in self._checked:
                site = self._located(stack)[0]
                if origin.site.module != self._name:
                    origin = Origin(site, f"{origin.reason} (in {self._place(origin.site)})")
                lines.setdefault(origin, set()).add(site.line)
        found: dict[Site, str] = {}
        for (site, reason), numbers in sorted(lines.items(), key=lambda item: item[0].site.line):
            found.setdefault(site, f"{reason}, so {_listed(numbers)} not fully checked")
        return found

    def _located(self, stack: tuple[Site, ...]) -> tuple[Site, str]:
        """The innermost site in this module, and words for how the code got there."""
        calls = _calls(stack) or stack
        own = [site for site in calls if site.module == self._name] or [stack[0]]
        notes = [f"in {self._place(calls[-1])}"] if calls[-1].module != self._name else []
        callers = list(dict.fromkeys(s.line for s in reversed(own) if s.line != own[-1].line))
        if callers:
            notes.append(f"called from line {', from line '.join(map(str, callers))}")
        return own[-1], f" ({'; '.join(notes)})" if notes else ""

    def _place(self, site: Site) -> str:
        return f"{self._sources[site.module].path.name}:{site.line}"


def _is_concrete(trace: Trace) -> bool:
    """Whether every size of a layer or a weight is one that the code itself gives."""
    return not any(signature.is_given for signature in trace.equations.signatures.values())


def _equates_ints(failure: Failure) -> bool:
    """Whether a layer needs two `int`s to be equal, which is wrong even if today they are."""
    is_between_ints = failure.conflict is not None and failure.conflict.is_between_ints
    return is_between_ints and not failure.stack[-1].is_arithmetic


def _calls(stack: tuple[Site, ...]) -> tuple[Site, ...]:
    return tuple(site for site in stack if not site.is_heading)


def _listed(lines: set[int]) -> str:
    first, *others = sorted(lines)
    return f"line {first} and {len(others)} more are" if others else f"line {first} is"


def _is_outermost(value: Any, is_local: bool = False) -> bool:
    """Whether `value` is no method, and is defined within a function only if `is_local`."""
    outer, _, name = value.__qualname__.rpartition("<locals>.")
    return bool(outer) == is_local and (isinstance(value, type) or "." not in name)


def _needs_arguments(value: Any) -> bool:
    if isinstance(value, type):
        return True
    parameters = inspect.signature(value).parameters.values()
    return any(parameter.default is parameter.empty for parameter in parameters)
