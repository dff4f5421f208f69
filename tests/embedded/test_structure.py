"""Chains, integers and smooth networks, against grids and enumeration."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.lp.solvers.settings import Outcome
from ncet_dsl.numerics.deadline import Clock
from tests.support.milp import graph_of, network, random_layers
from tests.support.solving import replace_highs

pytestmark = pytest.mark.usefixtures("no_shortcut")

PLANT = network([(0.7 * w, b) for w, b in random_layers(3, (3, 6, 2))])
COSTS = {
    "l1": (lambda v: cp.sum(cp.abs(v)), lambda v: np.abs(v).sum(axis=-1)),
    "quadratic": (cp.sum_squares, lambda v: (v**2).sum(axis=-1)),
    "largest": (lambda v: cp.max(cp.abs(v)), lambda v: np.abs(v).max(axis=-1)),
    "norm": (cp.norm2, lambda v: np.linalg.norm(v, axis=-1)),
}


class Horizon:
    """Steer the plant for some steps. With `variables`, the states are the user's own."""

    def __init__(self, cost, steps=2, variables=False):
        self.measured, self.plan = cp.Parameter(2, value=[0.8, -0.5]), cp.Variable((steps, 1))
        state, states, self.encodings, links = self.measured, [], [], []
        limits = np.array([3, 3, 1])
        for control in self.plan:
            copy = nd.form_milp(PLANT, (-limits, limits), inputs=cp.hstack([state, control]))
            state = state + 0.3 * copy.outputs[0]
            if variables:
                links.append((own := cp.Variable(2)) == state)
                state = own
            self.encodings.append(copy)
            states.append(state)
        links += [c for copy in self.encodings for c in copy.constraints]
        self.size = COSTS[cost][1]
        self.problem = cp.Problem(cp.Minimize(COSTS[cost][0](cp.hstack(states))), links)

    def cost(self, plans):
        state, states = np.tile(self.measured.value, (len(plans), 1)), []
        for controls in plans.T:
            state = state + 0.3 * PLANT.run(np.column_stack([state, controls]))["y"]
            states.append(state)
        return self.size(np.hstack(states))


def grid(low, high, count=201):
    return np.array(list(product(np.linspace(low, high, count), repeat=2)))


@pytest.mark.parametrize(("cost", "variables"), list(zip(COSTS, [False, True] * 2, strict=True)))
def test_a_chain_is_solved_as_a_function_of_its_controls(cost, variables):
    horizon = Horizon(cost, variables=variables)
    result = nd.solve(horizon.problem, horizon.encodings, relative_gap=1e-3)
    assert result.status == "optimal"
    assert result.value == pytest.approx(horizon.cost(horizon.plan.value.T)[0], abs=1e-9)
    assert result.bound <= (least := horizon.cost(grid(-1, 1)).min())
    assert result.value <= least * (1 + 1e-3)


@pytest.mark.parametrize("variables", [False, True])
def test_the_users_plan_is_kept_when_there_is_no_time_for_more(variables):
    horizon = Horizon("l1", steps=5, variables=variables)
    for plan in np.random.default_rng(0).uniform(-1, 1, (2, 1, 5)):
        horizon.plan.value = plan.T  # the second time, every other variable holds a stale value
        result = nd.solve(horizon.problem, horizon.encodings, time_limit=0)
        assert (result.status, result.value) == ("feasible", pytest.approx(horizon.cost(plan)[0]))


def test_a_solve_after_a_change_of_parameter_starts_from_the_last_answer():
    horizon = Horizon("l1", steps=3)
    nd.solve(horizon.problem, horizon.encodings, relative_gap=0.1)
    plan, horizon.measured.value = horizon.plan.value.T, [0.7, -0.4]
    result = nd.solve(horizon.problem, horizon.encodings, time_limit=0)
    assert result.value == pytest.approx(horizon.cost(plan)[0])


def test_a_start_that_leaves_variables_open_is_completed(monkeypatch):
    top = np.array([0.31, -0.52])
    spike = graph_of(lambda x: nd.relu(1 - 1e4 * nd.sum(nd.abs(x - top))), (2,))
    x, whole = cp.Variable(2, value=top), cp.Variable(integer=True)
    enc = nd.form_milp(spike, (-1, 1), inputs=x)
    problem = cp.Problem(cp.Maximize(whole), [*enc.constraints, whole <= 5.5 * enc.outputs[0]])
    replace_highs(
        monkeypatch, lambda model, _, real: Outcome("failed") if model.integer.sum() > 1 else real()
    )
    assert nd.solve(problem, enc, solver="highs").value == 5


@pytest.mark.parametrize("seed", range(3))
def test_a_schedule_with_integers_against_enumeration(seed):
    # In each of three periods, three switches feed the network. Turning one on has a cost.
    graph, random = network(random_layers(seed, (3, 8, 1))), np.random.default_rng(seed)
    patterns, prices = np.array(list(product((0, 1), repeat=3))), random.normal(size=(3, 3))
    risk = graph.run(patterns)["y"][:, 0]
    cap, on = np.median(risk), cp.Variable((3, 3), boolean=True)
    enc = nd.form_milp(graph, (0, 1), inputs=on)
    cost = cp.sum(cp.multiply(prices, on)) + 0.3 * cp.sum(cp.pos(on[1:] - on[:-1]))
    result = nd.solve(cp.Problem(cp.Minimize(cost), [*enc.constraints, enc.outputs[0] <= cap]), enc)
    plans = np.array(list(product(patterns[risk <= cap], repeat=3)))
    costs = (plans * prices).sum((1, 2)) + 0.3 * np.diff(plans, axis=1).clip(0).sum((1, 2))
    assert (result.status, result.value) == ("optimal", pytest.approx(costs.min()))
    assert result.bound <= costs.min() + 1e-7
    np.testing.assert_allclose(result.inputs["x"], on.value, atol=1e-9)
    np.testing.assert_allclose(result.outputs["y"], graph.run(on.value)["y"], atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_periods_that_share_a_budget_against_a_grid(seed):
    graph, spent = network(random_layers(seed, (1, 8, 1))), cp.Variable((3, 1))
    enc = nd.form_milp(graph, (-1, 1), inputs=spent)
    cost = np.array([1, 2, -1]) @ enc.outputs[0][:, 0]
    result = nd.solve(cp.Problem(cp.Minimize(cost), [*enc.constraints, cp.sum(spent) == 0.5]), enc)
    plans = np.column_stack([grid(-1, 1), 0.5 - grid(-1, 1).sum(axis=1)])
    plans = plans[np.abs(plans[:, 2]) <= 1]
    least = (graph.run(plans.reshape(-1, 1))["y"].reshape(-1, 3) @ [1, 2, -1]).min()
    assert result.status == "optimal" and result.bound <= least + 1e-9
    assert least - 0.1 <= result.value <= least + 1e-4 * abs(least)


def test_a_smooth_network_is_solved_itself_and_not_its_relaxation():
    (w1, b1), (w2, b2) = random_layers(4, (3, 6, 2))
    graph = graph_of(lambda x: nd.linear(nd.tanh(nd.linear(x, w1, b1)), w2, b2), (3,))
    points = np.column_stack([grid(-1, 1), 0.5 - grid(-1, 1).sum(axis=1)])
    outputs = graph.run(points[np.abs(points[:, 2]) <= 1])["y"]
    x, cap = cp.Variable(3), np.quantile(outputs[:, 1], 0.3)
    enc = nd.form_relaxation(graph, (-1, 1), inputs=x, segments=1)
    limits = [*enc.constraints, cp.sum(x) == 0.5, enc.outputs[0][1] <= cap]
    result = nd.solve(cp.Problem(cp.Minimize(enc.outputs[0][0]), limits), enc, relative_gap=1e-3)
    true, least = graph.run(x.value)["y"], outputs[outputs[:, 1] <= cap, 0].min()
    assert result.status == "optimal" and not enc.exact
    assert true[0] == pytest.approx(result.value) and true[1] <= cap + 1e-6
    assert result.bound <= least and result.value <= least + 1e-3 * abs(least)


def test_a_relaxation_beside_integers_is_refined_until_the_gap_closes():
    count, shift = cp.Variable(1, integer=True), cp.Variable(1, bounds=[0, 0.3])
    graph = graph_of(lambda x: nd.sin(x) + 0.05 * x, (1,))
    enc = nd.form_relaxation(graph, (0, 10), inputs=count + shift, segments=1)
    result = nd.solve(cp.Problem(cp.Maximize(enc.outputs[0][0]), enc.constraints), enc)
    assert (result.status, result.value) == ("optimal", pytest.approx(np.sin(8) + 0.4, rel=1e-4))


def test_a_constraint_on_binaries_keeps_its_meaning_under_tighter_bounds():
    graph = graph_of(lambda x: nd.sum(nd.relu(x - np.array([0, 0.25, 0.5])).named("h")), (1,))
    x, limit = cp.Variable(1), cp.Parameter(value=0.4)
    enc = nd.form_milp(graph, (-1, 1), inputs=x)
    limits = [*enc.constraints, x <= limit, cp.sum(enc.binaries["h"].variable) <= 2]
    problem = cp.Problem(cp.Maximize(enc.outputs[0]), limits)
    for limit.value, expected in ((0.4, 0.55), (0.1, 0.1), (0.9, 0.75)):
        assert nd.solve(problem, enc).value == pytest.approx(expected, abs=1e-4)


def test_the_time_limit_is_kept(monkeypatch):
    horizon, ticks = Horizon("l1", steps=12), iter(range(10**9))
    monkeypatch.setattr(Clock, "now", lambda _: 0.01 * next(ticks))  # each look takes a while
    result = nd.solve(horizon.problem, horizon.encodings, time_limit=5, relative_gap=1e-9)
    assert (result.status, result.reason) == ("feasible", "the time limit was reached")
    assert result.seconds < 6
