"""How hard to work on the bounds that a model is built from."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.arrays import Interval, SlotBounds
from ncet_dsl.bounding.program.propagation import Propagation, slot_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.ranges import LpBudget
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.milp import tuning
from ncet_dsl.milp.tighten.by_lp import tighten
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.program import Program

Tightening = Literal["auto", "ibp", "crown", "lp"]


Splitter: TypeAlias = Callable[[Program, SlotBounds, Deadline], SlotBounds]
"""Tightens bounds by branch and bound, which lies above the encoder and so is passed in."""


def proven_bounds(
    program: Program,
    region: Region,
    polytope: SparseModel | None = None,
    tightening: Tightening = "auto",
    *,
    split: Splitter | None = None,
    deadline: Deadline = NEVER,
) -> list[Interval]:
    """Flat bounds of every slot, over the part of one box or ball that lies in the polytope.

    Raises:
        ProvenInfeasibleError: That part is empty.
    """
    box = region.lower[0], region.upper[0]
    method: Propagation = "ibp" if tightening == "ibp" else "crown"
    bounds = slot_bounds(program, *box, method, within=region, deadline=deadline)
    if tightening in ("ibp", "crown"):
        return bounds
    is_small = program.input_size + program.output_size <= tuning.SMALL_PLANT
    per_gain = tuning.LP_WORK_PER_GAIN if polytope is None else np.inf
    found = tighten(
        program,
        bounds,
        whole=[program.output] if is_small else [],
        on_input=polytope,
        deadline=deadline,
        budget=LpBudget(tuning.LP_WORK, per_gain) if tightening == "auto" else None,
    )
    if found is None:
        raise ProvenInfeasibleError
    known = split(program, found, deadline) if split and tightening == "auto" else found
    return slot_bounds(program, *box, "ibp", known=known)
