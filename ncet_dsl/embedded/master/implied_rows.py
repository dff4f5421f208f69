"""Rows that state tighter bounds over the columns of a model that has to stay as it is."""

import numpy as np

from ncet_dsl.arrays import SlotBounds
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.tolerances import SHORTEST_BIG_M
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.numerics.rounding import roundoff

_ROOM = 1e-6
"""Added to each new bound, in the solver's units: a point within tolerance stays feasible."""


def implied_rows(encoder: Encoder, bounds: SlotBounds) -> Rows:
    """Fix the binaries that the bounds decide, and shorten the other big-Ms."""
    forms = [
        *(form for slot in encoder.switches for form in _decided_switches(encoder, slot, bounds)),
        *(form for slot in encoder.hinges for form in _smaller_big_m(encoder, slot, bounds)),
        *(_beaten_candidates(encoder, slot, bounds) for slot in encoder.selectors),
    ]
    return Rows.join(
        [encoder.builder.as_rows(form)[0] for form in forms], len(encoder.builder.lower)
    )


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
