"""One maximisation over a box: its methods, and the checks on its answer."""

import time
from collections.abc import Callable

import numpy as np

from ncet_dsl.arrays import Array, Interval, flattened
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.solvers.settings import SolverName
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.primitives.program import Program
from ncet_dsl.solving.maximum_search import MaximumSearch, MethodName
from ncet_dsl.solving.progress import Report
from ncet_dsl.solving.results import INTERRUPTED, TIMED_OUT, Result, judged
from ncet_dsl.solving.search.maximum import Maximum
from ncet_dsl.solving.search.program_bounds import RootBounds


class Maximization:
    """The search for the maximum of `c . flat output + constant`.

    Attributes:
        interrupted: Whether Ctrl-C ended it.
    """

    def __init__(
        self,
        graph: Graph,
        box: Interval,
        c: Array,
        gap: Gap,
        method: MethodName,
        solver: SolverName,
        constant: float = 0.0,
    ) -> None:
        program = lower(graph)
        if method == "milp" and program.inexact_slots:
            raise ExactnessContractError(
                f'{program.origins[program.inexact_slots[0]]} has no exact MILP. Use method="auto".'
            )
        self._graph, self.interrupted = graph, False
        self.best = Maximum(program, box, c, gap, constant)
        with np.errstate(all="ignore"):
            self.best.offer(self.best.point[None])
        self._search = MaximumSearch(self.best, method, solver)

    def advance(self, deadline: float, report: Report | None) -> None:
        """Search until the gap is closed, no method is left, time is up, or Ctrl-C is pressed."""
        search = self._search
        try:
            while not (search.closed or search.obstacle) and time.monotonic() < deadline:
                search.step(deadline)
                if report is not None:
                    report(self.best.value, search.bound)
            if search.closed:
                search.polish(deadline)
        except KeyboardInterrupt:
            self.interrupted = True

    def result(self) -> Result:
        """The answer so far, with its point replayed through the graph."""
        goal, search = self.best.goal, self._search
        inputs = goal.program.unflatten(self.best.point.copy(), goal.program.input_names)
        with np.errstate(all="ignore"):
            outputs = self._graph.run(inputs)
            value = goal.on_outputs[0] @ flattened(outputs.values())
        reason = INTERRUPTED if self.interrupted else search.obstacle or TIMED_OUT
        if search.closed:
            reason = "rounding moves the value by more than the gap"
        found = Result(
            "feasible",
            float(value + goal.offset[0]),
            search.bound,
            inputs,
            outputs,
            search.stage,
            reason,
        )
        result = judged(found, self.best.gap)
        if result.status != "optimal" and search.refusal:
            raise search.refusal
        return result


def extremes(
    program: Program,
    box: Interval,
    start: Callable[[Array], Maximization],
    deadline: float,
    report: Report,
) -> tuple[Array, Array]:
    """Values and bounds of the maxima of minus the flat output (row 0) and of it (row 1)."""
    first = start(np.zeros(program.output_size))
    with np.errstate(all="ignore"):
        centre = program.run(first.best.point[None])[program.output][0]
        low, high = RootBounds(first.best.goal, deadline).slots[program.output]
    values, bounds = np.array([-centre, centre]), np.array([-low, high])
    is_closed, earlier = np.vectorize(first.best.gap.is_closed), np.inf
    # The ends share the time equally. Those left open start again with what the others saved.
    while 0 < len(ends := np.argwhere(~is_closed(values, bounds))) < earlier:
        earlier = len(ends)
        for done, (side, element) in enumerate(ends):
            now = time.monotonic()
            if now >= deadline:
                return values, bounds
            run = start((np.arange(len(centre)) == element) * (2.0 * side - 1))
            run.advance(now + (deadline - now) / (len(ends) - done), report)
            result = run.result()
            if result.value is not None:
                values[side, element] = max(values[side, element], result.value)
            bounds[side, element] = min(bounds[side, element], result.bound)
            if run.interrupted:
                return values, bounds
    return values, bounds
