"""Input splitting on any program."""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, shares
from ncet_dsl.bounding.program.branching_variables import BranchingVariables
from ncet_dsl.bounding.program.propagation import enclose, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.bounders.clipping import LinearRows
from ncet_dsl.search.bounders.input_splitting import InputSplitting, PairBounds
from ncet_dsl.search.domains import BoxDomains
from ncet_dsl.search.method import OpenCases


class ProgramInputBounder(InputSplitting):
    """CROWN on each box, for programs that have smooth steps or are too large to fold."""

    def __init__(self, cases: OpenCases) -> None:
        self._problem = problem = cases.problem
        self._variables = BranchingVariables(problem.program, cases.slots)
        box = problem.lower, problem.upper
        super().__init__(box, self._variables.root, cases.limits, problem.boxes_per_batch)

    def candidates(self, coordinates: Array) -> Array:
        # Each case has points of its own, and each point is scored on every case.
        return coordinates.T[:: max(1, coordinates.shape[1] // (4 * self.batch + 16))]

    def tangents(self, coordinates: Array) -> tuple[Array, Array] | None:
        if self._problem.region.is_box:
            return None
        slopes, offsets = self._problem.region.tangents(coordinates.T)
        return slopes.T, offsets.T

    def bound_pairs(
        self, domains: BoxDomains, cases: IndexArray, boxes: IndexArray, deadline: Deadline
    ) -> PairBounds:
        problem, lower, upper = self._problem, domains.lower, domains.upper
        known = self._variables.known(domains.hidden_lower, domains.hidden_upper)
        region = Region(lower.T, upper.T)
        enclosure = enclose(problem.row_program, region, known=known, deadline=deadline)
        linear = upper_bounds(enclosure, np.eye(len(problem.offset)), deadline=deadline)
        own = problem.cases.take(cases)
        slopes, offsets = linear.slopes[boxes, own.rows], linear.offset[boxes, own.rows]
        widths = np.nan_to_num((upper - lower) / (2 * problem.radius[:, None]))
        steepness = np.nan_to_num(np.abs(linear.slopes).sum(axis=1).T * (upper - lower))
        return PairBounds(
            rows=LinearRows(slopes.transpose(2, 0, 1), offsets, own.is_constraint),
            is_mixed=False,
            looseness=shares(steepness) + shares(widths),
            guesses=(lower / 2 + upper / 2)[:, boxes],
            hidden=self._variables.bounds_in(enclosure),
        )
