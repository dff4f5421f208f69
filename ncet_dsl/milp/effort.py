"""How hard to work on the bounds that a model is built from."""

from typing import Literal

import numpy as np

from ncet_dsl.bounding.engine import slot_bounds
from ncet_dsl.milp.model import Interval, Model
from ncet_dsl.milp.relaxation import EmptyRegionError
from ncet_dsl.milp.tightening import tighten
from ncet_dsl.primitives.program import Program

Tightening = Literal["auto", "ibp", "crown", "lp"]

_LP_WORK = 1e10


def proven_bounds(
    program: Program,
    box: Interval,
    polytope: Model | None = None,
    tightening: Tightening = "auto",
    *,
    deadline: float = np.inf,
) -> list[Interval]:
    """Flat bounds of every slot. Raises `EmptyRegionError` if the polytope is proven empty."""
    bounds = slot_bounds(
        program, *box, "ibp" if tightening == "ibp" else "crown", deadline=deadline
    )
    if tightening in ("ibp", "crown"):
        return bounds
    work = _LP_WORK if tightening == "auto" else np.inf
    found = tighten(program, bounds, on_input=polytope, deadline=deadline, work=work)
    if found is None:
        raise EmptyRegionError
    return slot_bounds(program, *box, "ibp", known=found)
