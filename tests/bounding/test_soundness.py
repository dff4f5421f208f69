"""Samples stay within every method's bounds, and no method is looser than a cheaper one."""

from itertools import pairwise

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding import intervals, tuning
from ncet_dsl.bounding.relaxations import maximum, piecewise
from tests.support.bounded_networks import METHODS, escapes, mlp, within
from tests.support.random_graphs import random_graph, sample


def sampled(seed, count=300):
    graph, box, _ = random_graph(seed, steps=8, max_size=18)
    points = sample(box, np.random.default_rng(seed), count)
    return graph, box, points, graph.run_all(points)


def flat(arrays, names):
    return np.hstack([arrays[name].reshape(len(arrays[name]), -1) for name in names])


@pytest.mark.parametrize("seed", range(25))
def test_every_value_is_enclosed_and_the_methods_are_ordered(seed):
    graph, box, _, values = sampled(seed)
    results = [nd.propagate_bounds(graph, box, method=method) for method in METHODS]
    for result in results:
        assert set(result) == {node.name for node in graph.nodes} | set(graph.output_names)
        assert escapes(result, values) == []
    for cheaper, dearer in pairwise(results):
        assert [name for name in cheaper if not within(dearer[name], cheaper[name])] == []


@pytest.mark.parametrize("seed", range(25, 50))
def test_rows_are_enclosed_by_numbers_and_by_linear_functions(seed):
    graph, box, points, values = sampled(seed)
    x, y = flat(points, graph.input_names), flat(values, graph.output_names)
    rows = np.vstack(
        [np.random.default_rng(seed).normal(size=(3, y.shape[1])), np.eye(1, len(y.T))]
    )
    results = [nd.output_bounds(graph, box, rows, method=method) for method in METHODS]
    assert escapes({"rows": results[-1]}, {"rows": y @ rows.T}) == []
    assert all(within(dearer, cheaper) for cheaper, dearer in pairwise(results))
    for method in ("crown", "alpha-crown"):
        linear = nd.linear_bounds(graph, box, rows, method)
        assert (x @ linear.lower_slopes.T + linear.lower_offset <= y @ rows.T + 1e-11).all()
        assert (x @ linear.upper_slopes.T + linear.upper_offset >= y @ rows.T - 1e-11).all()


@pytest.mark.parametrize("activation", [nd.tanh, nd.gelu, lambda x: x * nd.softmax(x, -1)])
def test_smooth_networks_are_enclosed_and_gain_from_each_method(activation):
    graph, box = mlp(1, 2, 4, 4, 2, activation=activation), {"x": nd.Bounds([-0.7] * 2, 0.7)}
    values = graph.run_all(sample(box, np.random.default_rng(0), 2000))
    results = [nd.propagate_bounds(graph, box, method) for method in METHODS]
    assert escapes(results[-1], values) == []
    assert all(within(dearer["y"], cheaper["y"]) for cheaper, dearer in pairwise(results))
    ibp, crown, tuned, _ = (result["y"].width.sum() for result in results)
    assert tuned < crown < ibp


def test_passes_that_stop_short_of_the_inputs_are_sound(monkeypatch):
    box = {"x": nd.Bounds([-0.3] * 3, 0.3)}
    full = nd.propagate_bounds(mlp(0, 3, *[8] * 7, 2), box, "alpha-crown")["y"]
    monkeypatch.setattr(tuning, "LEAST_REACH", 2)
    monkeypatch.setattr(tuning, "LAYER_PASSES", 0)
    graph = mlp(0, 3, *[8] * 7, 2)
    short = nd.propagate_bounds(graph, box, "alpha-crown")
    assert escapes(short, graph.run_all(sample(box, np.random.default_rng(0), 2000))) == []
    assert full.width.sum() < short["y"].width.sum()
    assert short["y"].width.sum() < nd.propagate_bounds(graph, box, "ibp")["y"].width.sum()


def _scaled_offset(backward):
    def wrong(self, weights, alpha):
        parts, offset = backward(self, weights, alpha)
        return parts, offset - 0.2 * np.abs(offset)

    return wrong


def _narrower(term):
    def wrong(*arguments):
        lower, upper = term(*arguments)
        return lower, upper - 0.1 * (upper - lower)

    return wrong


@pytest.mark.parametrize(
    ("owner", "name", "spoil"),
    [
        (piecewise.ReluRelaxation, "backward", _scaled_offset),
        (piecewise.PiecewiseRelaxation, "backward", _scaled_offset),
        (maximum.MaxRelaxation, "backward", _scaled_offset),
        (intervals, "_term", _narrower),
    ],
)
def test_the_samples_catch_a_bound_that_is_made_wrong(monkeypatch, owner, name, spoil):
    monkeypatch.setattr(owner, name, spoil(getattr(owner, name)))
    cases = map(sampled, range(25))
    assert any(escapes(nd.propagate_bounds(graph, box), values) for graph, box, _, values in cases)
