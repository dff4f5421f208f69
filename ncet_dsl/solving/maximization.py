"""One maximisation over a box: its methods, and the checks on its answer."""

import time
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.milp.model import Interval, SlotBounds
from ncet_dsl.primitives.program import Program
from ncet_dsl.solving.maximum_milp import MaximumMilp
from ncet_dsl.solving.progress import Report
from ncet_dsl.solving.results import INTERRUPTED, TIMED_OUT, Gap, Result, judged
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.goal import Goal
from ncet_dsl.solving.search.maximum import Maximum
from ncet_dsl.solving.search.program_bounds import RootBounds
from ncet_dsl.solving.search.strategy import FEW_INPUTS, Search
from ncet_dsl.solving.solvers.task import SolverName

MethodName: TypeAlias = Literal["auto", "branching", "milp"]

_ALL_THE_TIME = 1e9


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
        self._graph, self._method, self._solver = graph, method, solver
        self.best = Maximum(program, box, c, gap, constant)
        with np.errstate(all="ignore"):
            self.best.offer(self.best.point[None])
        self._milp: MaximumMilp | None = None
        self._search = Search(self.best, extra=None if method == "branching" else self._new_milp)
        self.interrupted = False

    def _new_milp(self, _: Goal, slots: SlotBounds, network: FoldedNetwork | None) -> MaximumMilp:
        few_inputs = network is not None and network.inputs <= FEW_INPUTS
        share = _ALL_THE_TIME if self._method == "milp" else 0.3 if few_inputs else 3.0
        self._milp = MaximumMilp(self.best, slots, self._solver, share)
        return self._milp

    @property
    def bound(self) -> float:
        """A proven upper bound of the objective."""
        return min(self._search.bound, np.inf if self._milp is None else self._milp.bound)

    def advance(self, deadline: float, report: Report | None) -> None:
        """Search until the gap is closed, no method is left, time is up, or Ctrl-C is pressed."""
        try:
            while not self._search.finished and time.monotonic() < deadline:
                self._search.step(deadline)
                if report is not None:
                    report(self.best.value, self.bound)
        except KeyboardInterrupt:
            self.interrupted = True

    def result(self) -> Result:
        """The answer so far, with its point replayed through the graph."""
        goal, search = self.best.goal, self._search
        inputs = goal.program.unflatten(self.best.point.copy(), goal.program.input_names)
        with np.errstate(all="ignore"):
            outputs = self._graph.run(inputs)
            value = goal.on_outputs[0] @ np.concatenate([y.ravel() for y in outputs.values()])
        reason = INTERRUPTED if self.interrupted else search.obstacle or TIMED_OUT
        if search.closed:
            reason = "rounding moves the value by more than the gap"
        found = Result(
            "feasible",
            float(value + goal.offset[0]),
            self.bound,
            inputs,
            outputs,
            search.stage,
            reason,
        )
        result = judged(found, self.best.gap)
        if result.status != "optimal" and search.obstacle and self._milp and self._milp.refusal:
            raise self._milp.refusal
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
