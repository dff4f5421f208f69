"""Feasible points of a problem with networks in it, for a solver to start from.

Any input gives an activation pattern, and with the patterns fixed the networks are affine. What is
left is the user's own model, which a solver settles quickly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.regions import Region
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.run import run_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.search.attacks.pgd import PgdAttack
from ncet_dsl.search.incumbent import Maximum
from ncet_dsl.search.problem import Problem
from ncet_dsl.solving.copies import Copy

_HOPS = 8
_OVERSHOOT = 1e-3
_ATTACK_ROUNDS = 2


class Starts:
    """The search for one task."""

    def __init__(self, task: SparseModel, copies: Sequence[Copy], settings: Settings) -> None:
        self._task, self._copies = task, copies
        self._settings = replace(settings, start=None, report=None)

    def search(self, guess: Sequence[Array] | None) -> Iterator[Array]:
        """Ever better points. `guess` has a flat input for each copy."""
        best, origin = None, None
        for inputs, point in self._first_points(guess):
            if point is not None and self._improves(point, best):
                best, origin = point, inputs
                yield point
        if best is not None and origin is not None:
            yield from self._hops(origin, best)

    def settled(self, inputs: Sequence[Array]) -> Array | None:
        """The best point at which each copy has the activation pattern of its flat input."""
        task = self._task
        for copy, flat_input in zip(self._copies, inputs, strict=True):
            task = task.with_fixed(copy.binaries, copy.pattern(flat_input))
        return self._solved(task)

    def _solved(self, task: SparseModel) -> Array | None:
        outcome = run_solver(task, self._settings)
        if outcome.ending == "interrupted":
            raise KeyboardInterrupt
        return outcome.point

    def _improves(self, point: Array, best: Array | None) -> bool:
        if best is None:
            return True
        value = self._task.value(best)
        return self._task.value(point) > value + Gap().at(value) / 10

    def _first_points(
        self, guess: Sequence[Array] | None
    ) -> Iterator[tuple[Sequence[Array], Array | None]]:
        if guess is not None:
            yield guess, self.settled(guess)
        weights = [copy.output_weights(self._task.objective) for copy in self._copies]
        if any(c.any() for c in weights):
            inputs = [self._ascent(*pair) for pair in zip(self._copies, weights, strict=True)]
            yield inputs, self.settled(inputs)
        relaxed = self._solved(self._task.relaxed())
        if relaxed is None:
            return
        dived = self._dive(relaxed)
        point = None if dived is None else self.settled(dived)
        if dived is not None:
            yield dived, point
        if point is None:
            inputs = [self._ascent(copy, _shortfall(copy, relaxed)) for copy in self._copies]
            yield inputs, self.settled(inputs)

    def _ascent(self, copy: Copy, weights: Array) -> Array:
        """A flat input that makes `weights . output` large, whatever the user's constraints."""
        region = Region(*(end[None] for end in copy.binding.box))
        best = Maximum(Problem.linear(copy.program, region, weights), Gap())
        attack = PgdAttack(best, 1.0)
        with np.errstate(all="ignore"):
            for _ in range(_ATTACK_ROUNDS if weights.any() else 0):
                attack.run(self._settings.deadline, self._settings.deadline)
        return best.point

    def _dive(self, relaxed: Array) -> list[Array] | None:
        """Take each copy's input from the relaxation, once the copies before it are made exact."""
        task, inputs = self._task.relaxed(), [self._copies[0].input_at(relaxed)]
        for before, copy in zip(self._copies, self._copies[1:], strict=False):
            task = task.with_fixed(before.binaries, before.pattern(inputs[-1]))
            point = self._solved(task)
            if point is None:
                return None
            inputs.append(copy.input_at(point))
        return inputs

    def _hops(self, origin: Sequence[Array], best: Array) -> Iterator[Array]:
        """The best point of a pattern lies on its edge: go on a little, into the next pattern."""
        for _ in range(_HOPS):
            here = [copy.input_at(best) for copy in self._copies]
            origin = [
                np.clip(now + _OVERSHOOT * (now - before), *copy.binding.box)
                for copy, now, before in zip(self._copies, here, origin, strict=True)
            ]
            point = self.settled(origin)
            if point is None or not self._improves(point, best):
                return
            best = point
            yield point


def _shortfall(copy: Copy, relaxed: Array) -> Array:
    """The direction from the network's true outputs to those that the relaxation would like."""
    true = copy.program.run(copy.input_at(relaxed)[None])[copy.program.output][0]
    return np.asarray(copy.output_at(relaxed) - true)
