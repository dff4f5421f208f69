"""Inputs near a sample on which a classifier decides otherwise."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from ncet_dsl.api.devices import Device
from ncet_dsl.api.recorded import record_question, recorded
from ncet_dsl.api.searching import searching
from ncet_dsl.arrays import ArrayLike
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import OneInput
from ncet_dsl.options import Count, Seconds, checked
from ncet_dsl.search.contest import Contest
from ncet_dsl.search.progress import progress_line
from ncet_dsl.search.results import INTERRUPTED, Result

Margin = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@checked
@recorded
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
    workers: Count | None = None,
    executor: Executor | None = None,
    repeatable: bool = False,
    device: Device = None,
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
        workers: How many cores to use for a hard search, as for `verify`.
        executor: Any `concurrent.futures.Executor` to run parts of the search on.
        repeatable: Give the same answer and point in every run, as for `verify`.
        device: A GPU for the large batches, as for `verify`.

    Returns:
        "feasible" with the input, and the other class's lead as `value`. "infeasible" if no input
        reaches the margin, with a `bound` on the lead. Otherwise "unknown".
    """
    with (
        searching(time_limit, repeatable, workers, executor, device=device) as call,
        progress_line("find_adversarial: lead beyond the margin", 1.0, progress) as report,
    ):
        contest = Contest.read(graph, x, radius, label, target, clip, output, margin)
        record_question(graph, contest.query)
        call.warn_of_float_faults(contest.query)
        try:
            result = contest.settle(call.deadline, call.options, report)
        except KeyboardInterrupt:
            result = Result("unknown", None, np.inf, reason=INTERRUPTED)
        return replace(result, seconds=call.seconds)
