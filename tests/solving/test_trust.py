"""Numbers that mislead solvers, through every way to a maximum."""

from functools import partial

import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import enumerated_maximum, graph_of, network, random_layers
from tests.support.solving import METHODS, SOLVERS, assert_maximum, solved

WAYS = {method: partial(nd.maximize, method=method) for method in METHODS}
WAYS |= {f"solve-{solver}": partial(solved, solver=solver) for solver in (None, *SOLVERS)}
WITH_A_SOLVER = ["auto", "milp", "solve-None", "solve-highs"]
ONE = np.ones(1)


@pytest.fixture(params=WAYS)
def maximum(request):
    return WAYS[request.param]


@pytest.mark.parametrize("seed", range(2))
def test_scaling_a_layer_and_undoing_it_in_the_next_leaves_the_optimum(seed):
    layers = random_layers(seed, (3, 4, 3, 1))
    expected = enumerated_maximum(layers, -1, 1, ONE)
    for factor, at in ((1e9, 0), (1e-6, 0), (1e9, 1), (1e-6, 1)):
        scaled = list(layers)
        scaled[at] = layers[at][0] * factor, layers[at][1] * factor
        scaled[at + 1] = layers[at + 1][0] / factor, layers[at + 1][1]
        for way in WAYS.values():
            assert_maximum(way(network(scaled), (-1, 1), ONE), expected)


@pytest.mark.parametrize("lower", [0.0, -5e-6])
def test_a_tiny_box_under_a_large_weight(maximum, lower):
    assert_maximum(maximum(graph_of(lambda x: 1e6 * nd.relu(x), (1,)), (lower, 5e-6), ONE), 5)


def step(x):
    return nd.relu(x) - nd.relu(x - 1)


@pytest.mark.parametrize("maximum", WITH_A_SOLVER, indirect=True)
def test_a_unit_step_on_a_wide_box(maximum):
    assert_maximum(maximum(graph_of(step, (1,)), (-1e7, 1e7), ONE), 1)
    assert_maximum(maximum(graph_of(step, (1,)), (-1e7, 1e7), -ONE), 0)


def test_the_range_of_a_unit_step_on_a_wide_box():
    found = nd.output_range(graph_of(step, (1,)), (-1e7, 1e7))["y"]
    assert found.tight.all() and -1e-6 <= found.lower <= 0 and 1 <= found.upper <= 1 + 1e-4


@pytest.mark.parametrize("width", [1e9, 1e12, 1e17, 1e200])
@pytest.mark.parametrize("maximum", WITH_A_SOLVER, indirect=True)
def test_on_a_wider_box_the_step_is_right_or_refused(maximum, width):
    for c, expected in ((ONE, 1), (-ONE, 0)):
        try:
            result = maximum(graph_of(step, (1,)), (-width, width), c)
        except nd.ExactnessContractError:
            continue
        assert_maximum(result, expected)


def test_branching_alone_says_when_rounding_stops_it():
    result = nd.minimize(graph_of(step, (1,)), (-1e12, 1e12), method="branching")
    assert result.status == "feasible" and result.bound <= 0 <= result.value
    assert "time limit" not in result.reason


def test_a_box_that_is_one_point(maximum):
    graph, x, c = network(random_layers(0)), np.array([0.3, -0.7, 0.1]), np.array([1.0, -2.0])
    result = maximum(graph, (x, x), c)
    assert_maximum(result, c @ graph.run(x)["y"])
    np.testing.assert_array_equal(result.inputs["x"], x)


@pytest.mark.parametrize("constant", [-100.0, 100.0])
def test_a_network_with_no_unstable_unit(maximum, constant):
    graph = graph_of(lambda x: nd.relu(x + 5) * np.array([2.0, -1.0]) + constant, (2,))
    assert_maximum(maximum(graph, (-1, 1), np.ones(2)), 8 + 2 * constant)


@pytest.mark.parametrize("inputs", [1, 3, 50])
def test_a_narrow_spike_in_a_flat_network_is_found(maximum, inputs):
    direction = np.random.default_rng(inputs).uniform(0.5, 1, (1, inputs)) / inputs

    def spike(x):
        s = nd.linear(x, direction) - 0.3141
        return (nd.relu(s + 5e-6) - 2 * nd.relu(s) + nd.relu(s - 5e-6)) / 5e-6

    assert_maximum(maximum(graph_of(spike, (inputs,)), (-1, 1), ONE), 1)


def test_a_spike_that_needs_every_input_in_its_place_is_found(maximum):
    top = np.array([0.31, -0.52, 0.77])
    graph = graph_of(lambda x: nd.relu(1 - nd.sum(nd.abs(x - top)) / 5e-6)[None], (3,))
    assert_maximum(maximum(graph, (-1, 1), ONE), 1)


def test_the_point_is_in_the_box_and_the_value_is_its_replay(maximum):
    graph, c = network(random_layers(5, (4, 8, 8, 2))), np.array([1.0, -1.0])
    box = nd.Bounds(np.array([-0.1, 0.7, -1 / 3, 0.2]), np.array([0.3, 1.1, 1 / 3, 0.2]))
    result = maximum(graph, box, c)
    x = result.inputs["x"]
    assert (box.lower <= x).all() and (x <= box.upper).all()
    np.testing.assert_array_equal(result.outputs["y"], graph.run(x)["y"])
    assert result.value == pytest.approx(c @ graph.run(x)["y"], rel=1e-14)
