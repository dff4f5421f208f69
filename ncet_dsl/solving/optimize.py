"""The largest and smallest values that a network takes on a box."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, BoolArray, as_array
from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, ShapeError, suggestion
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, flat_box, input_box
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.solvers.choice import chosen_solver
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, RELATIVE_GAP, Gap
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.options import Seconds, Tolerance, checked
from ncet_dsl.solving.maximization import Maximization, extremes
from ncet_dsl.solving.maximum_search import MethodName
from ncet_dsl.solving.progress import progress_line
from ncet_dsl.solving.results import RelativeGap, Result, negated


@checked
def maximize(
    graph: Graph,
    box: InputBounds,
    c: ArrayLike = None,
    *,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    method: MethodName = "auto",
    solver: str | None = None,
    progress: bool | None = None,
) -> Result:
    """The maximum of `c . output` over a box of inputs. Ctrl-C gives the best so far.

    Args:
        graph: The network. If it has smooth operators, only input splitting applies.
        box: The bounds of the inputs.
        c: A weight for each element of the flattened outputs, or a mapping from output names to
            weights. It may be left out if there is only one element.
        time_limit: Seconds for the whole call. It may be `math.inf`.
        relative_gap: With `absolute_gap`, how near the bound must be for "optimal".
        absolute_gap: The larger of the two distances counts.
        method: "branching" uses no solver, so its bound rests on no tolerance. "milp" does no
            branching of our own. "auto" shares the time between them.
        solver: "highs" (the default), "scip" or "gurobi", in either case.
        progress: Whether to show a line of progress; by default on a terminal, after a second.

    Returns:
        A result whose `bound` is an upper bound.

    Raises:
        ExactnessContractError: The box is so wide that rounding hides the answer.
    """
    gap = Gap(relative_gap, absolute_gap)
    return _optimize(1.0, graph, box, c, time_limit, gap, method, solver, progress)


@checked
def minimize(
    graph: Graph,
    box: InputBounds,
    c: ArrayLike = None,
    *,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    method: MethodName = "auto",
    solver: str | None = None,
    progress: bool | None = None,
) -> Result:
    """The minimum of `c . output` over a box of inputs. The arguments are those of `maximize`.

    Returns:
        A result whose `bound` is a lower bound.
    """
    gap = Gap(relative_gap, absolute_gap)
    return negated(_optimize(-1.0, graph, box, c, time_limit, gap, method, solver, progress))


def _optimize(
    sign: float,
    graph: Graph,
    box: InputBounds,
    c: ArrayLike,
    time_limit: float,
    gap: Gap,
    method: MethodName,
    solver: str | None,
    progress: bool | None,
) -> Result:
    start = time.monotonic()
    ends, weights = flat_box(input_box(graph, box)), sign * _weights(graph, c)
    warn_of_float_faults(graph, ends, deadline=Deadline(start + time_limit))
    run = Maximization(graph, ends, weights, gap, method, chosen_solver(solver))
    with progress_line("maximize" if sign > 0 else "minimize", sign, progress) as report:
        run.advance(start + time_limit, report=report)
    return replace(run.result(), seconds=time.monotonic() - start)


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
    box: InputBounds,
    *,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    method: MethodName = "auto",
    solver: str | None = None,
    progress: bool | None = None,
) -> dict[str, OutputRange]:
    """The range of every element of every output. The arguments are those of `maximize`.

    Returns:
        For each output, `Bounds` that hold even if time ran out. They have two more attributes:
        `attained`, the `Bounds` of the values that were reached, and `tight`, which is true for
        the elements where the two agree within the gap.
    """
    deadline, gap = time.monotonic() + time_limit, Gap(relative_gap, absolute_gap)
    program, ends = lower(graph), flat_box(input_box(graph, box))
    warn_of_float_faults(graph, ends, deadline=Deadline(deadline))
    start = partial(Maximization, graph, ends, gap=gap, method=method, solver=chosen_solver(solver))
    with progress_line("output_range", 1.0, progress) as report:
        values, bounds = extremes(program, ends, start, deadline, report)
    tight = np.vectorize(gap.is_closed)(values, bounds).all(axis=0)
    ranges = {}
    for name, shape in graph.output_shapes.items():
        span = program.span(name, program.output_names)
        proven, attained = (
            Bounds(0.0 - both[0, span].reshape(shape), both[1, span].reshape(shape))
            for both in (bounds, values)
        )
        ranges[name] = OutputRange(proven, attained, tight[span].reshape(shape))
    return ranges
