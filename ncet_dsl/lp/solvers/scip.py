"""The adapter for SCIP."""

from itertools import pairwise
from threading import Event
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.extras import require
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.settings import Ending, Outcome, Settings, refuse_option
from ncet_dsl.lp.work import WorkMeter, wall_seconds

_ENDINGS: dict[str, Ending] = {
    "optimal": "finished",
    "gaplimit": "finished",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "no optimum",
    "timelimit": "stopped",
    "nodelimit": "stopped",
    "userinterrupt": "stopped",
}


def run(model: SparseModel, settings: Settings, interrupt: Event) -> Outcome:
    """Solve a model, which may have a quadratic objective and cones."""
    scip = require("pyscipopt", "scip")
    solver = scip.Model()
    solver.hideOutput(not settings.verbose)
    columns = [
        solver.addVar(lb=_finite(low), ub=_finite(high), vtype="I" if whole else "C")
        for low, high, whole in zip(model.lower, model.upper, model.integer, strict=True)
    ]
    if not _add_rows(scip, solver, model, columns, settings):
        return Outcome("stopped")
    bends = _set_objective(scip, solver, model, columns)
    if settings.start is not None:
        _offer(solver, model, columns, bends, settings.start)
    _configure(scip, solver, settings, interrupt, WorkMeter(model, settings.deadline))
    solver.optimize()
    status = solver.getStatus()
    best = solver.getBestSol() if solver.getNSols() else None
    point = None if best is None else np.array([solver.getSolVal(best, v) for v in columns])
    bound = _number(solver, solver.getDualbound())
    return Outcome(_ENDINGS.get(status, "failed"), point, bound, f"SCIP ended with {status}")


def _finite(limit: float) -> float | None:
    return float(limit) if np.isfinite(limit) else None


def _number(solver: Any, value: float) -> float:
    return float(np.copysign(np.inf, value) if solver.isInfinity(abs(value)) else value)


def _linear(scip: Any, columns: list[Any], indices: Any, values: Any) -> Any:
    return scip.quicksum(
        value * columns[k] for k, value in zip(indices.tolist(), values.tolist(), strict=True)
    )


def _add_rows(
    scip: Any, solver: Any, model: SparseModel, columns: list[Any], settings: Settings
) -> bool:
    """Whether there was time to add them all."""
    matrix = model.rows.matrix
    for row, (low, high) in enumerate(zip(model.rows.lower, model.rows.upper, strict=True)):
        if not settings.deadline.seconds_left:
            return False
        if np.isfinite(low) or np.isfinite(high):
            entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
            terms = _linear(scip, columns, matrix.indices[entries], matrix.data[entries])
            solver.addCons(scip.ExprCons(terms, lhs=_finite(low), rhs=_finite(high)))
    for head, *rest in model.cones:
        solver.addCons(scip.sqrt(scip.quicksum(columns[k] ** 2 for k in rest)) <= columns[head])
    return True


def _set_objective(scip: Any, solver: Any, model: SparseModel, columns: list[Any]) -> list[Any]:
    """SCIP's objective is linear, so each block of the quadratic part gets a column.

    With one column for them all, SCIP can lose sight of their convexity and branch without end.
    """
    (used,) = np.nonzero(model.objective)
    objective = _linear(scip, columns, used, model.objective[used]) + model.constant
    blocks, bends = model.curvature_blocks(), []
    for start, stop in pairwise(blocks.indptr):
        assert model.curvature is not None
        members = blocks.indices[start:stop]
        entries = model.curvature[members].tocoo()
        products = zip(members[entries.row], entries.col, entries.data.tolist(), strict=True)
        bends.append(solver.addVar(lb=0.0))
        solver.addCons(
            scip.quicksum(q / 2 * columns[i] * columns[j] for i, j, q in products) <= bends[-1]
        )
    solver.setObjective(objective - scip.quicksum(bends), "maximize")
    return bends


def _offer(
    solver: Any, model: SparseModel, columns: list[Any], bends: list[Any], start: Array
) -> None:
    solution = solver.createSol()
    terms = 0 * start if model.curvature is None else start * (model.curvature @ start) / 2
    values = np.append(start, np.maximum(model.curvature_blocks() @ terms, 0.0))
    for column, value in zip(columns + bends, values.tolist(), strict=True):
        solver.setSolVal(solution, column, value)
    solver.addSol(solution)


def _configure(
    scip: Any, solver: Any, settings: Settings, interrupt: Event, meter: WorkMeter
) -> None:
    def watch(*_: object) -> None:
        meter.count_poll(solver.getNNodes())
        meter.count_iterations(solver.getNLPIterations())
        value, bound = (
            _number(solver, x) for x in (solver.getPrimalbound(), solver.getDualbound())
        )
        if (
            settings.stops_at(value, bound)
            or interrupt.is_set()
            or not settings.deadline.seconds_left
        ):
            solver.interruptSolve()

    events = scip.SCIP_EVENTTYPE
    solver.attachEventHandlerCallback(watch, [events.NODESOLVED, events.LPSOLVED])
    solver.setSeparating(scip.SCIP_PARAMSETTING.FAST)
    if not settings.wants_heuristics:
        solver.setHeuristics(scip.SCIP_PARAMSETTING.FAST)
    if not settings.presolve:
        solver.setPresolve(scip.SCIP_PARAMSETTING.OFF)
    solver.setParams(
        {
            "misc/catchctrlc": False,
            "limits/time": min(wall_seconds(settings.deadline), 1e20),
            "limits/gap": settings.relative_gap,
            "limits/absgap": settings.absolute_gap,
            "numerics/feastol": settings.feasibility,
        }
    )
    for name, value in settings.options.items():
        try:
            solver.setParam(name, value)
        except (LookupError, TypeError, ValueError):
            raise refuse_option(settings, name) from None
