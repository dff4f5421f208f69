"""The one sparse model that encoders build and solvers take."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.lp.forms import Rows


@dataclass(frozen=True, eq=False)
class SparseModel:
    """Maximise `objective . v + constant - v . curvature v / 2` over the columns `v`.

    The columns lie in `[lower, upper]` and meet `rows`. An objective that is left out is zero.
    """

    lower: Array
    upper: Array
    integer: BoolArray
    rows: Rows
    objective: Array = field(default_factory=lambda: np.empty(0))
    constant: float = 0.0
    curvature: csr_array | None = None
    cones: tuple[IndexArray, ...] = ()
    """Lists of columns, each with `v[first] >= norm(v[rest])`. The first is bounded below by 0."""

    def __post_init__(self) -> None:
        if not len(self.objective):
            object.__setattr__(self, "objective", np.zeros(self.width))

    @classmethod
    def continuous(cls, lower: Array, upper: Array, rows: Rows) -> "SparseModel":
        """A polytope: no integers and no objective."""
        return cls(lower, upper, np.zeros(len(lower), dtype=np.bool_), rows)

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.lower)

    @property
    def is_linear(self) -> bool:
        return self.curvature is None and not self.cones

    def curvature_blocks(self) -> csr_array:
        """For each set of columns that the quadratic part ties together, a row that marks them."""
        if self.curvature is None:
            return csr_array((0, self.width))
        (used,) = np.nonzero(self.curvature.diagonal())
        count, labels = connected_components(self.curvature[used][:, used], directed=False)
        return csr_array((np.ones(len(used)), (labels, used)), shape=(count, self.width))

    def with_columns(self, lower: Array, upper: Array) -> "SparseModel":
        """The model with more continuous columns, which are in no row and have no cost."""
        curvature: Any = None if self.curvature is None else self.curvature.copy()
        if curvature is not None:
            curvature.resize((self.width + len(lower),) * 2)
        return replace(
            self,
            lower=np.append(self.lower, lower),
            upper=np.append(self.upper, upper),
            integer=np.append(self.integer, np.zeros(len(lower), dtype=np.bool_)),
            rows=Rows.join([self.rows], self.width + len(lower)),
            objective=np.append(self.objective, np.zeros(len(lower))),
            curvature=curvature,
        )

    def with_rows(self, rows: Rows) -> "SparseModel":
        """The model with more rows."""
        return replace(self, rows=Rows.join([self.rows, rows], self.width))

    def with_fixed(self, columns: IndexArray, values: Array) -> "SparseModel":
        """The model with some columns held at given values, and no longer marked as integers."""
        lower, upper, integer = self.lower.copy(), self.upper.copy(), self.integer.copy()
        lower[columns] = np.maximum(lower[columns], values)
        upper[columns] = np.minimum(upper[columns], values)
        integer[columns] = False
        return replace(self, lower=lower, upper=upper, integer=integer)

    def relaxed(self) -> "SparseModel":
        """The model without its integrality."""
        return replace(self, integer=np.zeros_like(self.integer))

    def rays(self) -> "SparseModel":
        """The model of finding the best direction, within a unit box, that no constraint ends."""

        def held(limits: Array, otherwise: float) -> Array:
            return np.where(np.isfinite(limits), 0.0, otherwise)

        rows = Rows.of(
            self.rows.matrix, held(self.rows.lower, -np.inf), held(self.rows.upper, np.inf)
        )
        ends = held(self.lower, -1.0), held(self.upper, 1.0)
        whole, costs = np.zeros_like(self.integer), self.objective * (ends[0] < ends[1])
        model = SparseModel(*ends, whole, rows, costs, cones=self.cones)
        return (
            model if self.curvature is None else model.with_rows(Rows.of(self.curvature, 0.0, 0.0))
        )

    def value(self, point: Array) -> float:
        """The objective at a point."""
        bend = 0.0 if self.curvature is None else point @ (self.curvature @ point) / 2
        return float(self.objective @ point + self.constant - bend)

    def violation(self, point: Array) -> float:
        """The largest amount by which a point is infeasible, relative to terms above 1."""
        if not np.isfinite(point).all():
            return np.inf
        rows = self.rows.matrix @ point
        sizes = np.maximum(abs(self.rows.matrix) @ np.abs(point), 1.0)
        excesses = [
            np.maximum(self.rows.lower - rows, rows - self.rows.upper) / sizes,
            np.maximum(self.lower - point, point - self.upper) / np.maximum(np.abs(point), 1.0),
            np.abs(point - np.round(point))[self.integer],
        ]
        for cone in self.cones:
            head = point[cone[:1]]
            excesses.append((np.sum(point[cone[1:]] ** 2) - head**2) / np.maximum(head**2, 1.0))
        return float(np.concatenate(excesses).max(initial=0.0))
