"""Encoded networks among the columns of a compiled problem, and the replay of its points."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.solving.compilation import Compiled


class Copy:
    """One encoding. Its model's column `i` is the task's column `columns[i]`."""

    def __init__(self, binding: CvxpyBinding, compiled: Compiled) -> None:
        self.binding, self.program = binding, binding.encoder.program
        self.columns = np.empty(binding.model.width, dtype=np.intp)
        for variable, held in binding.variables.columns.items():
            self.columns[held] = compiled.columns(variable).ravel()

    @property
    def binaries(self) -> IndexArray:
        return self.columns[self.binding.model.integer]

    def input_at(self, point: Array) -> Array:
        """The flat input at a point of the task, moved into the box."""
        return self.binding.encoder.input_at(point[self.columns])

    def output_at(self, point: Array) -> Array:
        """The flat output that a point of the task claims."""
        return self.binding.encoder.output.at(point[self.columns])

    def pattern(self, flat_input: Array) -> Array:
        """The binaries' values in a forward pass."""
        return self.binding.encoder.columns_at(flat_input)[self.binding.model.integer]

    def output_weights(self, costs: Array) -> Array:
        """The part of a linear function of the task's columns that lies on the flat output."""
        ports = [self.binding.ports[self.program.slots[name]] for name in self.program.output_names]
        return np.concatenate([costs[self.columns[port.columns]] / port.scale for port in ports])


@dataclass(frozen=True, eq=False)
class Replayed:
    """A feasible point in which every network has its true values, and the task's value there."""

    point: Array
    value: float


class Replay:
    """Checks points against the graphs themselves and the user's own constraints."""

    def __init__(self, compiled: Compiled, copies: Sequence[Copy], stated: cp.Problem) -> None:
        self._compiled, self._copies = compiled, copies
        implied = {constraint.id for copy in copies for constraint in _own_rows(copy.binding)}
        self._constraints = [c for c in stated.constraints if c.id not in implied]

    def __call__(self, point: Array | None) -> Replayed | None:
        """The point with forward passes in it, if it is still feasible. It fills the variables."""
        if point is None:
            return None
        task = self._compiled.task
        point = np.where(task.integer, np.round(point), np.clip(point, task.lower, task.upper))
        for copy in self._copies:
            flat_input = copy.input_at(point)
            point[copy.columns] = copy.binding.encoder.columns_at(flat_input)
            self._set_outputs(copy, flat_input, point)
        if not self._meets_fine_rows(point):
            return None
        self._compiled.fill(point)
        value = self._compiled.sign * float(self._compiled.problem.objective.value)
        if not np.isfinite(value) or not all(map(_is_met, self._constraints)):
            return None
        return Replayed(point, value)

    def _meets_fine_rows(self, point: Array) -> bool:
        task, rows = self._compiled.task, self._compiled.fine_rows
        values = task.rows.matrix[rows] @ point
        excess = np.maximum(task.rows.lower[rows] - values, values - task.rows.upper[rows])
        return bool(np.all(excess <= 10 * FEASIBILITY))

    def _set_outputs(self, copy: Copy, flat_input: Array, point: Array) -> None:
        """The model comes from the lowered graph, so the outputs come from the graph itself."""
        inputs = copy.program.unflatten(flat_input, copy.program.input_names)
        for name, value in copy.binding.embedding.graph.run(inputs).items():
            port = copy.binding.ports[copy.program.slots[name]]
            point[copy.columns[port.columns]] = (value.ravel() - port.origin) / port.scale


def _own_rows(binding: CvxpyBinding) -> list[cp.Constraint]:
    """The constraints that a forward pass meets by construction."""
    users = {constraint.id for constraint in binding.embedding.constraints}
    own = {variable.id for variable in binding.variables.columns}
    return [
        constraint
        for constraint in binding.constraints
        if constraint.id not in users and all(v.id in own for v in constraint.variables())
    ]


def _is_met(constraint: cp.Constraint) -> bool:
    residual = np.asarray(constraint.residual)
    size = np.ones(residual.shape)
    for side in constraint.args:
        value = np.abs(np.nan_to_num(side.value, posinf=0.0, neginf=0.0))
        size = np.maximum(size, value if value.shape == size.shape else value.max())
    return bool(np.all(residual <= FEASIBILITY * size))
