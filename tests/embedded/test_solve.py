"""`solve` on users' own problems."""

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import enumerated_maximum, graph_of, network, optimum, random_layers
from tests.support.solving import SOLVERS, assert_maximum, replace_highs, solved

C = np.array([1.0, -0.5])


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(2))
def test_side_constraints_and_a_constant_against_enumeration(seed, solver):
    layers, rows = random_layers(seed), (np.array([[1.0, 1, 1], [1, -2, 0]]), np.array([-0.5, 0]))
    graph = network(layers)
    enc = nd.form_milp(graph, (-1, 1))
    x, y = enc.inputs["x"], enc.outputs[0]
    problem = cp.Problem(cp.Maximize(C @ y + 7), [*enc.constraints, rows[0] @ x <= rows[1]])
    result = nd.solve(problem, enc, solver=solver)
    assert_maximum(result, enumerated_maximum(layers, -1, 1, C, rows) + 7)
    assert (problem.status, problem.value) == (cp.OPTIMAL, pytest.approx(result.value))
    np.testing.assert_allclose(x.value, result.inputs["x"], atol=1e-12)
    np.testing.assert_allclose(y.value, graph.run(x.value)["y"], atol=1e-12)
    assert all(variable.value is not None for variable in problem.variables())


@pytest.mark.parametrize("solver", [None, "highs"])
def test_a_minimisation_has_a_lower_bound_with_its_constant(solver):
    layers = random_layers(1)
    enc = nd.form_milp(network(layers), (-1, 1))
    problem = cp.Problem(cp.Minimize(C @ enc.outputs[0] - 3), enc.constraints)
    result, least = nd.solve(problem, enc, solver=solver), -enumerated_maximum(layers, -1, 1, -C)
    assert result.status == "optimal" and problem.value == pytest.approx(result.value)
    assert least - 3 - 1e-3 <= result.bound <= least - 3 + 1e-7 <= result.value + 2e-7


def test_several_encodings_that_feed_each_other():
    first, second = random_layers(0, (2, 4, 2)), random_layers(1, (2, 4, 1))
    joined = (second[0][0] @ first[1][0], second[0][0] @ first[1][1] + second[0][1])
    a = nd.form_milp(network(first), (-1, 1))
    b = nd.form_milp(network(second), a.output_bounds[0], inputs=a.outputs[0])
    problem = cp.Problem(cp.Maximize(b.outputs[0][0]), a.constraints + b.constraints)
    result = nd.solve(problem, [b, a])
    assert_maximum(result, enumerated_maximum([first[0], joined, second[1]], -1, 1, np.ones(1)))
    np.testing.assert_allclose(result.inputs["x[0]"], result.outputs["y[1]"], atol=1e-6)


@pytest.mark.parametrize("solver", [None, "gurobi"])
@pytest.mark.parametrize("cost", [cp.sum_squares, cp.norm2])
def test_quadratic_and_conic_objectives(solver, cost):
    # The nearest point to (0.2, 0.1) with |x0| + |x1| >= 1 is (0.55, 0.45).
    enc = nd.form_milp(graph_of(lambda x: nd.sum(nd.abs(x)), (2,)), (-2, 2))
    objective = cp.Minimize(cost(enc.inputs["x"] - np.array([0.2, 0.1])))
    problem = cp.Problem(objective, [*enc.constraints, enc.outputs[0] >= 1])
    result = nd.solve(problem, enc, solver=solver)
    assert result.status == "optimal", result.reason
    assert result.value == pytest.approx(cost(np.array([0.35, 0.35])).value, rel=1e-4)
    with pytest.raises(nd.ArgumentError, match="scip"):
        nd.solve(problem, enc, solver="highs")


def test_integers_of_the_users_own():
    graph, n = graph_of(lambda x: -nd.abs(x - 2.3), (1,)), cp.Variable(1, integer=True)
    enc = nd.form_milp(graph, (-5, 5), inputs=n)
    assert_maximum(nd.solve(cp.Problem(cp.Maximize(enc.outputs[0][0]), enc.constraints), enc), -0.3)
    assert n.value == pytest.approx(2)


def test_a_parameter_is_followed_and_one_outside_the_box_is_refused():
    layers, centre, step = random_layers(2), cp.Parameter(3), cp.Variable(3, bounds=[-0.2, 0.2])
    enc = nd.form_milp(network(layers), (-1, 1), inputs=centre + step)
    problem = cp.Problem(cp.Maximize(C @ enc.outputs[0]), enc.constraints)
    for centre.value in np.random.default_rng(0).uniform(-0.8, 0.8, (3, 3)):
        expected = enumerated_maximum(layers, centre.value - 0.2, centre.value + 0.2, C)
        assert_maximum(nd.solve(problem, enc), expected)
    centre.value = np.array([0, 0, 1.5])
    with pytest.raises(nd.InvalidBoundsError, match="outside the box"):
        nd.solve(problem, enc)
    assert step.value is None and problem.value is None


def test_the_solver_is_given_a_start_that_is_a_forward_pass(monkeypatch):
    starts = []

    def watch(task, settings, real):
        if task.integer.any():
            starts.append(task.violation(settings.start))
        return real()

    replace_highs(monkeypatch, watch)
    solved(network(random_layers(0, (3, 8, 8, 2))), (-1, 1), C, solver="highs")
    assert starts and max(starts) < 1e-7


@pytest.mark.parametrize("solver", SOLVERS)
def test_infeasible_after_a_solution_leaves_no_values(solver):
    layers, floor = random_layers(0), cp.Parameter(value=-100.0)
    enc = nd.form_milp(network(layers), (-1, 1))
    y = enc.outputs[0]
    problem = cp.Problem(cp.Minimize(y[0]), [*enc.constraints, C @ y >= floor])
    assert nd.solve(problem, enc, solver=solver).status == "optimal"
    floor.value = enumerated_maximum(layers, -1, 1, C) + 0.01
    result = nd.solve(problem, enc, solver=solver)
    assert (result.status, result.value, result.bound) == ("infeasible", None, np.inf)
    assert (problem.status, y.value, result.inputs) == (cp.INFEASIBLE, None, None)


@pytest.mark.parametrize("solver", SOLVERS)
def test_unbounded(solver):
    enc, free = nd.form_milp(network(random_layers(0)), (-1, 1)), cp.Variable()
    problem = cp.Problem(cp.Maximize(free), [*enc.constraints, free >= enc.outputs[0][0]])
    result = nd.solve(problem, enc, solver=solver)
    assert (result.status, result.bound, problem.status) == ("unbounded", np.inf, cp.UNBOUNDED)


def test_an_objective_on_a_hidden_layer_and_an_image_input():
    kernel = np.random.default_rng(0).normal(size=(2, 1, 2, 2))

    def model(x):
        return nd.max_pool2d(nd.relu(nd.conv2d(x, kernel)).named("hidden"), 2)

    enc = nd.form_milp(graph_of(model, (1, 3, 3)), (-1, 1))
    objective = cp.sum(enc.values["hidden"].expression) - cp.sum(enc.outputs[0])
    expected = optimum(cp.Maximize, objective, enc.constraints)
    assert_maximum(nd.solve(cp.Problem(cp.Maximize(objective), enc.constraints), enc), expected)


def test_progress_is_shown_in_the_problems_own_sense(capsys):
    enc = nd.form_milp(graph_of(lambda x: nd.abs(x) + 3, (1,)), (-1, 2))
    problem = cp.Problem(cp.Minimize(enc.outputs[0][0]), enc.constraints)
    nd.solve(problem, enc, solver="highs", progress=True)
    assert "best 3, bound 3" in capsys.readouterr().err


def test_bad_arguments_are_named():
    enc = nd.form_milp(network(random_layers(0)), (-1, 1))
    y = enc.outputs[0]
    problem = cp.Problem(cp.Maximize(y[0]), enc.constraints)
    for arguments, message in [
        ((problem,), "encodings too"),
        ((enc, problem), "cvxpy.Problem"),
        ((problem, enc.graph), "form_milp"),
        ((cp.Problem(cp.Maximize(y[0]), enc.constraints[1:]), enc), "lacks constraints"),
        ((cp.Problem(cp.Maximize(cp.abs(y[0])), enc.constraints), enc), "DCP"),
        ((cp.Problem(cp.Minimize(cp.exp(y[0])), enc.constraints), enc), "second-order"),
        ((cp.Problem(cp.Minimize(cp.Parameter() * y[0]), enc.constraints), enc), "value"),
    ]:
        with pytest.raises(nd.ArgumentError, match=message):
            nd.solve(*arguments)
