"""A program that is encoded up to some step: what the encoding of each primitive works on."""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, SlotBounds
from ncet_dsl.lp.forms import Form
from ncet_dsl.milp.encode.binaries import KinkBinaries, MaxBinaries, SingleKinks
from ncet_dsl.milp.encode.builder import ModelBuilder
from ncet_dsl.milp.encode.safety import check_finite_bounds
from ncet_dsl.milp.encode.scaling import Scales, origin_and_scale
from ncet_dsl.milp.encode.substitution import Substitution
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Source


class PartialEncoding:
    """The columns, rows and forms so far.

    Attributes:
        bounds: Proven bounds of each slot. Those that no step has read yet may still be tightened.
        forms: Each encoded slot as an affine map of the columns, which are scaled and shifted.
        switches: The binaries of each curve that has any, by slot.
        hinges: Of those, the units with one kink, which cuts can strengthen.
        selectors: The binaries of each maximum that has any.
        products: For each exact product, the largest big-M of each element, in its own units.
    """

    def __init__(self, program: Program, bounds: SlotBounds, *, every_relu_binary: bool) -> None:
        check_finite_bounds(program, bounds)
        self.program, self.bounds = program, list(bounds)
        self.every_relu_binary = every_relu_binary
        self.builder = ModelBuilder()
        self.scales = Scales(program, bounds)
        self._substitution = Substitution(program, bounds)
        self.forms: list[Form] = []
        self.switches: dict[int, KinkBinaries] = {}
        self.hinges: dict[int, SingleKinks] = {}
        self.selectors: dict[int, MaxBinaries] = {}
        self.products: dict[int, Array] = {}

    @property
    def input(self) -> Form:
        """The flat input."""
        return Form.join(self.forms[: len(self.program.input_names)])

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
