"""The order of work on a property: cheapest first, and then complete methods in turns."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.parallel import Workers
from ncet_dsl.solving.search.attack import Attack
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.folded_boxes import FoldedBoxes
from ncet_dsl.solving.search.folding import fold
from ncet_dsl.solving.search.goal import Goal, Incumbent
from ncet_dsl.solving.search.methods import Attacking, Branching, Method, share_of_time
from ncet_dsl.solving.search.program_bounds import ProgramBoxes, RootBounds, SlotBounds
from ncet_dsl.solving.search.race import Race
from ncet_dsl.solving.search.shrinking import ShrinkingAndBranching
from ncet_dsl.solving.search.smoothed_attack import SmoothedAttack
from ncet_dsl.solving.search.stepping import SteppedSearch
from ncet_dsl.solving.search.tightening import bound_folded_cases

_FEW_INPUTS, _SOME_INPUTS = 10, 40
"""Up to the first, splitting the free inputs is the favourite. Up to the second, it is tried."""
_GROUP_CASES, _GROUP_ROWS = 64, 1024
"""The most that the complete methods take at once. Their memory grows as the square of it."""

MilpMethod = Callable[[Goal, SlotBounds, FoldedNetwork], Method]


class Search(SteppedSearch):
    """Looks for a point at which the goal reaches zero, and for a proof that there is none.

    Attributes:
        goal: The cases of the incumbent's goal that the first bounds left open.
        stage: The name of the latest step.
        obstacle: Why no complete method is left, once that is so.
    """

    def __init__(self, incumbent: Incumbent, pool: Workers | None, milp: MilpMethod) -> None:
        super().__init__()
        self.incumbent, self.goal, self.attack = incumbent, incumbent.goal, Attack(incumbent)
        self._pool, self._milp = pool, milp
        self._bounds = np.full(len(self.goal.cases), np.inf)
        self._unproven, self._dropped = len(self._bounds), -np.inf
        self._network: FoldedNetwork | None = None
        self._methods: list[Method] = []

    @property
    def closed(self) -> bool:
        """Whether the goal is proven to stay below zero."""
        return not self._unproven

    @property
    def finished(self) -> bool:
        return self.incumbent.satisfied or self.closed or bool(self.obstacle)

    @property
    def bound(self) -> float:
        """A proven limit on the goal."""
        return float(self._bounds.max(initial=self._dropped))

    def close(self) -> None:
        """End the search. Its plan refers back to it, which would keep its arrays in memory."""
        self._steps.close()

    def _plan(self) -> Generator[str, None, None]:
        self.attack.run(self.goal, self._share(0.3))
        yield "attack"
        root = RootBounds(self.goal, self._deadline)
        self._narrow(root.cases(self.goal, 0.0, self._deadline, optimised=False))
        yield "crown"
        self._network = fold(self.goal, root.slots, self._share(0.5))
        if self._network is not None:
            self._narrow(bound_folded_cases(self._network, self._deadline))
            yield "alpha-crown"
            blurred = SmoothedAttack(self._network, self.incumbent, 0.08)
            helpers = [blurred, Attacking(self.attack, self.goal, 0.03)]
            if self._network.inputs > _SOME_INPUTS:
                blurred.run(self._deadline, self._share(0.2))
                yield "attack"
        else:
            helpers = [Attacking(self.attack, self.goal, 0.1)]
            self.attack.run(self.goal, self._share(0.2))
            yield "attack"
            self._narrow(root.cases(self.goal, 0.0, self._share(0.5), optimised=True))
            yield "alpha-crown"
            root.optimise(self._share(0.6))
            self._narrow(root.cases(self.goal, 0.0, self._share(0.5), optimised=True))
            yield "alpha-crown"
        for helper in helpers:  # the workers wait while a helper runs
            helper.share /= 1 if self._pool is None else self._pool.count
        yield from self._races(root.slots, helpers)

    def _races(self, slots: SlotBounds, helpers: Sequence[Method]) -> Iterator[str]:
        """Settle one group of cases after another, from those with the highest bounds."""
        order = np.argsort(-self._bounds, kind="stable")
        size = int(np.clip(_GROUP_ROWS // self.goal.cases.shape[1], 1, _GROUP_CASES))
        obstacles: list[str] = []
        for first in range(0, len(order), size):
            group = np.sort(order[first : first + size])
            self._methods = self._complete_methods(slots, group)
            race, limit = Race(self._methods, [], helpers), np.inf
            while not (limit < 0 or race.is_over):
                name = race.take_turn(self._deadline).name
                limit = min(method.bound for method in self._methods)
                # The methods say nothing of what is below zero.
                self._bounds[group] = np.fmin(self._bounds[group], max(limit, 0.0))
                self._unproven -= len(group) if limit < 0 else 0
                yield name
            if not limit < 0:
                obstacles += [f"{method.name}: {method.obstacle}" for method in self._methods]
        self.obstacle = "; ".join(dict.fromkeys(obstacles))
        yield self.stage

    def _share(self, share: float) -> float:
        return share_of_time(share, self._deadline)

    def _narrow(self, bounds: Array) -> None:
        """Take in new limits on the open cases, and drop the cases that they close."""
        self._bounds = np.fmin(self._bounds, bounds)
        closed = self._bounds < 0
        self._dropped = max(self._dropped, self._bounds[closed].max(initial=-np.inf))
        kept = np.flatnonzero(~closed)
        self.goal, self._bounds = self.goal.only(kept), self._bounds[kept]
        self._unproven = len(kept)
        if self._network is not None:
            self._network = replace(self._network, cases=self._network.cases[kept])

    def _complete_methods(self, slots: SlotBounds, group: IndexArray) -> list[Method]:
        goal, bounds = self.goal.only(group), self._bounds[group]
        branching = partial(Branching, incumbent=self.incumbent, pool=self._pool)
        on_inputs = partial(branching, "input splitting", 1.0)
        if self._network is None:
            return [on_inputs(lambda _: ProgramBoxes(goal, slots, bounds))]
        network = self._network if len(group) == len(self._bounds) else self._network.only(group)
        on_relus = ShrinkingAndBranching(network, bounds, partial(branching, "relu branching", 1.0))
        others = [on_relus, self._milp(goal, slots, network)]
        if not 0 < network.inputs <= _SOME_INPUTS:
            return others
        if network.inputs <= _FEW_INPUTS:
            for method in others:
                method.share *= 0.06
        return [on_inputs(lambda _: FoldedBoxes(network, bounds)), *others]
