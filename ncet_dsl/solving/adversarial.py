"""Inputs near a sample on which a classifier decides otherwise."""

import time
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ncet_dsl.arrays import Array, ArrayLike, Interval, as_array, flattened
from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.errors import ArgumentError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import OneInput
from ncet_dsl.ir.lowering import lower
from ncet_dsl.options import Seconds, checked
from ncet_dsl.properties.property import query_of
from ncet_dsl.properties.ready_made import local_robustness
from ncet_dsl.properties.unsafe import Conjunction, Query, UnsafeRegion
from ncet_dsl.solving.progress import Report, progress_line
from ncet_dsl.solving.results import INTERRUPTED, Result
from ncet_dsl.solving.verify import decide

Margin = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_MARGIN = 1e-3
_ROUNDING = {"float64": 1e-13, "float32": 1e-5}
"""What running the source model may add to a score, beside the largest one."""
_HALF_ROUNDING = 1e-2


@dataclass(frozen=True, eq=False)
class Contest:
    """The question whether a rival class can lead the label by a margin.

    Attributes:
        centre: The flat sample.
        box: The flat inputs that are allowed.
        leads: For each rival, the weights on the flat output that give its lead.
    """

    graph: Graph
    centre: Array
    box: Interval
    leads: Array
    margin: float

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
        robust = local_robustness(graph, x, radius, label, clip=clip, output=output)
        (region,) = query_of(robust, graph).regions
        leads = -np.vstack([part.on_outputs for part in region.conjunctions])
        program, centre = lower(graph), as_array(x, "x").ravel()
        scores = program.span(output or program.output_names[0], program.output_names)
        if target is not None:
            leads = leads[leads[:, scores].argmax(axis=1) == target]
        if not len(leads):
            raise ArgumentError(
                f"target {target} must be one of the {scores.stop - scores.start} classes, "
                "and not the label"
            )
        if margin is None:
            largest = np.abs(program.run(centre[None])[program.output][0, scores]).max()
            margin = max(_MARGIN, _ROUNDING.get(graph.source_dtype, _HALF_ROUNDING) * largest)
        warn_of_float_faults(graph, (region.lower, region.upper))
        return cls(graph, centre, (region.lower, region.upper), leads, float(margin))

    def within(self, radius: float) -> "Contest":
        """The contest on the part of the box within `radius` of the sample."""
        low, high = np.clip([self.centre - radius, self.centre + radius], *self.box)
        return replace(self, box=(low, high))

    def replayed(self, point: Array) -> Result:
        """A flat input as a result with no bound, whose value is the best rival's lead."""
        program = lower(self.graph)
        inputs = program.unflatten(point, program.input_names)
        outputs = self.graph.run(inputs)
        lead = (self.leads @ flattened(outputs.values())).max()
        return Result("feasible", float(lead), np.inf, inputs, outputs)

    def settle(self, deadline: float, report: Report | None = None) -> Result:
        """Find a point where a rival leads by the margin, or prove that there is none."""
        limit, strict = np.array([-self.margin]), np.zeros(1, dtype=np.bool_)
        wins = tuple(Conjunction(None, -lead[None], limit, strict) for lead in self.leads)
        verdict = decide(
            Query(self.graph, (UnsafeRegion(*self.box, wins),)), deadline, None, report
        )
        if verdict.counterexample is not None:
            (point,) = verdict.counterexample.values()
            return replace(self.replayed(point.ravel()), method=verdict.stage)
        bound = self.margin - verdict.margin
        if verdict.status == "holds":
            return Result("infeasible", None, bound, method=verdict.stage)
        return Result("unknown", None, bound, method=verdict.stage, reason=verdict.reason)


@checked
def find_adversarial(
    graph: Graph,
    x: ArrayLike,
    radius: ArrayLike,
    label: int | None = None,
    *,
    target: int | None = None,
    margin: Margin | None = None,
    clip: OneInput | None = None,
    output: str | None = None,
    time_limit: Seconds = 60.0,
    progress: bool | None = None,
) -> Result:
    """An input within `radius` of `x` in each element, at which another class beats `label`.

    Args:
        graph: A classifier with one input.
        x: One sample.
        radius: A number, or one for each element.
        label: The flat index of the class; by default the one predicted at `x`.
        target: The class that must beat it; by default any.
        margin: By how much it must. The default is 1e-3, or more for scores so large that the
            source model's rounding could undo that. A mere tie rarely flips the real model.
        clip: The valid range of the input, such as `(0, 1)`.
        output: The output that holds the scores, if there are several.
        time_limit: Seconds for the whole call. It may be `math.inf`.
        progress: Whether to show a line of progress; by default on a terminal, after a second.

    Returns:
        "feasible" with the input, and the other class's lead as `value`. "infeasible" if no input
        reaches the margin, with a `bound` on the lead. Otherwise "unknown".
    """
    start = time.monotonic()
    contest = Contest.read(graph, x, radius, label, target, clip, output, margin)
    with progress_line("find_adversarial: lead beyond the margin", 1.0, progress) as report:
        try:
            result = contest.settle(start + time_limit, report)
        except KeyboardInterrupt:
            result = Result("unknown", None, np.inf, reason=INTERRUPTED)
    return replace(result, seconds=time.monotonic() - start)
