"""The order of work on one maximisation: shrink the problem, then let complete methods race."""

from collections.abc import Generator
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.arrays import SlotBounds
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.solvers.settings import SolverName
from ncet_dsl.solving.maximum_milp import MaximumMilp
from ncet_dsl.solving.maximum_models import models
from ncet_dsl.solving.search.attack import Attack
from ncet_dsl.solving.search.climbing import Climbing
from ncet_dsl.solving.search.derivatives import Derivatives
from ncet_dsl.solving.search.duals import Subproblems
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.folded_boxes import FoldedBoxes
from ncet_dsl.solving.search.folding import fold
from ncet_dsl.solving.search.maximum import Maximum
from ncet_dsl.solving.search.methods import Attacking, Branching, Method, share_of_time
from ncet_dsl.solving.search.monotone import on_best_face
from ncet_dsl.solving.search.program_bounds import ProgramBoxes, RootBounds
from ncet_dsl.solving.search.race import Race
from ncet_dsl.solving.search.relaxation import Lines
from ncet_dsl.solving.search.sharpening import SharpenedBranching
from ncet_dsl.solving.search.smoothed_attack import SmoothedAttack
from ncet_dsl.solving.search.stepping import SteppedSearch
from ncet_dsl.solving.search.tightening import tighten

MethodName: TypeAlias = Literal["auto", "branching", "milp"]

_FEW_INPUTS, _SOME_INPUTS = 10, 40
_BLUR, _PATIENCE_SECONDS = 4, 0.1
_WIDEST_BOX = 1e100
_LARGE_PROGRAM = 100_000
"""With more values than this, bounds may take all the time, so a point is looked for first."""


class MaximumSearch(SteppedSearch):
    """Raises the incumbent and lowers the bound, a step at a time.

    Attributes:
        stage: The name of the latest step that could lower the bound.
        obstacle: Why no complete method is left, once that is so.
    """

    def __init__(self, best: Maximum, method: MethodName, solver: SolverName) -> None:
        super().__init__()
        self._best, self._method, self._solver = best, method, solver
        self._milp: MaximumMilp | None = None
        self._climbing: Climbing | None = None
        self._attack, self._race = Attack(best), Race([], [], [])
        self._root_bound = np.inf

    @property
    def bound(self) -> float:
        """A proven upper bound. Branching says nothing of what is below the threshold."""
        solved = np.inf if self._milp is None else self._milp.bound
        return float(
            min(self._root_bound, max(self._branched_bound(), self._best.threshold), solved)
        )

    def _branched_bound(self) -> float:
        return min((m.bound for m in self._race.provers if m is not self._milp), default=np.inf)

    @property
    def closed(self) -> bool:
        return self.bound <= self._best.threshold

    @property
    def refusal(self) -> ExactnessContractError | None:
        """Why the numbers are unfit for a solver, if they are and nothing else is left to try."""
        return self._milp.refusal if self.obstacle and self._milp else None

    def polish(self, deadline: float) -> None:
        """Once the gap is closed, move the point from near the peak onto it."""
        self._root_bound = self.bound  # the threshold may now rise, and the bound need not
        if self._climbing is not None and self._climbing.turn < np.inf:
            with np.errstate(all="ignore"):
                self._climbing.run(0.0, deadline)

    def _share_of_time(self, share: float) -> float:
        return share_of_time(share, self._deadline)

    def _plan(self) -> Generator[str, None, None]:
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
            if network.units and network.inputs:
                self._climbing = Climbing(network, self._best, 0.2)
            yield "crown"
        concave = False
        if network is None:
            drift = np.inf if np.abs([goal.lower, goal.upper]).max() > _WIDEST_BOX else 0.0
        else:
            derivatives = Derivatives(network, deadline=0.0)
            drift, concave = derivatives.drift, derivatives.seem_concave
        self._race = self._entrants(root.slots, network, concave)
        while not self._race.is_over:
            method = self._race.take_turn(self._deadline)
            self._retire_if_blurred(method, drift)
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

    def _retire_if_blurred(self, method: Method, drift: float) -> None:
        """No amount of branching brings a bound nearer than the rounding in it."""
        best = self._best
        near = not method.bound - best.value > _BLUR * drift
        if isinstance(method, Branching) and near and method.spent > _PATIENCE_SECONDS:
            method.obstacle = "the box is so wide that rounding is larger than the gap"

    def _entrants(self, slots: SlotBounds, network: FoldedNetwork | None, concave: bool) -> Race:
        """The favourites are the methods that usually win on a network of this size and shape."""
        best, goal = self._best, self._best.goal
        favourites, outsiders = self._branchers(slots, network)
        if self._method != "branching" and not goal.program.inexact_slots:
            self._milp = MaximumMilp(
                best, partial(models, best, slots, network), self._solver, self._branched_bound
            )
            if self._method == "milp":
                favourites, outsiders = [self._milp], []
            elif network is None or (network.inputs > _FEW_INPUTS and concave):
                favourites, outsiders = [self._milp], [*favourites, *outsiders]
            else:
                outsiders.append(self._milp)
                # With many inputs a solver often starts slowly and still finishes first.
                self._milp.share = 1.5 if network.inputs <= _FEW_INPUTS else 3.0
        if network is None or self._climbing is None:
            return Race(favourites, outsiders, [Attacking(self._attack, goal, 0.1)])
        return Race(favourites, outsiders, [SmoothedAttack(network, best, 0.05), self._climbing])

    def _branchers(
        self, slots: SlotBounds, network: FoldedNetwork | None
    ) -> tuple[list[Method], list[Method]]:
        branching = partial(Branching, share=1.0, incumbent=self._best, pool=None)
        bound, goal = np.array([self._root_bound]), self._best.goal
        if network is None:
            boxes = ProgramBoxes(goal, slots, bound)
            return [branching("input splitting", make=lambda _: boxes)], []
        on_inputs = branching("input splitting", make=lambda _: FoldedBoxes(network, bound))
        on_relus = branching(
            "relu branching",
            make=lambda deadline: SharpenedBranching(tighten(network, 8, deadline), bound),
        )
        if not 0 < network.inputs <= _SOME_INPUTS:
            return [on_relus], []
        if network.inputs <= _FEW_INPUTS and network.units > 2 * network.inputs:
            return [on_inputs], [on_relus]
        if network.units <= 2 * network.inputs:
            return [on_relus, on_inputs], []
        return [on_inputs, on_relus], []
