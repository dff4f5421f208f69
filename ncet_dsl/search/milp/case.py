"""Bounding one case with a solver, whose word is taken only as far as `lp.trust` allows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.branch_and_bound import LP_BRANCHING, LpBranchAndBound
from ncet_dsl.lp.solvers.run import run_confirmed
from ncet_dsl.lp.solvers.settings import Outcome, Settings, SolverName
from ncet_dsl.lp.tolerances import FEASIBILITY, Gap, contradicts
from ncet_dsl.lp.trust import RELATIVE_MARGIN, UNRELIABLE, Leakage
from ncet_dsl.milp import tuning
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.milp.posed import CaseFormulation, Posed, Request
from ncet_dsl.search.problem import Problem

MILP, LINEAR_PROGRAM = "milp", "linear program"


class CaseSolver:
    """Tries the formulations of one case in order, and LP branching where big-Ms leak too much.

    If the case holds the best point, a try closes the gap to it. Otherwise, as in verification, it
    must show that nothing comes within a margin of the threshold.

    Attributes:
        level: Parts of the input set below this may have been dropped.
        prover: What gave the latest bound.
        obstacle: Why nothing is left to try, once that is so.
        was_cut_short: Whether the latest try ran out of time.
    """

    def __init__(
        self,
        case: Problem,
        formulations: list[CaseFormulation],
        incumbent: Incumbent,
        solver: SolverName,
    ) -> None:
        self._case, self._formulations = case, formulations
        self._incumbent, self._solver = incumbent, solver
        self._bound, self.level = np.inf, -np.inf
        self.prover, self.obstacle, self.was_cut_short = MILP, "", False
        self._point, self._value = incumbent.point, -np.inf
        self._touched: list[Array] = []
        self._tries, self._margins_failed = 0, False
        self._branching: LpBranchAndBound | None = None
        self._branching_level = -np.inf

    @property
    def bound(self) -> float:
        """Wherever the case reaches `level`, it is at most this."""
        return np.inf if self._is_refuted(self._bound) else self._bound

    def _is_refuted(self, bound: float) -> bool:
        return (
            self._value >= self.level and self._value > -np.inf and contradicts(self._value, bound)
        )

    def advance(self, turn: Deadline, limit: Deadline, may_run_on: Callable[[float], bool]) -> None:
        """Make one try. It ends with `turn`, unless its bound `may_run_on`, and then by `limit`."""
        self._note(self._incumbent.point)
        if self._branching is not None:
            self._branch(self._branching, turn)
            return
        while not (self._tries or self._formulations[0].suits(self._weighed(0.0).resolution)):
            del self._formulations[0]
        request = self._request()
        posed = self._formulations[0].pose(request, turn)
        self._tries += 1
        self.was_cut_short = False
        if posed is None:
            self._accept(-np.inf, request.cutoff, MILP)
            if self.bound > -np.inf:
                self._next_formulation("a known point lies beyond the bounds under the cutoff")
            return
        tolerance = self._leakage(posed).tolerance
        outcome = self._solve(posed, request, tolerance, turn, limit, may_run_on)
        if outcome.ending == "interrupted":
            raise KeyboardInterrupt
        if not self._incumbent.is_settled_by(self.bound):
            self._choose_next(posed, request, tolerance, outcome, turn)

    def _request(self) -> Request:
        gap, threshold, value = self._incumbent.gap, self._incumbent.threshold, self._value
        start = self._point if value > -np.inf else None
        cones, touched = self._solver != "highs", [self._point, *self._touched]
        if gap is not None and start is not None:
            below = value - (room := tuning.CUTOFF_ROOM * gap.at(value))
            if value + room >= threshold or self._margins_failed:
                # The first try is too short for a second round of LPs.
                return Request(start, below if self._tries else -np.inf, False, cones, touched)
        return Request(start, threshold, True, cones, touched)

    def _weighed(self, effect: float) -> Leakage:
        gap = self._incumbent.gap
        if gap is not None and self._value > -np.inf:
            return Leakage.at(effect, max(self._value, self._incumbent.value), gap)
        return Leakage.short_of(
            effect, self._incumbent.threshold - self._value if gap is None else np.inf
        )

    def _leakage(self, posed: Posed) -> Leakage:
        # A solver ignores the rows' rounding, which only LP branching allows for.
        is_blurred = (
            self._incumbent.gap is None and posed.model.rows.error.max(initial=0) > FEASIBILITY
        )
        leakage = self._weighed(np.inf if is_blurred else posed.effect)
        return leakage.with_constraints(posed.constraint_effect)

    def _solve(
        self,
        posed: Posed,
        request: Request,
        tolerance: float,
        turn: Deadline,
        limit: Deadline,
        may_run_on: Callable[[float], bool],
    ) -> Outcome:
        """Run the solver, offer its point, and keep as much of its bound as can be trusted."""
        best, gap = self._incumbent, self._incumbent.gap or Gap()
        threshold, leakage, allowance = best.threshold, self._leakage(posed), 0.0
        if request.with_margins:
            allowance = posed.margin + (0.0 if leakage.is_severe else posed.effect * tolerance)
        start = posed.start if self._value >= posed.level or not request.with_margins else None
        floor = threshold - allowance if start is None else -np.inf

        def goes_on(bound: float) -> bool:
            is_enough = request.with_margins and bound + allowance < threshold
            return not is_enough and (not turn.expired or may_run_on(bound))

        settings = Settings(
            deadline=limit,
            solver=self._solver,
            start=start,
            target=threshold + allowance if best.gap is None else np.inf,
            relative_gap=tuning.SOLVER_GAP_USED * gap.relative,
            absolute_gap=tuning.SOLVER_GAP_USED * gap.absolute,
            feasibility=tolerance,
            goes_on=goes_on,
            seeks_points=self._value == -np.inf,
        )
        outcome = run_confirmed(posed.above(floor), settings)
        if outcome.point is not None:
            self._offer(posed.input_at(outcome.point))
        leakage = self._leakage(posed)
        is_trusted = not leakage.matters_at(tolerance)
        level = max(posed.level, threshold if floor > -np.inf else -np.inf)
        name = MILP if posed.model.integer.any() or best.gap is None else LINEAR_PROGRAM
        if outcome.ending == "infeasible":
            if start is None and is_trusted:
                self._accept(-np.inf, level, name)
        elif is_trusted or best.gap is not None:
            self._accept(leakage.widened(outcome.bound, tolerance) + allowance, level, name)
        return outcome

    def _choose_next(
        self, posed: Posed, request: Request, tolerance: float, outcome: Outcome, turn: Deadline
    ) -> None:
        leakage = self._leakage(posed)
        is_decision = self._incumbent.gap is None
        threshold = self._incumbent.threshold
        is_enough = request.with_margins and (
            outcome.bound < threshold
            or (
                outcome.point is not None
                and is_decision
                and posed.model.value(outcome.point) >= threshold
            )
        )
        point = None if outcome.point is None else posed.input_at(outcome.point)
        if self._is_refuted(self._bound):
            self._next_formulation("a known point lies beyond the solver's bound")
        elif outcome.ending == "stopped" and (turn.expired or not is_enough):
            self.was_cut_short = True
        elif point is not None and not request.with_cones and self._is_outside_a_ball(point):
            self._touched.append(point)
        elif request.with_margins and not is_decision and self._value > -np.inf:
            self._margins_failed = True  # the next try has a start instead
        elif leakage.is_severe:
            self._start_branching(turn)
        elif leakage.matters_at(tolerance):
            return  # the next try has a finer tolerance
        elif point is None:
            self._next_formulation(outcome.detail or f"the solver's answer was {outcome.ending!r}")
        elif is_decision:
            self._next_formulation("a point comes within the solver's tolerance of a violation")
        else:
            self._next_formulation(
                "the solver's optimum is not attained when its point is replayed"
            )

    def _is_outside_a_ball(self, point: Array) -> bool:
        return any(
            np.linalg.norm(point[span] - ball.centre[0])
            > ball.radius[0] * (1 + 2 * RELATIVE_MARGIN)
            for span, ball in self._case.region.balls()
            if ball.norm == 2
        )

    def _next_formulation(self, reason: str) -> None:
        self._bound = self.bound
        del self._formulations[0]
        if not self._formulations:
            self.obstacle = reason

    def _accept(self, bound: float, level: float, prover: str) -> None:
        if bound < self._bound:
            self._bound, self.level, self.prover = bound, max(self.level, level), prover

    def _offer(self, point: Array) -> None:
        self._incumbent.offer(point[None])
        self._note(point)
        self._note(self._incumbent.point)

    def _note(self, point: Array) -> None:
        """Keep the best point of this case, which need not be the best of all cases."""
        value = float(self._case.scores(point[None], self._case.evaluate(point[None]))[0])
        if value > self._value:
            self._point, self._value = point, value

    def _start_branching(self, turn: Deadline) -> None:
        request = replace(self._request(), with_margins=False, with_cones=True)
        posed, best = self._formulations[0].pose(request, turn), self._incumbent
        if posed is None:
            self._accept(-np.inf, request.cutoff, MILP)
            return

        def enough() -> float:
            threshold = np.inf if best.satisfied else best.threshold
            return threshold if best.is_settled_by(threshold) else np.nextafter(threshold, -np.inf)

        self._branching_level = posed.level
        self._branching = LpBranchAndBound(
            posed.model, posed.start, lambda v: self._offer(posed.input_at(v)), enough
        )

    def _branch(self, branching: LpBranchAndBound, turn: Deadline) -> None:
        branching.advance(turn)
        self._bound = self.bound
        self._accept(max(branching.bound, self._value), self._branching_level, LP_BRANCHING)
        if branching.is_over:
            self.obstacle = UNRELIABLE
