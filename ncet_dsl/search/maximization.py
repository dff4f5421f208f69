"""Maximising a linear function of the outputs over a set, and the checks on the answer."""

from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, flattened
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.search.driver import Driver
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.formulation import problems_of
from ncet_dsl.search.incumbent import Maximum
from ncet_dsl.search.progress import Report
from ncet_dsl.search.results import INTERRUPTED, Result, judged
from ncet_dsl.search.root_bounds import SharedRoots


class Maximization:
    """The search for the maximum of `c . flat output + constant` over the set of a query.

    It can be advanced in turns beside other work, and told of what that work has found.

    Attributes:
        interrupted: Whether Ctrl-C ended it.
        driver: The search itself, with its `bound`, `is_over` and `raise_cutoff`.
    """

    def __init__(
        self,
        query: Query,
        c: Array,
        gap: Gap,
        options: SearchOptions,
        *,
        constant: float = 0.0,
        roots: SharedRoots | None = None,
    ) -> None:
        program = lower(query.graph)
        if options.method == "milp" and program.inexact_slots:
            raise ExactnessContractError(
                f'{program.origins[program.inexact_slots[0]]} has no exact MILP. Use method="auto".'
            )
        self._graph, self._c, self._constant, self._gap = query.graph, c, constant, gap
        self._incumbents = [Maximum(p, gap) for p in problems_of(query, np.append(c, constant))]
        self.driver, self.interrupted = Driver(self._incumbents, options, roots), False
        for incumbent in self._incumbents:
            self._offer(incumbent, incumbent.point[None])

    def offer(self, points: Array) -> None:
        """Try some flat inputs that were found in another way."""
        for incumbent in self._incumbents:
            self._offer(incumbent, points)

    def _offer(self, incumbent: Maximum, points: Array) -> None:
        with np.errstate(all="ignore"):
            incumbent.offer(points)
        self.driver.raise_cutoff(incumbent.value)

    def advance(
        self, deadline: Deadline, pause: Deadline | None = None, report: Report | None = None
    ) -> None:
        """Search until the gap is closed, no method is left, time is up, or Ctrl-C is pressed."""
        try:
            self.driver.advance(deadline, pause, report)
        except KeyboardInterrupt:
            self.interrupted = True

    def result(self) -> Result:
        """The answer so far, with its point replayed through the graph."""
        driver, program = self.driver, lower(self._graph)
        best = max(self._incumbents, key=lambda incumbent: incumbent.value, default=None)
        reason = INTERRUPTED if self.interrupted else driver.reason
        if best is None or (best.value == -np.inf and best.problem.is_constrained):
            if driver.is_settled and not any(i.cutoff > -np.inf for i in self._incumbents):
                return Result("infeasible", None, -np.inf, method=driver.prover)
            return Result("unknown", None, driver.bound, method=driver.prover, reason=reason)
        inputs = program.unflatten(best.point.copy(), program.input_names)
        with np.errstate(all="ignore"):
            outputs = self._graph.run(inputs)
            value = float(self._c @ flattened(outputs.values()) + self._constant)
        if driver.is_settled and np.isfinite(value):
            reason = "rounding moves the value by more than the gap"
        found = Result("feasible", value, driver.bound, inputs, outputs, driver.prover, reason)
        result = judged(found, self._gap)
        if result.status != "optimal" and driver.refusal:
            raise driver.refusal
        return result

    def finish(self, deadline: Deadline, report: Report | None = None) -> Result:
        """Advance to the end, free the search's memory, and give the answer."""
        try:
            self.advance(deadline, report=report)
            return self.result()
        finally:
            self.driver.close()


def extremes(
    query: Query,
    gap: Gap,
    options: SearchOptions,
    deadline: Deadline,
    report: Report,
) -> tuple[Array, Array]:
    """Values and bounds of the maxima of minus the flat output (row 0) and of it (row 1)."""
    program, roots = lower(query.graph), SharedRoots(keep=len(query.regions) == 1)
    values, bounds = np.full((2, 2, program.output_size), -np.inf)

    start = partial(Maximization, query, gap=gap, options=options, roots=roots)

    def note(result: Result) -> None:
        if result.outputs is not None:
            outputs = flattened(result.outputs.values())
            np.fmax(values, [-outputs, outputs], out=values)

    with np.errstate(all="ignore"):
        for problem in problems_of(query, np.zeros(program.output_size + 1)):
            lowest, highest = roots.of(problem, deadline).output_bounds(deadline)
            bounds = np.maximum(bounds, [-lowest, highest])
    note(start(np.zeros(program.output_size)).finish(deadline.within(0.0)))
    is_closed, earlier = np.vectorize(gap.is_closed), np.inf
    # The ends share the time equally. Those left open start again with what the others saved.
    while 0 < len(ends := np.argwhere(~is_closed(values, bounds) & (bounds > -np.inf))) < earlier:
        earlier = len(ends)
        for done, (side, element) in enumerate(ends):
            if deadline.expired:
                return values, bounds
            run = start((np.arange(program.output_size) == element) * (2.0 * side - 1))
            note(result := run.finish(deadline.share(1 / (len(ends) - done)), report))
            bounds[side, element] = min(bounds[side, element], result.bound)
            if result.status == "infeasible":
                bounds[:] = -np.inf
            if run.interrupted or result.status == "infeasible":
                return values, bounds
    return values, bounds
