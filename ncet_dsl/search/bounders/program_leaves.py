"""Multipliers from an LP, for the domains in which a program is linear or nearly so."""

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.program.branching_variables import BranchingVariables
from ncet_dsl.bounding.program.enclosure import Enclosure, LinearBound, Objective
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.search.bounders.clipping import combined
from ncet_dsl.search.linear_piece import maximize_piece


def bound_by_lp(
    enclosure: Enclosure,
    variables: BranchingVariables,
    ends: Interval,
    cases: Cases,
    narrowed: BoolArray,
    chosen: IndexArray,
    deadline: Deadline,
) -> tuple[Array, Array]:
    """Proven bounds of the chosen boxes of an enclosure, and points that may attain them.

    `narrowed` marks the lower and then the upper bounds that count as constraints.
    """
    limits, points = np.full(len(chosen), np.inf), enclosure.region.lower[chosen]
    for place, box in enumerate(chosen):
        if deadline.expired:
            break
        region, sides = enclosure.region.take(chosen[place, None]), np.flatnonzero(narrowed[:, box])
        linear = _linear_rows(enclosure, variables, ends, cases.rows[:, box], sides, box)
        rows = np.column_stack([linear.slopes[0], linear.offset[0]])
        is_constraint = np.append(cases.is_constraint[:, box], np.ones(len(sides), dtype=bool))
        box_ends, cuts = (region.lower[0], region.upper[0]), None if region.is_box else region.cuts
        if optimum := maximize_piece(rows, is_constraint, box_ends, cuts, deadline):
            weights, points[place] = optimum.multipliers[:, None], optimum.point
            slopes, offset = combined(
                region.lower.T, region.upper.T, rows[:, :-1].T[:, :, None], rows[:, -1:], weights
            )
            top = region.maximum(slopes.T[None])[0, 0]
            if abs(weights[~is_constraint].sum() - 1) <= roundoff(0) / 4:
                limits[place] = top + offset[0] + roundoff(0) * (abs(top) + abs(offset[0]))
    return np.where(np.isnan(limits), np.inf, limits), points


def _linear_rows(
    enclosure: Enclosure,
    variables: BranchingVariables,
    ends: Interval,
    rows: IndexArray,
    sides: IndexArray,
    box: int,
) -> LinearBound:
    """Upper bounds of a case's rows, and then of the slack of some bounds of the variables."""
    output, count = enclosure.plan.output, len(rows) + len(sides)
    numbers, signs = sides % max(len(variables), 1), np.where(sides < len(variables), 1.0, -1.0)
    on_variables = np.zeros((len(variables), count))
    on_variables[numbers, len(rows) + np.arange(len(sides))] = signs
    weights = {slot: variables.scatter(on_variables, slot)[None] for slot in variables.spans}
    weights[output] = np.zeros((1, count, enclosure.plan.steps[output].size))
    weights[output][0, np.arange(len(rows)), rows] = 1.0
    offset = np.append(
        np.zeros(len(rows)), np.where(signs > 0, -ends[0][numbers, box], ends[1][numbers, box])
    )
    owed = sum(np.abs(part[0]) @ enclosure.slack(slot)[box] for slot, part in weights.items())
    return enclosure.backward(Objective(weights, (offset + owed)[None]), np.array([box]))
