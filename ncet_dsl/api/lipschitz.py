"""`lipschitz_bound`: how fast a network's outputs can change with its inputs."""

from math import inf

import numpy as np

from ncet_dsl.api.bounds import output_bounds
from ncet_dsl.api.optimize import maximize
from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.bounding.spectral import spectral_bound
from ncet_dsl.errors import ArgumentError
from ncet_dsl.graph.jacobian_norms import JacobianNorm
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.options import Seconds, checked
from ncet_dsl.primitives.steps import Staircase
from ncet_dsl.properties.input_sets import InputSet, read_region
from ncet_dsl.search.results import RelativeGap

_FIRST_SHARE = 0.25
"""The share of the time for each of the bounds that come before the search."""


@checked
def lipschitz_bound(
    graph: Graph,
    box: InputSet,
    norm: float = 2,
    *,
    output_norm: float | None = None,
    time_limit: Seconds = 10.0,
    relative_gap: RelativeGap = 1e-3,
) -> float:
    """A proven `L` with `|f(a) - f(b)| <= L * |a - b|` for all inputs `a` and `b` of a box.

    Inputs and outputs are each flattened and joined. The bound falls towards the largest norm of
    the Jacobian for as long as there is time.

    Args:
        graph: The network.
        box: The bounds of the inputs. A `Ball` or a `Polytope` counts as the box around it.
        norm: 1, 2 or `math.inf`: how the inputs' distance is measured.
        output_norm: The same for the outputs. By default it is `norm`.
        time_limit: Seconds for the whole call.
        relative_gap: The search stops once the Jacobian at some point is so near the bound.

    Returns:
        The bound. It is infinite if a step such as `sign` may jump within the box.
    """
    deadline, output_norm = Deadline.after(time_limit), norm if output_norm is None else output_norm
    for name, value in (("norm", norm), ("output_norm", output_norm)):
        if value not in (1, 2, inf):
            raise ArgumentError(f"lipschitz_bound: {name} is 1, 2 or math.inf, not {value!r}")
    region, program = read_region(graph, box, many=False)[0], lower(graph)
    ends = region.lower[0], region.upper[0]
    bounds = slot_bounds(program, *ends, deadline=deadline.share(_FIRST_SHARE))
    warn_of_float_faults(graph, ends, known=bounds, deadline=deadline)
    steps = [step for step in program.steps if isinstance(step, Staircase)]
    if any(step.unstable(bounds[step.operands[0]]).any() for step in steps):
        return inf
    # Each norm is within the root of the size of the 2-norm.
    sizes = program.input_size ** (norm == inf) * program.output_size ** (output_norm == 1)
    by_layers = spectral_bound(program, bounds, deadline.share(_FIRST_SHARE)) * sizes**0.5
    problem = JacobianNorm(graph, ends, norm, output_norm)
    found = _searched(problem, by_layers, relative_gap, deadline)
    return found * (1 + roundoff(program.input_size + program.output_size))


def _searched(problem: JacobianNorm, limit: float, gap: float, deadline: Deadline) -> float:
    """Gives ever longer turns to the case with the highest bound."""
    bounds = np.full(problem.count, limit)
    if not deadline.expired and (limits := problem.limits()) is not None:
        seconds = deadline.share(_FIRST_SHARE).seconds_left
        upper = output_bounds(limits, problem.box, time_limit=seconds).upper
        bounds = np.minimum(bounds, list(map(problem.length, upper)))
    turns, is_settled = np.zeros(problem.count), np.zeros(problem.count, dtype=np.bool_)
    reached = 0.0
    while not is_settled[case := int(bounds.argmax())] and bounds[case] > reached * (1 + gap):
        graph, box = problem.case(case)
        if not (left := deadline.seconds_left):
            break
        # A turn starts afresh, so the cases that are still open share half of what is left.
        rivals = np.count_nonzero(~is_settled & (bounds > reached * (1 + gap)))
        turns[case] = left if rivals == 1 else min(max(3 * turns[case], left / 2 / rivals), left)
        result = maximize(
            graph,
            box,
            time_limit=turns[case],
            relative_gap=gap,
            absolute_gap=0.0,
            method="branching",
            progress=False,
        )
        bounds[case] = min(bounds[case], problem.length(result.bound))
        is_settled[case] = result.status == "optimal" or turns[case] == left
        reached = max(reached, problem.length(result.value or 0.0))
    return float(bounds.max())
