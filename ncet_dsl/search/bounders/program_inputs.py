"""Input splitting on any program."""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, SlotBounds, shares
from ncet_dsl.bounding.program.branching_variables import BranchingVariables
from ncet_dsl.bounding.program.propagation import enclose
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.clipping import LinearRows
from ncet_dsl.search.bounders.input_splitting import InputSplitting, PairBounds
from ncet_dsl.search.domains import BoxDomains
from ncet_dsl.search.problem import Problem


class ProgramInputBounder(InputSplitting):
    """CROWN on each box, for programs that have smooth steps or are too large to fold.

    Args:
        problem: What to bound.
        limits: An upper bound of each case.
        slots: Proven bounds of the program's values, if there are any.
    """

    def __init__(self, problem: Problem, limits: Array, slots: SlotBounds | None) -> None:
        self._problem = problem
        self._variables = None if slots is None else BranchingVariables(problem.program, slots)
        hidden = (np.empty(0), np.empty(0)) if self._variables is None else self._variables.root
        super().__init__((problem.lower, problem.upper), hidden, limits, problem.boxes_per_batch)

    def candidates(self, coordinates: Array) -> Array:
        # Each case has points of its own, and each point is scored on every case.
        return coordinates.T[:: max(1, coordinates.shape[1] // (self.batch // 2 + 16))]

    def tangents(self, coordinates: Array) -> tuple[Array, Array] | None:
        if self._problem.region.is_box:
            return None
        slopes, offsets = self._problem.region.tangents(coordinates.T)
        return slopes.T, offsets.T

    def bound_pairs(
        self, domains: BoxDomains, cases: IndexArray, boxes: IndexArray, deadline: Deadline
    ) -> PairBounds:
        problem, variables, lower, upper = (
            self._problem,
            self._variables,
            domains.lower,
            domains.upper,
        )
        hidden = domains.hidden_lower, domains.hidden_upper
        known, region = (
            None if variables is None else variables.known(*hidden),
            Region(lower.T, upper.T),
        )
        enclosure = enclose(problem.row_program, region, known=known, deadline=deadline, mixed=True)
        own, output = problem.cases.take(cases), enclosure.plan.output
        # Each box has only the rows of its open cases bounded.
        is_needed = np.zeros((len(domains), len(problem.offset)), dtype=bool)
        is_needed[boxes, own.rows] = True
        places = (is_needed.cumsum(axis=1) - 1)[boxes, own.rows]
        weights = np.zeros((len(domains), places.max() + 1, len(problem.offset)))
        weights[boxes, places, own.rows] = 1.0
        linear = enclosure.backward(enclosure.objective({output: weights}), None, {})
        deadline.charge(enclosure.pass_work(output, linear.upper.size))
        slopes, offsets = linear.slopes[boxes, places], linear.offset[boxes, places]
        widths = np.nan_to_num((upper - lower) / (2 * problem.radius[:, None]))
        steepness = np.nan_to_num(np.abs(linear.slopes).sum(axis=1).T * (upper - lower))
        looseness = shares(steepness) + shares(widths)
        if enclosure.forms is not None:
            blame = shares(np.nan_to_num(enclosure.forms.blame(linear.weights)))
            looseness = blame + tuning.SLOPE_BLAME * looseness
        return PairBounds(
            rows=LinearRows(slopes.transpose(2, 0, 1), offsets, own.is_constraint),
            is_mixed=False,
            looseness=looseness,
            guesses=(lower / 2 + upper / 2)[:, boxes],
            hidden=hidden if variables is None else variables.bounds_in(enclosure),
        )
