"""From a program and proven bounds to a sparse model.

    encoder = encode(program, bounds)       # bounds: flat (lower, upper) for each slot
    model = encoder.model()                 # refuses what a solver cannot take safely
    encoder.objective(c)                    # Form with one element: c . flat output
    encoder.rows_on(encoder.output, Rows.of(C, upper=d))    # C @ flat output <= d, over columns
    encoder.columns_at(point)               # every column, for a start
    encoder.input_at(columns)               # and back to a flat input inside the box

`encoder.forms[slot]` is any slot as an affine map of the columns, which are scaled and shifted.
Steps with no exact model go to `relax_step(encoder, slot) -> Form`, which adds its rows through
`encoder.builder`. The default, `relax_to_box`, keeps only the step's bounds.
"""

from collections.abc import Callable
from typing import TypeAlias, assert_never

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, SlotBounds
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.milp.encode.builder import ModelBuilder
from ncet_dsl.milp.encode.maxima import MaxBinaries, encode_max
from ncet_dsl.milp.encode.piecewise import KinkBinaries, SingleKinks, encode_piecewise
from ncet_dsl.milp.encode.safety import check_finite_bounds, check_safe
from ncet_dsl.milp.encode.scaling import Scales, origin_and_scale, power_of_two
from ncet_dsl.milp.encode.substitution import Substitution
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import Sparse
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import (
    Affine,
    Bilinear,
    Max,
    Piecewise,
    Rowwise,
    Smooth,
    Source,
    Staircase,
)

StepRelaxer: TypeAlias = Callable[["Encoder", int], Form]

_LONG_SUM = 16
_MODEST_RANGE = 2.0**20


def relax_to_box(encoder: "Encoder", slot: int) -> Form:
    """Columns for the step's elements that nothing ties to its operands."""
    lower, upper = encoder.bounds[slot]
    units = np.arange(len(lower))
    error = roundoff(0) * np.maximum(-lower, upper)
    return encoder.value_columns(slot, units, encoder.scales.of(slot, units, upper - lower, error))


class Encoder:
    """Encodes a program step by step. `bounds` of steps not yet read may be tightened meanwhile."""

    def __init__(
        self,
        program: Program,
        bounds: SlotBounds,
        *,
        every_relu_binary: bool = False,
        relax_step: StepRelaxer = relax_to_box,
    ) -> None:
        check_finite_bounds(program, bounds)
        self.program, self.bounds = program, list(bounds)
        self.every_relu_binary, self._relax_step = every_relu_binary, relax_step
        self.builder = ModelBuilder()
        self.scales = Scales(program, bounds)
        self._substitution = Substitution(program, bounds)
        self.forms: list[Form] = []
        self.switches: dict[int, KinkBinaries] = {}
        self.hinges: dict[int, SingleKinks] = {}
        self.selectors: dict[int, MaxBinaries] = {}

    def encode_next(self) -> None:
        """Encode the first step that has no form yet."""
        slot = self.builder.slot = len(self.forms)
        step = self.program.steps[slot]
        match step:
            case Source():
                form = self._input(slot)
            case Affine():
                form = self._affine(step)
                if slot in self._substitution.streams:
                    form = self._shortened(slot, form)
            case Piecewise():
                form = encode_piecewise(self, slot, step)
            case Max():
                form = encode_max(self, slot, step)
            case Staircase() | Smooth() | Bilinear() | Rowwise():
                form = self._relax_step(self, slot)
            case _:
                assert_never(step)
        self.forms.append(form)

    def _input(self, slot: int) -> Form:
        lower, upper = self.bounds[slot]
        units, error = np.arange(len(lower)), roundoff(0) * np.maximum(-lower, upper)
        scale = self.scales.of(slot, units, upper - lower, error)
        form = self.value_columns(slot, units, scale, visible=True)
        return form.times(lower != upper).plus(np.where(lower == upper, lower, 0.0))

    def _affine(self, step: Affine) -> Form:
        summands = len(step.maps) + bool(step.offset.any())
        error = step.offset_error + roundoff(summands) * np.abs(step.offset) * (summands > 1)
        total = Form.constant(step.offset).plus(0.0, error)
        for linear, operand in zip(step.maps, step.operands, strict=True):
            total = total + self.builder.mapped(linear, self.forms[operand], summands=summands)
        return total

    def _shortened(self, slot: int, form: Form) -> Form:
        """A sum that has grown long may get columns, unless its bounds are too loose for them."""
        if form.matrix.nnz < _LONG_SUM * len(form):
            return form
        units, (lower, upper) = np.arange(len(form)), self.bounds[slot]
        scale = self.scales.of(slot, units, upper - lower, form.error)
        modest = np.all(np.maximum(-lower, upper) < _MODEST_RANGE * scale)
        return self.settle(slot, units, form) if modest else form

    def value_columns(
        self, slot: int, units: IndexArray, scale: Array, *, visible: bool = False
    ) -> Form:
        """New columns for some elements of a slot, within its bounds, and the elements' form.

        Values that are `visible` to users keep their own units where that is harmless.
        """
        lower, upper = (end[units] for end in self.bounds[slot])
        origin = np.clip(0.0, lower, upper)
        if visible:
            defined = not isinstance(self.program.steps[slot], Source)
            origin, scale = origin_and_scale((lower, upper), scale, defined=defined)
        low, high = (lower - origin) / scale, (upper - origin) / scale
        slack = roundoff(0) * (high - low) * (origin != 0)
        columns = self.builder.columns(
            "value",
            units,
            low - slack,
            high + slack,
            lambda values, _: np.clip((values[slot][units] - origin) / scale, low, high),
        )
        return Form.of_columns(columns, scale).plus(origin)

    def define(self, slot: int, units: IndexArray, form: Form, *, visible: bool = False) -> Form:
        """Like `value_columns`, with rows that make the new columns equal to `form`."""
        lower, upper = (end[units] for end in self.bounds[slot])
        scale = self.scales.of(slot, units, upper - lower, form.error)
        # A fixed value keeps its own units, so a finer row would only enlarge its coefficient.
        scale = np.where(visible & (lower == upper), np.maximum(scale, 1.0), scale)
        value = self.value_columns(slot, units, scale, visible=visible)
        self.builder.add("value", units, (form - value).times(1 / scale), equal=True)
        return value

    def settle(self, slot: int, units: IndexArray, form: Form) -> Form:
        """The form that later steps see of stable units: as it is, or new columns if sparser."""
        long = np.diff(form.matrix.indptr) > 1
        if not long.any():
            return form
        chosen, rest = np.flatnonzero(long), np.flatnonzero(~long)
        part = form[chosen]
        magnitude = self.builder.magnitude(part)
        if not self._substitution.needs_columns(slot, units[chosen], part, magnitude):
            return form
        parts = [self.define(slot, units[chosen], part), form[rest]]
        return Form.join(parts)[np.argsort(np.concatenate([chosen, rest]))]

    def model(self) -> SparseModel:
        """The model. Raises `ExactnessContractError` if its numbers would mislead a solver."""
        check_safe(self.program, self.builder)
        return self.builder.model()

    @property
    def input(self) -> Form:
        """The flat input."""
        return Form.join(self.forms[: len(self.program.input_names)])

    @property
    def output(self) -> Form:
        """The flat output."""
        return self.forms[self.program.output]

    def objective(self, weights: Array) -> Form:
        """`weights . flat output`, as a form with one element."""
        return self.builder.mapped(Sparse(Rows.of(weights[None]).matrix), self.output)

    def rows_on(self, form: Form, rows: Rows) -> Rows:
        """Rows over the elements of `form`, as scaled rows over the columns."""
        mapped = self.builder.mapped(Sparse(rows.matrix), form)
        low, high = mapped.interval(self.builder.lower, self.builder.upper)
        width = np.maximum(high - low, 2.0**26 * mapped.error)
        scale = power_of_two(np.clip(width / 2.0**20, np.minimum(width, 1.0), None))
        inner, _ = self.builder.as_rows(mapped.times(1 / scale))
        return rows.over(Form(inner.matrix, -inner.upper, inner.error), scale)

    def columns_at(self, point: Array) -> Array:
        """The value of every column at a flat input of the box: a feasible point of the model."""
        values = [value[0] for value in self.program.run(point[None])]
        columns = np.zeros(len(self.builder.lower))
        for block in self.builder.column_blocks:
            columns[block.columns] = block.recipe(values, columns)
        return np.clip(columns, self.builder.lower, self.builder.upper)

    def input_at(self, columns: Array) -> Array:
        """The flat input at a column vector, moved into the box."""
        lower, upper = np.hstack(self.bounds[: len(self.program.input_names)])
        return np.asarray(np.clip(self.input.at(columns), lower, upper))


def encode(
    program: Program,
    bounds: SlotBounds,
    *,
    every_relu_binary: bool = False,
    relax_step: StepRelaxer = relax_to_box,
) -> Encoder:
    """Encode every step of `program`."""
    encoder = Encoder(program, bounds, every_relu_binary=every_relu_binary, relax_step=relax_step)
    for _ in program.steps:
        encoder.encode_next()
    return encoder
