"""The adapter for Gurobi."""

from threading import Event
from typing import Any

import numpy as np

from ncet_dsl.extras import require
from ncet_dsl.solving.solvers.task import Ending, Outcome, Settings, Task

_INFINITE = 1e100


def run(task: Task, settings: Settings, interrupt: Event) -> Outcome:
    """Solve a task, which may have a quadratic objective and cones."""
    gurobi = require("gurobipy", "gurobi")
    where, had_enough = gurobi.GRB.Callback, Event()

    def watch(model: Any, place: int) -> None:
        if place == where.MIP:
            value, bound = model.cbGet(where.MIP_OBJBST), model.cbGet(where.MIP_OBJBND)
            if settings.stops_at(_number(value), _number(bound)):
                had_enough.set()
        if had_enough.is_set() or interrupt.is_set():
            model.terminate()

    with (
        gurobi.Env(params={"OutputFlag": 0}) as environment,
        gurobi.Model(env=environment) as model,
    ):
        columns = _load(gurobi, model, task)
        if settings.start is not None:
            columns.Start = settings.start
        model.Params.TimeLimit = settings.seconds_left
        model.Params.MIPGap = settings.relative_gap
        model.Params.MIPGapAbs = settings.absolute_gap
        model.Params.IntFeasTol = model.Params.FeasibilityTol = settings.feasibility
        model.Params.Presolve = -1 if settings.presolve else 0
        model.Params.BestObjStop = settings.target
        model.optimize(watch)
        if model.Status == gurobi.GRB.INTERRUPTED and not had_enough.is_set():
            interrupt.set()  # Gurobi catches Ctrl-C itself
        return _outcome(gurobi.GRB, model, columns)


def _number(value: float) -> float:
    return float(np.copysign(np.inf, value) if abs(value) >= _INFINITE else value)


def _load(gurobi: Any, model: Any, task: Task) -> Any:
    kinds = np.where(task.integer, "I", "C")
    columns = model.addMVar(len(kinds), lb=task.lower, ub=task.upper, vtype=kinds)
    equal = task.row_lower == task.row_upper
    for sense, limits, wanted in (
        ("=", task.row_upper, equal),
        ("<", task.row_upper, ~equal),
        (">", task.row_lower, ~equal),
    ):
        (rows,) = np.nonzero(wanted & np.isfinite(limits))
        if len(rows):
            model.addMConstr(task.matrix[rows], columns, sense, limits[rows])
    for cone in task.cones:
        head, rest = columns[cone[:1]], columns[cone[1:]]
        model.addConstr(rest @ rest <= head @ head)
    quadratic = None if task.curvature is None else task.curvature * -0.5
    model.setMObjective(quadratic, task.objective, task.constant, sense=gurobi.GRB.MAXIMIZE)
    return columns


def _outcome(codes: Any, model: Any, columns: Any) -> Outcome:
    endings: dict[int, Ending] = {
        codes.OPTIMAL: "finished",
        codes.INFEASIBLE: "infeasible",
        codes.UNBOUNDED: "unbounded",
        codes.INF_OR_UNBD: "no optimum",
        codes.TIME_LIMIT: "stopped",
        codes.INTERRUPTED: "stopped",
        codes.USER_OBJ_LIMIT: "stopped",
    }
    ending = endings.get(model.Status, "failed")
    point = np.array(columns.X) if model.SolCount else None
    if model.IsMIP:
        bound = _number(getattr(model, "ObjBound", np.inf))
    else:
        bound = model.ObjVal if ending == "finished" else np.inf
    return Outcome(ending, point, bound, f"Gurobi ended with status {model.Status}")
