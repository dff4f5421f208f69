"""The MILP as a method of the portfolio, for verification and maximisation alike."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.branch_and_bound import LP_BRANCHING
from ncet_dsl.lp.solvers.settings import SolverName
from ncet_dsl.milp import tuning
from ncet_dsl.milp.encode.scaling import power_of_two
from ncet_dsl.milp.encode.size import check_program_size, encoding_cost, likely_nonzeros
from ncet_dsl.numerics.deadline import OPERATIONS_PER_SECOND, Deadline
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.method import Method, OpenCases
from ncet_dsl.search.milp.case import LINEAR_PROGRAM, MILP, CaseSolver
from ncet_dsl.search.milp.encoded import EncodedFormulation, SharedBounds
from ncet_dsl.search.milp.folded import FoldedFormulation
from ncet_dsl.search.milp.posed import CaseFormulation
from ncet_dsl.search.problem import Problem


class MilpMethod(Method):
    """Solves one case after another. A solver cannot resume, so each try at a case is longer."""

    def __init__(
        self,
        cases: OpenCases,
        incumbent: Incumbent,
        solver: SolverName,
        rival_bound: Callable[[], float],
    ) -> None:
        """`rival_bound` gives the other methods' best bound. A try that beats it may run on."""
        super().__init__(MILP, 1.0)
        self._cases, self._incumbent, self._solver = cases, incumbent, solver
        self._rival_bound, self._is_decision = rival_bound, incumbent.gap is None
        self._solvers: list[CaseSolver] = []
        self._seconds = tuning.FIRST_TRY_SECONDS
        if self._is_decision:
            is_small = cases.network is not None and cases.network.units <= tuning.FEW_UNITS
            self.share = tuning.DECISION_SHARE if is_small else tuning.LARGE_DECISION_SHARE
            self._seconds = tuning.FIRST_DECISION_SECONDS
        if cases.network is None:
            encoding = self._encoding_cost / OPERATIONS_PER_SECOND
            self._seconds = max(self._seconds, tuning.ENCODINGS_PER_TRY * encoding)

    @cached_property
    def _encoding_cost(self) -> float:
        return sum(map(encoding_cost, self._cases.problem.program.steps))

    @property
    def turn_seconds(self) -> float:
        return self._seconds

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        if not self._solvers and (obstacle := self._size_obstacle(deadline)):
            self.obstacle = obstacle
            return
        self._solvers = self._solvers or self._case_solvers(turn)
        try:
            self._work(turn, deadline)
        except ExactnessContractError as error:
            self.refusal, self.obstacle = error, str(error)
        finally:
            self._publish()

    def _size_obstacle(self, deadline: Deadline) -> str:
        program = self._cases.problem.program
        if likely_nonzeros(program, self._cases.slots) > tuning.MOST_SEARCH_NONZEROS:
            return "the model is too large for a solver"
        if self._cases.network is None:
            check_program_size(program)
            if not deadline.affords(2 * self._encoding_cost):
                return "the model is too large to build in the time that is left"
        return ""

    def _work(self, turn: Deadline, deadline: Deadline) -> None:
        start, longer = deadline.now, tuning.TRY_GROWTH * self._seconds
        rival = -np.inf if self._is_decision else self._rival_bound()
        if turn.at + longer > deadline.at and self.bound < rival:
            turn = deadline  # a later try could not finish in what this one would leave
        limit = turn if self._is_decision else deadline.within(turn.seconds_left + longer)
        while (solver := self._next()) is not None and not self._incumbent.satisfied:
            solver.advance(turn, limit, lambda bound: bound <= rival)
            if solver.was_cut_short:
                longer = max(longer, tuning.TRY_GROWTH * (deadline.now - start) / 2)
                self._seconds = max(longer, tuning.SECOND_TRY_SECONDS)
            if solver.was_cut_short or turn.expired:
                return

    def _next(self) -> CaseSolver | None:
        """Of the cases that can still be worked on, the one with the highest bound."""
        bounds = np.fmin(self._cases.limits, [solver.bound for solver in self._solvers])
        is_over = self._incumbent.is_settled_by(bounds) | [bool(s.obstacle) for s in self._solvers]
        return None if is_over.all() else self._solvers[np.where(is_over, -np.inf, bounds).argmax()]

    def _publish(self) -> None:
        solvers = self._solvers
        bound = float(np.fmin(self._cases.limits, [solver.bound for solver in solvers]).max())
        if any(solver.bound < np.inf for solver in solvers):
            # In verification a bound that settles nothing must not draw time from branching.
            is_news = not self._is_decision or self._incumbent.is_settled_by(bound)
            self.bound = bound if is_news else np.inf
            self.level = max(solver.level for solver in solvers)
            provers = {solver.prover for solver in solvers if solver.bound < np.inf}
            self.name = next(n for n in (MILP, LINEAR_PROGRAM, LP_BRANCHING) if n in provers)
        else:
            self.bound = np.inf
        if not self.obstacle and self._next() is None:
            self.obstacle = next((s.obstacle for s in solvers if s.obstacle), "no case is left")

    def _case_solvers(self, turn: Deadline) -> list[CaseSolver]:
        problem, network, solvers = self._cases.problem, self._cases.network, []
        shared = self._on_face(turn) or SharedBounds(problem.program, self._cases.slots)
        for number in np.arange(len(problem.cases))[:, None]:
            case, formulations = problem.only(number), list[CaseFormulation]()
            if network is not None and len(case.offset) == 1 and not case.is_constrained:
                formulations.append(FoldedFormulation(case.program, network, number))
            elif self._is_decision:
                case = self._balanced(case)
            # A model built for the inputs above a cutoff may misjudge those below it.
            formulations += [EncodedFormulation(case, shared, uses_cutoff=c) for c in (True, False)]
            solvers.append(CaseSolver(case, formulations, self._incumbent, self._solver))
        return solvers

    def _on_face(self, turn: Deadline) -> SharedBounds | None:
        """Bounds on the face of the box that the folded network has been narrowed to, if any."""
        problem, face = self._cases.problem, self._cases.network
        gap, value = self._incumbent.gap, self._incumbent.value
        if gap is None or len(problem.offset) > 1 or problem.is_constrained or value == -np.inf:
            return None
        if face is None or face.inputs == np.count_nonzero(problem.lower < problem.upper):
            return None
        if not (loss := float(face.noise[-1])) < gap.at(value) / 100:
            return None
        fixed = np.clip(face.centre, problem.lower, problem.upper)
        box = np.where(face.radius > 0, [problem.lower, problem.upper], fixed)
        known, soon = self._cases.slots, turn.share(2 * tuning.TIGHTENING_SHARE)
        slots = slot_bounds(problem.program, box[0], box[1], "crown", known=known, deadline=soon)
        return SharedBounds(problem.program, slots, loss)

    def _balanced(self, case: Problem) -> Problem:
        """Only the rows' signs decide, so several are brought to the size of the first."""
        lower, upper = self._cases.slots[case.program.output]
        sizes = power_of_two(np.abs(case.on_outputs) @ (upper - lower))
        factors = np.where(case.on_outputs.any(axis=1), sizes[case.cases.rows[0, 0]] / sizes, 1.0)
        on_inputs = None if case.on_inputs is None else factors[:, None] * case.on_inputs
        on_outputs, offset = factors[:, None] * case.on_outputs, factors * case.offset
        return replace(case, on_outputs=on_outputs, on_inputs=on_inputs, offset=offset)
