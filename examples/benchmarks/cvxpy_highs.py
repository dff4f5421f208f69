"""A plain ``problem.solve(solver=cp.HIGHS)`` on an encoding, and an honest reading of it."""

# mypy: allow-untyped-calls

import math
import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import NDArray

from examples.benchmarks.records import Answer

HAS_SOLUTION = 2


def solve_encoding(encoding: Any, c: NDArray[np.float64], seconds: float) -> Answer:
    """Maximise ``c . output`` over an encoding from ``ncet`` or from ncet-dsl."""
    objective = c @ encoding.outputs[0].flatten(order="C")
    problem = cp.Problem(cp.Maximize(objective), encoding.constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        problem.solve(solver=cp.HIGHS, time_limit=seconds, threads=1)
    status = "timeout" if problem.status == cp.USER_LIMIT else problem.status
    answer = Answer(status=status, binaries=encoding.stats.binary_variables)
    if status not in ("optimal", "timeout"):
        return answer
    info: Any = problem.solver_stats.extra_stats
    # Out of time without a solution, CVXPY still reports a point and a plausible value.
    if info.primal_solution_status == HAS_SOLUTION:
        (x,) = encoding.inputs.values()
        answer.value = float(problem.value)
        answer.point = None if x.value is None else np.ravel(x.value).tolist()
    if not problem.is_mixed_integer():
        answer.bound = answer.value if status == "optimal" else None
    elif math.isfinite(info.mip_dual_bound):
        # HiGHS minimises, and is not told the objective's constant.
        answer.bound = float(_at_zero(objective).value) - info.mip_dual_bound
    return answer


def _at_zero(expression: Any) -> Any:
    if isinstance(expression, cp.Variable):
        return cp.Constant(np.zeros(expression.shape))
    return (
        expression.copy([_at_zero(a) for a in expression.args]) if expression.args else expression
    )
