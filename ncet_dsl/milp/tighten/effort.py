"""How hard to work on the bounds that a model is built from."""

from typing import Literal

import numpy as np

from ncet_dsl.arrays import Interval
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.ranges import LpBudget
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.milp import tuning
from ncet_dsl.milp.tighten.by_lp import tighten
from ncet_dsl.milp.tighten.by_splitting import split_bounds
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.program import Program

Tightening = Literal["auto", "ibp", "crown", "lp"]


def proven_bounds(
    program: Program,
    box: Interval,
    polytope: SparseModel | None = None,
    tightening: Tightening = "auto",
    *,
    deadline: Deadline = NEVER,
) -> list[Interval]:
    """Flat bounds of every slot. Raises `ProvenInfeasibleError` if the polytope is proven empty."""
    bounds = slot_bounds(
        program, *box, "ibp" if tightening == "ibp" else "crown", deadline=deadline
    )
    if tightening in ("ibp", "crown"):
        return bounds
    auto = tightening == "auto"
    whole = (
        [program.output] if program.input_size + program.output_size <= tuning.SMALL_PLANT else []
    )
    found = tighten(
        program,
        bounds,
        whole=whole,
        on_input=polytope,
        deadline=deadline,
        budget=LpBudget(tuning.LP_WORK, tuning.LP_WORK_PER_GAIN if polytope is None else np.inf)
        if auto
        else None,
    )
    if found is None:
        raise ProvenInfeasibleError
    if auto:
        found = split_bounds(program, found, deadline=deadline) or found
    return slot_bounds(program, *box, "ibp", known=found)
