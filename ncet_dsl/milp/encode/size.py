"""Refusal of models that would not fit in memory."""

from ncet_dsl.errors import ResourceLimitError
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine

MOST_NONZEROS = 50_000_000


def check_program_size(program: Program) -> None:
    """Refuse a hopeless network from its shapes alone, before any work on its bounds."""
    sizes = [
        step.size * sum(linear.fan_in for linear in step.maps) if isinstance(step, Affine) else 0
        for step in program.steps
    ]
    largest = program.origins[sizes.index(max(sizes))]
    check_nonzeros(sum(sizes), f"the layers, of which {largest} is the largest,")


def check_nonzeros(nonzeros: float, what: str = "one layer of the model") -> None:
    """Refuse to write out so many coefficients."""
    if nonzeros > MOST_NONZEROS:
        raise ResourceLimitError(
            f"{what} would hold about {nonzeros:,.0f} coefficients, past the MILP's limit of "
            f"{MOST_NONZEROS:,}. Use bounds alone (propagate_bounds), or a part of the network."
        )
