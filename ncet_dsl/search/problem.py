"""What a search maximises."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.program.plan import step_work
from ncet_dsl.bounding.regions import Region
from ncet_dsl.primitives.maps import Dense
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine
from ncet_dsl.search import tuning
from ncet_dsl.search.equalities import is_met_on_inputs, is_met_on_outputs

_NEAR_MISS = 1e-12
"""A point that misses an equality by more than this share of its terms gets no closer look."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Maximise the largest of several cases over a set of flat inputs.

    Row `r` is `on_outputs[r] @ y + on_inputs[r] @ x + offset[r]`, for the flat input `x` and the
    flat output `y`. To verify a property is to show that the maximum is below zero.

    Attributes:
        region: One box, or a smaller set within one, such as a ball.
        on_inputs: None if no row reads the inputs.
        strict: The rows that count as reaching zero only when they are above it.
        cases: Which rows make up each case, as its objective or as its constraints.
    """

    program: Program
    region: Region
    on_outputs: Array
    on_inputs: Array | None
    offset: Array
    strict: BoolArray
    cases: Cases

    @property
    def lower(self) -> Array:
        return np.asarray(self.region.lower[0])

    @property
    def upper(self) -> Array:
        return np.asarray(self.region.upper[0])

    @cached_property
    def radius(self) -> Array:
        """Half the width of the box."""
        return self.upper / 2 - self.lower / 2

    @property
    def is_constrained(self) -> bool:
        """Whether some points of the box are ruled out."""
        return self.cases.has_constraints or not self.region.is_box

    @cached_property
    def has_input_constraints(self) -> bool:
        """Whether a constraint reads the inputs alone."""
        rows = np.unique(self.cases.rows[self.cases.is_constraint])
        return self.on_inputs is not None and not self.on_outputs[rows].any(axis=1).all()

    @cached_property
    def row_step(self) -> Affine:
        """The rows, as a step that reads the program's output and inputs."""
        operands, maps, names = [self.program.output], [self.on_outputs], self.program.input_names
        if self.on_inputs is not None:
            operands += range(len(names))
            maps += [self.on_inputs[:, self.program.span(name, names)] for name in names]
        return Affine(tuple(operands), tuple(map(Dense, maps)), self.offset, 0 * self.offset)

    @cached_property
    def row_program(self) -> Program:
        """The program with the rows as its output. The other slots keep their numbers."""
        steps, origins = self.program.steps, (*self.program.origins, Origin("rows", "linear"))
        return replace(
            self.program, steps=(*steps, self.row_step), origins=origins, output=len(steps)
        )

    @property
    def boxes_per_batch(self) -> int:
        fastest = tuning.BATCH_ELEMENTS * len(self.program.steps) // self.size
        return int(
            np.clip(min(fastest, tuning.MOST_BATCH_ELEMENTS // self.size), *tuning.PROGRAM_BOXES)
        )

    @cached_property
    def size(self) -> int:
        """About how many numbers it takes to evaluate one point."""
        return max(sum(step.size for step in self.program.steps), self.cases.rows.size)

    @cached_property
    def work(self) -> int:
        """About how many operations it takes to evaluate one point."""
        return sum(map(step_work, self.program.steps))

    @cached_property
    def is_equality(self) -> BoolArray:
        """The constraint rows whose opposite is one too."""
        found = np.zeros(len(self.offset), dtype=bool)
        rows = np.unique(self.cases.rows[self.cases.is_constraint])
        rows = rows[~self.strict[rows]]
        parts = self.on_outputs, self.on_inputs, self.offset
        table = np.column_stack([part[rows] for part in parts if part is not None]) + 0.0
        present = {row.tobytes() for row in table}
        found[rows] = [(0.0 - row).tobytes() in present for row in table]
        return found

    def only(self, kept: IndexArray) -> "Problem":
        """The problem of some of the cases, without the rows that the others alone use."""
        rows, cases = self.cases.take(kept).renumbered()
        return replace(
            self,
            on_outputs=self.on_outputs[rows],
            on_inputs=None if self.on_inputs is None else self.on_inputs[rows],
            offset=self.offset[rows],
            strict=self.strict[rows],
            cases=cases,
        )

    def negated(self) -> "Problem":
        """The problem with the opposite of each row, none of them strict."""
        on_inputs = None if self.on_inputs is None else -self.on_inputs
        rows = -self.on_outputs, on_inputs, -self.offset, np.zeros_like(self.strict)
        return Problem(self.program, self.region, *rows, self.cases)

    def rows_at(self, points: Array, outputs: Array) -> Array:
        """The `(rows, batch)` values of the rows. An equality that is met to rounding gives 0."""
        rows = self.on_outputs @ outputs.T + self.offset[:, None]
        if self.on_inputs is not None:
            rows += self.on_inputs @ points.T
        if self.cases.has_constraints and self.is_equality.any():
            is_near = np.abs(rows) <= _NEAR_MISS * self.term_sizes(points, outputs)
            pairs = np.nonzero(self.is_equality[:, None] & is_near & (rows != 0))
            is_met = self._are_met(pairs[0], points[pairs[1]], np.abs(rows[pairs]))
            rows[pairs] = np.where(is_met, 0.0, rows[pairs])
        return np.asarray(rows)

    def _are_met(self, rows: IndexArray, points: Array, misses: Array) -> BoolArray:
        """Whether each equality counts as met at its own point, which misses it slightly."""
        box, is_met = (self.lower, self.upper), np.zeros(len(rows), dtype=bool)
        deep = np.asarray(self.on_outputs.any(axis=1))[rows]
        if deep.any():
            weights = 1.0 * (rows[deep, None] == np.arange(len(self.offset)))
            is_met[deep] = is_met_on_outputs(
                self.row_program, weights, points[deep], misses[deep], box
            )
        if self.on_inputs is not None and not deep.all():
            own = rows[~deep]
            is_met[~deep] = is_met_on_inputs(
                self.on_inputs[own], self.offset[own], points[~deep], box
            )
        return is_met

    def term_sizes(self, points: Array, outputs: Array) -> Array:
        """For each row and point, the sum of the terms' sizes, to which rounding is relative."""
        sizes = np.abs(self.on_outputs) @ (np.abs(outputs) + self._output_sizes).T
        if self.on_inputs is not None:
            sizes += np.abs(self.on_inputs) @ np.abs(points).T
        return np.asarray(sizes + np.abs(self.offset)[:, None])

    @cached_property
    def _output_sizes(self) -> Array:
        """An output near zero is a difference of larger numbers, which nearby points show."""
        centre, step = self.lower / 2 + self.upper / 2, np.minimum(self.radius, 1.0)
        outputs = self.program.run(centre + np.array([[-1], [0], [1]]) * step)[self.program.output]
        return np.asarray(np.abs(np.nan_to_num(outputs, posinf=0, neginf=0)).max(axis=0))

    def scores(self, points: Array, rows: Array) -> Array:
        """The objective at points of the box, from their rows; minus infinity where infeasible."""
        if self.cases.has_constraints and self.strict.any():
            is_limit = np.isin(np.arange(len(rows)), self.cases.rows[self.cases.is_constraint])
            rows = np.where((is_limit & self.strict)[:, None] & (rows == 0), -1.0, rows)
        scores = np.fmax.reduce(self.cases.values(rows), axis=0)
        if not self.region.is_box:
            scores = np.where(self.region.contains(points), scores, -np.inf)
        return np.asarray(scores)

    def evaluate(self, points: Array) -> Array:
        """The `(rows, batch)` values of the rows at flat inputs."""
        return self.rows_at(points, self.program.run(points)[self.program.output])

    def gradient(self, values: list[Array], weights: Array) -> Array:
        """The gradients of `(batch, rows)` weighted sums of the rows, given the program's run."""
        gradient = self.program.gradient(values, weights @ self.on_outputs)
        return gradient if self.on_inputs is None else gradient + weights @ self.on_inputs
