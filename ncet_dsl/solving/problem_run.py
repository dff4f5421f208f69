"""One solve of a compiled problem: a start, the solver, and what its answer is worth."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array, flattened
from ncet_dsl.lp.branch_and_bound import LP_BRANCHING, LpBranchAndBound
from ncet_dsl.lp.solvers.run import is_feasible, run_confirmed, run_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import FEASIBILITY, Gap
from ncet_dsl.lp.trust import UNRELIABLE, Leakage
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.property import box_query
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.maximization import Maximization
from ncet_dsl.search.results import INTERRUPTED, TIMED_OUT, Result, judged
from ncet_dsl.solving.compilation import Compiled
from ncet_dsl.solving.conditioning import conditioned
from ncet_dsl.solving.copies import Copy, Replay, Replayed
from ncet_dsl.solving.leakage import leakage_of
from ncet_dsl.solving.starts import Starts

_START_SHARE = 0.4
_GAP_USED = 0.9
_FINE_FEASIBILITY = 1e-9
_REPAIR_SECONDS = 0.4
"""How far past the deadline the repair of the solver's last point may go."""


class ProblemRun:
    """The best replayed point and the best bound of a task, which is a maximisation."""

    def __init__(
        self,
        stated: cp.Problem,
        compiled: Compiled,
        bindings: Sequence[CvxpyBinding],
        gap: Gap,
        settings: Settings,
    ) -> None:
        self._as_given = [Copy(binding, compiled) for binding in bindings]
        compiled = conditioned(compiled, self._as_given)
        self._stated, self._compiled, self._task, self._gap = stated, compiled, compiled.task, gap
        self._settings = replace(
            settings, relative_gap=_GAP_USED * gap.relative, absolute_gap=_GAP_USED * gap.absolute
        )
        # A copy can read only those that were made before it.
        self._copies = sorted(self._as_given, key=lambda copy: copy.binding.variables.copy)
        self._replay = Replay(compiled, self._copies, stated)
        self._best: Replayed | None = None
        self._start: Array | None = None
        self._proven, self._unbounded = np.inf, False
        self._claims: list[tuple[float, float]] = []
        """Each bound that the solver gave, with the tolerance that it had."""
        self._leakage = Leakage(0.0, np.inf)
        self._method, self._reason = str(settings.solver), TIMED_OUT

    def advance(self, guesses: Mapping[CvxpyBinding, Array | None], *, may_branch: bool) -> None:
        """Work until the gap is closed, time is up, or Ctrl-C is pressed."""
        try:
            if may_branch and self._is_a_box_problem():
                self._maximize()
            else:
                self._find_start([guesses[copy.binding] for copy in self._copies])
                self._solve()
        except KeyboardInterrupt:
            self._reason = INTERRUPTED

    def _offer(self, point: Array | None) -> None:
        replayed = self._replay(point)
        if replayed is not None and (self._best is None or replayed.value > self._best.value):
            self._best = replayed
            self._start = replayed.point if is_feasible(self._task, replayed.point) else point
            self._report()

    def _report(self) -> None:
        if self._settings.report is not None:
            self._settings.report(-np.inf if self._best is None else self._best.value, self._bound)

    @property
    def _bound(self) -> float:
        return min([self._proven, *(self._leakage.widened(*claim) for claim in self._claims)])

    @property
    def _closed(self) -> bool:
        if self._best is None:
            return self._bound == -np.inf
        return self._gap.is_closed(self._best.value, self._bound)

    def _is_a_box_problem(self) -> bool:
        """Whether it is one network on its box, with a linear objective on the outputs alone."""
        binding, task = self._copies[0].binding, self._task
        slots = {binding.encoder.program.slots[name] for name in binding.embedding.graph.outputs}
        weights = self._copies[0].output_weights(task.objective)
        return (
            task.is_linear
            and not binding.embedding.expressions
            and len(task.lower) == binding.model.width
            and len(self._stated.constraints) == len(binding.constraints)
            and len(slots) == len(binding.embedding.graph.outputs)
            and np.count_nonzero(weights) == np.count_nonzero(task.objective)
            and binding.exact
        )

    def _maximize(self) -> None:
        (copy,), settings = self._copies, self._settings
        binding, weights = copy.binding, copy.output_weights(self._task.objective)
        ports = [binding.ports[copy.program.slots[name]] for name in copy.program.output_names]
        constant = self._task.constant - weights @ np.concatenate([port.origin for port in ports])
        query = box_query(binding.embedding.graph, *binding.box)
        run = Maximization(query, weights, self._gap, SearchOptions(), constant=constant)
        result = run.finish(settings.deadline, settings.report)
        self._proven, self._method, self._reason = result.bound, result.method, result.reason
        if result.inputs is None:
            return
        point = np.zeros(len(self._task.lower))
        point[copy.columns] = binding.encoder.columns_at(flattened(result.inputs.values()))
        self._offer(point)

    def _find_start(self, guesses: Sequence[Array | None]) -> None:
        if not self._task.integer.any():
            return
        deadline = self._settings.deadline.share(_START_SHARE)
        starts = Starts(self._task, self._copies, replace(self._settings, deadline=deadline))
        known = [guess for guess in guesses if guess is not None]
        for point in starts.search(known if len(known) == len(guesses) else None):
            self._offer(point)

    def _solve(self) -> None:
        """An answer that leaned on the tolerance gets a second try with a finer one."""
        self._weigh_leakage()
        first = self._leakage.tolerance
        fell_short = self._try(first)
        if fell_short and not self._leakage.is_severe:
            needed = self._leakage.tolerance if self._leakage.matters_at(first) else None
            fell_short = self._try(needed or _FINE_FEASIBILITY)
        if fell_short and self._leakage.matters_at(FEASIBILITY):
            self._prove()

    def _weigh_leakage(self) -> None:
        deadline = Deadline.after(max(self._settings.deadline.seconds_left, _REPAIR_SECONDS / 2))
        self._leakage = leakage_of(self._task, self._copies, self._best, self._gap, deadline)

    def _try(self, feasibility: float) -> bool:
        """Run the solver, and tell whether its precision was what fell short."""
        before = self._best
        settings = replace(self._settings, start=self._start, feasibility=feasibility)
        outcome = run_confirmed(self._task, settings)
        self._offer(outcome.point)
        if outcome.ending in ("unbounded", "no optimum"):
            self._tell_unbounded_from_infeasible(settings)
            return not (self._unbounded or self._closed)
        has_had_a_point = self._best is not None or any(b > -np.inf for b, _ in self._claims)
        if outcome.ending == "infeasible" and has_had_a_point:
            self._reason = "the solver finds the problem feasible or not, by its tolerance"
            return True
        is_attained = self._best and self._gap.is_closed(self._best.value, outcome.bound)
        if outcome.point is not None and not is_attained:
            self._repair(outcome.point)
        if self._best is not before:
            self._weigh_leakage()
        self._claims.append((outcome.bound, feasibility))
        self._report()
        self._reason = {
            "stopped": TIMED_OUT,
            "interrupted": INTERRUPTED,
            "finished": "the solver's optimum is not attained when its point is replayed",
        }.get(outcome.ending, outcome.detail)
        is_exact = all(copy.binding.exact for copy in self._copies)
        has_ended = outcome.ending in ("finished", "failed", "infeasible")
        return has_ended and (is_exact or outcome.point is None) and not self._closed

    def _prove(self) -> None:
        """Find a bound with no help from the solver."""

        def enough() -> float:
            value = -np.inf if self._best is None else self._best.value
            return value + _GAP_USED * self._gap.at(value) if self._best else value

        def offer(point: Array) -> None:
            before = self._best
            self._offer(point)
            if self._best is before:
                self._repair(point)

        self._reason = UNRELIABLE
        proof = LpBranchAndBound(self._task, self._start, offer, enough)
        try:
            proof.advance(self._settings.deadline)
        finally:
            if proof.is_over or proof.bound < self._bound:
                self._proven, self._method, self._claims = proof.bound, LP_BRANCHING, []

    def _repair(self, point: Array) -> None:
        """Solve again with the point's activation patterns fixed, which leaves no big-M at work."""
        deadline = Deadline.after(max(self._settings.deadline.seconds_left, _REPAIR_SECONDS))
        settings = replace(self._settings, deadline=deadline, feasibility=FEASIBILITY / 10)
        starts = Starts(self._task, self._copies, settings)
        self._offer(starts.settled([copy.input_at(point) for copy in self._copies]))

    def _tell_unbounded_from_infeasible(self, settings: Settings) -> None:
        """It is unbounded if its relaxation is, along a ray, and it has a point at all."""
        self._reason = "the solver found it infeasible or unbounded, and this was not settled"
        if self._best is None:
            aimless = replace(self._task, objective=0 * self._task.objective, curvature=None)
            outcome = run_confirmed(aimless, settings)
            self._offer(outcome.point)
            if outcome.ending == "infeasible":
                self._claims.append((-np.inf, settings.feasibility))
        if self._best is not None:
            ending = run_solver(self._task.relaxed(), self._settings).ending
            if ending in ("unbounded", "no optimum"):
                ray = run_solver(self._task.rays(), self._settings).point
                self._unbounded = ray is not None and bool(self._task.objective @ ray > 0)

    def result(self, shown: int) -> Result:
        """The answer so far, with the first `shown` copies. The variables are left at its point."""
        if self._unbounded:
            return Result("unbounded", None, np.inf, method=self._method)
        if self._best is None:
            if self._bound == -np.inf:
                return Result("infeasible", None, self._bound, method=self._method)
            return Result("unknown", None, self._bound, method=self._method, reason=self._reason)
        self._compiled.fill(self._best.point)
        inputs, outputs = dict[str, Array](), dict[str, Array]()
        for position, copy in enumerate(self._as_given[:shown]):
            suffix = f"[{position}]" if shown > 1 else ""
            given = copy.program.unflatten(
                copy.input_at(self._best.point), copy.program.input_names
            )
            inputs |= {name + suffix: value for name, value in given.items()}
            results = copy.binding.embedding.graph.run(given)
            outputs |= {name + suffix: value for name, value in results.items()}
        value, method = self._best.value, self._method
        found = Result("feasible", value, self._bound, inputs, outputs, method, self._reason)
        return judged(found, self._gap)
