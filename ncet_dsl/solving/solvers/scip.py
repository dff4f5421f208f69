"""The adapter for SCIP."""

from threading import Event
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.extras import require
from ncet_dsl.solving.solvers.task import Ending, Outcome, Settings, Task

_ENDINGS: dict[str, Ending] = {
    "optimal": "finished",
    "gaplimit": "finished",
    "infeasible": "infeasible",
    "unbounded": "unbounded",
    "inforunbd": "no optimum",
    "timelimit": "stopped",
    "userinterrupt": "stopped",
}


def run(task: Task, settings: Settings, interrupt: Event) -> Outcome:
    """Solve a task, which may have a quadratic objective and cones."""
    scip = require("pyscipopt", "scip")
    model = scip.Model()
    model.hideOutput()
    columns = [
        model.addVar(lb=_finite(low), ub=_finite(high), vtype="I" if whole else "C")
        for low, high, whole in zip(task.lower, task.upper, task.integer, strict=True)
    ]
    if not _add_rows(scip, model, task, columns, settings):
        return Outcome("stopped")
    bend = _set_objective(scip, model, task, columns)
    if settings.start is not None:
        _offer(model, task, columns, bend, settings.start)
    _configure(scip, model, settings, interrupt)
    model.optimize()
    status = model.getStatus()
    best = model.getBestSol() if model.getNSols() else None
    point = None if best is None else np.array([model.getSolVal(best, v) for v in columns])
    bound = _number(model, model.getDualbound())
    return Outcome(_ENDINGS.get(status, "failed"), point, bound, f"SCIP ended with {status}")


def _finite(limit: float) -> float | None:
    return float(limit) if np.isfinite(limit) else None


def _number(model: Any, value: float) -> float:
    return float(np.copysign(np.inf, value) if model.isInfinity(abs(value)) else value)


def _linear(scip: Any, columns: list[Any], indices: Any, values: Any) -> Any:
    return scip.quicksum(
        value * columns[k] for k, value in zip(indices.tolist(), values.tolist(), strict=True)
    )


def _add_rows(scip: Any, model: Any, task: Task, columns: list[Any], settings: Settings) -> bool:
    """Whether there was time to add them all."""
    matrix = task.matrix
    for row, (low, high) in enumerate(zip(task.row_lower, task.row_upper, strict=True)):
        if not settings.seconds_left:
            return False
        if np.isfinite(low) or np.isfinite(high):
            entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
            terms = _linear(scip, columns, matrix.indices[entries], matrix.data[entries])
            model.addCons(scip.ExprCons(terms, lhs=_finite(low), rhs=_finite(high)))
    for head, *rest in task.cones:
        model.addCons(scip.sqrt(scip.quicksum(columns[k] ** 2 for k in rest)) <= columns[head])
    return True


def _set_objective(scip: Any, model: Any, task: Task, columns: list[Any]) -> Any:
    """SCIP's objective is linear, so the quadratic part gets a column, which is returned."""
    (used,) = np.nonzero(task.objective)
    objective = _linear(scip, columns, used, task.objective[used]) + task.constant
    bend = model.addVar(lb=0.0)
    if task.curvature is not None:
        entries = task.curvature.tocoo()
        products = zip(*entries.coords, entries.data.tolist(), strict=True)
        model.addCons(
            scip.quicksum(q / 2 * columns[i] * columns[j] for i, j, q in products) <= bend
        )
    model.setObjective(objective - bend, "maximize")
    return bend


def _offer(model: Any, task: Task, columns: list[Any], bend: Any, start: Array) -> None:
    solution = model.createSol()
    for column, value in zip(columns, start.tolist(), strict=True):
        model.setSolVal(solution, column, value)
    linear_part = float(task.objective @ start) + task.constant
    model.setSolVal(solution, bend, max(linear_part - task.value(start), 0.0))
    model.addSol(solution)


def _configure(scip: Any, model: Any, settings: Settings, interrupt: Event) -> None:
    def watch(*_: object) -> None:
        value, bound = (_number(model, x) for x in (model.getPrimalbound(), model.getDualbound()))
        if settings.stops_at(value, bound) or interrupt.is_set():
            model.interruptSolve()

    events = scip.SCIP_EVENTTYPE
    model.attachEventHandlerCallback(watch, [events.NODESOLVED, events.LPSOLVED])
    model.setSeparating(scip.SCIP_PARAMSETTING.FAST)
    if settings.start is not None:
        model.setHeuristics(scip.SCIP_PARAMSETTING.FAST)
    if not settings.presolve:
        model.setPresolve(scip.SCIP_PARAMSETTING.OFF)
    model.setParams(
        {
            "misc/catchctrlc": False,
            "limits/time": min(settings.seconds_left, 1e20),
            "limits/gap": settings.relative_gap,
            "limits/absgap": settings.absolute_gap,
            "numerics/feastol": settings.feasibility,
        }
    )
