"""Tighter rows for the current values of the parameters, over the variables that already exist.

An encoding is built for its outer box, so it is right for any value. What is derived here holds for
the present values only, and is never stored.
"""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import SlotBounds
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.lp.tolerances import SHORTEST_BIG_M
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.milp.tighten.effort import proven_bounds
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.rounding import roundoff

_ROOM = 1e-6
"""Added to each new bound, in the solver's units: a point within tolerance stays feasible."""


def retighten(
    bindings: Sequence[CvxpyBinding],
    constraints: Sequence[cp.Constraint],
    *,
    deadline: Deadline = NEVER,
) -> list[cp.Constraint]:
    """Constraints that `constraints`, a problem's own, imply at the parameters' current values.

    Each copy is bounded under the user's linear constraints and the new output bounds of the copies
    made before it. Raises `InvalidBoundsError` if a parameter puts an input outside its box.
    """
    bindings = sorted(bindings, key=lambda binding: binding.variables.copy)
    for binding in bindings:
        binding.embedding.check_parameters(binding.box)
    ours = {c.id for binding in bindings for c in binding.constraints}
    context = [c for c in constraints if c.id not in ours]
    if not any(c.parameters() for c in context) and not any(
        w.embedding.parameters for w in bindings
    ):
        return []
    extra: list[cp.Constraint] = []
    for binding in bindings:
        try:
            region = binding.current_region(context)
            program = binding.encoder.program
            bounds = proven_bounds(program, region.box, region.polytope, deadline=deadline)
        except ProvenInfeasibleError:
            break  # the solver will report that the problem is infeasible
        extra += binding.variables.constraints(_implied_rows(binding, bounds))
        if binding.exact:
            lower, upper = bounds[program.output]
            context += [binding.flat_output >= lower, binding.flat_output <= upper]
    return extra


def _implied_rows(binding: CvxpyBinding, bounds: SlotBounds) -> Rows:
    encoder = binding.encoder
    forms = [
        *(form for slot in encoder.switches for form in _decided_switches(encoder, slot, bounds)),
        *(form for slot in encoder.hinges for form in _smaller_big_m(encoder, slot, bounds)),
        *(_beaten_candidates(encoder, slot, bounds) for slot in encoder.selectors),
    ]
    return Rows.join([encoder.builder.as_rows(form)[0] for form in forms], binding.model.width)


def _decided_switches(encoder: Encoder, slot: int, bounds: SlotBounds) -> list[Form]:
    switches, operand = encoder.switches[slot], encoder.program.steps[slot].operands[0]
    lower, upper = (end[switches.units] for end in bounds[operand])
    off, on = switches.columns[upper < switches.knots], switches.columns[lower > switches.knots]
    return [Form.of_columns(off), Form.of_columns(on, -1.0).plus(1.0)]


def _smaller_big_m(encoder: Encoder, slot: int, bounds: SlotBounds) -> list[Form]:
    hinges, operand = encoder.hinges[slot], encoder.program.steps[slot].operands[0]
    switches, column = hinges.switches, Form.of_columns
    lower, upper = (
        (end[switches.units] - switches.knots) / hinges.scale for end in bounds[operand]
    )
    below, above = (
        np.maximum(end * (1 + roundoff(0)) + _ROOM, SHORTEST_BIG_M) for end in (-lower, upper)
    )
    undecided = np.flatnonzero((lower <= 0) & (upper >= 0))
    return [
        (column(hinges.above) - column(switches.columns, above))[undecided],
        (column(hinges.below) + column(switches.columns, below)).plus(-below)[undecided],
    ]


def _beaten_candidates(encoder: Encoder, slot: int, bounds: SlotBounds) -> Form:
    selectors, step = encoder.selectors[slot], encoder.program.steps[slot]
    upper = bounds[step.operands[0]][1][selectors.members]
    return Form.of_columns(selectors.columns[upper < bounds[slot][0][selectors.groups]])
