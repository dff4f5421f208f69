"""The solves that look for points. Nothing that they say counts as a bound."""

from dataclasses import replace

from ncet_dsl.arrays import Array
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.clarabel import solve_conic
from ncet_dsl.lp.solvers.run import run_solver
from ncet_dsl.lp.solvers.settings import Outcome, Settings


def quiet_run(model: SparseModel, settings: Settings) -> Outcome:
    """A solver's run without the user's log and options, which are meant for the whole problem."""
    outcome = run_solver(
        model, replace(settings, report=None, goes_on=None, verbose=False, options={})
    )
    if outcome.ending == "interrupted":
        raise KeyboardInterrupt
    return outcome


def solve_subproblem(model: SparseModel, settings: Settings) -> Array | None:
    """A good point. Without integers it is from HiGHS or Clarabel, which start fastest."""
    if model.integer.any():
        return quiet_run(model, settings).point
    if model.is_linear:
        return quiet_run(model, replace(settings, solver="highs")).point
    return solve_conic(model, settings.deadline).point
