"""The bounds are as tight as each method's textbook form."""

import numpy as np
import pytest
from scipy.optimize import linprog

import ncet_dsl as nd
from tests.support.bounded_networks import METHODS, dense, mlp, random_layers


def textbook_crown(layers, lower, upper):
    """The bounds of each layer before its ReLU."""
    found = []
    for depth, (weight, bias) in enumerate(layers):
        rows, offset = np.vstack([-weight, weight]), np.concatenate([-bias, bias])
        for (w, b), (low, high) in zip(layers[:depth][::-1], found[::-1], strict=True):
            chord = np.maximum(high, 0) / (np.maximum(high, 0) - np.minimum(low, 0))
            offset = offset - np.maximum(rows, 0) @ (chord * np.minimum(low, 0))
            rows = rows * np.where(rows > 0, chord, high > -low)
            rows, offset = rows @ w, offset + rows @ b
        below, above = np.split(np.maximum(rows * lower, rows * upper).sum(axis=1) + offset, 2)
        found.append((-below, above))
    return found


@pytest.mark.parametrize("width", [12, 160])
def test_crown_matches_the_textbook_in_every_unit_of_every_layer(width):
    layers = random_layers(0, 4, width, width, width, 3)
    graph, expected = dense(layers), textbook_crown(layers, -0.02, 0.02)
    result = nd.propagate_bounds(graph, (-0.02, 0.02), "crown")
    names = [node.name for node in graph.nodes if node.operator.kind == "linear"]
    for name, (lower, upper) in zip(names, expected, strict=True):
        assert (result[name].lower >= lower - 1e-9).all()
        assert (result[name].upper <= upper + 1e-9).all()
    np.testing.assert_allclose(result["y"].width, upper - lower, rtol=0.05)


def test_ibp_is_interval_arithmetic():
    layers, lower, upper = random_layers(1, 3, 5, 5, 2), np.full(3, -1.0), np.full(3, 0.5)
    found = nd.propagate_bounds(dense(layers), (lower, upper), "ibp")["y"]
    for number, (weight, bias) in enumerate(layers):
        ends = np.maximum([lower, upper], 0 if number else -np.inf)[:, None] * weight
        lower, upper = ends.min(axis=0).sum(axis=1) + bias, ends.max(axis=0).sum(axis=1) + bias
    np.testing.assert_allclose([found.lower, found.upper], [lower, upper], atol=1e-12)


def test_lp_attains_the_triangle_relaxation_and_alpha_crown_comes_near():
    (w, b), (v, c) = random_layers(3, 3, 10, 1)
    b = b / 10
    layers = [(w, b), (v, c)]
    low, high = b - np.abs(w).sum(axis=1), b + np.abs(w).sum(axis=1)
    assert (low < 0).all()
    assert (high > 0).all()
    chord = high / (high - low)
    rows = np.block([[w, -np.eye(10)], [-chord[:, None] * w, np.eye(10)]])
    limits, box = np.concatenate([-b, chord * (b - low)]), [(-1, 1)] * 3 + [(0, None)] * 10
    best = c[0] - linprog(np.append(np.zeros(3), -v), rows, limits, bounds=box).fun
    _, crown, tuned, lp = (nd.output_bounds(dense(layers), (-1, 1), [1], m).upper for m in METHODS)
    assert lp == pytest.approx(best, abs=1e-7)
    assert nd.propagate_bounds(dense(layers), (-1, 1), "lp")["y"].upper == pytest.approx(best)
    assert tuned - best < 0.05 * (crown - best)


def test_alpha_crown_tunes_the_hidden_bounds_too():
    graph = mlp(0, 3, 12, 12, 12, 12, 1)
    widths = [
        nd.output_bounds(graph, (-1, 1), [1], "alpha-crown", intermediate=hidden).width
        for hidden in ("ibp", "crown", None)
    ]
    assert widths[0] > 1.01 * widths[1] > 1.02 * widths[2]


@pytest.mark.parametrize("method", METHODS)
def test_terms_cancel_in_a_row(method):
    graph = dense([(np.eye(2), np.zeros(2)), ([[1.0, 1.0], [1.0, 0.5]], np.zeros(2))])
    found = nd.output_bounds(graph, (-1, 1), [1, -1], method)
    np.testing.assert_allclose(list(found), [0, 0.5], atol=1e-12)


def test_a_domain_that_only_intervals_leave_is_no_error_for_crown():
    builder = nd.Builder()
    x = builder.input("x", (1,))
    graph = builder.build(y=nd.log(2 * x - x + 1.5))
    with pytest.raises(nd.InvalidBoundsError, match="log"):
        nd.propagate_bounds(graph, (-1, 1), "ibp")
    for method in METHODS[1:]:
        found = nd.propagate_bounds(graph, (-1, 1), method)["y"]
        np.testing.assert_allclose(np.exp(list(found)), [[0.5], [2.5]])
