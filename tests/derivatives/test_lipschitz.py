"""`lipschitz_bound`, against matrix norms and sampled Jacobians."""

import itertools
from math import inf

import numpy as np
import pytest
import torch

import ncet_dsl as nd

MATRIX = np.array([[1.0, -2.0], [0.5, 1.0], [-1.5, 0.25]])


def graph_of(function, size=2):
    b = nd.Builder()
    return b.build(y=function(b.input("x", (size,))))


def operator_norm(matrices, norm, output_norm):
    """The largest over some matrices of two columns, by a fine sweep of directions."""
    angles = np.linspace(0, np.pi, 181)
    directions = np.stack([np.cos(angles), np.sin(angles)])
    lengths = np.linalg.norm(matrices @ directions, output_norm, axis=-2)
    return (lengths / np.linalg.norm(directions, norm, axis=0)).max()


@pytest.mark.parametrize(("norm", "output_norm"), list(itertools.product([1, 2, inf], repeat=2)))
def test_a_linear_map_has_its_operator_norm(norm, output_norm):
    graph, exact = graph_of(lambda x: MATRIX @ x), operator_norm(MATRIX, norm, output_norm)
    found = nd.lipschitz_bound(graph, (-1, 1), norm, output_norm=output_norm, relative_gap=0.01)
    assert exact <= found <= 1.02 * exact


@pytest.mark.parametrize(
    ("activation", "outputs", "norm"), [(nd.relu, 1, 2), (nd.relu, 2, inf), (nd.tanh, 2, 1)]
)
def test_the_search_closes_in_on_the_steepest_point(activation, outputs, norm):
    graph = graph_of(nd.layers.MLP([2, 3, 3, outputs], activation))
    axis, module = (
        torch.linspace(-2, 2, 201 if activation is nd.relu else 41, dtype=torch.float64),
        graph.to_torch(),
    )
    points = torch.cartesian_prod(axis, axis).requires_grad_()
    rows = [torch.autograd.grad(y, points, retain_graph=True)[0] for y in module(points).sum(0)]
    sampled = operator_norm(np.unique(torch.stack(rows, 1).numpy(), axis=0), norm, norm)
    at_once = nd.lipschitz_bound(graph, (-2, 2), norm, time_limit=0)
    found = nd.lipschitz_bound(graph, (-2, 2), norm, time_limit=120, relative_gap=0.02)
    assert sampled <= found <= 1.04 * sampled < at_once < inf


def test_the_bound_is_never_above_the_product_of_the_layers_norms():
    graph = graph_of(nd.layers.MLP([30, 40, 40, 5]), 30)
    weights = [value for value in graph.parameters.values() if value.ndim == 2]
    product = np.prod([np.linalg.norm(weight, 2) for weight in weights])
    assert nd.lipschitz_bound(graph, (-1, 1), time_limit=1) <= product * (1 + 1e-9)


def test_slopes_that_cancel_at_a_kink_hide_nothing():
    graph = graph_of(lambda x: nd.relu(x) - nd.relu(-x), 1)
    assert 1 <= nd.lipschitz_bound(graph, (-1, 1), time_limit=0.3) <= 2.001


def test_a_jump_within_the_box_has_no_constant():
    graph = graph_of(lambda x: nd.floor(x) + 3 * x, 1)
    assert nd.lipschitz_bound(graph, (0.5, 1)) == inf
    assert nd.lipschitz_bound(graph, (0, 0.5)) == pytest.approx(3)


def test_inputs_and_outputs_are_joined():
    b = nd.Builder()
    x, u = b.input("x", (1, 2)), b.input("u", ())
    graph = b.build(first=nd.sum(x) * u, second=2 * u)
    box = {"x": (0, 1), "u": nd.Ball(0.0, 3.0)}
    assert nd.lipschitz_bound(graph, box, inf) == pytest.approx(8, rel=2e-3)


def test_an_unknown_norm_is_refused():
    with pytest.raises(nd.ArgumentError, match=r"1, 2 or math\.inf, not 3"):
        nd.lipschitz_bound(graph_of(nd.relu), (0, 1), 3)
