"""The order of work on one goal: cheapest first, and then complete methods in turns."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.solving.parallel import Workers
from ncet_dsl.solving.search.attack import Attack
from ncet_dsl.solving.search.domains import Brancher
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.folded_boxes import FoldedBoxes
from ncet_dsl.solving.search.folding import fold
from ncet_dsl.solving.search.goal import Goal, Incumbent
from ncet_dsl.solving.search.methods import Attacking, Branching, Method, failure
from ncet_dsl.solving.search.program_bounds import ProgramBoxes, RootBounds, SlotBounds
from ncet_dsl.solving.search.relu_branching import ReluBranching
from ncet_dsl.solving.search.tightening import bound_folded_cases, tighten

FEW_INPUTS = 10
"""Up to this many free inputs, splitting them is the first choice."""
_SOME_INPUTS = 40

ExtraMethod = Callable[[Goal, SlotBounds, FoldedNetwork | None], Method]


class Search:
    """Raises the incumbent and lowers the bound, a step at a time.

    Attributes:
        goal: The cases of the incumbent's goal that are still open.
        stage: The name of the latest step.
        obstacle: Why no complete method is left, once that is so.
    """

    def __init__(
        self, incumbent: Incumbent, pool: Workers | None = None, extra: ExtraMethod | None = None
    ) -> None:
        self.incumbent, self.goal, self.attack = incumbent, incumbent.goal, Attack(incumbent)
        self.stage = self.obstacle = ""
        self._pool, self._extra = pool, extra
        self._bounds = np.full(len(self.goal.cases), np.inf)
        self._dropped = -np.inf
        self._network: FoldedNetwork | None = None
        self._methods: list[Method] = []
        self._deadline = self._until = np.inf
        self._steps = self._plan()

    @property
    def closed(self) -> bool:
        """Whether the goal is proven to stay below the incumbent's threshold."""
        limits = [self._bounds.max(initial=-np.inf), *(m.bound for m in self._methods)]
        return any(limit < self.incumbent.threshold for limit in limits)

    @property
    def finished(self) -> bool:
        return self.incumbent.satisfied or self.closed or bool(self.obstacle)

    @property
    def bound(self) -> float:
        """A proven limit on the goal."""
        branched = [max(method.bound, self.incumbent.threshold) for method in self._methods]
        return float(max(self._dropped, min([self._bounds.max(initial=-np.inf), *branched])))

    def step(self, deadline: float, until: float = np.inf) -> None:
        """Do the next piece of work. A turn at branching ends about `until`."""
        self._deadline, self._until = deadline, min(until, deadline)
        try:
            with np.errstate(all="ignore"):  # an overflow gives a bound that proves nothing
                self.stage = next(self._steps)
        except Exception as error:
            self.obstacle = failure(error)

    def _plan(self) -> Iterator[str]:
        if not self.attack.rounds:
            self.attack.run(self.goal, self._deadline)
            yield "attack"
        root = RootBounds(self.goal, self._deadline)
        self._bound_cases(root, optimised=False)
        yield "crown"
        self._network = fold(self.goal, root.slots, self._share_of_time(0.5))
        if self._network is not None:
            self._narrow(bound_folded_cases(self._network, self._deadline))
            yield "alpha-crown"
        self.attack.run(self.goal, self._share_of_time(0.2))
        yield "attack"
        if self._network is None:
            self._bound_cases(root, optimised=True)
            yield "alpha-crown"
            root.optimise(self._share_of_time(0.6))
            self._bound_cases(root, optimised=True)
            yield "alpha-crown"
        elif self._network.inputs > FEW_INPUTS:
            for steps in (4, 16):
                self._network = tighten(self._network, steps, self._share_of_time(0.3))
                self._narrow(bound_folded_cases(self._network, self._deadline))
                yield "alpha-crown"
        self._methods = self._complete_methods(root.slots)
        yield from self._turns()

    def _share_of_time(self, share: float) -> float:
        now = time.monotonic()
        return now + share * (self._deadline - now)

    def _bound_cases(self, root: RootBounds, *, optimised: bool) -> None:
        threshold, deadline = self.incumbent.threshold, self._share_of_time(0.5)
        self._narrow(root.cases(self.goal, threshold, deadline, optimised=optimised))

    def _narrow(self, bounds: Array) -> None:
        """Take in new limits on the open cases, and drop the cases that they close."""
        self._bounds = np.fmin(self._bounds, bounds)
        closed = self._bounds < self.incumbent.threshold
        self._dropped = max(self._dropped, self._bounds[closed].max(initial=-np.inf))
        kept = np.flatnonzero(~closed)
        self.goal, self._bounds = self.goal.only(kept), self._bounds[kept]
        if self._network is not None:
            self._network = replace(self._network, cases=self._network.cases[kept])

    def _complete_methods(self, slots: SlotBounds) -> list[Method]:
        goal, network, bounds = self.goal, self._network, self._bounds
        branching = partial(Branching, incumbent=self.incumbent, pool=self._pool)
        methods: list[Method] = []
        if network is None:
            methods.append(
                branching("input splitting", 1.0, lambda _: ProgramBoxes(goal, slots, bounds))
            )
        else:
            few = network.inputs <= FEW_INPUTS
            on_relus = partial(_on_relus, network, bounds, tightened=not few)
            methods.append(branching("relu branching", 0.1 if few else 1.0, on_relus))
            if 0 < network.inputs <= _SOME_INPUTS:
                boxes = FoldedBoxes(network, bounds)
                methods.append(branching("input splitting", 1.0 if few else 0.5, lambda _: boxes))
        if self._extra is not None and not goal.program.inexact_slots:
            methods.append(self._extra(goal, slots, network))
        return methods

    def _turns(self) -> Iterator[str]:
        """The method that is furthest behind its share goes next."""
        attacking = Attacking(self.attack, self.goal, 0.1)
        while able := [method for method in self._methods if not method.obstacle]:
            attacking.share = 0.1 * max(method.share for method in able)
            method = min([*able, attacking], key=lambda m: (m.spent + m.turn) / m.share)
            start = time.monotonic()
            try:
                method.run(min(start + method.turn, self._until), self._deadline)
            except Exception as error:
                method.obstacle = failure(error)
            method.spent += time.monotonic() - start
            yield method.name
        self.obstacle = "; ".join(f"{m.name}: {m.obstacle}" for m in self._methods)
        yield self.stage


def _on_relus(network: FoldedNetwork, bounds: Array, deadline: float, tightened: bool) -> Brancher:
    return ReluBranching(network if tightened else tighten(network, 16, deadline), bounds)
