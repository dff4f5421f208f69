"""Branching scores for any primitive, from the gap between a step and its relaxation."""

from typing import assert_never

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.program.beta_crown import SplitDescent
from ncet_dsl.bounding.program.branching_variables import BranchingVariables, split_points
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.primitives.steps import (
    Bilinear,
    Max,
    Nonlinear,
    Piecewise,
    Rowwise,
    Smooth,
    Staircase,
)
from ncet_dsl.search import tuning


def gap_scores(enclosure: Enclosure, variables: BranchingVariables, descent: SplitDescent) -> Array:
    """`(choices, batch)`, with a choice for each element of each of the variables' operands."""
    scores, gaps = [np.empty((0, enclosure.boxes))], {}
    for operand in variables.operands:
        slot, step = operand.step, enclosure.plan.steps[operand.step]
        assert isinstance(step, Nonlinear)
        bounds = [enclosure.interval(own) for own in step.operands]
        points = split_points(
            step, operand.position, bounds[operand.position], enclosure.interval(slot)
        )
        blame = np.zeros(points.shape)
        if slot in descent.weights:
            if slot not in gaps:
                gaps[slot] = _gaps(enclosure, step, slot, bounds, points, descent)
            roots = [variables.root_bounds(own) for own in step.operands]
            blame = _blame(step, operand.position, gaps[slot], bounds, roots)
        scores.append(
            np.where(np.isnan(points), -np.inf, np.nan_to_num(blame))[:, operand.elements].T
        )
    return np.vstack(scores)


def _gaps(
    enclosure: Enclosure,
    step: Nonlinear,
    slot: int,
    bounds: list[Interval],
    points: Array,
    descent: SplitDescent,
) -> Array:
    """What each element of a step adds to the bound by being relaxed, `(batch, size)`."""
    relaxation, weights = enclosure.relaxation(slot), descent.weights[slot]
    alpha = descent.multipliers.alphas.get(slot)

    def gap_at(operands: list[Array]) -> Array:
        relaxed, _ = relaxation.forward(weights, alpha, *(own[:, None] for own in operands))
        return np.asarray(np.fmax(weights[:, 0] * (relaxed[:, 0] - step.evaluate(*operands)), 0.0))

    pairs = zip(step.operands, bounds, strict=True)
    optimum = [np.clip(descent.points[own][:, 0], *ends) for own, ends in pairs]
    middles = [lower / 2 + upper / 2 for lower, upper in bounds]
    if len(bounds) == 1:
        middles = [np.where(np.isnan(points), middles[0], points)]
    at_ends = gap_at([ends[0] for ends in bounds]) + gap_at([ends[1] for ends in bounds])
    # The line below a ReLU is exact at its kink, but a smooth curve's tangent gains from a split.
    weight = tuning.TIE_WEIGHT if step.has_exact_milp else tuning.SMOOTH_END_WEIGHT
    return gap_at(optimum) + tuning.WIDEST_GAP_WEIGHT * gap_at(middles) + weight * at_ends


def _blame(
    step: Nonlinear, position: int, gaps: Array, bounds: list[Interval], roots: list[Interval]
) -> Array:
    """Share the gaps of a step's elements among the elements of one operand."""
    widths = [upper - lower for lower, upper in bounds]
    match step:
        case Piecewise() | Smooth() | Staircase():
            return gaps
        case Max():
            raise AssertionError("maxima are rewritten as ReLUs before branching")
        case Rowwise():
            rows = widths[0].reshape(-1, step.width)
            totals = gaps.reshape(rows.shape).sum(axis=1, keepdims=True)
            parts = totals * rows / (rows.sum(axis=1, keepdims=True) + 1e-300)
            return np.asarray(parts.reshape(widths[0].shape))
        case Bilinear():
            per_area = gaps / (step.evaluate(*widths) + 1e-300)
            blame = step.pull_back(per_area, *widths)[position] * widths[position]
            # Either factor halves the gap. The one that has been split less goes first.
            left = widths[position] / (roots[position][1] - roots[position][0] + 1e-300)
            return np.asarray(blame * (1 + left) / 2)
        case _:
            assert_never(step)
