"""One LP that is solved again and again, each time from the last basis.

lp = LpSession.of(model, deadline)
solution = lp.maximize(objective)       # its point, duals and proven bound
lp.set_bounds(columns, lower, upper)    # or set_row_limits, or extend
solution = lp.maximize(objective)
"""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, IndexArray
from ncet_dsl.lp.duality import DualBound
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.highs_instance import HighsInstance
from ncet_dsl.lp.tolerances import LP_FEASIBILITY
from ncet_dsl.lp.work import iteration_cost, setup_cost, wall_seconds
from ncet_dsl.numerics.deadline import NEVER, OPERATIONS_PER_SECOND, Deadline
from ncet_dsl.numerics.rounding import roundoff

_PRIMAL_SIMPLEX, _DUAL_SIMPLEX = 4, 1
_MOST_ITERATIONS = 2**31 - 1
_ITERATIONS_PER_SOLVE = 10
"""What a solve costs besides its iterations."""
_CALL_COST = 2e6
"""The operations that calling HiGHS costs, however small the LP."""
_PRESCALED = {"simplex_scale_strategy": 0, "simplex_dual_edge_weight_strategy": 1}


class ProvenInfeasibleError(Exception):
    """The rows have been proven to leave no point. It never reaches users."""


@dataclass(frozen=True, eq=False)
class LpSolution:
    """How one solve ended.

    Attributes:
        point: The optimal columns, within the solver's tolerance. None if it found no optimum.
        duals: What a unit more of each row's limit adds to the objective: positive at an upper
            limit, and negative at a lower one. Zeros if the solver gave none.
        ray: If the solver found the LP infeasible, a direction of the duals in which the bound
            falls without end.
        bound: An upper bound of the objective that is proven from the duals, rounding included.
            It is infinite if there is none, and minus infinity if no point is left.
    """

    point: Array | None
    duals: Array
    ray: Array | None = None
    bound: float = np.inf


class LpSession:
    """An LP whose objective, bounds and limits can change, and which can grow.

    Attributes:
        deadline: When solves stop. It may be replaced.
        last: The latest solution.
        work: The operations spent so far, by a count that reads the same in each run.
    """

    def __init__(
        self,
        deadline: Deadline = NEVER,
        *,
        tolerance: float = LP_FEASIBILITY,
        prescaled: bool = False,
    ) -> None:
        """`prescaled` says that all numbers are near 1, which allows cheaper iterations."""
        self.deadline, self.work = deadline, 0.0
        self.lower, self.upper = np.empty(0), np.empty(0)
        self.rows = Rows.join([], 0)
        self.last = LpSolution(None, np.empty(0))
        self._highs = HighsInstance(
            {
                "presolve": "off",
                "primal_feasibility_tolerance": tolerance,
                "dual_feasibility_tolerance": tolerance,
                **(_PRESCALED if prescaled else {}),
            }
        )
        self._dual_bound: DualBound | None = None
        self._objective = np.empty(0)
        self._basis_is_feasible, self._is_set_up = False, False

    @classmethod
    def of(
        cls,
        model: SparseModel,
        deadline: Deadline = NEVER,
        *,
        tolerance: float = LP_FEASIBILITY,
        prescaled: bool = False,
    ) -> "LpSession":
        """A session over a model's bounds and rows. Its integers count as continuous."""
        session = cls(deadline, tolerance=tolerance, prescaled=prescaled)
        session.extend(model.lower, model.upper, [model.rows])
        return session

    @property
    def is_out_of_time(self) -> bool:
        """Whether the time left is too short for another solve."""
        setup = 0.0 if self._is_set_up else setup_cost(self.rows.matrix.nnz, len(self.lower))
        return not (self.deadline.seconds_left and self.deadline.affords(setup))

    def extend(self, lower: Array, upper: Array, rows: list[Rows]) -> None:
        """Add the columns that are new in these bounds of all columns, and more rows.

        Rows whose numbers HiGHS refuses are left out, which can only raise a bound.
        """
        known = len(self.lower)
        self._highs.add_columns(lower[known:], upper[known:])
        self.lower = np.concatenate([self.lower, lower[known:]])
        self.upper = np.concatenate([self.upper, upper[known:]])
        taken = [part for part in rows if self._highs.add_rows(part)]
        self.rows = Rows.join([self.rows, *taken], len(self.lower))
        self._dual_bound, self._basis_is_feasible, self._is_set_up = None, False, False

    def set_bounds(self, columns: IndexArray, lower: ArrayLike, upper: ArrayLike) -> None:
        """Give some columns other bounds."""
        self.lower[columns], self.upper[columns] = lower, upper
        self._highs.set_bounds(columns, self.lower[columns], self.upper[columns])
        self._basis_is_feasible = False

    def set_row_limits(self, rows: IndexArray, lower: ArrayLike, upper: ArrayLike) -> None:
        """Give some rows other limits. Only those that do change cost any time."""
        before = self.rows.lower[rows], self.rows.upper[rows]
        self.rows.lower[rows], self.rows.upper[rows] = lower, upper
        moved = rows[(before[0] != lower) | (before[1] != upper)]
        self._highs.set_row_limits(moved, self.rows.lower[moved], self.rows.upper[moved])
        self._basis_is_feasible = False

    def forget_basis(self) -> None:
        """Solve from scratch next time, without the rounding that earlier solves have left."""
        self._highs.forget_basis()
        self._basis_is_feasible = False

    def maximize(
        self, objective: Array, *, cutoff: float = -np.inf, prove: bool = True
    ) -> LpSolution:
        """Maximise `objective . columns`.

        Args:
            objective: A weight for each column.
            cutoff: The solve may stop, with duals but no point, once its bound is below this.
            prove: False leaves the bound infinite, for a caller that derives its own.
        """
        if self.is_out_of_time:
            self.last = LpSolution(None, np.zeros(len(self.rows)))
            return self.last
        scale = 2.0 ** int(np.frexp(np.abs(objective).max(initial=0.0))[1])
        status = self._run(objective / scale, cutoff / scale)
        columns, duals = self._highs.solution()
        point = columns if status == "kOptimal" else None
        ray = self._highs.dual_ray() if status == "kInfeasible" else None
        bound = np.inf
        if prove and ray is not None and self._is_proven_empty(ray):
            bound = -np.inf
        elif prove and duals is not None and status != "kUnbounded":
            bound = scale * self._proven(self._objective, duals, point)
        self._basis_is_feasible, self._is_set_up = point is not None, True
        duals = np.zeros(len(self.rows)) if duals is None else scale * duals
        self.last = LpSolution(point, duals, ray, bound)
        return self.last

    def maximum(self, form: Form, element: int, sign: float) -> float:
        """A proven upper bound of `sign * form[element]`, infinite if none was found.

        Raises:
            ProvenInfeasibleError: The LP has no point.
        """
        entries = slice(*form.matrix.indptr[element : element + 2])
        objective = np.zeros(len(self.lower))
        np.add.at(objective, form.matrix.indices[entries], sign * form.matrix.data[entries])
        value, offset = self.maximize(objective).bound, sign * form.offset[element]
        if value == -np.inf:
            raise ProvenInfeasibleError
        rounding = form.error[element] + roundoff(0) * (abs(value) + abs(offset))
        return float(value + offset + rounding)

    def _run(self, objective: Array, cutoff: float) -> str:
        if not np.array_equal(objective, self._objective):
            self._objective = objective
            self._highs.set_objective(objective)
        cost = iteration_cost(self.rows.matrix.nnz, len(self.lower))
        affordable = self.deadline.seconds_left * OPERATIONS_PER_SECOND / max(cost, 1.0)
        most = min(affordable + 1 if self.deadline.is_counted else np.inf, _MOST_ITERATIONS)
        self._highs.set_options(
            {
                # After a change of objective the last basis is still feasible; after others not.
                "simplex_strategy": _PRIMAL_SIMPLEX if self._basis_is_feasible else _DUAL_SIMPLEX,
                "simplex_iteration_limit": int(most),
                "objective_bound": -float(cutoff),
            }
        )
        status = self._highs.run(wall_seconds(self.deadline))
        work = (self._highs.iterations + _ITERATIONS_PER_SOLVE) * cost
        self.work += work
        self.deadline.charge(work + _CALL_COST)
        return status

    def _is_proven_empty(self, ray: Array) -> bool:
        zero = np.zeros(len(self.lower))
        return any(self._proven(zero, sign * ray, None) < 0 for sign in (1, -1))

    def _proven(self, objective: Array, duals: Array, near: Array | None) -> float:
        self._dual_bound = self._dual_bound or DualBound(self.rows)
        return self._dual_bound.maximum(objective, duals, (self.lower, self.upper), near)
