"""Problems in which a solver's tolerance is larger than the gap, against exact arithmetic."""

import pickle
import signal
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.lp.branch_and_bound import LpBranchAndBound
from ncet_dsl.lp.solvers.settings import Outcome
from tests.support.milp import graph_of, network, random_layers
from tests.support.polygons import exact_maximum, linear_pieces, with_cone
from tests.support.solving import SOLVERS, assert_maximum, replace_highs, solved

ONE = np.ones(1)
STEP = graph_of(lambda x: nd.relu(x) - nd.relu(x - 1), (1,))


def peaked(seed):
    """A small maximum, however wide the box."""
    *hidden, (weight, bias) = random_layers(seed, (2, 4, 3, 1))
    return [*hidden, (-np.abs(weight), bias)]


def solve(encoding, objective, *constraints, **options):
    problem = cp.Problem(objective, [*encoding.constraints, *constraints])
    return nd.solve(problem, encoding, **options)


def stop_early(monkeypatch):
    """HiGHS calls its start optimal, as it does when a nearly whole binary ends a search."""

    def answer(task, settings, real):
        if not task.integer.any():
            return real()
        return Outcome("finished", settings.start, task.value(settings.start))

    replace_highs(monkeypatch, answer)


@pytest.mark.parametrize("reach", [1e3, 1e5, 1e6])
@pytest.mark.parametrize("seed", range(4))
def test_a_small_maximum_on_a_wide_box(seed, reach):
    layers = peaked(seed)
    expected = exact_maximum(linear_pieces(layers, -reach, reach), [0, 0, 1])
    assert_maximum(nd.maximize(network(layers), (-reach, reach), method="milp"), expected)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_peak_that_solvers_miss_on_a_wide_box(monkeypatch, solver):
    monkeypatch.setattr("ncet_dsl.api.milp.check_plain_solve", lambda binding: None)
    layers = with_cone(random_layers(5, (2, 5, 5, 1)), 30.0)
    expected = exact_maximum(linear_pieces(layers, -1e6, 1e6), [0, 0, 1])
    assert_maximum(solved(network(layers), (-1e6, 1e6), ONE, solver=solver), expected)


def test_a_false_optimum_on_a_wide_box_is_found_out(monkeypatch):
    def two_peaks(x):
        return nd.relu(1 - nd.abs(x)) + 1.5 * nd.relu(1 - nd.abs(x - 777))

    stop_early(monkeypatch)
    graph = graph_of(two_peaks, (1,))
    assert_maximum(solved(graph, (-1e6, 1e6), ONE, solver="highs"), 1.5)
    assert_maximum(nd.maximize(graph, (-1e6, 1e6), method="milp"), 1.5)


def test_a_false_infeasible_on_a_wide_box_is_found_out(monkeypatch):
    def answer(task, settings, real):
        return Outcome("infeasible", bound=-np.inf)

    replace_highs(monkeypatch, answer)
    enc = nd.form_milp(STEP, (-1e7, 1e7))
    x, y = enc.inputs["x"], enc.outputs[0]
    assert_maximum(solve(enc, cp.Maximize(-x[0]), y >= 0.5), -0.5)
    assert solve(enc, cp.Maximize(-x[0]), y >= 0.5, x <= 0.25).status == "infeasible"


def test_a_bound_that_cannot_be_proven_again_in_time_is_not_optimal(monkeypatch):
    monkeypatch.setattr(LpBranchAndBound, "advance", lambda *_: None)
    result = solved(STEP, (-1e7, 1e7), ONE, solver="highs")
    assert (result.status, result.value) == ("feasible", 1.0)
    assert 1.1 < result.bound < 1e3 and "big-Ms" in result.reason


@pytest.mark.parametrize("solver", ["scip", "gurobi"])
def test_curved_objectives_on_a_wide_box(solver):
    enc = nd.form_milp(STEP, (-1e6, 1e6))
    x, y = enc.inputs["x"][0], enc.outputs[0][0]
    squares = -cp.square(x + 0.2) - 10 * cp.square(y - 1)
    assert_maximum(solve(enc, cp.Maximize(squares), solver=solver), -14.4 / 11)
    distance = cp.norm(cp.hstack([x - 1, y]))
    assert_maximum(solve(enc, cp.Maximize(-distance), solver=solver), -(0.5**0.5))


def test_the_users_integers_on_a_wide_box():
    count = cp.Variable(1, integer=True)
    enc = nd.form_milp(STEP, (-1e7, 1e7), inputs=0.3 * count)
    assert_maximum(solve(enc, cp.Maximize(-count[0]), enc.outputs[0] >= 0.7), -3)
    assert count.value == [3]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize("gain", [1e6, 1e12])
def test_the_users_constraints_on_tiny_values(gain, embedded, solver):
    def encoded(function, reach):
        inputs = cp.Variable(1) if embedded else None
        enc = nd.form_milp(graph_of(function, (1,)), (-reach, reach), inputs=inputs)
        return enc, enc.inputs["x"][0], enc.outputs[0][0]

    enc, x, y = encoded(lambda x: gain * nd.relu(x), 5 / gain)
    assert_maximum(solve(enc, cp.Maximize(y), x <= 4.5 / gain, solver=solver), 4.5)
    assert x.value * gain == pytest.approx(4.5)
    assert solve(enc, cp.Maximize(y), x <= 4 / gain, y >= 4.5, solver=solver).status == "infeasible"
    enc, x, y = encoded(lambda x: nd.relu(x) / gain, 5)
    assert_maximum(solve(enc, cp.Maximize(-x), y >= 0.5 / gain, solver=solver), -0.5)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_faint_weight_on_a_wide_input(solver):
    def faint(x):
        return nd.linear(nd.concat([x[:1], nd.relu(x[1:])]), [[1e-8, 1], [1, 0]])

    box, first = ([-1e6, -1], [1e6, 1]), np.array([1.0, 0.0])
    assert_maximum(solved(graph_of(faint, (2,)), box, first, solver=solver), 1.01)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_faint_cost_on_a_free_variable_is_unbounded(solver):
    enc = nd.form_milp(STEP, (-3, 3))
    objective = cp.Maximize(enc.outputs[0][0] + 1e-9 * cp.Variable())
    assert solve(enc, objective, solver=solver).status == "unbounded"


def test_a_network_that_is_not_listed_is_replayed_too():
    first = nd.form_milp(graph_of(nd.abs, (1,)), (-1, 1))
    step = nd.form_milp(STEP, (-1e7, 1e7))
    cost = first.outputs[0][0] + cp.abs(step.inputs["x"][0] + 3)
    problem = cp.Problem(cp.Maximize(-cost), [*first.constraints, *step.constraints])
    problem = cp.Problem(problem.objective, [*problem.constraints, step.outputs[0] >= 1])
    result = nd.solve(problem, first)
    assert_maximum(result, -4)
    assert list(result.inputs) == ["x"]


def test_a_problem_with_a_network_can_be_pickled():
    enc = nd.form_milp(STEP, (-3, 3))
    problem = pickle.loads(pickle.dumps(cp.Problem(cp.Maximize(enc.outputs[0]), enc.constraints)))
    assert problem.solve(solver=cp.HIGHS) == pytest.approx(1)


def test_unbounded_needs_a_ray(monkeypatch):
    enc = nd.form_milp(STEP, (-3, 3))

    def answer(model, settings, real):
        is_the_search_for_a_ray = not (model.lower.any() or model.upper.any())
        return real() if is_the_search_for_a_ray else replace(real(), ending="no optimum")

    replace_highs(monkeypatch, answer)
    assert solve(enc, cp.Maximize(enc.outputs[0][0]), solver="highs").value == pytest.approx(1)


def test_ctrl_c_before_the_solver_starts_gives_unknown(monkeypatch):
    monkeypatch.setattr(
        cp.Problem, "get_problem_data", lambda *_: signal.raise_signal(signal.SIGINT)
    )
    enc = nd.form_milp(STEP, (-3, 3))
    result = solve(enc, cp.Minimize(enc.outputs[0][0]))
    assert (result.status, result.bound) == ("unknown", -np.inf) and "Ctrl-C" in result.reason


def test_infeasibility_that_only_presolve_finds_is_not_reported(monkeypatch):
    replace_highs(
        monkeypatch,
        lambda task, settings, real: Outcome("infeasible") if settings.presolve else real(),
    )
    encoding = nd.form_milp(STEP, (0.2, 0.8))
    result = solve(encoding, cp.Maximize(encoding.outputs[0][0]), encoding.inputs["x"] <= 0.5)
    assert (result.status, result.value) == ("optimal", pytest.approx(0.5))
