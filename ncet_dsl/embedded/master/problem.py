"""The master problem: the user's problem without the networks' own rows, in scaled units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval, SlotBounds
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.compilation import Compiled
from ncet_dsl.embedded.master.copies import Copy
from ncet_dsl.embedded.master.equilibration import equilibrate
from ncet_dsl.embedded.master.propagation import BoundPropagation
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff

_CURVED_RANGE = 2.0**5
"""In a problem with squares, a network's spread comes to no more units than this."""
_ROUNDING = 2.0**-40


def without_networks(problem: cp.Problem, bindings: Sequence[CvxpyBinding]) -> cp.Problem:
    """The problem with each network's rows left out. Its inputs and outputs stay as variables."""
    left_out = {constraint.id for binding in bindings for constraint in binding.own_constraints}
    constraints = [c for c in problem.constraints if c.id not in left_out]
    constraints += [link for binding in bindings for link in binding.exact_links()]
    ports = [variable for binding in bindings for variable in binding.port_variables]
    # CVXPY gives columns only to the variables that something mentions.
    mention = cp.sum(cp.hstack([0 * cp.sum(variable) for variable in ports])) <= 1
    return cp.Problem(problem.objective, [*constraints, mention])


class Master:
    """The user's part of a problem, as a maximisation, and the networks that act on its columns.

    Attributes:
        model: The scaled problem, with the bounds that the user stated.
        box: Bounds of its columns that the rows and the networks imply.
        copies: The networks, in the order in which they were made. Each reads only earlier ones.
        bounds: For each copy, bounds of its slots that hold at every feasible point.
        has_conflict: Whether the bounds suggest that there is no feasible point.
    """

    def __init__(
        self, problem: cp.Problem, bindings: Sequence[CvxpyBinding], deadline: Deadline
    ) -> None:
        """`problem` comes from `without_networks`."""
        self.compiled = compiled = Compiled(problem)
        self.cones, stated = compiled.cones, compiled.model
        in_order = sorted(bindings, key=lambda binding: binding.variables.copy)
        copies = [Copy.within(compiled, binding) for binding in in_order]
        implied = BoundPropagation(stated, self.cones)
        implied.run(deadline)
        self.bounds = [_bounded(copy, implied, deadline) for copy in copies]
        self.has_conflict = implied.conflict
        resolution, rigid = np.zeros(stated.width), stated.integer.copy()
        for copy in copies:
            columns = np.concatenate([copy.inputs.columns, copy.outputs.columns])
            is_linear = stated.curvature is None and not len(self.cones.first)
            resolution[columns] = _resolution(copy, is_linear=is_linear)
            rigid[copy.hidden.columns] = True
        box = implied.lower, implied.upper
        self.scaling = scaling = equilibrate(stated, self.cones, box, resolution, rigid)
        self.model = self.cones.added_to(scaling.scaled(stated))
        self.copies = [copy.rescaled(scaling.origin, scaling.unit) for copy in copies]
        self.box = self.model.lower.copy(), self.model.upper.copy()
        for scaled, end in zip(self.box, box, strict=True):
            scaled[: stated.width] = (end - scaling.origin) / scaling.unit
        self._tolerance = np.full(len(self.model.rows), FEASIBILITY)
        self._tolerance[: len(stated.rows)] = scaling.tolerance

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

    @property
    def to_user(self) -> float:
        """The factor from the scaled objective to the user's."""
        return self.compiled.sign * self.scaling.objective_unit

    def unscaled(self, point: Array) -> Array:
        """A point in the units of the compiled problem."""
        stated, scaling = self.compiled.model, self.scaling
        values = scaling.origin + scaling.unit * point[: stated.width]
        return np.asarray(np.clip(values, stated.lower, stated.upper))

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

    def fill(self, point: Array) -> float:
        """Give the user's variables their values, and return the scaled objective by CVXPY."""
        return self.compiled.fill(self.unscaled(point)) / self.to_user


def read_columns(model: SparseModel) -> BoolArray:
    """For each column, whether a row or the objective mentions it."""
    uses = np.bincount(model.rows.matrix.indices, minlength=model.width) + np.abs(model.objective)
    return np.asarray(uses + (0 if model.curvature is None else model.curvature.diagonal()) > 0)


def _resolution(copy: Copy, *, is_linear: bool) -> Array:
    """The change that matters in a copy's input and output columns, or zero for a fixed one."""
    encoder, parts = copy.binding.encoder, []
    for slot, port in copy.binding.ports.items():
        width = encoder.bounds[slot][1] - encoder.bounds[slot][0]
        least = 0.0 if is_linear else np.fmin(width, encoder.scales.sweep(slot)) / _CURVED_RANGE
        parts.append(np.where(width > 0, np.maximum(port.resolution, least) / port.scale, 0.0))
    return np.concatenate(parts)


def _bounded(copy: Copy, implied: BoundPropagation, deadline: Deadline) -> SlotBounds:
    """Bound a copy on the box that is known of its input, and pass its outputs' bounds on."""
    bounds: SlotBounds = copy.binding.encoder.bounds
    (low, high), encoded = copy.input_box((implied.lower, implied.upper)), copy.binding.box
    if np.any(high - low < tuning.NARROWER * (encoded[1] - encoded[0])) and not deadline.expired:
        bounds = slot_bounds(copy.program, low, high, known=bounds, deadline=deadline)
    implied.narrow(*output_limits(copy, bounds, len(implied.lower)))
    if not deadline.expired:
        implied.run(deadline)
    return bounds


def output_limits(copy: Copy, bounds: SlotBounds, width: int) -> Interval:
    """Bounds on all the master's columns, from those of one copy's output."""
    limits = np.full(width, -np.inf), np.full(width, np.inf)
    for limit, end, outwards in zip(limits, bounds[copy.program.output], (-1, 1), strict=True):
        scaled = copy.outputs.scaled(end[copy.shown])
        limit[copy.outputs.columns] = scaled + outwards * roundoff(0) * np.abs(scaled)
    return limits
