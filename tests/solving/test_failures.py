"""Time-outs, Ctrl-C, and solvers that fail or lie."""

import signal
from dataclasses import replace
from functools import partial
from threading import Event

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.embedded.master.compilation import Compiled
from ncet_dsl.lp.solvers import gurobi, highs, scip
from ncet_dsl.lp.solvers.settings import Outcome, Settings
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.bounders.folded_inputs import FoldedInputBounder
from tests.support.milp import enumerated_maximum, network, random_layers
from tests.support.solving import SOLVERS, assert_maximum, replace_highs, solved

LAYERS, C = random_layers(1), np.array([1.0, -0.5])
TRUE_MAXIMUM = enumerated_maximum(LAYERS, -1, 1, C)
BY_HIGHS = [partial(nd.maximize, method="milp"), partial(solved, solver="highs")]
HARD = random_layers(0, (20, 30, 30, 2))


def crash(task, real):
    raise RuntimeError("out of memory")


LIES = {
    "an exception": crash,
    "an error status": lambda task, real: Outcome("failed", bound=-1e3, detail="kSolveError"),
    "infeasible": lambda task, real: Outcome("infeasible", bound=-np.inf),
    "unbounded": lambda task, real: Outcome("unbounded"),
    "zeros": lambda task, real: Outcome("finished", 0 * task.lower, task.constant),
    "no point": lambda task, real: Outcome("finished", None, -1e3),
    "NaN": lambda task, real: replace(real(), bound=np.nan),
    "a low bound": lambda task, real: replace(real(), bound=real().bound - 0.1),
    "a low bound at the limit": lambda task, real: replace(real(), ending="failed", bound=-1e3),
}


@pytest.mark.parametrize("maximum", BY_HIGHS)
@pytest.mark.parametrize("lie", LIES)
def test_a_solver_that_fails_or_lies_never_gives_optimal(monkeypatch, maximum, lie):
    def answer(task, settings, real):
        return LIES[lie](task, real) if task.integer.any() else real()

    replace_highs(monkeypatch, answer)
    result = maximum(network(LAYERS), (-1, 1), C)
    assert result.status == "feasible" and result.reason
    assert result.value <= TRUE_MAXIMUM + 1e-9 <= result.bound
    assert result.value == pytest.approx(C @ network(LAYERS).run(result.inputs)["y"])


def test_branching_finishes_the_work_when_every_solve_fails(monkeypatch):
    replace_highs(monkeypatch, lambda task, settings, real: crash(task, real))
    assert_maximum(nd.maximize(network(LAYERS), (-1, 1), C), TRUE_MAXIMUM)


def test_the_solver_finishes_the_work_when_branching_fails(monkeypatch):
    monkeypatch.setattr(FoldedInputBounder, "bound", lambda *_: crash(None, None))
    assert_maximum(nd.maximize(network(LAYERS), (-1, 1), C), TRUE_MAXIMUM)


def hard_problem():
    enc = nd.form_milp(network(HARD), (-1, 1), tightening="crown")
    return cp.Problem(cp.Maximize(C @ enc.outputs[0]), [*enc.constraints, enc.outputs[0] >= 1]), enc


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_time_out_without_a_point_is_unknown(solver):
    problem, enc = hard_problem()
    result = nd.solve(problem, enc, time_limit=0, solver=solver)
    assert (result.status, result.value, result.inputs) == ("unknown", None, None)
    assert result.bound == np.inf and "time limit" in result.reason
    assert problem.value is None and all(v.value is None for v in problem.variables())


@pytest.mark.parametrize("adapter", [highs, scip, gurobi])
def test_each_solvers_own_time_out_gives_no_zeros_and_no_infeasible(monkeypatch, adapter):
    monkeypatch.setattr(Deadline, "seconds_left", 1e-9)
    outcome = adapter.run(Compiled(hard_problem()[0]).model, Settings(), Event())
    assert (outcome.ending, outcome.point, outcome.bound) == ("stopped", None, np.inf)


def test_a_time_out_with_a_point_keeps_the_point_and_the_bound(monkeypatch):
    def answer(task, settings, real):
        return Outcome("stopped", bound=real().bound + 1) if task.integer.any() else real()

    replace_highs(monkeypatch, answer)
    result = solved(network(LAYERS), (-1, 1), C, solver="highs")
    assert result.status == "feasible" and "time limit" in result.reason
    assert result.value <= TRUE_MAXIMUM + 1e-9 < result.bound < TRUE_MAXIMUM + 1.01


def test_maximize_without_time_gives_the_centre_and_no_bound():
    result = nd.maximize(network(LAYERS), (-1, 1), C, time_limit=0)
    assert (result.status, result.bound) == ("feasible", np.inf)
    assert result.value == pytest.approx(C @ network(LAYERS).run(np.zeros(3))["y"])


@pytest.mark.parametrize("solver", SOLVERS)
def test_ctrl_c_inside_a_solver_gives_the_best_so_far(monkeypatch, solver):
    adapter = {"highs": highs, "scip": scip, "gurobi": gurobi}[solver]
    run = adapter.run

    def pressed(task, settings, interrupt):
        if task.integer.any():
            settings = replace(settings, report=lambda *_: signal.raise_signal(signal.SIGINT))
        return run(task, settings, interrupt)

    monkeypatch.setattr(adapter, "run", pressed)
    result = solved(network(HARD), (-1, 1), C, solver=solver)
    assert result.status == "feasible" and "Ctrl-C" in result.reason
    assert result.value == pytest.approx(C @ network(HARD).run(result.inputs)["y"])
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_while_branching_loses_no_part_of_the_box(monkeypatch):
    monkeypatch.setattr(FoldedInputBounder, "bound", lambda *_: signal.raise_signal(signal.SIGINT))
    layers = random_layers(3, (2, 5, 3, 2))
    result = nd.maximize(network(layers), (-3, 3), C)
    assert result.status == "feasible" and "Ctrl-C" in result.reason
    assert enumerated_maximum(layers, -3, 3, C) <= result.bound < np.inf


def test_the_users_own_thread_counts_work_before_and_after():
    enc = nd.form_milp(network(LAYERS), (-1, 1))
    problem = cp.Problem(cp.Maximize(C @ enc.outputs[0]), enc.constraints)
    for threads in (2, 3):
        assert_maximum(nd.solve(problem, enc, solver="highs"), TRUE_MAXIMUM)
        assert problem.solve(solver=cp.HIGHS, threads=threads) == pytest.approx(TRUE_MAXIMUM, 1e-4)
    assert_maximum(nd.solve(problem, enc, solver="highs"), TRUE_MAXIMUM)
