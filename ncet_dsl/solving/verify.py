"""Deciding a property."""

import contextlib
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.options import Count, Seconds, checked
from ncet_dsl.properties.property import Property, query_of
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.solving.cutoff import CutoffMilp
from ncet_dsl.solving.parallel import Workers
from ncet_dsl.solving.progress import Report, progress_line
from ncet_dsl.solving.results import TIMED_OUT
from ncet_dsl.solving.search.program_bounds import bound_goals
from ncet_dsl.solving.search.strategy import Search
from ncet_dsl.solving.verdicts import Verdict
from ncet_dsl.solving.violations import Violation

_SIDE_BY_SIDE = 4
"""How many regions take turns at complete search. Each holds a frontier in memory."""
_THIN_MARGIN = 1e-3
"""A counterexample this near the edge is pushed deeper, to outlast the source's own rounding."""


@checked
def verify(
    graph: Graph,
    property: Property,
    *,
    time_limit: Seconds = 60.0,
    workers: Count | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Verdict:
    """Prove a property of a network, or find an input that violates it.

    Args:
        graph: The network.
        property: A `Property`, a ready-made one, or the result of `ncet_import.read_vnnlib`.
        time_limit: Seconds after which the verdict is "unknown". It may be `math.inf`.
        workers: How many processes to spawn for a hard search; by default none. With an
            `executor`, how many calls to keep under way; by default its size.
        executor: Any `concurrent.futures.Executor` to run parts of the search on.
        progress: Whether to show a line of progress; by default on a terminal, after a second.

    Returns:
        "holds" with a proof, "violated" with a replayed counterexample, or else "unknown".
    """
    start = time.monotonic()
    query = query_of(property, graph)
    boxes = [(region.lower, region.upper) for region in query.regions]
    warn_of_float_faults(query.graph, boxes, deadline=Deadline(start + time_limit))
    with (
        Workers(workers, executor) as pool,
        progress_line("verify: margin", -1, progress) as report,
    ):
        verdict = decide(query, start + time_limit, pool, report)
    return replace(verdict, seconds=time.monotonic() - start)


def decide(
    query: Query, deadline: float, pool: Workers | None = None, report: Report | None = None
) -> Verdict:
    """Decide a query by a deadline, which is a value of `time.monotonic()`."""
    start = time.monotonic()
    run = _Run(query, pool, deadline)
    with np.errstate(all="ignore"):
        for search in run.steps():
            if report is not None:
                report(search.incumbent.value, search.bound)
    for search in run.open:
        search.close()
    return run.verdict(start)


class _Run:
    """The searches of all the regions of one query."""

    def __init__(self, query: Query, pool: Workers | None, deadline: float) -> None:
        self.program, self.deadline, self.stage = lower(query.graph), deadline, "property"
        violations = [Violation(query.graph, r, query) for r in query.regions if r.conjunctions]
        self.open = dict.fromkeys(Search(v, pool, partial(CutoffMilp, v)) for v in violations)
        self._closed_bound, self._restore = -np.inf, query.restore
        self._found: Search | None = None

    @property
    def margin(self) -> float:
        return 0.0 - max([self._closed_bound, *(search.bound for search in self.open)])

    def steps(self) -> Iterator[Search]:
        """Every region gets the cheap stages before any gets a long search."""
        if len(self.open) > 1:
            self._screen()
        for search in list(self.open):
            while not (search.finished or search.stage == "crown" or self._ended):
                yield self._step(search)
        waiting, active = deque(self.open), deque[Search]()
        while (waiting or active) and not self._ended:
            search = (
                waiting.popleft() if waiting and len(active) < _SIDE_BY_SIDE else active.popleft()
            )
            if not search.finished:
                yield self._step(search)
                active.append(search)

    def verdict(self, start: float) -> Verdict:
        made = partial(Verdict, stage=self.stage, seconds=time.monotonic() - start)
        if self._found is not None:
            best = self._found.incumbent
            inputs = self.program.unflatten(best.point, self.program.input_names)
            return made(
                status="violated", counterexample=self._restore(inputs), margin=0.0 - best.value
            )
        if not self.open:
            return made(status="holds", margin=self.margin)
        reasons = dict.fromkeys(s.obstacle or TIMED_OUT for s in self.open)
        return made(status="unknown", reason="; ".join(reasons), margin=self.margin)

    @property
    def _ended(self) -> bool:
        return self._found is not None or time.monotonic() >= self.deadline

    def _screen(self) -> None:
        """Bound all the regions in batches, which is much cheaper than one at a time."""
        try:
            bounds = bound_goals([search.goal for search in self.open], self.deadline)
        except Exception:  # each region meets the fault again on its own, and reports it
            return
        self.stage, self._closed_bound = "crown", bounds[bounds < 0].max(initial=-np.inf)
        self.open = {s: None for s, bound in zip(self.open, bounds, strict=True) if not bound < 0}

    def _step(self, search: Search) -> Search:
        search.step(self.deadline)
        self.stage = search.stage
        if search.incumbent.satisfied:
            self._found = search
            if search.incumbent.value < _THIN_MARGIN:
                with contextlib.suppress(Exception):  # the counterexample stands as it is
                    search.attack.polish(search.incumbent.goal, self.deadline)
        elif search.closed:
            self._closed_bound = max(self._closed_bound, search.bound)
            del self.open[search]
            search.close()
        return search
