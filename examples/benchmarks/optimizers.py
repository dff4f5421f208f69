"""The tools of the optimisation benchmark.

Each loads the network off the clock, and is clocked for bounds, encoding and solving. Imports are
local, so that a tool's process holds only that tool's libraries.
"""

import time
from typing import TYPE_CHECKING, Any

import numpy as np

from examples.benchmarks.isolation import Solve, seconds_left
from examples.benchmarks.records import Answer
from examples.benchmarks.tasks import Maximization

if TYPE_CHECKING:
    import ncet_dsl


def ncet(task: Maximization) -> Solve:
    """``ncet.form_milp`` with binaries for unstable units only, then a plain solve."""
    from ncet import Bounds, form_milp

    from examples.benchmarks.cvxpy_highs import solve_encoding
    from examples.benchmarks.plain_layers import plain_layers

    module, shape = plain_layers(task.network)
    box = Bounds(task.lower.reshape(shape), task.upper.reshape(shape))

    def solve(time_limit: float) -> Answer:
        deadline = time.perf_counter() + time_limit
        encoding = form_milp(module, box, relu_binary_mode="reduced")
        return solve_encoding(encoding, task.c, seconds_left(deadline))

    return solve


def omlt(task: Maximization) -> Solve:
    """OMLT's big-M formulation, solved by the same HiGHS through Pyomo."""
    from examples.benchmarks.pyomo_highs import prepare

    return prepare(task)


def plain(task: Maximization, **options: Any) -> Solve:
    """``nd.form_milp``, by default with its default options, then a plain solve."""
    import ncet_dsl as nd
    from examples.benchmarks.cvxpy_highs import solve_encoding

    graph, box = graph_and_box(task)

    def solve(time_limit: float) -> Answer:
        deadline = time.perf_counter() + time_limit
        encoding = nd.form_milp(graph, box, **options)
        return solve_encoding(encoding, task.c, seconds_left(deadline))

    return solve


def maximize(task: Maximization) -> Solve:
    """``nd.maximize`` with default options."""
    import ncet_dsl as nd

    graph, box = graph_and_box(task)

    def solve(time_limit: float) -> Answer:
        result = nd.maximize(graph, box, task.c, time_limit=time_limit)
        point = np.ravel(result.inputs[graph.input_names[0]]).tolist() if result.inputs else None
        return Answer(status=result.status, value=result.value, bound=result.bound, point=point)

    return solve


def graph_and_box(task: Maximization) -> "tuple[ncet_dsl.Graph, ncet_dsl.Bounds]":
    """The task's network and box, as ncet-dsl takes them."""
    import ncet_dsl as nd
    import ncet_import as ni

    graph = ni.from_onnx(task.network)
    (shape,) = graph.input_shapes.values()
    return graph, nd.Bounds(task.lower.reshape(shape), task.upper.reshape(shape))
