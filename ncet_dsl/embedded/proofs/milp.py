"""A solver's runs on the whole model, and what their answers are worth."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.whole_model import WholeModel
from ncet_dsl.embedded.points.activation_patterns import climb_patterns
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.proofs.leakage import leakage_of
from ncet_dsl.lp.branch_and_bound import LP_BRANCHING, LpBranchAndBound
from ncet_dsl.lp.solvers.run import is_feasible, run_confirmed, run_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import FEASIBILITY, Gap
from ncet_dsl.lp.trust import UNRELIABLE, Leakage
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.results import TIMED_OUT

_FINE_FEASIBILITY = 1e-9


class MilpRun:
    """Solves a whole model, and gives its points and its bound to the incumbent.

    Attributes:
        is_unbounded: Whether the problem was found to have no finite optimum.
        reason: Why the run left the gap open, if it did.
    """

    def __init__(
        self, whole: WholeModel, incumbent: Incumbent, settings: Settings, finest: Gap
    ) -> None:
        """The solver is not doubted over any difference within the gap `finest`."""
        self._whole, self._model, self._incumbent, self._finest = (
            whole,
            whole.model,
            incumbent,
            finest,
        )
        gap = incumbent.gap
        self._settings = replace(
            settings,
            relative_gap=tuning.GAP_USED * gap.relative,
            absolute_gap=tuning.GAP_USED * gap.absolute,
        )
        self._late = Deadline(settings.deadline.at + tuning.LATE_SECONDS / 2)
        self._is_exact = sum(n.copy.binding.exact for n in whole.networks) == len(
            incumbent.master.copies
        )
        self._earlier = incumbent.bound_by(settings.solver)
        self._claims: list[tuple[float, float]] = []
        """Each bound that the solver gave, with the tolerance that it had."""
        self._solver_point: Array | None = None
        self._leakage = Leakage(0.0, np.inf)
        self.is_unbounded, self.reason = False, TIMED_OUT

    def run(self) -> None:
        """An answer that leaned on the tolerance gets a second try with a finer one."""
        self._weigh_leakage()
        first = self._leakage.tolerance
        fell_short = self._try(first)
        if fell_short and not self._leakage.is_severe:
            needed = self._leakage.tolerance if self._leakage.matters_at(first) else None
            fell_short = self._try(needed or _FINE_FEASIBILITY)
        if fell_short and self._leakage.matters_at(FEASIBILITY):
            self._prove()

    def _start(self) -> Array | None:
        if self._incumbent.point is None:
            return None
        start = self._whole.lifted(self._incumbent.point)
        return start if is_feasible(self._model, start) else self._solver_point

    def _weigh_leakage(self) -> None:
        incumbent = self._incumbent
        resolution = max(incumbent.gap.at(incumbent.value), self._finest.at(incumbent.value))
        self._leakage = leakage_of(self._whole, incumbent, resolution, self._late)

    def _try(self, feasibility: float) -> bool:
        """Run the solver, and tell whether its precision was what fell short."""
        incumbent, before = self._incumbent, self._incumbent.point
        settings = replace(self._settings, start=self._start(), feasibility=feasibility)
        outcome = run_confirmed(self._model, settings)
        if incumbent.offer(outcome.point):
            self._solver_point = outcome.point
        if outcome.ending in ("unbounded", "no optimum"):
            self._tell_unbounded_from_infeasible(settings)
            return not (self.is_unbounded or incumbent.is_settled)
        has_had_a_point = incumbent.point is not None or any(b > -np.inf for b, _ in self._claims)
        if outcome.ending == "infeasible" and has_had_a_point:
            self.reason = "the solver finds the problem feasible or not, by its tolerance"
            return True
        is_attained = incumbent.gap.is_closed(incumbent.value, outcome.bound)
        if outcome.point is not None and not is_attained and outcome.ending != "interrupted":
            self._repair(outcome.point)
        if incumbent.point is not before:
            self._weigh_leakage()
        self._claim(outcome.bound, feasibility)
        if outcome.ending == "interrupted":
            raise KeyboardInterrupt
        self.reason = {
            "stopped": TIMED_OUT,
            "finished": "the solver's optimum is not attained when its point is replayed",
        }.get(outcome.ending, outcome.detail)
        if incumbent.is_refuted(outcome.bound):
            self.reason = "a known point lies beyond the solver's bound, so that was discarded"
        has_ended = outcome.ending in ("finished", "failed", "infeasible")
        return has_ended and (self._is_exact or outcome.point is None) and not incumbent.is_settled

    def _claim(self, bound: float, feasibility: float) -> None:
        self._claims.append((bound, feasibility))
        bounds = [self._earlier, *(self._leakage.widened(*claim) for claim in self._claims)]
        standing = [bound for bound in bounds if not self._incumbent.is_refuted(bound)]
        self._incumbent.prove(self._settings.solver, min(standing, default=np.inf))

    def _prove(self) -> None:
        """Find a bound with no help from the solver."""
        incumbent = self._incumbent

        def enough() -> float:
            is_known = incumbent.point is not None
            return incumbent.value + (
                tuning.GAP_USED * incumbent.gap.at(incumbent.value) if is_known else 0
            )

        def offer(point: Array) -> None:
            if not incumbent.offer(point):
                self._repair(point)

        self.reason = UNRELIABLE
        proof = LpBranchAndBound(self._model, self._start(), offer, enough)
        try:
            proof.advance(self._settings.deadline)
        finally:
            if proof.is_over:
                incumbent.prove(self._settings.solver, self._earlier)
            incumbent.prove(LP_BRANCHING, proof.bound)

    def _repair(self, point: Array) -> None:
        """Look for a true point near one that met the rows only loosely, or only a relaxation."""
        settings, incumbent = replace(self._settings, deadline=self._late), self._incumbent
        search, point = LocalSearch(incumbent), point[: incumbent.master.model.width]
        if search.applies and not self._is_exact:
            search.climb(np.where(incumbent.master.model.integer, point.round(), point), settings)
        else:
            climb_patterns(self._whole, incumbent, point, settings, free_integers=True)

    def _tell_unbounded_from_infeasible(self, settings: Settings) -> None:
        """It is unbounded if its relaxation is, along a ray, and it has a point at all."""
        model, incumbent = self._model, self._incumbent
        self.reason = "the solver found it infeasible or unbounded, and this was not settled"
        if incumbent.point is None:
            aimless = replace(model, objective=0 * model.objective, curvature=None)
            outcome = run_confirmed(aimless, settings)
            if outcome.point is not None and not incumbent.offer(outcome.point):
                self._repair(outcome.point)
            if outcome.ending == "infeasible":
                self._claim(-np.inf, settings.feasibility)
        if incumbent.point is not None:
            ending = run_solver(model.relaxed(), self._settings).ending
            if ending in ("unbounded", "no optimum"):
                ray = run_solver(model.rays(), self._settings).point
                self.is_unbounded = ray is not None and bool(model.objective @ ray > 0)
