"""The MILP as a method of verification: is the network's model, cut off at a case, infeasible?"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, SlotBounds
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.solvers.run import run_confirmed
from ncet_dsl.lp.solvers.settings import Outcome, Settings
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.milp.encode.encoder import Encoder, encode
from ncet_dsl.milp.tighten.by_lp import tighten
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.method import Method, OpenCases
from ncet_dsl.search.problem import Problem

CUTOFF_MARGIN = 10 * FEASIBILITY
"""How far each row of a case is relaxed, for its size, before infeasibility counts."""
_MOST_ROUNDING = FEASIBILITY / 10
_FEW_UNITS = 150
_FIRST_SECONDS = 0.5


class CutoffMilp(Method):
    """Solves one case after another. A solver cannot resume, so each try at a case is longer."""

    def __init__(self, incumbent: Incumbent, cases: OpenCases) -> None:
        goal, slots, network = cases.problem, cases.slots, cases.network
        super().__init__("milp", 0.5 if network and network.units <= _FEW_UNITS else 0.03)
        # The model's rows are multiplied out like the folded network's, and lose as much.
        if network is None or incumbent.gap is not None:
            self.obstacle = "the network is too large for a solver"
        elif network.error[: network.units].max(initial=0.0) > _MOST_ROUNDING:
            self.obstacle = "the network's rounding errors are too large for a solver"
        self._incumbent, self._goal, self._slots = incumbent, goal, slots
        self._open = list(range(len(goal.cases)))
        self._tightened = False
        self._case_slots: SlotBounds | None = None
        self._doubts: list[str] = []
        self._seconds = _FIRST_SECONDS

    @property
    def turn_seconds(self) -> float:
        return self._seconds

    def run(self, until: Deadline, deadline: Deadline) -> None:
        while self._open and not self._incumbent.satisfied and not until.expired:
            if not self._settle(self._goal.only(np.array(self._open[:1])), until):
                self._seconds *= 3
                return
            self._open.pop(0)
            self._case_slots = None
        if not self._open:
            self.bound, self.level = np.inf if self._doubts else -np.inf, 0.0
            self.obstacle = self._doubts[0] if self._doubts else "every case is proven"

    def _settle(self, case: Problem, until: Deadline) -> bool:
        """Whether the case ended in a proof, a point or a doubt, and not for lack of time."""
        if not self._tighten(case, until.share(0.5)):
            return True
        encoder = encode(case.program, self._case_slots or self._slots)
        rows = _case_rows(encoder, case)
        margin = _margin(encoder, rows)
        outcome = self._solve(encoder, rows, -margin, until)
        if outcome.point is not None:
            # That point may lie in the margin only, so ask for one that is well inside the case.
            if not self._incumbent.satisfied:
                self._solve(encoder, rows, margin, until)
            self._doubts.append("a point comes within the solver's tolerance of a violation")
        elif outcome.ending == "stopped":
            return False
        elif outcome.ending != "infeasible":
            self._doubts.append(outcome.detail or f"the solver's answer was {outcome.ending!r}")
        return True

    def _tighten(self, case: Problem, deadline: Deadline) -> bool:
        """Tighten by LP, once for all cases and then under this one. False if it is empty."""
        if not self._tightened:
            self._slots = tighten(case.program, self._slots, deadline=deadline) or self._slots
            self._tightened = not deadline.expired
        if case.on_inputs is not None:
            return True
        cutoff = Rows.of(case.on_outputs, lower=-case.offset)
        known = self._case_slots or self._slots
        self._case_slots = tighten(case.program, known, on_output=cutoff, deadline=deadline)
        return self._case_slots is not None

    def _solve(self, encoder: Encoder, rows: Rows, shift: Array, deadline: Deadline) -> Outcome:
        """Look for any point with the rows' limits shifted, and offer it to the incumbent."""
        model = encoder.model().with_rows(replace(rows, lower=rows.lower + shift))
        # Any point will do, but an objective guides the solver's branching.
        objective = np.ones(len(rows)) @ model.rows.matrix[-len(rows) :]
        task = replace(model, objective=objective)
        target = float((rows.lower + shift).sum()) - 1.0
        outcome = run_confirmed(task, Settings(deadline=deadline, target=target))
        if outcome.ending == "interrupted":
            raise KeyboardInterrupt
        if outcome.point is not None:
            self._incumbent.offer(encoder.input_at(outcome.point)[None])
        return outcome


def _margin(encoder: Encoder, rows: Rows) -> Array:
    """The solver rescales rows for itself, so a margin counts only beside a row's largest term."""
    widths = (encoder.builder.upper - encoder.builder.lower)[: rows.matrix.shape[1]]
    largest = (np.abs(rows.matrix.toarray()) * widths).max(axis=1, initial=1.0)
    return np.asarray(CUTOFF_MARGIN * largest + rows.error)


def _case_rows(encoder: Encoder, case: Problem) -> Rows:
    matrix, form = case.on_outputs, encoder.output
    if case.on_inputs is not None:
        matrix, form = np.hstack([matrix, case.on_inputs]), Form.join([form, encoder.input])
    return encoder.rows_on(form, Rows.of(matrix, lower=-case.offset))
