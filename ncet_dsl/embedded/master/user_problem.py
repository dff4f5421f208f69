"""The master problem of a CVXPY problem: compiled without its networks, bounded, and scaled."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.compilation import Compiled
from ncet_dsl.embedded.master.copies import Copy
from ncet_dsl.embedded.master.equilibration import equilibrate
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.embedded.master.propagation import BoundPropagation
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.numerics.deadline import Deadline

_CURVED_RANGE = 2.0**5
"""In a problem with squares, a network's spread comes to no more units than this."""


def without_networks(problem: cp.Problem, bindings: Sequence[CvxpyBinding]) -> cp.Problem:
    """The problem with each network's rows left out. Its inputs and outputs stay as variables."""
    left_out = {constraint.id for binding in bindings for constraint in binding.own_constraints}
    constraints = [c for c in problem.constraints if c.id not in left_out]
    constraints += [link for binding in bindings for link in binding.exact_links()]
    ports = [variable for binding in bindings for variable in binding.port_variables]
    # CVXPY gives columns only to the variables that something mentions.
    mention = cp.sum(cp.hstack([0 * cp.sum(variable) for variable in ports])) <= 1
    return cp.Problem(problem.objective, [*constraints, mention])


class UserMaster(Master):
    """The user's part of a CVXPY problem, with the way back to their variables and units.

    Attributes:
        has_conflict: Whether the bounds suggest that there is no feasible point.
    """

    def __init__(
        self, problem: cp.Problem, bindings: Sequence[CvxpyBinding], deadline: Deadline
    ) -> None:
        """`problem` comes from `without_networks`."""
        self.compiled = compiled = Compiled(problem)
        cones, stated = compiled.cones, compiled.model
        in_order = sorted(bindings, key=lambda binding: binding.variables.copy)
        copies = [Copy.within(compiled, binding) for binding in in_order]
        implied = BoundPropagation(stated, cones)
        implied.run(deadline)
        bounds = [
            implied.through_network(copy, copy.binding.encoder.bounds, deadline) for copy in copies
        ]
        self.has_conflict = implied.conflict
        resolution, rigid = np.zeros(stated.width), stated.integer.copy()
        for copy in copies:
            columns = np.concatenate([copy.inputs.columns, copy.outputs.columns])
            is_linear = stated.curvature is None and not len(cones.first)
            resolution[columns] = _resolution(copy, is_linear=is_linear)
            rigid[copy.hidden.columns] = True
        box = implied.lower, implied.upper
        self.scaling = scaling = equilibrate(stated, cones, box, resolution, rigid)
        model = cones.added_to(scaling.scaled(stated))
        scaled_box = model.lower.copy(), model.upper.copy()
        for scaled, end in zip(scaled_box, box, strict=True):
            scaled[: stated.width] = (end - scaling.origin) / scaling.unit
        tolerance = np.full(len(model.rows), FEASIBILITY)
        tolerance[: len(stated.rows)] = scaling.tolerance
        copies = [copy.rescaled(scaling.origin, scaling.unit) for copy in copies]
        super().__init__(model, cones, scaled_box, copies, bounds, tolerance)

    @property
    def to_user(self) -> float:
        """The factor from the scaled objective to the user's."""
        return self.compiled.sign * self.scaling.objective_unit

    def unscaled(self, point: Array) -> Array:
        """A point in the units of the compiled problem."""
        stated, scaling = self.compiled.model, self.scaling
        values = scaling.origin + scaling.unit * point[: stated.width]
        return np.asarray(np.clip(values, stated.lower, stated.upper))

    def set_duals(self, point: Array, duals: Array) -> None:
        """Give the user's constraints their dual values, from those of the scaled rows."""
        row_unit, unit = self.scaling.row_unit, self.scaling.objective_unit
        self.compiled.set_duals(self.unscaled(point), duals[: len(row_unit)] * unit / row_unit)

    def objective_at(self, point: Array) -> float:
        """The scaled objective as CVXPY computes it. The variables are left at the point."""
        return self.compiled.fill(self.unscaled(point)) / self.to_user


def _resolution(copy: Copy, *, is_linear: bool) -> Array:
    """The change that matters in a copy's input and output columns, or zero for a fixed one."""
    encoder, parts = copy.binding.encoder, []
    for slot, port in copy.binding.ports.items():
        width = encoder.bounds[slot][1] - encoder.bounds[slot][0]
        least = 0.0 if is_linear else np.fmin(width, encoder.scales.sweep(slot)) / _CURVED_RANGE
        parts.append(np.where(width > 0, np.maximum(port.resolution, least) / port.scale, 0.0))
    return np.concatenate(parts)
