"""The master problem: rows, an objective, and networks that are functions between its columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval, SlotBounds
from ncet_dsl.embedded.master.cones import Cones
from ncet_dsl.embedded.master.copies import Copy
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.tolerances import FEASIBILITY

_ROUNDING = 2.0**-40


class Master:
    """A maximisation in scaled units, without the networks' own rows.

    Attributes:
        model: The problem, with the bounds that were stated.
        cones: Its cones, in their rotated form.
        box: Bounds of its columns that the rows and the networks imply.
        copies: The networks, in an order in which each reads only earlier ones.
        bounds: For each copy, bounds of its slots that hold at every feasible point.
    """

    def __init__(
        self,
        model: SparseModel,
        cones: Cones,
        box: Interval,
        copies: Sequence[Copy],
        bounds: Sequence[SlotBounds],
        tolerance: Array | float = FEASIBILITY,
    ) -> None:
        """`tolerance` is how far each row may be off."""
        self.model, self.cones, self.box = model, cones, box
        self.copies, self.bounds, self._tolerance = copies, bounds, tolerance

    @cached_property
    def integers(self) -> IndexArray:
        """The user's own integer columns."""
        whole = self.model.integer.copy()
        for copy in self.copies:
            whole[copy.hidden.columns] = False
        return np.flatnonzero(whole)

    @cached_property
    def is_read(self) -> BoolArray:
        """For each column, whether a row or the objective mentions it."""
        return read_columns(self.model)

    @property
    def boxed(self) -> SparseModel:
        """The model within the implied bounds."""
        return replace(self.model, lower=self.box[0], upper=self.box[1])

    @property
    def has_hidden_columns(self) -> bool:
        """Whether the user refers to a network's binaries or hidden values."""
        return any(len(copy.hidden) for copy in self.copies)

    def meets_constraints(self, point: Array) -> bool:
        """Whether a point meets each row and cone to within a millionth of its own scale."""
        rows = self.model.rows
        values, sizes = rows.matrix @ point, abs(rows.matrix) @ np.abs(point)
        excess = np.maximum(rows.lower - values, values - rows.upper)
        radius = np.maximum(point[self.cones.first], point[self.cones.second])
        return bool(
            np.all(excess <= self._tolerance + _ROUNDING * sizes)
            and np.all(self.cones.excess(point) <= FEASIBILITY * np.maximum(radius, 1.0))
        )

    def objective_at(self, point: Array) -> float:
        """The value of a feasible point."""
        return self.model.value(point)


def read_columns(model: SparseModel) -> BoolArray:
    """For each column, whether a row or the objective mentions it."""
    uses = np.bincount(model.rows.matrix.indices, minlength=model.width) + np.abs(model.objective)
    return np.asarray(uses + (0 if model.curvature is None else model.curvature.diagonal()) > 0)
