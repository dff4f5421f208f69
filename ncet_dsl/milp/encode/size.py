"""Refusal of models that would not fit in memory."""

import numpy as np

from ncet_dsl.arrays import SlotBounds
from ncet_dsl.errors import ResourceLimitError
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Max, Piecewise, Step

MOST_NONZEROS = 50_000_000
_PER_COEFFICIENT, _PER_STEP = 1500.0, 1e7
"""The operations that encoding takes, from timings of dense and convolutional layers."""


def _coefficients(step: Step) -> int:
    return step.size * sum(linear.fan_in for linear in step.maps) if isinstance(step, Affine) else 0


def encoding_cost(step: Step) -> float:
    """About how many operations it takes to encode a step."""
    return _PER_STEP + _PER_COEFFICIENT * (_coefficients(step) + step.size)


def likely_nonzeros(program: Program, bounds: SlotBounds) -> float:
    """About how many coefficients the rows of the unstable units will hold."""
    total = 0.0
    for step in program.steps:
        if isinstance(step, Piecewise | Max):
            operand, unstable = (
                program.steps[step.operands[0]],
                step.unstable(bounds[step.operands[0]]),
            )
            total += np.count_nonzero(unstable) * (_coefficients(operand) / operand.size + 4)
    return total


def check_program_size(program: Program) -> None:
    """Refuse a hopeless network from its shapes alone, before any work on its bounds."""
    sizes = [_coefficients(step) for step in program.steps]
    largest = program.origins[sizes.index(max(sizes))]
    check_nonzeros(sum(sizes), f"the layers, of which {largest} is the largest,")


def check_nonzeros(nonzeros: float, what: str = "one layer of the model") -> None:
    """Refuse to write out so many coefficients."""
    if nonzeros > MOST_NONZEROS:
        raise ResourceLimitError(
            f"{what} would hold about {nonzeros:,.0f} coefficients, past the MILP's limit of "
            f"{MOST_NONZEROS:,}. Use bounds alone (propagate_bounds), or a part of the network."
        )
