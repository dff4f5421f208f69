"""The MILP as a method of maximisation."""

from collections.abc import Callable

import numpy as np

from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.branch_and_bound import LP_BRANCHING, LpBranchAndBound
from ncet_dsl.lp.solvers.run import run_solver
from ncet_dsl.lp.solvers.settings import Outcome, Settings, SolverName
from ncet_dsl.lp.tolerances import contradicts
from ncet_dsl.lp.trust import UNRELIABLE, Leakage
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.incumbent import Maximum
from ncet_dsl.search.method import Method
from ncet_dsl.search.milp.models import Formulation, Posed

_FIRST_SECONDS, _SECOND_SECONDS = 0.08, 1.2
"""The first try is for the models that presolve and cuts settle at the root."""
_GROWTH = 4
_GAP_USED = 0.8


class MaximumMilp(Method):
    """A solver cannot resume, so each try is longer, and one that is in the lead may run on.

    Attributes:
        refusal: Why the model's numbers are unfit for a solver, if they are.
    """

    def __init__(
        self,
        best: Maximum,
        models: Callable[[], list[Formulation]],
        solver: SolverName,
        rival_bound: Callable[[], float],
    ) -> None:
        """`models` is called at the first turn. `rival_bound` is the other methods' best."""
        super().__init__("milp", 1.0)
        self._best, self._solver, self._rival_bound = best, solver, rival_bound
        self._make_models, self._models = models, list[Formulation]()
        self._bound, self._seconds = np.inf, _FIRST_SECONDS
        self._proof: LpBranchAndBound | None = None

    @property
    def turn_seconds(self) -> float:
        return self._seconds

    def run(self, until: Deadline, deadline: Deadline) -> None:
        self._try(until, deadline)
        self.bound = np.inf if contradicts(self._best.value, self._bound) else self._bound

    def _try(self, until: Deadline, deadline: Deadline) -> None:
        if self._proof is not None:
            self._prove(self._proof, until)
            return
        start, self._models = deadline.now, self._models or self._make_models()
        # A later try could not finish in what this one would leave.
        if until.at + _GROWTH * self._seconds > deadline.at and self._bound < self._rival_bound():
            until = deadline
        try:
            posed = self._models[0].posed(until)
        except ExactnessContractError as error:
            self.refusal, self.obstacle = error, str(error)
            return
        tolerance = self._leakage(posed).tolerance
        outcome = self._solve(
            posed, tolerance, until, deadline.within(until.seconds_left + _GROWTH * self._seconds)
        )
        leakage = self._leakage(posed)
        longer = _GROWTH * max(self._seconds, (deadline.now - start) / 2)
        self._seconds = max(longer, _SECOND_SECONDS)
        if outcome.ending in ("finished", "stopped", "interrupted"):
            self._bound = min(self._bound, leakage.widened(outcome.bound, tolerance))
        if outcome.ending == "interrupted":
            raise KeyboardInterrupt
        if outcome.ending != "stopped" and leakage.matters_at(tolerance):
            if leakage.is_severe:  # otherwise the next try has a finer tolerance
                self._start_proof(posed)
        elif contradicts(self._best.value, self._bound):
            self._bound = np.inf
            self._next_model("a known point lies beyond the solver's bound")
        elif outcome.ending == "finished":
            self._next_model("the solver's optimum is not attained when its point is replayed")
        elif outcome.ending != "stopped":
            self._next_model(outcome.detail or f"the solver's answer was {outcome.ending!r}")

    def _next_model(self, reason: str) -> None:
        del self._models[0]
        self._seconds /= _GROWTH
        if not self._models:
            self.obstacle = reason

    def _leakage(self, posed: Posed) -> Leakage:
        return Leakage.at(posed.effect, self._best.value, self._best.gap)

    def _start_proof(self, posed: Posed) -> None:
        best, self._seconds = self._best, _FIRST_SECONDS
        self._proof = LpBranchAndBound(
            posed.task, None, lambda v: best.offer(posed.input_at(v)[None]), lambda: best.threshold
        )

    def _prove(self, proof: LpBranchAndBound, until: Deadline) -> None:
        self._seconds = max(self._seconds, self.spent / 3)
        proof.advance(until)
        if proof.is_over or proof.bound < self.bound:
            self.name, self._bound = LP_BRANCHING, max(proof.bound, self._best.value)
        if proof.is_over:
            self.obstacle = UNRELIABLE

    def _solve(
        self, posed: Posed, tolerance: float, until: Deadline, deadline: Deadline
    ) -> Outcome:
        best, rival = self._best, self._rival_bound()
        self.name = "milp" if posed.task.integer.any() else "linear program"
        settings = Settings(
            deadline=deadline,
            solver=self._solver,
            start=posed.start,
            relative_gap=_GAP_USED * best.gap.relative,
            absolute_gap=_GAP_USED * best.gap.absolute,
            feasibility=tolerance,
            goes_on=lambda bound: not until.expired or bound <= rival,
        )
        outcome = run_solver(posed.task, settings)
        if outcome.point is not None:
            best.offer(posed.input_at(outcome.point)[None])
        return outcome
