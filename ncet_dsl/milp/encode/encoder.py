"""From a program and proven bounds to a sparse model.

    encoder = encode(program, bounds)       # bounds: flat (lower, upper) for each slot
    model = encoder.model()                 # refuses what a solver cannot take safely
    encoder.rows_on(encoder.output, Rows.of(C, upper=d))    # C @ flat output <= d, over columns
    encoder.columns_at(point)               # every column, for a start
    encoder.input_at(columns)               # and back to a flat input inside the box

Steps with no exact model go to `relax_step(encoder, slot) -> Form`, which adds its rows through
`encoder.builder`. The default, `relax_to_box`, keeps only the step's bounds.
"""

from collections.abc import Callable
from typing import TypeAlias, assert_never

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval, SlotBounds
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import widened
from ncet_dsl.milp import tuning
from ncet_dsl.milp.encode.maxima import encode_max
from ncet_dsl.milp.encode.partial import PartialEncoding
from ncet_dsl.milp.encode.piecewise import encode_piecewise
from ncet_dsl.milp.encode.products import IntegerProducts
from ncet_dsl.milp.encode.safety import check_safe
from ncet_dsl.milp.encode.scaling import power_of_two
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

_MODEST_RANGE = 2.0**20
"""A value gets columns by choice only if their scaled bounds stay below this."""


def relax_to_box(encoder: "Encoder", slot: int) -> Form:
    """Columns for the step's elements that nothing ties to its operands."""
    lower, upper = encoder.bounds[slot]
    units = np.arange(len(lower))
    error = roundoff(0) * np.maximum(-lower, upper)
    return encoder.value_columns(slot, units, encoder.scales.of(slot, units, upper - lower, error))


class Encoder(PartialEncoding):
    """Encodes a program step by step."""

    def __init__(
        self,
        program: Program,
        bounds: SlotBounds,
        *,
        every_relu_binary: bool = False,
        relax_step: StepRelaxer = relax_to_box,
        integer_inputs: BoolArray | None = None,
    ) -> None:
        """`integer_inputs` marks the elements of the flat input that take only whole values."""
        super().__init__(program, bounds, every_relu_binary=every_relu_binary)
        self._relax_step = relax_step
        self._integer_products = IntegerProducts(program, self._box, integer_inputs)
        self._visible: dict[int, tuple[IndexArray, Form]] = {}

    @property
    def _box(self) -> Interval:
        lower, upper = np.hstack(self.bounds[: len(self.program.input_names)])
        return lower, upper

    @property
    def is_exact(self) -> bool:
        """Whether no step had to be relaxed."""
        return self._integer_products.slots.issuperset(self.program.inexact_slots)

    def encode_next(self) -> None:
        """Encode the first step that has no form yet."""
        slot = self.builder.slot = len(self.forms)
        step = self.program.steps[slot]
        match step:
            case Source():
                form = self._input(slot)
            case Affine():
                form = self.builder.affine(step, [self.forms[k] for k in step.operands])
                if slot in self._substitution.streams:
                    form = self._shortened(slot, form)
            case Piecewise():
                form = encode_piecewise(self, slot, step)
            case Max():
                form = encode_max(self, slot, step)
            case Bilinear() if slot in self._integer_products.slots:
                form = self._integer_products.encode(self, slot, step)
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

    def _shortened(self, slot: int, form: Form) -> Form:
        """A sum that has grown long may get columns, unless its bounds are too loose for them."""
        if form.matrix.nnz < tuning.LONG_SUM * len(form):
            return form
        units, (lower, upper) = np.arange(len(form)), self.bounds[slot]
        scale = self.scales.of(slot, units, upper - lower, form.error)
        modest = np.all(np.maximum(-lower, upper) < _MODEST_RANGE * scale)
        return self.settle(slot, units, form) if modest else form

    def visible_columns(self, slot: int) -> tuple[IndexArray, Form]:
        """A column for each element of an output, and its form. They are added only once."""
        if slot not in self._visible:
            self.builder.slot, form = slot, self.forms[slot]
            value = self.define(slot, np.arange(len(form)), form, visible=True)
            self._visible[slot] = self.builder.column_blocks[-1].columns, value
        return self._visible[slot]

    def model(self) -> SparseModel:
        """The model. Raises `ExactnessContractError` if its numbers would mislead a solver."""
        check_safe(self.program, self.builder)
        return self.builder.model()

    @property
    def output(self) -> Form:
        """The flat output."""
        return self.forms[self.program.output]

    @property
    def output_and_input(self) -> Form:
        """The flat output, and then the flat input."""
        return Form.join([self.output, self.input])

    def rows_on(self, form: Form, rows: Rows) -> Rows:
        """Rows over the elements of `form`, as scaled rows over the columns."""
        mapped = self.builder.mapped(Sparse(widened(rows.matrix, len(form))), form)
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
        point = np.clip(self.input.at(columns), *self._box)
        return np.where(self._integer_products.with_digits, np.round(point), point)


def encode(
    program: Program,
    bounds: SlotBounds,
    *,
    every_relu_binary: bool = False,
    relax_step: StepRelaxer = relax_to_box,
    integer_inputs: BoolArray | None = None,
) -> Encoder:
    """Encode every step of `program`."""
    encoder = Encoder(
        program,
        bounds,
        every_relu_binary=every_relu_binary,
        relax_step=relax_step,
        integer_inputs=integer_inputs,
    )
    for _ in program.steps:
        encoder.encode_next()
    return encoder
