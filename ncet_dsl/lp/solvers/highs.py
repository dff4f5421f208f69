"""The adapter for HiGHS."""

from threading import Event
from typing import Any

import highspy
import numpy as np

from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.highs_instance import new_highs, run_on_one_thread
from ncet_dsl.lp.solvers.settings import Ending, Outcome, Settings

_ENDINGS: dict[str, Ending] = {
    "kOptimal": "finished",
    "kInfeasible": "infeasible",
    "kUnbounded": "unbounded",
    "kUnboundedOrInfeasible": "no optimum",
    "kTimeLimit": "stopped",
    "kInterrupt": "stopped",
}

# On a network, these cost more time than they save in nodes.
_FOR_NETWORKS: dict[str, bool | int] = {
    "mip_allow_restart": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_pscost_minreliable": 0,
    "mip_detect_symmetry": False,
    "mip_heuristic_run_feasibility_jump": False,
}
_WITH_A_START: dict[str, bool | int] = {
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_find_analytic_centre": False,
}


def run(model: SparseModel, settings: Settings, interrupt: Event) -> Outcome:
    """Solve a linear model."""
    solver = _configured(settings)
    if _load(solver, model) == highspy.HighsStatus.kError:
        return Outcome("failed", detail="HiGHS refused the model's numbers")
    has_integers = bool(model.integer.any())
    if settings.start is not None and has_integers:
        columns = np.arange(len(model.lower), dtype=np.int32)
        solver.setSolution(len(columns), columns, settings.start)

    def poll(event: Any) -> None:
        if interrupt.is_set() or not settings.seconds_left:
            event.interrupt()

    def watch(event: Any) -> None:
        if settings.stops_at(-event.data_out.mip_primal_bound, -event.data_out.mip_dual_bound):
            event.interrupt()
        poll(event)

    if has_integers:
        solver.cbMipInterrupt.subscribe(watch)
    else:
        solver.cbSimplexInterrupt.subscribe(poll)
    run_on_one_thread(solver)
    return _outcome(solver, has_integers)


def _configured(settings: Settings) -> Any:
    options = {
        "time_limit": settings.seconds_left,
        "mip_rel_gap": settings.relative_gap,
        "mip_abs_gap": settings.absolute_gap,
        "mip_feasibility_tolerance": settings.feasibility,
        "primal_feasibility_tolerance": settings.feasibility / 10,
        "presolve": "choose" if settings.presolve else "off",
        "small_matrix_value": 1e-12,
        **_FOR_NETWORKS,
        **({} if settings.start is None else _WITH_A_START),
    }
    solver = new_highs()
    for name, value in options.items():
        solver.setOptionValue(name, value)  # an older HiGHS ignores the names that it lacks
    return solver


def _load(solver: Any, model: SparseModel) -> Any:
    # As a minimisation, the bounds in the callbacks and in the result have one sign.
    return solver.passModel(
        len(model.lower),
        len(model.rows.lower),
        model.rows.matrix.nnz,
        int(highspy.MatrixFormat.kRowwise),
        int(highspy.ObjSense.kMinimize),
        -model.constant,
        -model.objective,
        model.lower,
        model.upper,
        model.rows.lower,
        model.rows.upper,
        model.rows.matrix.indptr.astype(np.int32),
        model.rows.matrix.indices.astype(np.int32),
        model.rows.matrix.data,
        model.integer.astype(np.int32),
    )


def _outcome(solver: Any, has_integers: bool) -> Outcome:
    status, info = solver.getModelStatus().name, solver.getInfo()
    ending = _ENDINGS.get(status, "failed")
    # Without this flag the solution is zeros, with a plausible objective.
    found = info.primal_solution_status == int(highspy.SolutionStatus.kSolutionStatusFeasible)
    point = np.array(solver.getSolution().col_value) if found else None
    if has_integers:
        # A run that stopped before its first node may still hold the initial bound of zero.
        started = ending == "finished" or info.mip_node_count > 0 or info.mip_dual_bound != 0
        bound = -info.mip_dual_bound if started else np.inf
    else:
        bound = -info.objective_function_value if ending == "finished" else np.inf
    return Outcome(ending, point, bound, f"HiGHS ended with {status}")
