"""The tools of the benchmark of embedded problems.

Each is clocked for encoding, for building the CVXPY problem, and for solving it. Imports are local,
so that a tool's process holds only that tool's libraries.
"""

import runpy
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np

from examples.benchmarks.cvxpy_highs import HAS_SOLUTION
from examples.benchmarks.isolation import Solve, seconds_left
from examples.benchmarks.records import Answer

RELATIVE_GAP = 1e-2
MOST_VIOLATION = 1e-5


@dataclass(frozen=True)
class EmbeddedProblem:
    """A row of ``tasks.csv``, which the folder's ``problems.py`` turns into a minimisation."""

    name: str
    folder: Path
    row: dict[str, str]
    most_seconds: float = np.inf


def ours(task: EmbeddedProblem) -> Solve:
    """``nd.form_milp``, or ``nd.form_relaxation`` for a smooth network, and then ``nd.solve``."""
    import ncet_dsl as nd

    @cache
    def graph_of(network: Any) -> nd.Graph:
        builder = nd.Builder()
        value = builder.input("x", (network.layers[0][0].shape[1],))
        for weight, bias in network.layers[:-1]:
            value = getattr(nd, network.activation)(nd.linear(value, weight, bias))
        return builder.build(y=nd.linear(value, *network.layers[-1]))

    def embed(network: Any, box: Any, x: cp.Expression) -> nd.MILPEncoding:
        if network.activation == "relu":
            return nd.form_milp(graph_of(network), box, inputs=x)
        return nd.form_relaxation(graph_of(network), box, inputs=x)

    def solve(built: Any, seconds: float) -> Answer:
        result = nd.solve(
            built.problem, built.encodings, time_limit=seconds, relative_gap=RELATIVE_GAP
        )
        return Answer(status=result.status, value=result.value, bound=result.bound)

    return _clocked(task, embed, solve)


def ncet(task: EmbeddedProblem) -> Solve:
    """``ncet.form_milp`` for each copy, and then a plain solve."""
    import torch
    from ncet import Bounds, form_milp

    def embed(network: Any, box: Any, x: cp.Expression) -> Any:
        layers: list[torch.nn.Module] = []
        for weight, bias in network.layers:
            linear = torch.nn.Linear(weight.shape[1], weight.shape[0], dtype=torch.float64)
            linear.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
            layers += [linear, torch.nn.ReLU() if network.activation == "relu" else torch.nn.Tanh()]
        encoding = form_milp(torch.nn.Sequential(*layers[:-1]).eval(), Bounds(*box))
        (own,) = encoding.inputs.values()
        return SimpleNamespace(
            outputs=encoding.outputs, constraints=[*encoding.constraints, own == x]
        )

    return _clocked(task, embed, _plain_solve)


def omlt(task: EmbeddedProblem) -> Solve:
    """OMLT's big-M formulation. Its rows are made once, and put into CVXPY for each copy."""
    from examples.benchmarks.pyomo_highs import dense_network_rows

    rows_of = cache(lambda network, lower, upper: dense_network_rows(network.layers, lower, upper))

    def embed(network: Any, box: Any, x: cp.Expression) -> Any:
        if network.activation != "relu":
            raise NotImplementedError("OMLT states tanh for a nonlinear solver, not as a MILP")
        rows = rows_of(network, *map(tuple, box))
        columns = cp.Variable(len(rows.lower), bounds=[rows.lower, rows.upper])
        constraints = [
            rows.matrix[rows.is_equation] @ columns == rows.limits[rows.is_equation],
            rows.matrix[~rows.is_equation] @ columns <= rows.limits[~rows.is_equation],
            columns[rows.binaries] == cp.Variable(len(rows.binaries), boolean=True),
            columns[rows.inputs] == x,
        ]
        return SimpleNamespace(outputs=[columns[rows.outputs]], constraints=constraints)

    return _clocked(task, embed, _plain_solve)


def _clocked(task: EmbeddedProblem, embed: Any, solve: Callable[[Any, float], Answer]) -> Solve:
    build = runpy.run_path(str(task.folder / "problems.py"))["build"]

    def run(time_limit: float) -> Answer:
        deadline = time.perf_counter() + min(time_limit, task.most_seconds)
        built = build(task.row, task.folder, embed)
        answer = solve(built, seconds_left(deadline))
        if answer.value is not None:
            value, violation = built.replay()
            answer.replayed = float(value) if violation <= MOST_VIOLATION else None
        return answer

    return run


def _plain_solve(built: Any, seconds: float) -> Answer:
    """HiGHS for a linear cost and SCIP for a quadratic one, as ``nd.solve`` chooses."""
    problem, deadline = built.problem, time.perf_counter() + seconds
    solver = cp.HIGHS if problem.objective.expr.is_pwl() else cp.SCIP
    warnings.simplefilter("ignore")  # CVXPY remarks on its back end, and on every time-out
    problem.get_problem_data(solver)  # so that compiling counts against the limit
    seconds = seconds_left(deadline)
    options: dict[str, Any] = {"time_limit": seconds, "mip_rel_gap": RELATIVE_GAP, "threads": 1}
    if solver == cp.SCIP:
        options = {"scip_params": {"limits/time": seconds, "limits/gap": RELATIVE_GAP}}
    try:
        problem.solve(solver=solver, **options)
    except cp.error.SolverError:  # how CVXPY reports that SCIP stopped without a point
        return Answer(status="unknown")
    info = problem.solver_stats.extra_stats
    if solver == cp.SCIP:
        gap = info["model"].getPrimalbound() - info["model"].getDualbound()
    elif info.primal_solution_status == HAS_SOLUTION:
        gap = info.objective_function_value - info.mip_dual_bound
    else:
        return Answer(status="unknown")
    status = "optimal" if gap <= RELATIVE_GAP * abs(problem.value) else "feasible"
    return Answer(status=status, value=problem.value, bound=problem.value - gap)
