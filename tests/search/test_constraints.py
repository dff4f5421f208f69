"""Constraints and input sets, against one convex solve for each linear piece of the network."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import linprog

import ncet_dsl as nd
from tests.support.milp import graph_of
from tests.support.solving import assert_maximum
from tests.support.verification import METHODS, force, linear_pieces, network, random_layers

CENTRE, PLANE = np.array([0.2, -0.1, 0.3]), np.array([0.3, 0.7, -1.1])


@cache
def pieces(seed):
    return linear_pieces(random_layers(seed))


def enumerated(seed, rows=lambda y: np.empty((0, 4))):
    """The maximum of `y[0]` on `[-1, 1]` where `rows(y) @ [x, 1] >= 0`."""
    best = -np.inf
    for y, sides in pieces(seed):
        table = np.vstack([sides, rows(y)])
        found = linprog(-y[0, :-1], -table[:, :-1], table[:, -1], bounds=(-1, 1))
        best = max(best, y[0, -1] - found.fun) if found.status == 0 else best
    return best


def on_ball(seed, norm, radius):
    x, best = cp.Variable(3), -np.inf
    for y, sides in pieces(seed):
        inside = [sides[:, :-1] @ x + sides[:, -1] >= 0, cp.norm(x - CENTRE, norm) <= radius]
        best = max(
            best, cp.Problem(cp.Maximize(y[0, :-1] @ x + y[0, -1]), inside).solve("CLARABEL")
        )
    return best


def second_output_limit(layers):
    """A limit on `y[1]` that cuts off the unconstrained maximum of `y[0]`, and its side."""
    graph = network(layers)
    outputs = graph.run(np.random.default_rng(0).uniform(-1, 1, (500, 3)))["y"]
    limit = np.median(outputs[:, 1])
    return limit, np.sign(limit - outputs[outputs[:, 0].argmax(), 1])


@pytest.fixture(params=[*METHODS, None])
def method(request, monkeypatch):
    if request.param:
        force(monkeypatch, request.param)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_constraint_on_an_output(method, seed):
    layers = random_layers(seed)
    graph, (limit, side) = network(layers), second_output_limit(layers)
    y = nd.symbols(graph)["y"]
    result = nd.maximize(graph, (-1, 1), [1, 0], subject_to=side * (y[1] - limit) >= 0)
    assert_maximum(result, enumerated(seed, lambda y: side * (y[1:] - [0, 0, 0, limit])))
    assert side * (result.outputs["y"][1] - limit) >= 0


@pytest.mark.parametrize("seed", range(2))
def test_an_equality_between_inputs(method, seed):
    layers, row = random_layers(seed), np.append(PLANE, -0.25)
    graph, maximum = network(layers), enumerated(seed, lambda _: np.array([row, -row]))
    x, y = nd.symbols(graph).values()
    result = nd.maximize(graph, (-1, 1), [1, 0], subject_to=x @ PLANE == 0.25)
    assert_maximum(result, maximum)
    assert result.inputs["x"] @ PLANE == pytest.approx(0.25, abs=1e-11)
    given = (x >= -1) & (x <= 1) & (x @ PLANE == 0.25)
    assert nd.verify(graph, nd.Property(given, y[0] <= maximum + 1e-3)).status == "holds"
    found = nd.verify(graph, nd.Property(given, y[0] <= maximum - 1e-3)).counterexample["x"]
    assert found @ PLANE == pytest.approx(0.25, abs=1e-11)
    assert graph.run(found)["y"][0] > maximum - 1e-3


def test_an_equality_on_an_output():
    layers = random_layers(1)
    graph, (limit, _) = network(layers), second_output_limit(layers)
    result = nd.maximize(graph, (-1, 1), [1, 0], subject_to=nd.symbols(graph)["y"][1] == limit)
    assert_maximum(result, enumerated(1, lambda y: [[1], [-1]] * (y[1:] - [0, 0, 0, limit])))
    assert result.outputs["y"][1] == pytest.approx(limit, abs=1e-10)


def test_alternatives_and_several_boxes(method):
    layers = random_layers(2)
    graph, rows = network(layers), [[1, 1, 0, -1.2], [0, -1, -1, -1.1], [-1, 0, 0, -0.9]]
    x = nd.symbols(graph)["x"]
    either = (x[0] + x[1] >= 1.2) | (x[1] + x[2] <= -1.1) | (x[0] <= -0.9)
    expected = max(enumerated(2, lambda _, row=row: [row]) for row in rows)
    assert_maximum(nd.maximize(graph, (-1, 1), [1, 0], subject_to=either), expected)


def test_constraints_that_nothing_meets(method):
    layers = random_layers(0)
    graph, top = network(layers), enumerated(0)
    beyond = nd.symbols(graph)["y"][0] >= top + 1e-2
    result = nd.minimize(graph, (-1, 1), [0, 1], subject_to=beyond)
    assert (result.status, result.value, result.bound) == ("infeasible", None, np.inf)
    barely = nd.symbols(graph)["y"][0] >= top - 1e-2
    assert nd.minimize(graph, (-1, 1), [0, 1], subject_to=barely).status == "optimal"


@pytest.mark.parametrize("norm", [1, 2])
def test_balls_by_every_kind_of_branching(monkeypatch, norm):
    layers = random_layers(4)
    graph, ball, maximum = network(layers), nd.Ball(CENTRE, 0.7, norm), on_ball(4, norm, 0.7)
    y = nd.symbols(graph)["y"]
    for name in [None, *METHODS]:
        with monkeypatch.context() as patch:
            if name:
                force(patch, name)
            result = nd.maximize(graph, ball, [1, 0])
            holds, violated = (
                nd.verify(graph, nd.Property(ball, y[0] <= maximum + room))
                for room in (1e-3, -1e-3)
            )
        assert result.status == "optimal" and result.value == pytest.approx(maximum, rel=2e-4), name
        assert result.bound >= maximum - 1e-7 and holds.status == "holds", name
        for point in (result.inputs["x"], violated.counterexample["x"]):
            assert np.linalg.norm(point - CENTRE, norm) <= 0.7


def test_a_ball_beside_a_box_in_many_dimensions():
    b, weights = nd.Builder(), np.linspace(-1, 2, 60)
    x, u = b.input("x", (60,)), b.input("u", (2,))
    graph = b.build(y=nd.relu(x @ weights) + nd.sum(abs(u)))
    result = nd.maximize(graph, {"x": nd.Ball(np.zeros(60), 0.5), "u": (-1, 2)})
    assert_maximum(result, 0.5 * np.linalg.norm(weights) + 4)


def test_the_box_of_a_simplex_is_derived():
    graph = graph_of(lambda x: nd.sum(nd.relu(x * np.array([1.0, 3.0, 2.0]) - 0.5)), (3,))
    x, y = nd.symbols(graph).values()
    for simplex in (x >= 0) & (x.sum() <= 1), nd.Polytope((0, np.inf), np.ones(3), 1):
        assert_maximum(nd.maximize(graph, simplex), 2.5)
        assert nd.verify(graph, nd.Property(simplex, y <= 2.501)).status == "holds"
        assert 2.5 <= nd.propagate_bounds(graph, simplex)["y"].upper <= 2.5 + 1e-6
        assert nd.output_range(graph, simplex)["y"].upper == pytest.approx(2.5, abs=1e-3)


def test_a_box_that_only_the_rows_together_imply():
    graph = graph_of(lambda x: nd.relu(x[0]), (2,))
    x = nd.symbols(graph)["x"]
    rows = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    assert_maximum(nd.maximize(graph, rows @ x <= 3), 3.0)
    with pytest.raises(nd.InvalidBoundsError, match="infinite"):
        nd.maximize(graph, rows[:3] @ x <= 3)


def test_a_smooth_network_under_a_smooth_constraint():
    b = nd.Builder()
    x = b.input("x", (2,))
    graph = b.build(f=x[0] * x[1], g=nd.sum(nd.square(x)))
    result = nd.maximize(graph, (-2, 3), {"f": 1}, subject_to=nd.symbols(graph)["g"] <= 2)
    assert_maximum(result, 1.0)
    assert result.outputs["g"] <= 2


def test_the_range_of_an_empty_set_is_refused():
    graph = graph_of(nd.relu, (1,))
    with pytest.raises(nd.InvalidBoundsError, match="no input meets"):
        nd.output_range(graph, (-1, 1), subject_to=nd.symbols(graph)["y"] >= 2)


@pytest.mark.parametrize("norm", [1, 2, np.inf])
def test_a_jump_just_outside_a_ball_is_not_reached(norm):
    graph, ball = graph_of(lambda x: nd.ceil(x) - nd.floor(x[::-1]), (2,)), nd.Ball([0, 0], 1, norm)
    assert nd.verify(graph, nd.output_within(graph, ball, upper=2.5)).status == "holds"


def test_a_ball_holds_its_ends_where_their_sums_round_inwards():
    lower, upper = nd.output_bounds(graph_of(nd.identity, (1,)), nd.Ball([1.0], 1e-20, np.inf))
    assert lower < 1 < upper


@pytest.mark.filterwarnings("ignore::ncet_dsl.FloatingPointWarning")
@pytest.mark.parametrize("seconds", [0.001, 0.01, 0.03])
def test_an_infeasible_case_that_overflows_does_not_hide_the_bound_of_its_box(seconds):
    graph = graph_of(lambda x: nd.concat([nd.exp(x), x]), (1,))
    x, y = nd.symbols(graph)["x"], nd.symbols(graph)["y"][1]
    boxes = ((x >= 0) & (x <= 1)) | ((x >= 2) & (x <= 800))
    allowed = (y <= 1.5) | (y >= 900) | ((y >= 500) & (y <= 501))
    options = {"subject_to": allowed, "time_limit": seconds, "repeatable": True}
    assert np.exp(501) <= nd.maximize(graph, boxes, [1, 0], **options).bound


@pytest.mark.parametrize("method", ["auto", "branching", "milp"])
def test_an_infeasible_box_with_higher_values_leaves_no_gap(method):
    graph = graph_of(lambda x: nd.concat([x, nd.abs(x)]), (1,))
    x, y = nd.symbols(graph)["x"], nd.symbols(graph)["y"]
    boxes = ((x >= -3) & (x <= -1)) | ((x >= 1) & (x <= 2))
    allowed = (y[1] >= 1.5) & (y[1] + 0.5 * y[0] <= 2.2)
    result = nd.maximize(graph, boxes, [1, 0], subject_to=allowed, method=method)
    assert (result.status, result.value) == ("optimal", pytest.approx(-1.5, abs=2e-4))


@pytest.mark.parametrize(
    ("optimize", "ramp"),
    [
        (nd.maximize, lambda x: 1e9 * nd.relu(x - 0.5)),
        (nd.minimize, lambda x: nd.relu(1e9 * x - 5e8)),
    ],
)
def test_vast_outputs_elsewhere_do_not_loosen_an_equality(optimize, ramp):
    graph = graph_of(lambda x: nd.concat([x, ramp(x) + 1e-4 * x]), (1,))
    on_level = nd.symbols(graph)["y"][1] == 1e-5
    result = optimize(graph, (-1, 1), [1, 0], subject_to=on_level, time_limit=0.1, repeatable=True)
    assert result.value == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("slope", "sign", "kink"), [(1e9, 1, 0.5), (1e12, -1, 0.3), (1e15, 1, 0.7)]
)
def test_rounding_beside_a_steep_kink_does_not_meet_an_equality(slope, sign, kink):
    graph = graph_of(
        lambda x: nd.concat([x, sign * (nd.relu(slope * x - slope * kink) + 1e-4 * x)]), (1,)
    )
    on_level = nd.symbols(graph)["y"][1] == sign * 1e-5
    result = nd.maximize(
        graph, (0, 1), [1, 0], subject_to=on_level, time_limit=0.03, repeatable=True
    )
    assert result.value == pytest.approx(0.1)


def test_vast_fixed_inputs_do_not_loosen_an_equality():
    graph = graph_of(lambda x: x[2:], (3,))
    x, box = nd.symbols(graph)["x"], ([1e9, 1e9, 0], [1e9, 1e9, 1])
    on_plane = x[0] - x[1] + 1e-4 * x[2] == 1e-5
    result = nd.maximize(graph, box, subject_to=on_plane, time_limit=0.03, repeatable=True)
    assert result.value == pytest.approx(0.1, abs=2e-3)


def test_a_level_within_a_jump_is_not_met():
    graph = graph_of(lambda x: nd.floor(1e15 * x), (1,))
    never = nd.symbols(graph)["y"] == 5e14 + 0.5
    result = nd.maximize(graph, (0, 1), subject_to=never, time_limit=0.02, repeatable=True)
    assert result.value is None


def test_an_impossible_constraint_is_split_on_though_the_objective_reads_another_input():
    b = nd.Builder()
    x = b.input("x", (2,))
    graph = b.build(goal=x[1], zero=nd.square(x[0]) - x[0] * x[0])
    never = nd.symbols(graph)["zero"] >= 0.1
    result = nd.maximize(graph, (-1, 1), {"goal": 1}, subject_to=never, repeatable=True)
    assert result.status == "infeasible"


def test_an_undefined_objective_names_the_step_and_its_line():
    result = nd.maximize(
        graph_of(lambda x: nd.log(x), (1,)), (-2, -1), time_limit=0.02, repeatable=True
    )
    assert result.status == "unknown"
    assert f"'log' (log) at {__file__}" in result.reason
