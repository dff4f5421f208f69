"""An unsafe region as a goal, and the checks that make a point a counterexample."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.primitives.program import Program
from ncet_dsl.properties.unsafe import Query, UnsafeRegion
from ncet_dsl.solving.search.goal import Goal, Incumbent
from ncet_dsl.solving.search.program_bounds import RootBounds

_REPLAYS = 3
_DOUBTFUL = 1e-9
"""A row this small beside the values that it is computed from may be all rounding."""
_PRECISIONS = {"float64": np.float64, "float16": np.float16}


def goal_of(program: Program, region: UnsafeRegion) -> Goal:
    """The goal that is at least zero exactly on the region. Equal rows become one."""
    reads_inputs = any(part.on_inputs is not None for part in region.conjunctions)
    inputs = program.input_size if reads_inputs else 0
    always = np.concatenate([np.zeros(inputs + program.output_size), [1.0, 0.0]])
    numbers: dict[bytes, int] = {}
    cases = []
    for part in region.conjunctions:
        on_inputs = (
            np.zeros((len(part.limit), inputs)) if part.on_inputs is None else part.on_inputs
        )
        table = np.column_stack([-on_inputs, -part.on_outputs, part.limit, part.strict])
        rows = table if len(table) else always[None]
        cases.append([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
    table = np.frombuffer(b"".join(numbers)).reshape(len(numbers), -1)
    width = max(map(len, cases))
    return Goal(
        program=program,
        lower=region.lower,
        upper=region.upper,
        on_outputs=table[:, inputs:-2].copy(),
        on_inputs=table[:, :inputs].copy() if reads_inputs else None,
        offset=table[:, -2].copy(),
        cases=np.array([case + case[-1:] * (width - len(case)) for case in cases]),
        strict=table[:, -1] > 0,
    )


class Violation(Incumbent):
    """Satisfied by a point that the graph itself maps into the region, at the source's precision.

    From then on, `point` is the counterexample and `value` its replayed depth in the region.
    """

    def __init__(self, graph: Graph, region: UnsafeRegion, query: Query | None = None) -> None:
        self._query = query
        super().__init__(goal_of(lower(graph), region))
        self._graph, self._found = graph, False
        self._precision = _PRECISIONS.get(graph.source_dtype, np.float32)

    @property
    def threshold(self) -> float:
        return 0.0

    @property
    def satisfied(self) -> bool:
        return self._found

    def consider(self, points: Array, scores: Array) -> None:
        # An overflow leaves such points, and they must not crowd out the others.
        scores = np.where(np.isfinite(scores) & np.isfinite(points).all(axis=1), scores, -np.inf)
        if not self._found:
            super().consider(points, scores)
        for index in np.argsort(-scores)[:_REPLAYS]:
            if not scores[index] >= (self.value if self._found else 0):
                return
            point = self._representable(points[index])
            depth = self._depth(point)
            if depth >= (self.value if self._found else 0) and self._is_confirmed(point):
                self.point, self.value, self._found = point, depth, True
                return

    def _is_confirmed(self, point: Array) -> bool:
        query, program = self._query, self.goal.program
        if query is None or query.confirm is None:
            return True
        return query.confirm(query.restore(program.unflatten(point, program.input_names)))

    def _representable(self, point: Array) -> Array:
        """Each coordinate moves to a number of the source's precision, if its interval has one."""
        low, high = self.goal.lower, self.goal.upper
        near = point.astype(self._precision)
        inwards = np.where(near < low, np.inf, -np.inf).astype(self._precision)
        near = np.where((near < low) | (near > high), np.nextafter(near, inwards), near)
        return np.where((low <= near) & (near <= high), near, point)

    def _depth(self, point: Array) -> float:
        """The goal at the point and at its cast, whichever is less; negative outside the region."""
        goal, program = self.goal, self.goal.program
        cast = point.astype(self._precision).astype(np.float64)
        points = point[None] if np.array_equal(point, cast) else np.stack([point, cast])
        outputs = self._graph.run(program.unflatten(points, program.input_names))
        flat = np.hstack([value.reshape(len(points), -1) for value in outputs.values()])
        rows = goal.rows_at(points, flat)
        rows[~np.isfinite(rows) | (goal.strict & (rows == 0))] = -np.inf
        if goal.strict.any() and goal.score(rows).min() >= 0:
            rows[:, self._ties_broken_by_rounding(point, rows[0])] = -np.inf
        return float(goal.score(rows).min())

    def _ties_broken_by_rounding(self, point: Array, rows: Array) -> IndexArray:
        """The strict rows that are above zero in float64, but not provably so over the reals."""
        goal = self.goal
        largest = max(np.abs(value).max(initial=0.0) for value in goal.program.run(point[None]))
        met = np.flatnonzero(goal.strict & (rows > 0))
        sizes = largest * np.abs(goal.on_outputs[met]).sum(axis=1) + np.abs(goal.offset[met])
        if goal.on_inputs is not None:
            sizes += np.abs(goal.on_inputs[met]) @ np.abs(point)
        thin = met[rows[met] <= _DOUBTFUL * sizes]
        if not len(thin):
            return np.asarray(thin)
        opposite = replace(
            goal,
            lower=point,
            upper=point,
            on_outputs=-goal.on_outputs[thin],
            on_inputs=None if goal.on_inputs is None else -goal.on_inputs[thin],
            offset=-goal.offset[thin],
            cases=np.arange(len(thin))[:, None],
            strict=np.zeros(len(thin), dtype=bool),
        )
        limits = RootBounds(opposite, np.inf).cases(opposite, 0.0, np.inf, optimised=False)
        return np.asarray(thin[~(limits < 0)])
