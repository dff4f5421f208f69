"""Properties and input sets keep the values that they were made with."""

import numpy as np
import pytest
import torch

import ncet_dsl as nd
from tests.support.milp import graph_of

GRAPH = graph_of(nd.relu, (1,))
X, Y = nd.symbols(GRAPH).values()
SETS = {
    "pair": lambda end: (0, end),
    "list": lambda end: [(0, end)],
    "mapping": lambda end: {"x": (0, end)},
    "bounds": lambda end: nd.Bounds(0, end),
    "centre": lambda end: nd.Ball(end, 0.0),
    "radius": lambda end: nd.Ball(np.zeros(1), end.reshape(())),
    "within": lambda end: nd.Ball(np.zeros(1), 20.0, within=(0, end)),
    "polytope's box": lambda end: nd.Polytope((0, end), [[1.0]], [20.0]),
    "polytope's limit": lambda end: nd.Polytope((0, 20), [[1.0]], end),
    "condition": lambda end: (X >= 0) & (end >= X),
}


@pytest.mark.parametrize("array", [np.full, lambda shape, value: torch.full(shape, value)])
@pytest.mark.parametrize("name", SETS)
def test_a_property_keeps_its_set(name, array):
    end = array((1,), 10.0)
    given = SETS[name](end) if name != "condition" else SETS[name](np.asarray(end))
    claims = nd.Property(given, Y <= 2), nd.output_within(GRAPH, given, upper=2)
    end[0] = 1.0
    assert [nd.verify(GRAPH, claim).status for claim in claims] == ["violated"] * 2


def test_a_property_keeps_its_list_and_its_mapping():
    listed, named = [(0, 10)], {"x": (0, 10)}
    claims = nd.Property(listed, Y <= 2), nd.Property(named, Y <= 2)
    listed[0] = named["x"] = (0, 1)
    assert [nd.verify(GRAPH, claim).status for claim in claims] == ["violated"] * 2


def test_terms_keep_their_constants():
    factor, limit = np.ones((1, 1)), np.full(1, 2.0)
    conditions = [factor @ Y <= limit, Y * factor[0] + limit <= 4]
    factor[:], limit[:] = 0.0, 50.0
    assert {nd.verify(GRAPH, nd.Property((0, 10), c)).status for c in conditions} == {"violated"}


def test_ready_made_properties_keep_their_box_for_another_graph():
    falls_late, end = graph_of(lambda x: -nd.relu(x - 5), (1,)), np.full(1, 10.0)
    flat = graph_of(lambda x: 0 * x, (1,))
    claims = nd.monotonicity(GRAPH, (0, end), 0), nd.equivalence(GRAPH, flat, (0, end))
    end[0] = 1.0
    assert [nd.verify(falls_late, claim).status for claim in claims] == ["violated"] * 2


def test_robustness_keeps_its_sample_and_radius():
    x, radius = np.ones(1), np.full(1, 2.0)
    claim = nd.local_robustness(GRAPH, x, radius)
    x[0], radius[0] = 9.0, 0.0
    assert nd.verify(GRAPH, claim).status == "violated"
