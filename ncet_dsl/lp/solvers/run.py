"""The one way to run a solver: numbers conditioned before, and the answer checked after."""

from dataclasses import replace
from importlib import import_module

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ArgumentError, MissingExtraError
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.interrupts import deferred_interrupt
from ncet_dsl.lp.solvers.settings import Outcome, Settings
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.lp.work import least_cost

_ACCEPTED_VIOLATION = 10 * FEASIBILITY
_LARGEST_COST = 2.0**30
_SAFE_RANGE, _SAFE_COST, _MOST_LIFT = 2.0**6, 2.0**-13, 2.0**17


def run_solver(model: SparseModel, settings: Settings) -> Outcome:
    """Solve a model. A point is given only if it is feasible, and a bound only if none beats it."""
    start = settings.start if is_feasible(model, settings.start) else None
    if (model.lower > model.upper).any() or (model.rows.lower > model.rows.upper).any():
        return Outcome("infeasible", bound=-np.inf)
    setup = least_cost(model, settings.deadline)
    if not (settings.deadline.seconds_left and settings.deadline.affords(setup)):
        return Outcome("stopped", start)
    settings.deadline.charge(setup)
    return _checked(model, start, _run_scaled(model, replace(settings, start=start)))


def run_confirmed(model: SparseModel, settings: Settings) -> Outcome:
    """`run_solver` for a model whose infeasibility would be the answer.

    Presolve can lose a feasible set that is about as thin as its tolerance, so that finding must
    be repeated without it.
    """
    outcome = run_solver(model, settings)
    if outcome.ending == "infeasible":
        return run_solver(model, replace(settings, presolve=False))
    return outcome


def is_feasible(model: SparseModel, point: Array | None) -> bool:
    """Whether there is a point, and it meets the model's constraints within the tolerances."""
    return point is not None and model.violation(point) <= _ACCEPTED_VIOLATION


def _objective_scale(model: SparseModel) -> float:
    """A power of two that lifts tiny costs clear of the solvers' absolute tolerances.

    A solver ignores a reduced cost below its tolerance, and so loses that times the column's range.
    """
    largest = np.abs(model.objective).max(initial=0.0)
    if model.curvature is not None:
        largest = max(largest, np.abs(model.curvature.data).max(initial=0.0))
    if largest < 1e-200:
        return 1.0
    ranges = model.upper - model.lower
    widest = ranges[np.isfinite(ranges)].max(initial=_SAFE_RANGE)
    endless = np.abs(model.objective[np.isinf(ranges) & (model.objective != 0)])
    faintest = max(endless.min(initial=largest) / largest, _SAFE_COST / _MOST_LIFT)
    least = min(max(widest / _SAFE_RANGE, _SAFE_COST / faintest), _MOST_LIFT)
    return float(2.0 ** np.ceil(np.log2(np.clip(largest, least, _LARGEST_COST) / largest)))


def _run_scaled(model: SparseModel, settings: Settings) -> Outcome:
    scale, report, goes_on = _objective_scale(model), settings.report, settings.goes_on
    scaled = replace(
        model,
        objective=model.objective * scale,
        constant=model.constant * scale,
        curvature=None if model.curvature is None else model.curvature * scale,
    )
    settings = replace(
        settings,
        target=settings.target * scale,
        absolute_gap=settings.absolute_gap * scale,
        report=(lambda value, bound: report(value / scale, bound / scale)) if report else None,
        goes_on=(lambda bound: goes_on(bound / scale)) if goes_on else None,
    )
    adapter = import_module(f"{__package__}.{settings.solver}")
    with deferred_interrupt() as interrupt:
        try:
            outcome: Outcome = adapter.run(scaled, settings, interrupt)
        except (ArgumentError, MissingExtraError):
            raise
        except Exception as error:  # pyscipopt raises plain Exceptions
            return Outcome("failed", detail=f"{settings.solver} failed: {error}")
    if interrupt.is_set() and outcome.ending != "failed":
        known = outcome.ending in ("finished", "stopped")
        outcome = replace(outcome, ending="interrupted", bound=outcome.bound if known else np.inf)
    return replace(outcome, bound=outcome.bound / scale)


def _checked(model: SparseModel, start: Array | None, outcome: Outcome) -> Outcome:
    points = [p for p in (outcome.point, start) if p is not None and is_feasible(model, p)]
    best = max(points, key=model.value, default=None)

    def failed(reason: str) -> Outcome:
        return Outcome("failed", best, detail=f"{outcome.detail}, but {reason}")

    if outcome.ending == "infeasible":
        if best is not None:
            return failed("a feasible point is known")
        return Outcome("infeasible", bound=-np.inf)
    if outcome.ending in ("failed", "unbounded", "no optimum"):
        return replace(outcome, point=best, bound=np.inf)
    if outcome.ending == "finished" and not is_feasible(model, outcome.point):
        return failed("its point is not feasible")
    if not outcome.bound > -np.inf:
        return replace(outcome, point=best, bound=np.inf)
    if best is not None:
        value = model.value(best)
        if value - outcome.bound > _ACCEPTED_VIOLATION * max(abs(value), 1.0):
            return failed("a known point lies beyond its bound")
    return replace(outcome, point=best)
