"""The order of work on one maximisation: shrink the problem, then let complete methods race."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.milp.model import SlotBounds
from ncet_dsl.solving.maximum_milp import MaximumMilp
from ncet_dsl.solving.search.attack import Attack
from ncet_dsl.solving.search.climbing import Climbing
from ncet_dsl.solving.search.duals import Subproblems
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.folded_boxes import FoldedBoxes
from ncet_dsl.solving.search.folding import fold
from ncet_dsl.solving.search.maximum import Maximum
from ncet_dsl.solving.search.methods import Attacking, Branching, Method, failure
from ncet_dsl.solving.search.monotone import is_concave, on_best_face
from ncet_dsl.solving.search.program_bounds import ProgramBoxes, RootBounds
from ncet_dsl.solving.search.race import Race
from ncet_dsl.solving.search.relaxation import Lines
from ncet_dsl.solving.search.relu_branching import ReluBranching
from ncet_dsl.solving.search.tightening import tighten
from ncet_dsl.solving.solvers.task import SolverName

MethodName: TypeAlias = Literal["auto", "branching", "milp"]

_FEW_INPUTS, _SOME_INPUTS = 10, 40
_LARGE_PROGRAM = 100_000
"""With more values than this, bounds may take all the time, so a point is looked for first."""


class MaximumSearch:
    """Raises the incumbent and lowers the bound, a step at a time.

    Attributes:
        stage: The name of the latest step that could lower the bound.
        obstacle: Why no complete method is left, once that is so.
        milp: The method that uses a solver, once there is one.
    """

    def __init__(self, best: Maximum, method: MethodName, solver: SolverName) -> None:
        self._best, self._method, self._solver = best, method, solver
        self.stage = self.obstacle = ""
        self.milp: MaximumMilp | None = None
        self._attack, self._race = Attack(best), Race([], [])
        self._root_bound = self._deadline = np.inf
        self._steps = self._plan()

    @property
    def bound(self) -> float:
        """A proven upper bound. Branching says nothing of what is below the threshold."""
        floors = dict.fromkeys(self._race.provers, self._best.threshold)
        limits = [m.bound if m is self.milp else max(m.bound, floors[m]) for m in floors]
        return float(min([self._root_bound, *limits]))

    @property
    def closed(self) -> bool:
        return self.bound <= self._best.threshold

    def step(self, deadline: float) -> None:
        """Do the next piece of work."""
        self._deadline = deadline
        try:
            with np.errstate(all="ignore"):  # an overflow gives a bound that proves nothing
                self.stage = next(self._steps)
        except Exception as error:
            self.obstacle = failure(error)

    def _share_of_time(self, share: float) -> float:
        now = time.monotonic()
        return now + share * (self._deadline - now)

    def _plan(self) -> Iterator[str]:
        goal = self._best.goal
        if sum(step.size for step in goal.program.steps) > _LARGE_PROGRAM:
            self._attack.run(goal, self._share_of_time(0.3))
            yield "attack"
        root = RootBounds(goal, self._share_of_time(0.7))
        self._bound_root(root, optimised=False)
        yield "crown"
        network = fold(goal, root.slots, self._share_of_time(0.5))
        if network is None:
            self._attack.run(goal, self._share_of_time(0.2))
            self._bound_root(root, optimised=True)
            yield "alpha-crown"
        else:
            network = on_best_face(network, self._share_of_time(0.5))
            self._bound_face(network)
            yield "crown"
        self._race = self._entrants(root.slots, network)
        while not self._race.is_over:
            method = self._race.take_turn(self._deadline)
            yield method.name if method in self._race.provers else self.stage
        self.obstacle = "; ".join(f"{m.name}: {m.obstacle}" for m in self._race.provers)
        yield self.stage

    def _bound_root(self, root: RootBounds, *, optimised: bool) -> None:
        best, deadline = self._best, self._share_of_time(0.5)
        (bound,) = root.cases(best.goal, best.threshold, deadline, optimised=optimised)
        self._root_bound = np.fmin(self._root_bound, bound)

    def _bound_face(self, network: FoldedNetwork) -> None:
        """One backward pass gives a bound, and the corner that attains it gives a point."""
        lines = Lines.between(network.lower[:, None], network.upper[:, None])
        problem = Subproblems(network, np.array([[network.units]]), lines)
        linear = problem.backward(problem.initial())
        self._root_bound = np.fmin(self._root_bound, linear.maximum()[0])
        self._best.offer(network.points(problem.corner(linear)))

    def _entrants(self, slots: SlotBounds, network: FoldedNetwork | None) -> Race:
        best, exact = self._best, not self._best.goal.program.inexact_slots
        provers = [] if self._method == "milp" else self._branchers(slots, network)
        if exact and self._method != "branching":
            self.milp = MaximumMilp(best, slots, network, self._solver)
            provers.append(self.milp)
            if network is not None and network.inputs > _FEW_INPUTS and is_concave(network):
                self.milp.share = 10.0
            elif network is not None and self._method == "auto":
                self.milp.share = 0.15
        helpers: list[Method] = [Attacking(self._attack, best.goal, 0.05 if network else 0.1)]
        if network is not None and network.inputs:
            if self._method == "milp":
                self._attack.run(best.goal, self._share_of_time(0.2))
            helpers.append(Climbing(network, best, 0.2))
        return Race(provers, helpers)

    def _branchers(self, slots: SlotBounds, network: FoldedNetwork | None) -> list[Method]:
        branching = partial(Branching, incumbent=self._best, pool=None)
        bound, goal = np.array([self._root_bound]), self._best.goal
        if network is None:
            return [branching("input splitting", 1.0, lambda _: ProgramBoxes(goal, slots, bound))]
        on_relus = branching(
            "relu branching",
            0.1 if 0 < network.inputs <= _FEW_INPUTS else 1.0,
            lambda deadline: ReluBranching(tighten(network, 8, deadline), bound),
        )
        if not 0 < network.inputs <= _SOME_INPUTS:
            return [on_relus]
        return [branching("input splitting", 1.0, lambda _: FoldedBoxes(network, bound)), on_relus]
