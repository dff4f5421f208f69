"""The distance from a sample to the nearest input that a classifier decides otherwise."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Literal

import numpy as np

from ncet_dsl.api.adversarial import Margin
from ncet_dsl.api.devices import Device
from ncet_dsl.api.recorded import record_question, recorded
from ncet_dsl.api.searching import searching
from ncet_dsl.arrays import ArrayLike, as_array
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, InvalidBoundsError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import OneInput
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, RELATIVE_GAP, Gap
from ncet_dsl.options import Count, Seconds, Tolerance, checked
from ncet_dsl.search.contest import Contest
from ncet_dsl.search.nearest_adversarial import NearestAdversarial
from ncet_dsl.search.progress import progress_line
from ncet_dsl.search.results import RelativeGap, Result


@checked
@recorded
def min_adversarial_radius(
    graph: Graph,
    x: ArrayLike,
    max_radius: float,
    label: int | None = None,
    *,
    norm: Literal["inf", 1] | float = "inf",
    target: int | None = None,
    margin: Margin | None = None,
    clip: OneInput | None = None,
    output: str | None = None,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    solver: str | None = None,
    progress: bool | None = None,
    workers: Count | None = None,
    executor: Executor | None = None,
    repeatable: bool = False,
    device: Device = None,
) -> Result:
    """The least distance from `x` at which another class beats `label` by a margin.

    Other arguments are those of `find_adversarial` and `maximize`.

    Args:
        graph: A classifier with one input.
        x: One sample, within `clip`.
        max_radius: How far to look. It may be `math.inf` if `clip` is finite.
        norm: `"inf"` or `math.inf` for the largest change of an element, 1 for their sum.

    Returns:
        A result whose `value` is the distance of the nearest such input found, and whose `bound` is
        a distance within which there is none. "infeasible" if there is none within `max_radius`.
    """
    if norm not in ("inf", np.inf, 1):
        raise ArgumentError(f'min_adversarial_radius: norm must be "inf" or 1, not {norm!r}')
    if (reach := as_array(max_radius, "max_radius")).ndim:
        raise ArgumentError("min_adversarial_radius: max_radius must be one number")
    with (
        searching(time_limit, repeatable, workers, executor, solver=solver, device=device) as call,
        progress_line("min_adversarial_radius", 1.0, progress) as report,
    ):
        contest = Contest.read(graph, x, reach, label, target, clip, output, margin)
        if not Bounds(*contest.box).contains(contest.centre):
            raise InvalidBoundsError("min_adversarial_radius: x itself lies outside clip")
        record_question(graph, contest.query, contest.centre, norm == 1)
        call.warn_of_float_faults(contest.query)
        order, gap = 1 if norm == 1 else np.inf, Gap(relative_gap, absolute_gap)
        nearest = NearestAdversarial(contest, order, float(reach), gap, call.options, report)
        nearest.advance(call.deadline)
        return replace(nearest.result(), seconds=call.seconds)
