"""Balls and polytopes of inputs."""

from itertools import pairwise

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.bounded_networks import METHODS, dense, escapes, mlp, random_layers, within

CENTRE = np.array([0.1, 0.9, 0.5, 0.3])
A, B = np.array([[1.0, 1, 1, 1], [-1, 2, 0, 0], [0, 0, -1, 1]]), np.array([1.5, 0.5, 0.1])
SETS = {
    "L1": (nd.Ball(CENTRE, 0.6, 1), lambda x: [cp.norm(x - CENTRE, 1) <= 0.6]),
    "L2": (nd.Ball(CENTRE, 0.6), lambda x: [cp.norm(x - CENTRE, 2) <= 0.6]),
    "Linf": (nd.Ball(CENTRE, 0.6, np.inf), lambda x: [cp.abs(x - CENTRE) <= 0.6]),
    "L1 in a box": (
        nd.Ball(CENTRE, 0.6, 1, within=(0, 1)),
        lambda x: [cp.norm(x - CENTRE, 1) <= 0.6, x >= 0, x <= 1],
    ),
    "L2 in a box": (
        nd.Ball(CENTRE, 0.6, 2, within=(0, 1)),
        lambda x: [cp.norm(x - CENTRE, 2) <= 0.6, x >= 0, x <= 1],
    ),
    "polytope": (nd.Polytope((0, 1), A, B), lambda x: [A @ x <= B, x >= 0, x <= 1]),
}


def extreme_points(name, directions):
    x, direction = cp.Variable(4), cp.Parameter(4)
    problem = cp.Problem(cp.Maximize(direction @ x), SETS[name][1](x))
    for direction.value in directions:
        problem.solve(solver=cp.CLARABEL)
        yield x.value


@pytest.mark.parametrize("name", SETS)
def test_a_linear_layer_is_bounded_exactly(name):
    ((weight, bias),) = layers = random_layers(0, 4, 5)
    points = np.array(list(extreme_points(name, [*-weight, *weight])))
    expected = (points.reshape(2, 5, 4) * weight).sum(axis=2) + bias
    for method in METHODS:
        found = nd.propagate_bounds(dense(layers), SETS[name][0], method)["y"]
        np.testing.assert_allclose(list(found), expected, atol=1e-5)
        found = nd.output_bounds(dense(layers), SETS[name][0], method=method)
        np.testing.assert_allclose(list(found), expected, atol=1e-5)


@pytest.mark.parametrize("name", SETS)
def test_a_network_is_enclosed_and_gains_from_the_smaller_set(name):
    graph, rng = mlp(2, 4, 6, 6, 2), np.random.default_rng(0)
    corners = np.array(list(extreme_points(name, rng.normal(size=(30, 4)))))
    values = graph.run_all(rng.dirichlet(np.full(30, 0.02), 1000) @ corners)
    results = [nd.propagate_bounds(graph, SETS[name][0], method) for method in METHODS]
    assert escapes(results[-1], values, 1e-6) == []
    assert all(within(dearer["y"], cheaper["y"]) for cheaper, dearer in pairwise(results))
    if name != "Linf":
        for method, result in zip(METHODS, results, strict=True):
            on_box = nd.propagate_bounds(graph, result["x"], method)
            assert result["y"].width.sum() < on_box["y"].width.sum()


def test_each_input_has_its_own_set_and_balls_come_in_batches():
    builder = nd.Builder()
    u, v = builder.input("u", (2,)), builder.input("v", (1,))
    graph = builder.build(y=nd.sum(u * [3.0, 4.0]) + v)
    sets = {"u": nd.Ball([0.0, 0.0], [1.0, 2.0, 0.0]), "v": (0.0, 1.0)}
    for given in (sets, list(sets.values())):
        found = nd.output_bounds(graph, given, [1.0], "lp")
        np.testing.assert_allclose(list(found), [[-5, -10, 0], [6, 11, 1]], atol=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_norm_of_extreme_slopes(scale):
    graph = dense([([[3 * scale, 4 * scale]], [0.0])])
    upper = nd.output_bounds(graph, nd.Ball([0.0, 0.0], 1.0), [1]).upper
    assert 5 * scale <= upper < 5.0001 * scale


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (nd.Ball(CENTRE, -1.0), "radius is negative"),
        (nd.Ball(CENTRE, np.nan), "radius"),
        (nd.Ball(CENTRE, np.ones(4)), "one radius"),
        (nd.Ball(CENTRE, 1.0, 3), "norm is 1, 2 or inf"),
        (nd.Ball(CENTRE[:3], 1.0), r"shape \(3,\)"),
        (nd.Ball(CENTRE * np.nan, 1.0), "NaN"),
        (nd.Ball("centre", 1.0), "real numbers"),
        (nd.Ball(CENTRE, 1.0, within=(0, 0.5)), "outside `within`"),
        (nd.Polytope((0, 1), A[:, :3], B), r"A of shape \(k, 4\)"),
        (nd.Polytope((0, 1), A, B * np.nan), "finite"),
        (nd.Polytope((0, 1), A, B - 5), "leave no point"),
    ],
)
def test_a_wrong_set_is_refused(given, message):
    with pytest.raises(nd.InvalidBoundsError, match=message):
        nd.propagate_bounds(mlp(0, 4, 3, 1), given)


def test_a_radius_that_changes_after_the_call_moves_no_hidden_bound():
    graph, radius = dense(random_layers(0, 4, 8, 8, 2)), np.array(0.6)
    wanted = dict(nd.propagate_bounds(graph, nd.Ball(CENTRE, 0.6)))
    bounds = nd.propagate_bounds(graph, nd.Ball(CENTRE, radius))
    radius *= 0.01
    for name, found in bounds.items():
        np.testing.assert_array_equal(list(found), list(wanted[name]))
