"""The one way into HiGHS. Nothing else imports `highspy`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import highspy
import numpy as np
from scipy.sparse import csc_array, tril

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel


def _indices(numbers: Any) -> Any:
    return np.asarray(numbers, dtype=np.int32)


def _succeeded(status: Any) -> bool:
    return bool(status != highspy.HighsStatus.kError)


class HighsInstance:
    """A silent HiGHS that maximises.

    HiGHS itself is given the opposite objective to minimise, because only then do the bounds in its
    callbacks and in its result have one sign.
    """

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self._highs: Any = highspy.Highs()
        self.set_options({"output_flag": False, **(options or {})})

    def set_options(self, options: Mapping[str, Any]) -> list[str]:
        """Set options, and give the names of those that HiGHS refuses."""
        setting = self._highs.setOptionValue
        return [name for name, value in options.items() if not _succeeded(setting(name, value))]

    def load(self, model: SparseModel) -> bool:
        """Take a model without cones in place of the last, and tell whether HiGHS accepted it."""
        matrix = model.rows.matrix
        status = self._highs.passModel(
            model.width,
            len(model.rows),
            matrix.nnz,
            int(highspy.MatrixFormat.kRowwise),
            int(highspy.ObjSense.kMinimize),
            -model.constant,
            -model.objective,
            model.lower,
            model.upper,
            model.rows.lower,
            model.rows.upper,
            _indices(matrix.indptr),
            _indices(matrix.indices),
            matrix.data,
            _indices(model.integer),
        )
        return _succeeded(status) and (model.curvature is None or self._load_curvature(model))

    def _load_curvature(self, model: SparseModel, sign: float = 1.0) -> bool:
        assert model.curvature is not None
        half, kind = csc_array(tril(model.curvature)), int(highspy.HessianFormat.kTriangular)
        entries = _indices(half.indptr), _indices(half.indices), sign * half.data
        return _succeeded(self._highs.passHessian(model.width, half.nnz, kind, *entries))

    def add_columns(self, lower: Array, upper: Array) -> None:
        """Append continuous columns with no cost."""
        self._highs.addVars(len(lower), lower, upper)

    def add_rows(self, rows: Rows) -> bool:
        """Append rows, and tell whether HiGHS accepted them."""
        matrix = rows.matrix
        entries = matrix.nnz, _indices(matrix.indptr[:-1]), _indices(matrix.indices), matrix.data
        return _succeeded(self._highs.addRows(len(rows), rows.lower, rows.upper, *entries))

    def set_objective(self, objective: Array) -> None:
        """Replace the linear objective."""
        self._highs.changeColsCost(len(objective), _indices(np.arange(len(objective))), -objective)

    def set_bounds(self, columns: IndexArray, lower: Array, upper: Array) -> None:
        """Give some columns other bounds."""
        self._highs.changeColsBounds(len(columns), _indices(columns), lower, upper)

    def set_row_limits(self, rows: IndexArray, lower: Array, upper: Array) -> None:
        """Give some rows other limits."""
        for row, low, high in zip(rows.tolist(), lower.tolist(), upper.tolist(), strict=True):
            self._highs.changeRowBounds(row, low, high)

    def set_start(self, point: Array) -> None:
        """Offer a feasible point to branch and bound."""
        self._highs.setSolution(len(point), _indices(np.arange(len(point))), point)

    def forget_basis(self) -> None:
        """Start the next solve from scratch."""
        self._highs.clearSolver()

    def watch_branching(self, stops_at: Callable[[float, float, int], bool]) -> None:
        """Have the best value, the bound and the count of nodes reported. True stops the solve."""

        def watch(event: Any) -> None:
            state = event.data_out
            if stops_at(-state.mip_primal_bound, -state.mip_dual_bound, state.mip_node_count):
                event.interrupt()

        self._highs.cbMipInterrupt.subscribe(watch)

    def watch_simplex(self, stops_at: Callable[[int], bool]) -> None:
        """Have the count of iterations reported. True stops the solve."""

        def watch(event: Any) -> None:
            if stops_at(event.data_out.simplex_iteration_count):
                event.interrupt()

        self._highs.cbSimplexInterrupt.subscribe(watch)

    def run(self, seconds: float = np.inf, threads: int = 1) -> str:
        """Solve, and give the name of HiGHS's status, such as "kOptimal"."""
        highs = self._highs
        highs.setOptionValue("time_limit", highs.getRunTime() + seconds)  # it counts over all runs
        highs.setOptionValue("threads", threads)
        # A thread pool that is left behind would fail the next solve with other `threads`.
        highs.resetGlobalScheduler(True)
        try:
            highs.run()
        finally:
            highs.resetGlobalScheduler(True)
        return str(highs.getModelStatus().name)

    @property
    def iterations(self) -> int:
        """The simplex iterations of the last solve."""
        return max(int(self._highs.getInfoValue("simplex_iteration_count")[1]), 0)

    @property
    def has_point(self) -> bool:
        """Whether the solution is feasible. Otherwise it may be zeros, with a plausible value."""
        feasible = int(highspy.SolutionStatus.kSolutionStatusFeasible)
        return bool(self._highs.getInfoValue("primal_solution_status")[1] == feasible)

    def solution(self) -> tuple[Array, Array | None]:
        """The columns, and what a unit more of each row's limit adds to the objective, if known."""
        solution = self._highs.getSolution()
        duals = -np.array(solution.row_dual) if solution.dual_valid else None
        return np.array(solution.col_value), duals

    def dual_ray(self) -> Array | None:
        """Multipliers of the rows, signed as duals are, that suggest why an LP is infeasible."""
        _, found, ray = self._highs.getDualRay()
        return -np.array(ray) if found else None

    @property
    def value(self) -> float:
        """The objective at the solution."""
        return -float(self._highs.getInfo().objective_function_value)

    @property
    def branching_bound(self) -> float:
        """The bound that branch and bound has reached."""
        info = self._highs.getInfo()
        # A run that stopped before its first node may still hold the initial bound of zero.
        is_solved = self._highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
        started = is_solved or info.mip_node_count > 0 or info.mip_dual_bound != 0
        return -float(info.mip_dual_bound) if started else np.inf

    def restate_as_maximum(self, model: SparseModel) -> None:
        """Make a file of the loaded model say "maximise". It cannot be solved here afterwards."""
        self.set_objective(-model.objective)
        self._highs.changeObjectiveOffset(model.constant)
        self._highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
        if model.curvature is not None:
            self._load_curvature(model, -1.0)

    def write(self, path: Path, columns: Sequence[str], rows: Sequence[str]) -> bool:
        """Write the model with these names, in the format of the suffix. False if that failed."""
        for number, name in enumerate(columns):
            self._highs.passColName(number, name)
        for number, name in enumerate(rows):
            self._highs.passRowName(number, name)
        return _succeeded(self._highs.writeModel(str(path)))
