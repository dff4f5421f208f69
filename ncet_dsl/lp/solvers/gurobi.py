"""The adapter for Gurobi."""

from threading import Event
from typing import Any

import numpy as np

from ncet_dsl.extras import require
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.settings import Ending, Outcome, Settings, refuse_option
from ncet_dsl.lp.work import WorkMeter, wall_seconds

_INFINITE = 1e100


def run(model: SparseModel, settings: Settings, interrupt: Event) -> Outcome:
    """Solve a model, which may have a quadratic objective and cones."""
    gurobi = require("gurobipy", "gurobi")
    where, had_enough = gurobi.GRB.Callback, Event()
    meter = WorkMeter(model, settings.deadline)

    def watch(solver: Any, place: int) -> None:
        if place == where.SIMPLEX:
            meter.count_iterations(solver.cbGet(where.SPX_ITRCNT))
        if place == where.MIP:
            meter.count_iterations(solver.cbGet(where.MIP_ITRCNT))
            value, bound = solver.cbGet(where.MIP_OBJBST), solver.cbGet(where.MIP_OBJBND)
            if settings.stops_at(_number(value), _number(bound)):
                had_enough.set()
        if not settings.deadline.seconds_left:
            had_enough.set()
        if had_enough.is_set() or interrupt.is_set():
            solver.terminate()

    with (
        gurobi.Env(params={"OutputFlag": int(settings.verbose)}) as environment,
        gurobi.Model(env=environment) as solver,
    ):
        columns = _load(gurobi, solver, model)
        if settings.start is not None:
            columns.Start = settings.start
        solver.Params.TimeLimit = wall_seconds(settings.deadline)
        solver.Params.Threads = settings.threads
        solver.Params.MIPGap = settings.relative_gap
        solver.Params.MIPGapAbs = settings.absolute_gap
        solver.Params.IntFeasTol = solver.Params.FeasibilityTol = settings.feasibility
        solver.Params.Presolve = -1 if settings.presolve else 0
        solver.Params.BestObjStop = settings.target
        _set_options(gurobi, solver, settings)
        solver.optimize(watch)
        if solver.Status == gurobi.GRB.INTERRUPTED and not had_enough.is_set():
            interrupt.set()  # Gurobi catches Ctrl-C itself
        return _outcome(gurobi.GRB, solver, columns)


def _set_options(gurobi: Any, solver: Any, settings: Settings) -> None:
    for name, value in settings.options.items():
        try:
            setattr(solver.Params, name, value)
        except (AttributeError, TypeError, ValueError, gurobi.GurobiError):
            raise refuse_option(settings, name) from None


def _number(value: float) -> float:
    return float(np.copysign(np.inf, value) if abs(value) >= _INFINITE else value)


def _load(gurobi: Any, solver: Any, model: SparseModel) -> Any:
    kinds = np.where(model.integer, "I", "C")
    columns = solver.addMVar(len(kinds), lb=model.lower, ub=model.upper, vtype=kinds)
    equal = model.rows.lower == model.rows.upper
    for sense, limits, wanted in (
        ("=", model.rows.upper, equal),
        ("<", model.rows.upper, ~equal),
        (">", model.rows.lower, ~equal),
    ):
        (rows,) = np.nonzero(wanted & np.isfinite(limits))
        if len(rows):
            solver.addMConstr(model.rows.matrix[rows], columns, sense, limits[rows])
    for cone in model.cones:
        head, rest = columns[cone[:1]], columns[cone[1:]]
        solver.addConstr(rest @ rest <= head @ head)
    quadratic = None if model.curvature is None else model.curvature * -0.5
    solver.setMObjective(quadratic, model.objective, model.constant, sense=gurobi.GRB.MAXIMIZE)
    return columns


def _outcome(codes: Any, solver: Any, columns: Any) -> Outcome:
    endings: dict[int, Ending] = {
        codes.OPTIMAL: "finished",
        codes.INFEASIBLE: "infeasible",
        codes.UNBOUNDED: "unbounded",
        codes.INF_OR_UNBD: "no optimum",
        codes.TIME_LIMIT: "stopped",
        codes.NODE_LIMIT: "stopped",
        codes.INTERRUPTED: "stopped",
        codes.USER_OBJ_LIMIT: "stopped",
    }
    ending = endings.get(solver.Status, "failed")
    point = np.array(columns.X) if solver.SolCount else None
    if solver.IsMIP:
        bound = _number(getattr(solver, "ObjBound", np.inf))
    else:
        bound = solver.ObjVal if ending == "finished" else np.inf
    return Outcome(ending, point, bound, f"Gurobi ended with status {solver.Status}")
