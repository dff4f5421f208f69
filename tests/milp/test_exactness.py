"""The MILP is the graph of the network, and these checks notice when it is not."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.api import milp as api
from ncet_dsl.milp.cvxpy.encoding import bindings_of
from ncet_dsl.milp.encode import dominance, piecewise
from tests.support.milp import (
    enumerated_maximum,
    flat_outputs,
    graph_of,
    network,
    optimum,
    random_layers,
)
from tests.support.random_graphs import random_graph, sample

OPTIONS = [
    {},
    {"tightening": "ibp"},
    {"tightening": "lp", "relu_binary_mode": "full"},
    {"formulation": "partition", "partitions": 3},
    {"formulation": "ideal"},
]


def check_fixed_inputs(graph, box, reference, seed, **options):
    """With the input fixed, the lowest and the highest output both equal the forward pass."""
    encoding, rng = nd.form_milp(graph, box, **options), np.random.default_rng(seed)
    points = sample(box, rng, 2)
    for number, sense in enumerate((cp.Minimize, cp.Maximize)):
        point = {name: batch[number] for name, batch in points.items()}
        expected = np.concatenate([np.ravel(y) for y in reference(*point.values()).values()])
        fixed = [encoding.inputs[name] == value for name, value in point.items()]
        weights = rng.normal(size=len(expected))
        for sign in (1, -1):
            objective = sign * weights @ flat_outputs(encoding)
            assert np.isfinite(optimum(sense, objective, encoding.constraints + fixed))
            np.testing.assert_allclose(flat_outputs(encoding).value, expected, atol=2e-5)
        for name, value in graph.run_all(point).items():
            np.testing.assert_allclose(encoding.values[name].expression.value, value, atol=2e-5)


@cache
def enumerated(seed):
    return enumerated_maximum(random_layers(seed), -1, 1, np.array([1.0, -1.0]))


def check_optimum(seed, **options):
    encoding = nd.form_milp(network(random_layers(seed)), (-1, 1), **options)
    y = encoding.outputs[0]
    found = optimum(cp.Maximize, y[0] - y[1], encoding.constraints)
    assert found == pytest.approx(enumerated(seed), abs=1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_at_fixed_inputs(seed):
    check_fixed_inputs(*random_graph(seed), seed, **OPTIONS[seed % len(OPTIONS)])


@pytest.mark.parametrize("seed", range(60, 100))
def test_forward_passes_are_feasible_and_within_bounds(seed):
    graph, box, _ = random_graph(seed, steps=8)
    encoding = nd.form_milp(graph, box, **OPTIONS[seed % len(OPTIONS)])
    points = sample(box, np.random.default_rng(seed), 200)
    for name, values in graph.run_all(points).items():
        lower, upper = encoding.values[name].bounds
        assert np.all((lower - 1e-12 <= values) & (values <= upper + 1e-12))
    for point in np.hstack([batch.reshape(200, -1) for batch in points.values()])[:5]:
        for variable, value in bindings_of(encoding)[0].assignment(point).items():
            variable.value = value
        assert max(np.max(c.violation()) for c in encoding.constraints) < 1e-9


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("seed", range(4))
def test_optimum_equals_enumeration(seed, options):
    check_optimum(seed, **options)


def test_coinciding_and_flat_knots():
    def curves(x):
        steep = nd.piecewise_linear(x, [-1, 0, 1e-4, 1], [0, 1, 3, 3], left_slope=1, right_slope=0)
        return nd.concat([steep, nd.clamp(x, 0.5, 0.5), nd.leaky_relu(x, 1.0), nd.relu6(9 * x)])

    graph = graph_of(curves, (6,))
    check_fixed_inputs(graph, {"x": nd.Bounds(np.full(6, -2), 2)}, graph.run, 0)


def failures(check):
    count = 0
    for seed in range(4):
        try:
            check(seed)
        except AssertionError:
            count += 1
    return count


def check_fixed_network(seed, function=None):
    graph = graph_of(function, (2, 4)) if function else network(random_layers(seed))
    box = {"x": nd.Bounds(-np.ones(graph.input_shapes["x"]), 1)}
    check_fixed_inputs(graph, box, graph.run, seed)


@pytest.mark.parametrize("check", [check_optimum, check_fixed_network])
def test_a_bound_that_is_too_tight_is_noticed(monkeypatch, check):
    honest = api.proven_bounds

    def shrunk(*arguments, **options):
        first, (lower, upper), *rest = honest(*arguments, **options)
        return [first, (0.7 * lower + 0.3 * upper, 0.3 * lower + 0.7 * upper), *rest]

    assert failures(check) == 0
    monkeypatch.setattr(api, "proven_bounds", shrunk)
    assert failures(check) >= 2


@pytest.mark.parametrize("check", [check_optimum, check_fixed_network])
def test_a_big_m_that_is_too_small_is_noticed(monkeypatch, check):
    monkeypatch.setattr(piecewise, "_outer_length", lambda length: 0.5 * length)
    assert failures(check) >= 2


def test_a_wrong_big_m_of_a_maximum_is_noticed(monkeypatch):
    def check(seed):
        check_fixed_network(seed, lambda x: nd.max_pool1d(x, 2))

    honest = dominance._lead
    assert failures(check) == 0
    monkeypatch.setattr(dominance, "_lead", lambda *a: 0.3 * honest(*a))
    assert failures(check) >= 2
