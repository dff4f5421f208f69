"""What a solver is given, and what it gives back."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy.sparse import csr_array, vstack

from ncet_dsl.arrays import Array, BoolArray, IndexArray

SolverName: TypeAlias = Literal["highs", "scip", "gurobi"]
Ending: TypeAlias = Literal[
    "finished", "stopped", "interrupted", "infeasible", "unbounded", "no optimum", "failed"
]

RELATIVE_GAP = 1e-4
ABSOLUTE_GAP = 1e-6
FEASIBILITY = 1e-6
"""How far the solvers let a row, a bound or an integer be off."""


@dataclass(frozen=True, eq=False)
class Task:
    """Maximise `objective . v + constant - v . curvature v / 2` over the columns `v`.

    The rows are `row_lower <= matrix @ v <= row_upper`, and the columns lie in `[lower, upper]`.
    """

    matrix: csr_array
    row_lower: Array
    row_upper: Array
    lower: Array
    upper: Array
    integer: BoolArray
    objective: Array
    constant: float = 0.0
    curvature: csr_array | None = None
    cones: tuple[IndexArray, ...] = ()
    """Lists of columns, each with `v[first] >= norm(v[rest])`. The first is bounded below by 0."""

    @property
    def is_linear(self) -> bool:
        return self.curvature is None and not self.cones

    def with_rows(self, matrix: Array | csr_array, lower: Array, upper: Array) -> "Task":
        """The task with more rows."""
        return replace(
            self,
            matrix=csr_array(vstack([self.matrix, csr_array(matrix)], format="csr")),
            row_lower=np.concatenate([self.row_lower, lower]),
            row_upper=np.concatenate([self.row_upper, upper]),
        )

    def with_fixed(self, columns: IndexArray, values: Array) -> "Task":
        """The task with some columns held at given values, and no longer marked as integers."""
        lower, upper, integer = self.lower.copy(), self.upper.copy(), self.integer.copy()
        lower[columns] = np.maximum(lower[columns], values)
        upper[columns] = np.minimum(upper[columns], values)
        integer[columns] = False
        return replace(self, lower=lower, upper=upper, integer=integer)

    def relaxed(self) -> "Task":
        """The task without its integrality."""
        return replace(self, integer=np.zeros_like(self.integer))

    def rays(self) -> "Task":
        """The task of finding the best direction, within a unit box, that no constraint ends."""

        def held(limits: Array, otherwise: float) -> Array:
            return np.where(np.isfinite(limits), 0.0, otherwise)

        rows = held(self.row_lower, -np.inf), held(self.row_upper, np.inf)
        ends = held(self.lower, -1.0), held(self.upper, 1.0)
        whole, costs = np.zeros_like(self.integer), self.objective * (ends[0] < ends[1])
        task = Task(self.matrix, *rows, *ends, whole, costs, cones=self.cones)
        level = np.zeros(len(whole))
        return task if self.curvature is None else task.with_rows(self.curvature, level, level)

    def value(self, point: Array) -> float:
        """The objective at a point."""
        bend = 0.0 if self.curvature is None else point @ (self.curvature @ point) / 2
        return float(self.objective @ point + self.constant - bend)

    def violation(self, point: Array) -> float:
        """The largest amount by which a point is infeasible, relative to terms above 1."""
        if not np.isfinite(point).all():
            return np.inf
        rows = self.matrix @ point
        sizes = np.maximum(abs(self.matrix) @ np.abs(point), 1.0)
        excesses = [
            np.maximum(self.row_lower - rows, rows - self.row_upper) / sizes,
            np.maximum(self.lower - point, point - self.upper) / np.maximum(np.abs(point), 1.0),
            np.abs(point - np.round(point))[self.integer],
        ]
        for cone in self.cones:
            head = point[cone[:1]]
            excesses.append((np.sum(point[cone[1:]] ** 2) - head**2) / np.maximum(head**2, 1.0))
        return float(np.concatenate(excesses).max(initial=0.0))


@dataclass(frozen=True, eq=False)
class Settings:
    """How to run a solver.

    Attributes:
        deadline: When to stop, as a value of `time.monotonic()`.
        start: A feasible point. With one, the solver's own searches for points are cut back.
        target: Stop at the first point whose objective reaches this.
        feasibility: How far a row, a bound or an integer may be off.
        presolve: Whether the solver may simplify the task first.
        report: Called now and then with the best objective and the bound so far.
        goes_on: Called now and then with the bound so far. A false answer stops branch and bound.
    """

    deadline: float = np.inf
    solver: SolverName = "highs"
    start: Array | None = None
    target: float = np.inf
    relative_gap: float = RELATIVE_GAP
    absolute_gap: float = ABSOLUTE_GAP
    feasibility: float = FEASIBILITY
    presolve: bool = True
    report: Callable[[float, float], None] | None = None
    goes_on: Callable[[float], bool] | None = None

    def stops_at(self, value: float, bound: float) -> bool:
        """Report a solver's progress, and tell whether it should stop there."""
        if self.report is not None:
            self.report(value, bound)
        return value >= self.target or not (self.goes_on is None or self.goes_on(bound))

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)


@dataclass(frozen=True, eq=False)
class Outcome:
    """How a solver's run ended.

    Attributes:
        ending: "finished" if the solver closed its gap, "stopped" at the deadline or the target,
            "interrupted" on Ctrl-C, and "no optimum" for infeasible or unbounded.
        point: The best feasible point, if there is one.
        bound: An upper bound of the objective within the solver's tolerances, with its constant.
            It is infinite if nothing was proven, and minus infinity for "infeasible".
        detail: Why it failed.
    """

    ending: Ending
    point: Array | None = None
    bound: float = np.inf
    detail: str = ""
