"""The MILP as a method of maximisation."""

import time

import numpy as np

from ncet_dsl.bounding.engine import slot_bounds
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.milp.convexity import drop_needless_binaries
from ncet_dsl.milp.encoder import Encoder, encode
from ncet_dsl.milp.model import Rows, SlotBounds
from ncet_dsl.milp.tightening import tighten
from ncet_dsl.solving.results import contradicts
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.goal import Goal
from ncet_dsl.solving.search.maximum import Maximum
from ncet_dsl.solving.search.methods import Method
from ncet_dsl.solving.solvers.run import run_solver
from ncet_dsl.solving.solvers.task import Outcome, Settings, SolverName, Task

_FIRST_SECONDS = 0.4
_GROWTH = 3
_TIGHTENING_SHARE = 0.2
_GAP_USED = 0.5
_CUTOFF_ROOM = 10
"""The cutoff is this many gaps below the incumbent, which so stays well inside the model."""


class MaximumMilp(Method):
    """Tightens the bounds and solves. A solver cannot resume, so each try is longer.

    Attributes:
        refusal: Why the model's numbers are unfit for a solver, if they are.
    """

    def __init__(
        self, best: Maximum, slots: SlotBounds, face: FoldedNetwork | None, solver: SolverName
    ) -> None:
        """`face` is the network on a part of the box where the maximum is attained."""
        super().__init__("milp", 1.0)
        self._best, self._slots, self._face, self._solver = best, slots, face, solver
        self._loss = 0.0
        self._bound, self._seconds = np.inf, _FIRST_SECONDS
        self._tries, self._with_cutoff = 0, True
        self.refusal: ExactnessContractError | None = None

    @property
    def bound(self) -> float:
        return np.inf if contradicts(self._best.value, self._bound) else self._bound

    @property
    def turn(self) -> float:
        return self._seconds

    def run(self, until: float, deadline: float) -> None:
        # A later try could not finish in what this one would leave.
        if until + self._seconds > deadline:
            until = deadline
        self._seconds *= _GROWTH
        try:
            self._narrow_to_face(deadline)
            outcome = self._solve(self._tightened(until), until)
        except ExactnessContractError as error:
            self.refusal, self.obstacle = error, str(error)
            return
        self._tries += 1
        if outcome.ending in ("finished", "stopped", "interrupted"):
            self._bound = min(self._bound, outcome.bound + self._loss)
        if outcome.ending == "interrupted":
            raise KeyboardInterrupt
        if contradicts(self._best.value, self._bound):
            self.obstacle = "a known point lies beyond the solver's bound"
        elif outcome.ending == "finished" and not self._with_cutoff:
            self.obstacle = "the solver's optimum is not attained when its point is replayed"
        elif outcome.ending == "finished":
            # A model built for the inputs above a cutoff may misjudge those below it.
            self._with_cutoff = False
        elif outcome.ending != "stopped":
            self.obstacle = outcome.detail or f"the solver's answer was {outcome.ending!r}"

    def _narrow_to_face(self, deadline: float) -> None:
        goal, face, self._face = self._best.goal, self._face, None
        if face is not None and face.inputs < np.count_nonzero(goal.lower < goal.upper):
            fixed = np.clip(face.centre, goal.lower, goal.upper)
            lower, upper = np.where(face.radius > 0, [goal.lower, goal.upper], fixed)
            self._slots = slot_bounds(
                goal.program, lower, upper, "crown", known=self._slots, deadline=deadline
            )
            self._loss = float(face.noise[-1])

    def _tightened(self, until: float) -> SlotBounds:
        """Bounds that hold wherever the incumbent can be beaten."""
        best, goal = self._best, self._best.goal

        def share_of_time() -> float:
            return time.monotonic() + _TIGHTENING_SHARE * (until - time.monotonic())

        self._slots = tighten(goal.program, self._slots, deadline=share_of_time()) or self._slots
        if not (self._tries and self._with_cutoff):
            return self._slots
        least = best.value - _CUTOFF_ROOM * best.gap.at(best.value) - goal.offset
        cutoff = Rows.of(goal.on_outputs, lower=least)
        under = tighten(goal.program, self._slots, on_output=cutoff, deadline=share_of_time())
        return under or self._slots

    def _solve(self, slots: SlotBounds, until: float) -> Outcome:
        best, (c,) = self._best, self._best.goal.on_outputs
        encoder, inputs = encode(best.goal.program, slots), len(best.goal.program.input_names)
        self.name = "milp" if drop_needless_binaries(encoder, c) else "linear program"
        settings = Settings(
            deadline=until,
            solver=self._solver,
            start=encoder.columns_at(np.clip(best.point, *np.hstack(slots[:inputs]))),
            relative_gap=_GAP_USED * best.gap.relative,
            absolute_gap=_GAP_USED * best.gap.absolute,
        )
        outcome = run_solver(_task(encoder, best.goal), settings)
        if outcome.point is not None:
            best.offer(encoder.input_at(outcome.point)[None])
        return outcome


def _task(encoder: Encoder, goal: Goal) -> Task:
    model, form = encoder.model(), encoder.objective(goal.on_outputs[0])
    objective = np.bincount(form.matrix.indices, form.matrix.data, model.width).astype(np.float64)
    rows, constant = model.rows, float(form.offset[0] + form.error[0] + goal.offset[0])
    return Task(
        rows.matrix,
        rows.lower,
        rows.upper,
        model.lower,
        model.upper,
        model.binary,
        objective,
        constant,
    )
