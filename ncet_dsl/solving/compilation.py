"""From a CVXPY problem to a solver's task, and from a point back to its variables."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy import settings as keys
from cvxpy.constraints import SOC, NonNeg, Zero
from cvxpy.reductions.solution import Solution, failure_solution
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from scipy.sparse import csr_array, eye_array, hstack

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.errors import ArgumentError
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel

_CONES: list[Any] = [Zero, NonNeg, SOC]


class _Form(ConicSolver):
    """What CVXPY compiles for: the cones that a `SparseModel` holds. It never solves anything."""

    MIP_CAPABLE = True
    BOUNDED_VARIABLES = True
    SUPPORTED_CONSTRAINTS = MI_SUPPORTED_CONSTRAINTS = _CONES

    def name(self) -> str:
        return "NCET"

    def import_solver(self) -> None:
        """There is nothing to import."""

    def supports_quad_obj(self) -> bool:
        return True

    def cite(self, data: Any) -> str:
        return ""

    def invert(self, solution: Any, inverse_data: Any) -> Any:
        return solution

    def solve_via_data(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError("the task goes to run_solver instead")


# CVXPY keeps a problem's compilation for as long as the solver is the same object.
_FORM = _Form()


@dataclass(frozen=True, eq=False)
class Compiled:
    """A problem at its parameters' current values, as a maximisation.

    Attributes:
        sign: The problem's objective is `sign` times the task's.
        units: What one unit of each column of the task is to CVXPY.
        fine_rows: The task's rows that were scaled up, since their terms are so small.
    """

    problem: cp.Problem
    task: SparseModel
    sign: float
    _program: Any
    _chain: Any
    _inverse: Any
    units: Array | float = 1.0
    fine_rows: IndexArray = field(default_factory=lambda: np.empty(0, dtype=np.intp))

    def columns(self, variable: cp.Variable) -> IndexArray:
        """The column of each element of one of the problem's variables, in its shape."""
        identity = variable.id
        for reduction in self._chain.reductions:
            identity = reduction.var_id_map.get(identity, [identity])[0]
        positions = np.arange(variable.size).reshape(variable.shape, order="F")
        return np.asarray(self._program.var_id_to_col[identity] + positions)

    def fill(self, point: Array) -> None:
        """Give the problem's variables their values at a point of the task."""
        values = {self._program.x.id: (point * self.units)[: self._program.x.size]}
        solution = Solution(cp.OPTIMAL, -self.task.value(point), values, {}, {})
        self.problem.unpack(self._chain.invert(solution, self._inverse))


def record(problem: cp.Problem, status: str) -> None:
    """Set a problem's status. Its variables keep their values if the status allows a solution."""
    if status in keys.INF_OR_UNB:
        solution = failure_solution(status)
        if isinstance(problem.objective, cp.Maximize):
            solution.opt_val = -solution.opt_val
    else:
        values = {variable.id: variable.value for variable in problem.variables()}
        solution = Solution(status, None, values, {}, {})
    problem.unpack(solution)


def forget(problem: cp.Problem) -> None:
    """Clear a problem's values, so that an earlier answer is not taken for the next one."""
    for variable in problem.variables():
        variable.value = None
    for constraint in problem.constraints:
        for dual in constraint.dual_variables:
            dual.value = None
    record(problem, cp.USER_LIMIT)


def compile_problem(problem: cp.Problem) -> Compiled:
    """Compile a problem that is convex apart from its integers."""
    if not problem.variables():
        raise ArgumentError("solve: the problem has no variables")
    if unset := [p.name() for p in problem.parameters() if p.value is None]:
        raise ArgumentError(f"solve: the parameters {unset} have no value")
    try:
        with warnings.catch_warnings():
            # CVXPY picks the right back end for images, but remarks on it.
            warnings.filterwarnings("ignore", ".*dimension greater than 2")
            data, chain, inverse = problem.get_problem_data(_FORM)
    except cp.error.SolverError as error:
        raise ArgumentError(
            "solve takes linear, quadratic and second-order cone problems, with or without "
            f"integers. CVXPY says: {error}"
        ) from error
    except (cp.error.DCPError, cp.error.ParameterError, ValueError) as error:
        raise ArgumentError(f"solve: {error}") from error
    sign = 1.0 if isinstance(problem.objective, cp.Maximize) else -1.0
    task = _task(data, float(inverse[-1][keys.OFFSET]))
    return Compiled(problem, task, sign, data[keys.PARAM_PROB], chain, inverse)


def _task(data: dict[str, Any], offset: float) -> SparseModel:
    """CVXPY's form is: minimise `c . x + x . P x / 2`, with `b - A x` in the cones."""
    cones, limits, stacked = data[keys.DIMS], data[keys.B], data[keys.PARAM_PROB].x
    numbers = [data[keys.A].data, data[keys.C], [offset]]
    if np.isnan(limits).any() or not all(np.isfinite(part).all() for part in numbers):
        raise ArgumentError("solve: the problem's data hold NaN or an infinite coefficient")
    # Each row of a second-order cone gets a column that equals its slack.
    width, slacks = stacked.size, sum(cones.soc)
    linear = cones.zero + cones.nonneg
    slack_columns = eye_array(len(limits), slacks, k=-linear)
    row_lower = limits.copy()
    row_lower[cones.zero : linear] = -np.inf
    lower, upper = np.full(width + slacks, -np.inf), np.full(width + slacks, np.inf)
    for ends, given in ((lower, data[keys.LOWER_BOUNDS]), (upper, data[keys.UPPER_BOUNDS])):
        if given is not None:
            ends[:width] = given
    heads = width + np.cumsum([0, *cones.soc])[:-1]
    booleans = [index[0] for index in stacked.boolean_idx]
    lower[heads] = 0.0
    lower[booleans] = np.maximum(lower[booleans], 0.0)
    upper[booleans] = np.minimum(upper[booleans], 1.0)
    integer = np.zeros(width + slacks, dtype=np.bool_)
    integer[booleans + [index[0] for index in stacked.integer_idx]] = True
    curvature: Any = csr_array(data[keys.P], copy=True) if keys.P in data else None
    if curvature is not None:
        curvature.resize((width + slacks, width + slacks))
    return SparseModel(
        rows=Rows.of(hstack([data[keys.A], slack_columns], format="csr"), row_lower, limits),
        lower=lower,
        upper=upper,
        integer=integer,
        objective=np.concatenate([-data[keys.C], np.zeros(slacks)]),
        constant=-offset,
        curvature=curvature if curvature is not None and curvature.count_nonzero() else None,
        cones=tuple(head + np.arange(size) for head, size in zip(heads, cones.soc, strict=True)),
    )
