"""The bounds of the method "lp"."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.polytope import EMPTY_POLYTOPE, PolytopeRegion
from ncet_dsl.bounding.program.intersection import IntersectedBounds
from ncet_dsl.errors import ExactnessContractError, InvalidBoundsError
from ncet_dsl.milp.encode.relaxed_steps import relax_step
from ncet_dsl.milp.tighten.by_lp import tighten
from ncet_dsl.primitives.maps import Dense
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine

_MOST_UNITS = 2000
"""Up to so many elements in all, "lp" solves for every one of them."""


def tighten_values(methods: IntersectedBounds, slots: Collection[int]) -> None:
    """Add LP bounds to those of one box: for `slots`, or all if they are few."""
    program, bounds = methods.program, methods.settled()
    if sum(step.size for step in program.steps) <= _MOST_UNITS:
        slots = range(len(program.steps))
    for slot in slots:
        lower, upper = methods.interval(slot)
        bounds[slot] = lower[0], upper[0]
    methods.add(dict(enumerate(_tightened(methods, program, bounds, slots))))


def tighten_rows(methods: IntersectedBounds, rows: Array, known: Interval) -> Interval:
    """Tighter bounds of `rows @ flat output`, for one box."""
    program, zeros = methods.program, np.zeros(len(rows))
    program = replace(
        program,
        steps=(*program.steps, Affine((program.output,), (Dense(rows),), zeros, zeros)),
        origins=(*program.origins, Origin("C", "matmul")),
        output=len(program.steps),
    )
    return _tightened(methods, program, [*methods.settled(), known], [program.output])[-1]


def _tightened(
    methods: IntersectedBounds, program: Program, bounds: list[Interval], whole: Collection[int]
) -> list[Interval]:
    region = methods.region
    try:
        found = tighten(
            program,
            bounds,
            whole=whole,
            on_input=region.model if isinstance(region, PolytopeRegion) else None,
            deadline=methods.effort.deadline,
            relax_step=partial(relax_step, segments=1),
        )
    except ExactnessContractError:  # bounds too large to state in an LP
        return bounds
    if found is None:
        raise InvalidBoundsError(EMPTY_POLYTOPE)
    return found
