"""The largest and smallest values that a network takes on a set of inputs."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.api.devices import Device
from ncet_dsl.api.recorded import record_question, recorded
from ncet_dsl.api.searching import Call, searching
from ncet_dsl.arrays import Array, ArrayLike, BoolArray, as_array
from ncet_dsl.bounds import Bounds
from ncet_dsl.certificates.recorder.answers import certified_maximum
from ncet_dsl.errors import ArgumentError, InvalidBoundsError, ShapeError, suggestion
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, RELATIVE_GAP, Gap
from ncet_dsl.options import Count, Seconds, Tolerance, checked
from ncet_dsl.properties.conditions import Condition
from ncet_dsl.properties.input_sets import InputSet
from ncet_dsl.properties.property import set_query
from ncet_dsl.properties.tolerances import warn_of_wide_gap
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.search.entrants import MethodName
from ncet_dsl.search.maximization import Maximization, extremes
from ncet_dsl.search.progress import progress_line
from ncet_dsl.search.results import RelativeGap, Result, negated


@checked
@recorded
def maximize(
    graph: Graph,
    box: InputSet,
    c: ArrayLike = None,
    *,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    method: MethodName = "auto",
    solver: str | None = None,
    progress: bool | None = None,
    subject_to: Condition | None = None,
    workers: Count | None = None,
    executor: Executor | None = None,
    repeatable: bool = False,
    certify: bool = False,
    device: Device = None,
) -> Result:
    """The maximum of `c . output` over a set of inputs. Ctrl-C gives the best so far.

    Args:
        graph: The network.
        box: The inputs: a box, a `Ball` for each input, a `Polytope` or a `Condition`.
        c: A weight for each element of the flattened outputs, or a mapping from output names to
            weights. It may be left out if there is only one element.
        time_limit: Seconds for the whole call. It may be `math.inf`.
        relative_gap: With `absolute_gap`, how near the bound must be for "optimal".
        absolute_gap: The larger of the two distances counts.
        method: "branching" uses no solver, so its bound rests on no tolerance. "milp" does no
            branching of our own. "auto" shares the time between them.
        solver: "highs" (the default), "scip" or "gurobi", in either case.
        progress: Whether to show a line of progress; by default on a terminal, after a second.
        subject_to: A `Condition` on `nd.symbols(graph)`, over inputs and outputs.
        workers: How many cores to use for a hard search, as for `verify`.
        executor: Any `concurrent.futures.Executor` to run parts of the search on.
        repeatable: Give the same answer and point in every run, as for `verify`.
        certify: Also record a proof of `bound`, as for `verify`. The bound then uses up the gap.
        device: A GPU for the large batches, as for `verify`.

    Returns:
        A result whose `bound` is an upper bound. "infeasible" means that no input is allowed.

    Raises:
        ExactnessContractError: The box is so wide that rounding hides the answer.
    """
    with searching(
        time_limit, repeatable, workers, executor, method, solver, device=device
    ) as call:
        query, gap = set_query(graph, box, subject_to), Gap(relative_gap, absolute_gap)
        return _optimize(call, query, 1.0, c, gap, progress, certify)


@checked
@recorded
def minimize(
    graph: Graph,
    box: InputSet,
    c: ArrayLike = None,
    *,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    method: MethodName = "auto",
    solver: str | None = None,
    progress: bool | None = None,
    subject_to: Condition | None = None,
    workers: Count | None = None,
    executor: Executor | None = None,
    repeatable: bool = False,
    certify: bool = False,
    device: Device = None,
) -> Result:
    """The minimum of `c . output` over a set of inputs. The arguments are those of `maximize`.

    Returns:
        A result whose `bound` is a lower bound.
    """
    with searching(
        time_limit, repeatable, workers, executor, method, solver, device=device
    ) as call:
        query, gap = set_query(graph, box, subject_to), Gap(relative_gap, absolute_gap)
        return negated(_optimize(call, query, -1.0, c, gap, progress, certify))


def _optimize(
    call: Call,
    query: Query,
    sign: float,
    c: ArrayLike,
    gap: Gap,
    progress: bool | None,
    certify: bool,
) -> Result:
    weights = sign * _weights(query.graph, c)
    record_question(query.graph, query, weights, sign)
    call.warn_of_float_faults(query)
    with progress_line("maximize" if sign > 0 else "minimize", sign, progress) as report:
        if certify:
            result = certified_maximum(query, weights, gap, call.deadline, call.options, report)
        else:
            result = Maximization(query, weights, gap, call.options).finish(call.deadline, report)
    if result.status == "optimal" and result.value is not None:
        warn_of_wide_gap(
            query, weights[None], gap, np.array([result.value]), np.array([result.bound])
        )
    return replace(result, seconds=call.seconds)


def _weights(graph: Graph, c: Any) -> Array:
    shapes, size = graph.output_shapes, lower(graph).output_size
    if c is None and size > 1:
        raise ArgumentError(f"c is needed: the outputs {shapes} have {size} elements")
    if not isinstance(c, Mapping):
        only_shape = next(iter(shapes.values())) if len(shapes) == 1 else (size,)
        return _flat_weights("c", 1.0 if c is None else c, only_shape)
    for name in c:
        if name not in shapes:
            hint = suggestion(str(name), shapes)
            raise ArgumentError(f"c names {name!r}, which is not among {tuple(shapes)}.{hint}")
    return np.concatenate(
        [
            _flat_weights(f"c[{n!r}]", c.get(n, np.zeros(shape)), shape)
            for n, shape in shapes.items()
        ]
    )


def _flat_weights(what: str, given: ArrayLike, shape: tuple[int, ...]) -> Array:
    weights, size = as_array(given, what), int(np.prod(shape))
    if weights.shape != shape and (weights.size != size or weights.squeeze().ndim > 1):
        raise ShapeError(
            f"{what} has shape {weights.shape}, but it weighs outputs of shape {shape}"
        )
    if not np.isfinite(weights).all():
        raise ArgumentError(f"{what} must be finite")
    return weights.ravel()


class OutputRange(Bounds):
    """Proven bounds of an output, with how much of them is known to be reached.

    Attributes:
        attained: The least and the greatest value that each element was seen to take.
        tight: For each element, whether both its ends are attained to within the gap.
    """

    attained: Bounds
    tight: BoolArray

    def __init__(self, proven: Bounds, attained: Bounds, tight: BoolArray) -> None:
        super().__init__(*proven)
        object.__setattr__(self, "attained", attained)
        object.__setattr__(self, "tight", tight)


@checked
def output_range(
    graph: Graph,
    box: InputSet,
    *,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    method: MethodName = "auto",
    solver: str | None = None,
    progress: bool | None = None,
    subject_to: Condition | None = None,
    workers: Count | None = None,
    executor: Executor | None = None,
    repeatable: bool = False,
    device: Device = None,
) -> dict[str, OutputRange]:
    """The range of every element of every output. The arguments are those of `maximize`.

    Returns:
        For each output, `Bounds` that hold even if time ran out. They have two more attributes:
        `attained`, the `Bounds` of the values that were reached, and `tight`, which is true for
        the elements where the two agree within the gap.
    """
    with (
        searching(time_limit, repeatable, workers, executor, method, solver, device=device) as call,
        progress_line("output_range", 1.0, progress) as report,
    ):
        query, gap = set_query(graph, box, subject_to), Gap(relative_gap, absolute_gap)
        call.warn_of_float_faults(query)
        values, bounds = extremes(query, gap, call.options, call.deadline, report)
    if (bounds == -np.inf).any():
        raise InvalidBoundsError("output_range: no input meets the constraints")
    is_closed, program = np.vectorize(gap.is_closed)(values, bounds), lower(graph)
    sides, elements = np.nonzero(is_closed)
    rows = csr_array(
        (2.0 * sides - 1, (np.arange(len(sides)), elements)), (len(sides), values.shape[1])
    )
    warn_of_wide_gap(query, rows, gap, values[is_closed], bounds[is_closed])
    tight = is_closed.all(axis=0)
    ranges = {}
    for name, shape in graph.output_shapes.items():
        span = program.span(name, program.output_names)
        proven, attained = (
            Bounds(0.0 - both[0, span].reshape(shape), both[1, span].reshape(shape))
            for both in (bounds, values)
        )
        ranges[name] = OutputRange(proven, attained, tight[span].reshape(shape))
    return ranges
