"""From a CVXPY problem to a sparse model, and from a point back to its variables."""

# mypy: allow-untyped-calls

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy import settings as keys
from cvxpy.constraints import SOC, NonNeg, Zero
from cvxpy.reductions.solution import Solution, failure_solution
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from scipy.sparse import csr_array, eye_array, hstack

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.embedded.master.cones import Cones, rotated_cones
from ncet_dsl.errors import ArgumentError
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel

_CONES: list[Any] = [Zero, NonNeg, SOC]


class _Target(ConicSolver):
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
        return (
            solution if isinstance(solution, Solution) else super().invert(solution, inverse_data)
        )

    def solve_via_data(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError("the model goes to run_solver instead")


# CVXPY keeps a problem's compilation for as long as the solver is the same object.
_TARGET = _Target()


class Compiled:
    """A problem that is convex apart from its integers, at its parameters' current values.

    Attributes:
        model: The problem as a maximisation, without its cones.
        cones: The cones, each over columns of its own.
        sign: The problem's objective is `sign` times the model's.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self.problem, self.sign = (
            problem,
            1.0 if isinstance(problem.objective, cp.Maximize) else -1.0,
        )
        data, self._chain, self._inverse = _problem_data(problem)
        self._program, self._equalities = data[keys.PARAM_PROB], data[keys.DIMS].zero
        self._row_mix, self.cones = rotated_cones(csr_array(data[keys.A]), data[keys.DIMS].soc)
        self.model = _model(data, float(self._inverse[-1][keys.OFFSET]), self._row_mix, self.cones)

    def columns(self, variable: cp.Variable) -> IndexArray | None:
        """The column of each element of a variable, in C order, if each has one of its own."""
        identity = variable.id
        for reduction in self._chain.reductions:
            identity = reduction.var_id_map.get(identity, [identity])[0]
        held = self._program.id_to_var.get(identity)
        if held is None or held.shape != variable.shape or variable.is_complex():
            return None
        positions = np.arange(variable.size).reshape(variable.shape, order="F").ravel()
        return np.asarray(self._program.var_id_to_col[identity] + positions)

    def fill(self, point: Array) -> float:
        """Give the variables their values at a point, and return CVXPY's value of the objective."""
        values = {self._program.x.id: point[: self._program.x.size]}
        solution = Solution(cp.OPTIMAL, 0.0, values, {}, {})
        self.problem.unpack(self._chain.invert(solution, self._inverse))
        return float(self.problem.value)

    def set_duals(self, point: Array, multipliers: Array) -> None:
        """Give the constraints their dual values, from how each row's limit moves the maximum."""
        duals = self._row_mix.T @ multipliers
        found = {
            "status": cp.OPTIMAL,
            "value": 0.0,
            "primal": point[: self._program.x.size],
            "eq_dual": duals[: self._equalities],
            "ineq_dual": duals[self._equalities :],
        }
        self.problem.unpack(self._chain.invert(found, self._inverse))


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
        variable.save_value(None)
    for constraint in problem.constraints:
        for dual in constraint.dual_variables:
            dual.save_value(None)
    record(problem, cp.USER_LIMIT)


def _problem_data(problem: cp.Problem) -> Any:
    if unset := [p.name() for p in problem.parameters() if p.value is None]:
        raise ArgumentError(f"solve: the parameters {unset} have no value")
    try:
        with warnings.catch_warnings():
            # CVXPY picks the right back end for images, but remarks on it.
            warnings.filterwarnings("ignore", ".*dimension greater than 2")
            return problem.get_problem_data(_TARGET)
    except cp.error.SolverError as error:
        raise ArgumentError(
            "solve takes linear, quadratic and second-order cone problems, with or without "
            f"integers. CVXPY says: {error}"
        ) from error
    except (cp.error.DCPError, cp.error.ParameterError, ValueError) as error:
        raise ArgumentError(f"solve: {error}") from error


def _model(data: dict[str, Any], offset: float, row_mix: csr_array, cones: Cones) -> SparseModel:
    """CVXPY's form is: minimise `c . x + x . P x / 2`, with `b - A x` in the cones."""
    sizes, stacked = data[keys.DIMS], data[keys.PARAM_PROB].x
    numbers = [data[keys.A].data, data[keys.C], [offset]]
    if np.isnan(data[keys.B]).any() or not all(np.isfinite(part).all() for part in numbers):
        raise ArgumentError("solve: the problem's data hold NaN or an infinite coefficient")
    # Each row of a cone gets a column that equals its slack.
    width, slacks, linear = stacked.size, sum(sizes.soc), sizes.zero + sizes.nonneg
    limits = row_mix @ data[keys.B]
    slack_columns = eye_array(len(limits), slacks, k=-linear)
    matrix = csr_array(hstack([row_mix @ data[keys.A], slack_columns], format="csr"))
    matrix.eliminate_zeros()
    row_lower = limits.copy()
    row_lower[sizes.zero : linear] = -np.inf
    lower, upper = np.full(width + slacks, -np.inf), np.full(width + slacks, np.inf)
    for ends, given in ((lower, data[keys.LOWER_BOUNDS]), (upper, data[keys.UPPER_BOUNDS])):
        if given is not None:
            ends[:width] = given
    booleans = [index[0] for index in stacked.boolean_idx]
    lower[cones.first] = lower[cones.second] = 0.0
    lower[booleans] = np.maximum(lower[booleans], 0.0)
    upper[booleans] = np.minimum(upper[booleans], 1.0)
    integer = np.zeros(width + slacks, dtype=np.bool_)
    integer[booleans + [index[0] for index in stacked.integer_idx]] = True
    curvature: Any = csr_array(data[keys.P], copy=True) if keys.P in data else None
    if curvature is not None:
        curvature.resize((width + slacks, width + slacks))
    return SparseModel(
        lower,
        upper,
        integer,
        Rows.of(matrix, row_lower, limits),
        objective=np.concatenate([-data[keys.C], np.zeros(slacks)]),
        constant=-offset,
        curvature=curvature if curvature is not None and curvature.count_nonzero() else None,
    )
