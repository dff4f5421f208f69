"""The question whether another class can beat a classifier's label near a sample."""

from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, Interval, as_array, flattened
from ncet_dsl.bounding.regions import BallRegion
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import OneInput
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.classifiers import Classifier
from ncet_dsl.properties.property import set_query
from ncet_dsl.properties.ready_made import box_around
from ncet_dsl.properties.unsafe import Conjunction, Query, UnsafeRegion
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.progress import Report
from ncet_dsl.search.results import Result
from ncet_dsl.search.verification import decide

_MARGIN = 1e-3
_ROUNDING = {"float64": 1e-13, "float32": 1e-5}
"""What running the source model may add to a score, beside the largest one."""
_HALF_ROUNDING = 1e-2


@dataclass(frozen=True, eq=False)
class Contest:
    """Can a rival class lead the label by a margin?

    Attributes:
        centre: The flat sample.
        box: The flat inputs that are allowed.
        leads: For each rival, the weights on the flat output that give its lead, with `offsets`.
        l1_radius: A limit on the L1 distance from the sample, besides the box.
    """

    graph: Graph
    centre: Array
    box: Interval
    leads: Array
    offsets: Array
    margin: float
    l1_radius: float = np.inf

    @classmethod
    def read(
        cls,
        graph: Graph,
        x: ArrayLike,
        radius: ArrayLike,
        label: int | None,
        target: int | None,
        clip: OneInput | None,
        output: str | None,
        margin: float | None,
    ) -> "Contest":
        """Check the arguments of a public call."""
        classifier, centre = Classifier.of(graph, output), as_array(x, "x")
        box = box_around(graph, centre, radius, clip)
        leads = classifier.leads(classifier.label_at(centre, label), target)
        (region,) = set_query(graph, box, leads >= 0).regions
        if margin is None:
            largest = np.abs(classifier.scores(graph.run(centre))).max()
            margin = max(_MARGIN, _ROUNDING.get(graph.source_dtype, _HALF_ROUNDING) * largest)
        (rows,), ends = region.conjunctions, (region.lower, region.upper)
        return cls(graph, centre.ravel(), ends, -rows.on_outputs, rows.limit, float(margin))

    @property
    def query(self) -> Query:
        """The inputs at which a rival leads by the margin."""
        pairs, strict = zip(self.leads, self.offsets, strict=True), np.zeros(1, dtype=np.bool_)
        wins = [
            Conjunction(None, -lead[None], np.array([offset - self.margin]), strict)
            for lead, offset in pairs
        ]
        query = Query(self.graph, (UnsafeRegion(*self.box, tuple(wins)),))
        if self.l1_radius == np.inf:
            return query
        ends, radius = (end[None] for end in self.box), np.array([self.l1_radius])
        return replace(query, balls=BallRegion(*ends, self.centre[None], radius, 1))  # type: ignore[call-arg, arg-type]

    def within(self, radius: float, norm: float = np.inf) -> "Contest":
        """The contest on the part of the box within `radius` of the sample."""
        low, high = np.clip([self.centre - radius, self.centre + radius], *self.box)
        return replace(self, box=(low, high), l1_radius=radius if norm == 1 else np.inf)

    def leads_at(self, outputs: Array) -> Array:
        """Each rival's lead, along the last axis, from flat outputs."""
        return np.asarray(outputs @ self.leads.T + self.offsets)

    def replayed(self, point: Array) -> Result:
        """A flat input as a result with no bound, whose value is the best rival's lead."""
        program = lower(self.graph)
        inputs = program.unflatten(point, program.input_names)
        outputs = self.graph.run(inputs)
        lead = self.leads_at(flattened(outputs.values())).max()
        return Result("feasible", float(lead), np.inf, inputs, outputs)

    def settle(
        self, deadline: Deadline, options: SearchOptions, report: Report | None = None
    ) -> Result:
        """Find a point where a rival leads by the margin, or prove that there is none."""
        verdict = decide(self.query, deadline, options, report)
        if verdict.counterexample is not None:
            (point,) = verdict.counterexample.values()
            return replace(self.replayed(point.ravel()), method=verdict.stage)
        bound = self.margin - verdict.margin
        if verdict.status == "holds":
            return Result("infeasible", None, bound, method=verdict.stage)
        return Result("unknown", None, bound, method=verdict.stage, reason=verdict.reason)
