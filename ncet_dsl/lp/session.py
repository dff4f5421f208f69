"""One reused LP, whose bounds are proven from dual solutions rather than read from the solver."""

import time

import highspy
import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.lp.forms import Form, Rows, rounding
from ncet_dsl.lp.solvers.highs_instance import add_columns, add_rows, new_highs, run_on_one_thread

_PRIMAL_SIMPLEX, _DUAL_SIMPLEX = 4, 1
_WORK_FOR_GAIN = 2e8
_NOISE = 1e-11
"""On a column with no bound, a reduced cost this small beside its terms counts as zero."""


class ProvenInfeasibleError(Exception):
    """The rows have been proven to leave no point. It never reaches users."""


class LpSession:
    """A growing LP. `point` is the last optimum, or None, and `duals` are its multipliers."""

    def __init__(
        self, deadline: float = np.inf, *, frugal: bool = False, tolerance: float = 1e-7
    ) -> None:
        self.deadline, self._frugal = deadline, frugal
        self.lower, self.upper = np.empty(0), np.empty(0)
        self.rows = Rows.join([], 0)
        self.point: Array | None = None
        self.duals = np.empty(0)
        self.work = 0.0
        """Simplex iterations, weighted by the LP's size: a clock that reads the same each run."""
        self.gain = 0.0
        """The shares of their ranges that the bounds found so far have cut off, summed."""
        self._highs = new_highs()
        self._highs.setOptionValue("presolve", "off")
        self._highs.setOptionValue("primal_feasibility_tolerance", tolerance)
        self._highs.setOptionValue("dual_feasibility_tolerance", tolerance)
        self._transposed = self._sizes = csr_array((0, 0))

    @property
    def out_of_time(self) -> bool:
        """Whether the deadline, on `time.monotonic`, has passed."""
        return time.monotonic() >= self.deadline

    def spent(self, work: float) -> bool:
        """Whether time or `work` has run out, or a frugal LP has stopped earning its keep."""
        earned = _WORK_FOR_GAIN * (1 + self.gain) if self._frugal else np.inf
        return self.out_of_time or self.work >= min(work, earned)

    def extend(self, lower: Array, upper: Array, rows: list[Rows]) -> None:
        """Add the columns that are new in these bounds of all columns, and more rows."""
        known = len(self.lower)
        add_columns(self._highs, lower[known:], upper[known:])
        self.lower = np.concatenate([self.lower, lower[known:]])
        self.upper = np.concatenate([self.upper, upper[known:]])
        taken = [part for part in rows if add_rows(self._highs, part)]
        self.rows = Rows.join([self.rows, *taken], len(self.lower))
        self._transposed = csr_array(self.rows.matrix.T)
        self._sizes = abs(self._transposed)
        self.point = None

    def restrict(self, columns: IndexArray, lower: Array, upper: Array) -> None:
        """Give some columns other bounds."""
        self.lower[columns], self.upper[columns] = lower, upper
        self._highs.changeColsBounds(len(columns), columns.astype(np.int32), lower, upper)
        self.point = None

    def forget_basis(self) -> None:
        """Solve from scratch next time, without the rounding that earlier solves have left."""
        self._highs.clearSolver()
        self.point = None

    def maximum(self, form: Form, element: int, sign: float) -> float:
        """A proven upper bound of `sign * form[element]`, infinite if none was found."""
        entries = slice(*form.matrix.indptr[element : element + 2])
        cost = np.zeros(len(self.lower))
        np.subtract.at(cost, form.matrix.indices[entries], sign * form.matrix.data[entries])
        scale = 2.0 ** int(np.frexp(np.abs(cost).max(initial=0.0))[1])
        value, offset = -scale * self._minimum(cost / scale), sign * form.offset[element]
        self.duals = scale * self.duals
        return float(
            value + offset + form.error[element] + rounding(0) * (abs(value) + abs(offset))
        )

    def _minimum(self, cost: Array) -> float:
        highs, statuses = self._highs, highspy.HighsModelStatus
        highs.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
        # After a change of costs the last basis is still feasible; after new rows it is not.
        strategy = _DUAL_SIMPLEX if self.point is None else _PRIMAL_SIMPLEX
        highs.setOptionValue("simplex_strategy", strategy)
        if np.isfinite(self.deadline):  # HiGHS counts its limit over all runs
            left = max(self.deadline - time.monotonic(), 0.0)
            highs.setOptionValue("time_limit", highs.getRunTime() + left)
        run_on_one_thread(highs)
        iterations = highs.getInfoValue("simplex_iteration_count")[1]
        self.work += (iterations + 10) * (self.rows.matrix.nnz + 10 * len(cost))
        status, solution = highs.getModelStatus(), highs.getSolution()
        self.point = np.array(solution.col_value) if status == statuses.kOptimal else None
        self.duals = np.array(solution.row_dual)
        if status == statuses.kInfeasible:
            self._check_empty()
        if not solution.dual_valid or status == statuses.kUnbounded:
            return -np.inf
        return self._proven_minimum(cost, self.duals)

    def _check_empty(self) -> None:
        _, found, ray = self._highs.getDualRay()  # type: ignore[attr-defined]  # not in its stubs
        zero = np.zeros(len(self.lower))
        if found and any(self._proven_minimum(zero, sign * ray) > 0 for sign in (1, -1)):
            raise ProvenInfeasibleError

    def _proven_minimum(self, cost: Array, duals: Array) -> float:
        """Weak duality: `cost . v = (cost - A'y) . v + y . Av` for any multipliers `y`."""
        rows = self.rows
        side = np.where(duals > 0, rows.lower, rows.upper)
        usable = np.isfinite(side) & np.isfinite(duals)
        duals, side = np.where(usable, duals, 0.0), np.where(usable, side, 0.0)
        reduced = cost - self._transposed @ duals
        sizes = np.abs(cost) + self._sizes @ np.abs(duals)
        end = np.where(reduced > 0, self.lower, self.upper)
        reach = np.maximum(-self.lower, self.upper)
        if np.isinf(reach).any():
            if np.any(np.isinf(end) & (np.abs(reduced) > _NOISE * np.maximum(sizes, 1e-3))):
                return -np.inf
            end = np.where(np.isinf(end), 0.0, end)
            seen = 0.0 if self.point is None else np.abs(self.point)
            reach = np.where(np.isinf(reach), np.abs(end) + seen, reach)
        lost = (rounding(np.diff(self._sizes.indptr)) * sizes) @ reach
        terms = np.abs(reduced) @ np.abs(end) + np.abs(duals) @ np.abs(side)
        slack = lost + rounding(len(cost) + len(rows)) * terms + np.abs(duals) @ rows.error
        bound = reduced @ end + duals @ side - 2 * slack
        return float(bound) if np.isfinite(bound) else -np.inf
