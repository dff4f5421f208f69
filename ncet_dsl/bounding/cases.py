"""How the rows of a problem combine into one value, and the multipliers that bound that value."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray


@dataclass(frozen=True, eq=False)
class Cases:
    """A case is the least of its objective rows, wherever its constraint rows are at least zero.

    Attributes:
        rows: `(width, cases)` row numbers. The first row of a case is an objective row, and a
            short case repeats a row.
        is_constraint: Which of those are constraints.
    """

    rows: IndexArray
    is_constraint: BoolArray

    @classmethod
    def of_single_rows(cls, rows: IndexArray) -> "Cases":
        """A case without constraints for each row."""
        return cls(rows[None], np.zeros((1, len(rows)), dtype=bool))

    def __len__(self) -> int:
        return int(self.rows.shape[1])

    @property
    def width(self) -> int:
        return len(self.rows)

    @cached_property
    def has_constraints(self) -> bool:
        return bool(self.is_constraint.any())

    def take(self, chosen: IndexArray) -> "Cases":
        """Some of the cases, in any order and with repeats."""
        return Cases(self.rows.take(chosen, axis=1), self.is_constraint.take(chosen, axis=1))

    def renumbered(self) -> tuple[IndexArray, "Cases"]:
        """The rows that are used, and the same cases over those rows alone."""
        used, numbers = np.unique(self.rows, return_inverse=True)
        return used, Cases(numbers.reshape(self.rows.shape), self.is_constraint)

    def values(self, rows: Array, *, penalty: float = np.inf) -> Array:
        """The `(cases, batch)` values, from `(rows, batch)` ones.

        A case loses `penalty` times the amount by which its worst constraint is broken.
        """
        own = rows[self.rows]
        if not self.has_constraints:
            return np.asarray(own.min(axis=0))
        constraint = self.is_constraint[:, :, None]
        worst = np.where(constraint, own, 0.0).min(axis=0)
        least = np.where(constraint, np.inf, own).min(axis=0)
        return np.asarray(least + np.where(worst >= 0, 0.0, penalty) * worst)

    def limits(self, rows: Array) -> Array:
        """An upper bound of each case, from one of each row. NaN proves nothing."""
        own = np.where(np.isnan(rows), np.inf, rows)[self.rows]
        is_empty = (self.is_constraint & (own < 0)).any(axis=0)
        return np.where(is_empty, -np.inf, np.where(self.is_constraint, np.inf, own).min(axis=0))

    def levels(self, threshold: float) -> Array:
        """What each of `rows` must reach for its case to reach the threshold."""
        return np.where(self.is_constraint, 0.0, threshold)

    def multipliers(self, logarithms: Array) -> Array:
        """Weights under which the sum of a case's rows is an upper bound of the case.

        None is negative, and those of the objective rows add up to one.
        """
        if not self.has_constraints:
            weights = np.exp(logarithms - logarithms.max(axis=0))
            return np.asarray(weights / weights.sum(axis=0))
        weights = np.exp(logarithms - np.where(self.is_constraint, -np.inf, logarithms).max(axis=0))
        return np.asarray(weights / np.where(self.is_constraint, 0, weights).sum(axis=0))

    def descent_direction(self, multipliers: Array, rows: Array) -> Array:
        """The gradient of the weighted sum by the logarithms, each divided by its multiplier.

        `rows` has the `(width, cases)` values of the rows where that sum is largest.
        """
        if not self.has_constraints:
            return np.asarray(rows - (multipliers * rows).sum(axis=0))
        mean = np.where(self.is_constraint, 0, multipliers * rows).sum(axis=0)
        return np.where(self.is_constraint, rows, rows - mean)
