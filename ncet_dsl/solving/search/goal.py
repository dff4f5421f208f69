"""What a search maximises, and the best that it has found."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.primitives.program import Program

_OFFERED_ELEMENTS = 1 << 22


@dataclass(frozen=True, eq=False)
class Goal:
    """Maximise, over a box of flat inputs, the largest of several cases.

    Row `r` is `on_outputs[r] @ y + on_inputs[r] @ x + offset[r]`. A case is the least of its rows.
    """

    program: Program
    lower: Array
    upper: Array
    on_outputs: Array
    on_inputs: Array | None
    offset: Array
    cases: IndexArray
    """`(cases, width)` row numbers. A short case repeats a row."""
    strict: BoolArray
    """The rows that are of interest only above zero, and not at zero."""

    @property
    def width(self) -> int:
        """About how many numbers it takes to score one point."""
        return max(sum(step.size for step in self.program.steps), self.cases.size)

    def rows_at(self, points: Array, outputs: Array) -> Array:
        """The `(batch, rows)` values of the rows."""
        values = outputs @ self.on_outputs.T + self.offset
        return values if self.on_inputs is None else values + points @ self.on_inputs.T

    def score(self, rows: Array) -> Array:
        """The goal, from `(batch, rows)` values of the rows."""
        return np.asarray(rows[:, self.cases].min(axis=2).max(axis=1))

    def only(self, kept: IndexArray) -> "Goal":
        """The goal of some of the cases, without the rows that the others alone use."""
        rows, cases = np.unique(self.cases[kept], return_inverse=True)
        return replace(
            self,
            on_outputs=self.on_outputs[rows],
            on_inputs=None if self.on_inputs is None else self.on_inputs[rows],
            offset=self.offset[rows],
            cases=cases.reshape(len(kept), self.cases.shape[1]),
            strict=self.strict[rows],
        )


class Incumbent(ABC):
    """The best point so far, and what a part of the box must promise to stay of interest."""

    def __init__(self, goal: Goal) -> None:
        self.goal = goal
        self.point: Array = goal.lower / 2 + goal.upper / 2
        self.value = -np.inf

    @property
    @abstractmethod
    def threshold(self) -> float:
        """Wherever the goal is proven to be below this, the search may stop. It never falls."""

    @property
    def satisfied(self) -> bool:
        """Whether the point ends the search."""
        return False

    def offer(self, points: Array) -> None:
        """Try a batch of flat inputs, after moving them into the box."""
        goal, chunk = self.goal, max(1, _OFFERED_ELEMENTS // self.goal.width)
        for first in range(0, len(points), chunk):
            batch = np.clip(points[first : first + chunk], goal.lower, goal.upper)
            outputs = goal.program.run(batch)[goal.program.output]
            self.consider(batch, goal.score(goal.rows_at(batch, outputs)))

    def consider(self, points: Array, scores: Array) -> None:
        """Keep the best of points in the box whose scores are known."""
        best = np.where(np.isnan(scores), -np.inf, scores).argmax()
        if scores[best] > self.value:
            self.point, self.value = points[best].copy(), float(scores[best])
