"""Each method's verdicts, just either side of maxima that are known independently."""

from itertools import product

import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import graph_of
from tests.support.verification import (
    METHODS,
    STAGES,
    below,
    force,
    highest,
    known_maxima,
    network,
    random_layers,
)


@pytest.fixture(params=[*METHODS, None])
def method(request, monkeypatch):
    if request.param:
        force(monkeypatch, request.param)
    return request.param


def check_both_sides(graph, value, maximum, ensure=None, *, gap=1e-3, box=(-1, 1), stage=None):
    """`ensure(limit)` says that `value(x, y)` stays below the limit."""
    ensure = ensure or (lambda limit: nd.symbols(graph)["y"][0] < limit)
    holds = nd.verify(graph, nd.Property(box, ensure(maximum + gap)), time_limit=30)
    assert (holds.status, holds.counterexample) == ("holds", None), holds
    assert 0 <= holds.margin <= gap * 1.001
    violated = nd.verify(graph, nd.Property(box, ensure(maximum - gap)), time_limit=30)
    assert violated.status == "violated", violated
    x = violated.counterexample["x"]
    assert np.all((box[0] <= x) & (x <= box[1]))
    reached = value(x, graph.run(x)["y"])
    assert reached >= maximum - gap
    assert violated.margin == pytest.approx(maximum - gap - reached, abs=gap * 1e-4)
    if stage:
        assert holds.stage == violated.stage == stage


def first_output(x, y):
    return y[0]


@pytest.mark.parametrize("seed", range(6))
def test_one_comparison(method, seed):
    graph = network(random_layers(seed))
    check_both_sides(graph, first_output, known_maxima(seed)[0], stage=STAGES.get(method))


@pytest.mark.parametrize("seed", range(4))
def test_either_of_two_comparisons(method, seed):
    graph = network(random_layers(seed))
    y = nd.symbols(graph)["y"]
    maximum = known_maxima(seed)[2]
    check_both_sides(graph, lambda _, y: y.min(), maximum, lambda t: (y[0] < t) | (y[1] < t))


@pytest.mark.parametrize("seed", range(4))
def test_both_of_two_comparisons(method, seed):
    graph = network(random_layers(seed))
    y, maxima = nd.symbols(graph)["y"], np.array(known_maxima(seed)[:2])
    # The first case is left just short, so only the second can be violated.
    limits = maxima + np.array([2e-3, 0])
    check_both_sides(graph, lambda _, y: (y - limits).max(), 0.0, lambda t: y < limits + t)


@pytest.mark.parametrize("seed", range(3))
def test_a_comparison_of_an_output_with_an_input(method, seed):
    graph = network(random_layers(seed))
    x, y = nd.symbols(graph)["x"], nd.symbols(graph)["y"]
    maximum = known_maxima(seed)[3]
    check_both_sides(graph, lambda x, y: y[0] - x[0], maximum, lambda t: y[0] - x[0] < t)


@pytest.mark.parametrize("scale", [1e9, 1e-9])
@pytest.mark.parametrize("seed", range(2))
def test_badly_scaled_units(method, seed, scale):
    (first, bias), (second, next_bias), last = random_layers(seed)
    scales = np.array([scale, 1, 1 / scale, scale])
    graph = network([(first * scales[:, None], bias * scales), (second / scales, next_bias), last])
    check_both_sides(graph, first_output, known_maxima(seed)[0])


@pytest.mark.parametrize("scale", [1e8, 1e-8])
def test_badly_scaled_inputs_and_outputs(method, scale):
    (first, bias), middle, last = random_layers(1)
    graph = network([(first * scale, bias), middle, (last[0] * scale, last[1] * scale)])
    box = (-1 / scale, 1 / scale)
    check_both_sides(graph, first_output, known_maxima(1)[0] * scale, gap=1e-3 * scale, box=box)


@pytest.mark.parametrize("name", METHODS[:2])
@pytest.mark.parametrize("seed", range(3))
def test_branching_resolves_gaps_far_below_a_solver_tolerance(monkeypatch, name, seed):
    force(monkeypatch, name)
    graph = network(random_layers(seed))
    check_both_sides(graph, first_output, known_maxima(seed)[0], gap=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_max_pools(method, seed):
    (inner, bias), _ = random_layers(seed, (3, 6, 1))
    outer = np.array([[-1.0, 0.7]])
    graph = graph_of(
        lambda x: nd.linear(
            nd.flatten(nd.max_pool1d(nd.reshape(nd.linear(x, inner, bias), (1, 6)), 3)), outer
        ),
        (3,),
    )
    z = np.column_stack([inner, bias])
    maximum = max(
        highest(outer @ z[[a, b]], np.vstack([z[a] - z[:3], z[b] - z[3:]]))
        for a, b in product(range(3), range(3, 6))
    )
    check_both_sides(graph, first_output, maximum)


@pytest.mark.parametrize(
    "activation", [abs, lambda z: nd.leaky_relu(z, -0.3), lambda z: nd.clamp(z, -0.4, 0.6)]
)
def test_other_piecewise_curves(method, activation):
    (inner, bias), _ = layers = random_layers(7, (1, 6, 1))
    graph = network(layers, activation)
    kinks = ((np.array([[-0.4], [0], [0.6]]) - bias) / inner[:, 0]).ravel()
    points = np.clip([-1, 1, *kinks], -1, 1)
    check_both_sides(graph, first_output, max(graph.run([x])["y"][0] for x in points))


@pytest.mark.parametrize("activation", [nd.tanh, nd.sigmoid, nd.gelu, lambda z: z * nd.relu(z)])
def test_smooth_networks(activation):
    graph = network(random_layers(3, (2, 5, 4, 1)), activation)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 301)] * 2), axis=-1).reshape(-1, 2)
    check_both_sides(graph, first_output, graph.run(grid)["y"].max(), gap=5e-3)


@pytest.mark.parametrize("inputs", [2, 8])
def test_a_narrow_spike_on_a_plain(method, inputs):
    peak = np.random.default_rng(0).uniform(-0.9, 0.9, inputs)
    graph = graph_of(
        lambda x: nd.relu(1 - 1e4 * nd.linear(abs(x - peak), np.ones((1, inputs)))), (inputs,)
    )
    verdict = nd.verify(graph, below(graph, 0.5), time_limit=30)
    assert verdict.status == "violated", verdict
    assert np.abs(verdict.counterexample["x"] - peak).sum() <= 0.5e-4


def test_inputs_that_are_fixed():
    graph = network(random_layers(0))
    x = np.array([0.3, -0.2, 0.9])
    check_both_sides(graph, first_output, graph.run(x)["y"][0], box=(x, x))


def test_one_violated_box_among_many():
    graph = graph_of(lambda x: abs(abs(x) - 0.5) - abs(x), (1,))
    x, y = nd.symbols(graph)["x"][0], nd.symbols(graph)["y"][0]
    given = (x >= 0.3) & (x <= 0.31)
    for start in np.linspace(0.4, 3, 30):
        given |= (x >= start) & (x <= start + 0.3)
    assert nd.verify(graph, nd.Property(given, y < -0.09)).status == "holds"
    verdict = nd.verify(graph, nd.Property(given, y < -0.11))
    assert 0.3 <= verdict.counterexample["x"][0] <= 0.305
