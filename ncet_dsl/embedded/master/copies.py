"""One copy of a network, as a function between columns of the master problem."""

from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, SlotBounds, flattened
from ncet_dsl.embedded.master.compilation import Compiled
from ncet_dsl.lp.forms import Form
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import rows_of
from ncet_dsl.primitives.program import Program


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a vector lies in the master problem: it is `scale * point[columns] + origin`."""

    columns: IndexArray
    scale: Array
    origin: Array

    def __len__(self) -> int:
        return len(self.columns)

    def values(self, points: Array) -> Array:
        """The vector at a point, or at each of a batch."""
        return np.asarray(self.scale * points[..., self.columns] + self.origin)

    def scaled(self, values: Array) -> Array:
        """The columns' values where the vector has these."""
        return np.asarray((values - self.origin) / self.scale)

    def form(self) -> Form:
        return Form.of_columns(self.columns, self.scale).plus(self.origin)

    def rescaled(self, origin: Array, unit: Array) -> "Placement":
        """The placement once every column has become `origin + unit * v`."""
        return Placement(self.columns, self.scale * unit[self.columns], self.values(origin))


@dataclass(frozen=True, eq=False)
class Copy:
    """The columns of one encoding that the user's constraints and objective can see.

    Attributes:
        inputs: The flat input.
        outputs: The elements `shown` of the flat output. The others repeat these, or are inputs.
        hidden: The columns `hidden_columns` of the encoding's model. There are none unless the
            user refers to its binaries or hidden values.
    """

    binding: CvxpyBinding
    inputs: Placement
    outputs: Placement
    shown: IndexArray
    hidden: Placement
    hidden_columns: IndexArray

    @classmethod
    def within(cls, compiled: Compiled, binding: CvxpyBinding) -> "Copy":
        """Find an encoding's variables in a compiled problem."""
        program, where = binding.encoder.program, np.full(binding.model.width, -1)
        for variable, held in binding.variables.columns.items():
            if (columns := compiled.columns(variable)) is not None:
                where[held] = columns
        ports = list(binding.ports.values())
        held, scale, origin = (
            np.concatenate([getattr(port, part) for port in ports])
            for part in ("columns", "scale", "origin")
        )
        names, positions = program.output_names, np.arange(program.output_size)
        shown = [positions[program.span(p.name, names)] for p in ports[len(program.input_names) :]]
        inputs, outputs = (
            Placement(where[held[part]], scale[part], origin[part])
            for part in (slice(program.input_size), slice(program.input_size, None))
        )
        inner = np.setdiff1d(np.flatnonzero(where >= 0), held)
        hidden = Placement(where[inner], np.ones(len(inner)), np.zeros(len(inner)))
        shown_flat = np.concatenate([positions[:0], *shown])
        return cls(binding, inputs, outputs, shown_flat, hidden, inner)

    @property
    def program(self) -> Program:
        return self.binding.encoder.program

    @property
    def is_relaxed(self) -> bool:
        """Whether the network has steps that its model only encloses."""
        return not self.binding.encoder.is_exact

    @property
    def results(self) -> IndexArray:
        """The master's columns that the input decides: the outputs, then the hidden ones."""
        return np.concatenate([self.outputs.columns, self.hidden.columns])

    def rescaled(self, origin: Array, unit: Array) -> "Copy":
        """The copy once every column has become `origin + unit * v`."""
        return replace(
            self,
            inputs=self.inputs.rescaled(origin, unit),
            outputs=self.outputs.rescaled(origin, unit),
            hidden=self.hidden.rescaled(origin, unit),
        )

    def renumbered(self, columns: IndexArray) -> "Copy":
        """The copy in a model that has only these columns of the master, which are sorted."""
        inputs, outputs = (
            replace(placement, columns=np.searchsorted(columns, placement.columns))
            for placement in (self.inputs, self.outputs)
        )
        return replace(self, inputs=inputs, outputs=outputs)

    def input_at(self, point: Array) -> Array:
        """The flat input at a point, moved into the box."""
        return np.asarray(np.clip(self.inputs.values(point), *self.binding.box))

    def input_box(self, box: Interval) -> Interval:
        """Bounds of the flat input, from bounds of the master's columns."""
        low, high = (self.input_at(end) for end in box)
        exact = (self.inputs.origin == 0) | (low == high)
        limits = self.binding.box
        return (
            np.where(exact, low, np.maximum(np.nextafter(low, -np.inf), limits[0])),
            np.where(exact, high, np.minimum(np.nextafter(high, np.inf), limits[1])),
        )

    def output_limits(self, bounds: SlotBounds, width: int) -> Interval:
        """Bounds on all the master's columns, from those of the network's output."""
        limits = np.full(width, -np.inf), np.full(width, np.inf)
        for limit, end, outwards in zip(limits, bounds[self.program.output], (-1, 1), strict=True):
            scaled = self.outputs.scaled(end[self.shown])
            limit[self.outputs.columns] = scaled + outwards * roundoff(0) * np.abs(scaled)
        return limits

    def results_at(self, flat_inputs: Array) -> Array:
        """The values of the columns `results`, for a batch of flat inputs."""
        outputs = self.program.run(flat_inputs)[self.program.output][:, self.shown]
        if not len(self.hidden):
            return self.outputs.scaled(outputs)
        inner = [self.binding.encoder.columns_at(x)[self.hidden_columns] for x in flat_inputs]
        return np.hstack([self.outputs.scaled(outputs), self.hidden.scaled(np.array(inner))])

    def replay(self, point: Array) -> None:
        """Write into a point what the graph itself, and not its lowered program, gives there."""
        flat_input, program = self.input_at(point), self.program
        if len(self.hidden):
            point[self.results] = self.results_at(flat_input[None])[0]
        outputs = self.binding.embedding.graph.run(
            program.unflatten(flat_input, program.input_names)
        )
        point[self.outputs.columns] = self.outputs.scaled(flattened(outputs.values())[self.shown])

    def tangent(self, point: Array, outputs: IndexArray) -> Form:
        """Some output columns minus the network's tangent plane at a point's input."""
        values = self.program.run(self.inputs.values(point)[None])
        weights = np.zeros((len(outputs), self.program.output_size))
        weights[np.arange(len(outputs)), self.shown[outputs]] = 1 / self.outputs.scale[outputs]
        repeated = [np.broadcast_to(value, (len(outputs), value.shape[1])) for value in values]
        slopes = np.nan_to_num(self.program.gradient(repeated, weights)) * self.inputs.scale
        heights = self.outputs.scaled(values[self.program.output][0, self.shown])[outputs]
        factors = np.column_stack([-slopes, np.ones(len(outputs))])
        columns = np.column_stack(
            [np.broadcast_to(self.inputs.columns, slopes.shape), self.outputs.columns[outputs]]
        )
        offset = slopes @ point[self.inputs.columns] - heights
        return Form(rows_of(factors, columns, len(point)), offset, np.zeros(len(outputs)))
