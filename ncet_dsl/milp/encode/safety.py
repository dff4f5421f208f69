"""Refusal of models whose numbers would mislead a solver."""

from collections.abc import Collection

import numpy as np

from ncet_dsl.arrays import SlotBounds
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.milp.encode.builder import ModelBuilder
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Bilinear

LARGEST_NUMBER = 2.0**26
"""The limit on a scaled big-M, coefficient or range. HiGHS gives wrong optima near 1e9."""
_LARGEST_BOUND = 1e150
"""The product of two such bounds is still finite."""
_LARGEST_LOSS = 1e-5
"""For what a row loses with the coefficients that solvers drop: ten times their tolerance."""
_LARGEST_ROUNDING = 2.0**-7
"""For a row's worst-case rounding, which is some hundred times what occurs."""
_ORDER_PRESERVING = ("softmax", "log_softmax", "sigmoid", "tanh")


def check_exact(program: Program, exact_products: Collection[int] = ()) -> None:
    """Refuse a program with steps that no MILP can state, naming all of their nodes."""
    slots = [slot for slot in program.inexact_slots if slot not in exact_products]
    origins = list(dict.fromkeys(program.origins[slot] for slot in slots))
    if not origins:
        return
    ways = "Use form_relaxation for a sound enclosure, or propagate_bounds for bounds."
    if any(isinstance(program.steps[slot], Bilinear) for slot in slots):
        ways += " A product is exact if one factor is affine in binary_inputs or integer_inputs."
    outputs = {program.slots[name] for name in program.output_names}
    for origin in origins:
        if program.slots.get(origin.name) in outputs and origin.operator in _ORDER_PRESERVING:
            ways = (
                f"The final {origin.operator} {origin.name!r} keeps the order of its operand: cut "
                f"it off, and state the problem on the logits. {ways}"
            )
    nodes = "".join(f"  {origin}\n" for origin in origins)
    raise ExactnessContractError(
        f"these nodes jump or are not piecewise linear, so they have no exact MILP:\n{nodes}{ways}"
    )


def check_finite_bounds(program: Program, bounds: SlotBounds) -> None:
    """Refuse bounds that have overflowed, or soon would."""
    for origin, (lower, upper) in zip(program.origins, bounds, strict=True):
        if not np.all(np.maximum(-lower, upper) < _LARGEST_BOUND):
            raise ExactnessContractError(
                f"the bounds of {origin} pass {_LARGEST_BOUND:g}, so no big-M can be stated. "
                "Narrow the input box."
            )


def check_safe(program: Program, builder: ModelBuilder) -> None:
    """Refuse a model that scaling could not bring within the reach of float64 solvers."""
    reach = np.maximum(-builder.lower, builder.upper) * (builder.lower != builder.upper)
    sizes = [(block.slot, reach[block.columns].max()) for block in builder.column_blocks]
    for rows in builder.row_blocks:
        sizes.append((rows.slot, np.abs(rows.rows.matrix.data).max(initial=0.0)))
        if rows.dropped.max() > _LARGEST_LOSS:
            raise ExactnessContractError(
                f"no solver can take {program.origins[rows.slot]} safely: some of its weights are "
                "so small beside the others that a solver drops them, and yet they matter over "
                "this box. Narrow the input box."
            )
        if rows.rows.error.max() > _LARGEST_ROUNDING:
            raise ExactnessContractError(
                f"no solver can take {program.origins[rows.slot]} safely: it is a difference of "
                "terms so large that their float64 rounding shows in the outputs. Narrow the input "
                "box, or remove the terms that cancel."
            )
    slot, size = max(sizes, key=lambda entry: entry[1], default=(0, 0.0))
    if not size <= LARGEST_NUMBER:
        raise ExactnessContractError(
            f"no solver can take {program.origins[slot]} safely: its range is {size:.1e} times the "
            f"changes that matter to the outputs, and past {LARGEST_NUMBER:.1e} solvers report "
            "wrong optima. Narrow the input box, or bound the inputs with input_constraints."
        )
