"""Projected gradient ascent on a goal, from many starts at once."""

import time

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.goal import Goal, Incumbent

_BATCH_ELEMENTS = 1 << 15
_MEMORY_ELEMENTS = 1 << 24


class Attack:
    """Rounds of ascent. The first is a glance, and later ones are wider and longer."""

    def __init__(self, incumbent: Incumbent) -> None:
        self.incumbent = incumbent
        self.rounds = 0
        self._random = np.random.default_rng(0)
        self._width = incumbent.goal.width

    def run(self, goal: Goal, deadline: float) -> None:
        """One more round on `goal`, which may be a part of the incumbent's."""
        growth = min(self.rounds, 3)
        count = int(np.clip(_BATCH_ELEMENTS // self._width, 2, 32)) << growth
        count = max(1, min(count, _MEMORY_ELEMENTS // self._width))
        starts, cases = self._starts(goal, count)
        steps = np.geomspace(0.5, 0.02 / (1 + growth**2), 10 + 20 * growth)
        self._ascend(goal, starts, cases, steps, deadline)
        self.rounds += 1

    def polish(self, goal: Goal, deadline: float) -> None:
        """Climb from the incumbent, in steps that shrink until they no longer matter."""
        start = self.incumbent.point[None]
        case = _case_values(goal, start).argmax(axis=1)
        first = 0.3 if self.incumbent.satisfied else 0.05
        steps = np.geomspace(first, 1e-4, 20 + 40 * np.clip(self.rounds - 1, 0, 6))
        self._ascend(goal, start, case, steps, deadline)

    def _starts(self, goal: Goal, count: int) -> tuple[Array, IndexArray]:
        """Random points and corners, shared among the cases with the most promising first."""
        affordable = len(goal.lower) <= 32 and 8 * count * self._width <= _MEMORY_ELEMENTS
        samples = count * (8 if self.rounds and affordable else 1)
        shares = self._random.random((samples, len(goal.lower)))
        shares[1::2] = np.clip(3 * shares[1::2] - 1, 0, 1)
        if not self.rounds:
            shares[0] = 0.5
        points = np.clip(goal.lower * (1 - shares) + goal.upper * shares, goal.lower, goal.upper)
        values = _case_values(goal, points)
        turns = np.arange(count) + (
            self._random.integers(len(goal.cases)) if self.rounds > 1 else 0
        )
        cases = np.argsort(-values.max(axis=0))[turns % len(goal.cases)]
        choices = values.reshape(-1, count, len(goal.cases))[:, np.arange(count), cases]
        return points[choices.argmax(axis=0) * count + np.arange(count)], cases

    def _ascend(
        self, goal: Goal, points: Array, cases: IndexArray, steps: Array, deadline: float
    ) -> None:
        program, rows = goal.program, goal.cases[cases]
        radius = goal.upper / 2 - goal.lower / 2
        memory = 1 + len(steps) / 10  # a long memory follows a ridge, and a short one turns quickly
        mean = square = np.zeros_like(points)
        was_satisfied = self.incumbent.satisfied
        for step in (*steps, None):
            values = program.run(points)
            at_rows = goal.rows_at(points, values[program.output])
            self.incumbent.consider(points, goal.score(at_rows))
            if (
                step is None
                or self.incumbent.satisfied != was_satisfied
                or time.monotonic() >= deadline
            ):
                return
            weights = _row_weights(at_rows, rows, self.incumbent.threshold)
            gradient = program.gradient(values, weights @ goal.on_outputs)
            if goal.on_inputs is not None:
                gradient = gradient + weights @ goal.on_inputs
            gradient = np.nan_to_num(gradient * radius)
            mean = mean + (gradient - mean) / memory
            square = square + (np.square(gradient) - square) / memory
            direction = mean / (np.sqrt(square) + 1e-300)
            points = np.clip(points + 2 * step * direction * radius, goal.lower, goal.upper)


def _row_weights(at_rows: Array, rows: IndexArray, threshold: float) -> Array:
    """Each sample pulls on the rows of its case as far as they fall short, or on its least."""
    samples = np.arange(len(rows))[:, None]
    own = at_rows[samples, rows]
    least = own.min(axis=1, keepdims=True)
    pulls = np.maximum(threshold - own, 0) if rows.shape[1] > 1 else np.ones_like(own)
    pulls = np.where(least < threshold, pulls, own == least)
    weights = np.zeros_like(at_rows)
    weights[samples, rows] = pulls
    return weights


def _case_values(goal: Goal, points: Array) -> Array:
    outputs = goal.program.run(points)[goal.program.output]
    return np.asarray(goal.rows_at(points, outputs)[:, goal.cases].min(axis=2))
