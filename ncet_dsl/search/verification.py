"""Deciding a query: the threshold is zero, and a point that reaches it is a counterexample."""

from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.regions import Region
from ncet_dsl.float32.replay import run_in_float32
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.float_formats import FLOAT_FORMATS
from ncet_dsl.properties.unsafe import Inputs, Query
from ncet_dsl.search import tuning
from ncet_dsl.search.driver import Driver
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.formulation import problems_of
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.problem import Problem
from ncet_dsl.search.progress import Report
from ncet_dsl.search.root_bounds import RootBounds
from ncet_dsl.search.verdicts import Verdict

_DOUBTFUL = 1e-9
"""A row this small beside the values that it is computed from may be all rounding."""


def decide(
    query: Query, deadline: Deadline, options: SearchOptions, report: Report | None = None
) -> Verdict:
    """Whether the unsafe set of a query is empty. The verdict's `seconds` are left at zero."""
    driver = Driver([Counterexample(query, problem) for problem in problems_of(query)], options)
    try:
        driver.advance(deadline, report=report)
    finally:
        driver.close()
    verdict, best = partial(Verdict, stage=driver.stage, seconds=0.0), driver.best
    if isinstance(best, Counterexample) and best.satisfied:
        return verdict(
            status="violated", counterexample=best.inputs(best.point), margin=0.0 - best.value
        )
    if driver.is_settled:
        return verdict(status="holds", margin=0.0 - driver.bound)
    return verdict(status="unknown", reason=driver.reason, margin=0.0 - driver.bound)


class Counterexample(Incumbent):
    """Satisfied by a point that the graph itself maps into the set, at the source's precision.

    From then on, `point` is the counterexample and `value` its replayed depth in the set.
    """

    def __init__(self, query: Query, problem: Problem) -> None:
        super().__init__(problem)
        self._query, self._found = query, False
        self._format = FLOAT_FORMATS.get(query.graph.source_dtype, FLOAT_FORMATS["float32"])
        if query.float32_program is not None and self._format.bits > 24:
            self._format = FLOAT_FORMATS["float32"]
        self.resolution = max(self.resolution, 2 * self._format.unit_roundoff)

    @property
    def threshold(self) -> float:
        return 0.0

    @property
    def satisfied(self) -> bool:
        return self._found

    def wants_polish(self, is_settled: bool, bound: float) -> bool:
        return self._found and self.value < tuning.THIN_MARGIN

    def inputs(self, point: Array) -> Inputs:
        """A flat input as the user's inputs."""
        program = self.problem.program
        return self._query.restore(program.unflatten(point.copy(), program.input_names))

    def consider(self, points: Array, scores: Array) -> None:
        # An overflow leaves such points, and they must not crowd out the others.
        scores = np.where(np.isfinite(scores) & np.isfinite(points).all(axis=1), scores, -np.inf)
        if not self._found:
            super().consider(points, scores)
        needed, confirm = self.value if self._found else 0.0, self._query.confirm
        for index in np.argsort(-scores)[: tuning.REPLAYS]:
            if not scores[index] >= needed:
                return
            trials = [self._representable(points[index])]
            if self.problem.cases.has_constraints and self.problem.is_equality.any():
                trials.append(points[index].copy())  # few numbers of the source lie on a plane
            for point in trials:
                depth = self._depth(point)
                if depth >= needed and (confirm is None or confirm(self.inputs(point))):
                    self.point, self.value, self._found = point, depth, True
                    return

    def _representable(self, point: Array) -> Array:
        """Each element moves to a number of the source's precision, if its interval has one."""
        low, high, near = self.problem.lower, self.problem.upper, self._format.rounded(point)
        inwards = self._format.neighbours(near, upwards=near < low)
        near = np.where((near < low) | (near > high), inwards, near)
        return np.where((low <= near) & (near <= high), near, point)

    def _depth(self, point: Array) -> float:
        """The objective at the point and at its cast, whichever is less; negative outside."""
        problem, program, cast = self.problem, self.problem.program, self._format.rounded(point)
        points = point[None] if np.array_equal(point, cast) else np.stack([point, cast])
        outputs = self._query.graph.run(program.unflatten(points, names := program.input_names))
        flat = np.hstack([value.reshape(len(points), -1) for value in outputs.values()])
        if self._query.float32_program is not None:
            single = run_in_float32(self._query.graph, program.unflatten(cast[None], names))
            points, flat = np.vstack([points, cast]), np.vstack([flat, single])
        rows = problem.rows_at(points, flat)
        if problem.cases.has_constraints:
            rows[problem.is_equality] = rows[problem.is_equality, :1]
        rows[~np.isfinite(rows) | (problem.strict[:, None] & (rows == 0))] = -np.inf
        if problem.strict.any() and problem.scores(point[None], rows).min() >= 0:
            rows[self._ties_broken_by_rounding(point, rows[:, 0])] = -np.inf
        return float(problem.scores(point[None], rows).min())

    def _ties_broken_by_rounding(self, point: Array, rows: Array) -> IndexArray:
        """The strict rows that are above zero in float64, but not provably so over the reals."""
        problem = self.problem
        largest = max(np.abs(value).max(initial=0.0) for value in problem.program.run(point[None]))
        outputs = np.full((1, problem.program.output_size), largest)
        sizes = problem.term_sizes(point[None], outputs)[:, 0]
        thin = np.flatnonzero(problem.strict & (rows > 0) & (rows <= _DOUBTFUL * sizes))
        if not len(thin):
            return thin
        at_point = Region(point[None], point[None])
        opposite = replace(problem.negated(), region=at_point, cases=Cases.of_single_rows(thin))
        return np.asarray(
            thin[~(RootBounds(problem.program, at_point, NEVER).limits(opposite) < 0)]
        )
