"""The program that the bounds calls work on, in the arithmetic that the caller chose."""

import warnings

from ncet_dsl.bounding.regions import Region
from ncet_dsl.errors import ArgumentError, FloatingPointWarning
from ncet_dsl.float32.enclosing import Arithmetic, float32_program
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.primitives.program import Program
from ncet_dsl.source import user_stack_level


def program_in(
    arithmetic: Arithmetic,
    graph: Graph,
    region: Region,
    method: str,
    time_limit: float | None,
    memory_limit: float,
) -> tuple[Program, float | None]:
    """The program, and what is left of the time limit."""
    if arithmetic == "real":
        return lower(graph), time_limit
    if method == "lp":
        raise ArgumentError('arithmetic="float32" takes the methods "ibp", "crown", "alpha-crown"')
    deadline = Deadline.after(time_limit)
    covering = float32_program(
        graph, region, deadline.share(0.5), crown=method != "ibp", memory=memory_limit
    )
    if covering.overflow is not None:
        warnings.warn(
            f"float32 may overflow in {covering.overflow}, so the bounds from there are infinite",
            FloatingPointWarning,
            stacklevel=user_stack_level(),
        )
    return covering.program, None if time_limit is None else deadline.seconds_left
