"""`find_adversarial` and `min_adversarial_radius`."""

import math

import numpy as np
import pytest
import torch

import ncet_dsl as nd
from tests.support.milp import enumerated_maximum, graph_of, network, random_layers

LAYERS, X = random_layers(3, (3, 4, 3, 3)), np.array([0.2, -0.1, 0.4])
GRAPH = network(LAYERS)
LABEL = int(GRAPH.run(X)["y"].argmax())
RIVALS = [k for k in range(3) if k != LABEL]


def best_lead(radius, rivals=RIVALS):
    leads = np.eye(3)[rivals] - np.eye(3)[LABEL]
    return max(enumerated_maximum(LAYERS, X - radius, X + radius, c) for c in leads)


def class_in_float32(x):
    value = torch.tensor(x, dtype=torch.float32)
    for depth, layer in enumerate(LAYERS):
        weight, bias = (torch.tensor(part, dtype=torch.float32) for part in layer)
        value = weight @ (value.relu() if depth else value) + bias
    return int(value.argmax())


def test_the_least_radius_against_enumeration_and_on_either_side_of_it():
    result = nd.min_adversarial_radius(GRAPH, X, 3.0)
    assert result.status == "optimal" and result.gap <= 1e-4 * result.value
    assert np.abs(result.inputs["x"] - X).max() == pytest.approx(result.value)
    assert best_lead(result.bound * (1 - 1e-6)) <= 1e-3 <= best_lead(result.value) + 1e-6
    assert class_in_float32(result.inputs["x"]) != LABEL

    found = nd.find_adversarial(GRAPH, X, 1.01 * result.value)
    assert found.status == "feasible" and found.value >= 1e-3
    assert np.abs(found.inputs["x"] - X).max() <= 1.01 * result.value + 1e-15
    assert class_in_float32(found.inputs["x"]) != LABEL
    none = nd.find_adversarial(GRAPH, X, 0.9 * result.value)
    assert (none.status, none.inputs) == ("infeasible", None)
    assert best_lead(0.9 * result.value) <= none.bound <= 1e-3


def diamond(x):
    """Class 1 wins where 2 |x0| + |x1| > 1, and class 2 where x2 > 2."""
    return nd.stack([1 + 0 * x[0], 2 * nd.abs(x[0]) + nd.abs(x[1]), x[2] - 1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"norm": "inf"}, 1.001 / 3),
        ({"norm": math.inf, "margin": 0.5}, 1.5 / 3),
        ({"norm": 1}, 1.001 / 2),
        ({"norm": 1, "solver": "scip"}, 1.001 / 2),
        ({"norm": 1, "clip": (-0.4, 0.4)}, 0.601),
        ({"norm": 1, "target": 2}, 2.001),
        ({"norm": "inf", "target": 2}, 2.001),
        ({"norm": 1, "label": 1}, 0.0),
        ({"norm": "inf", "label": 1}, 0.0),
    ],
)
def test_radii_in_closed_form(options, expected):
    result = nd.min_adversarial_radius(graph_of(diamond, (3,)), np.zeros(3), 3, **options)
    assert result.status == "optimal", result.reason
    assert result.value == pytest.approx(expected, rel=1e-4) and result.bound <= expected + 1e-6


@pytest.mark.parametrize("norm", ["inf", 1])
def test_no_adversary_within_reach_and_no_time(norm):
    graph = graph_of(diamond, (3,))
    assert nd.min_adversarial_radius(graph, np.zeros(3), 0.3, norm=norm).status == "infeasible"
    late = nd.min_adversarial_radius(graph, np.zeros(3), 3, norm=norm, time_limit=0)
    assert (late.status, late.value, late.bound) == ("unknown", None, 0)


def test_a_tie_is_not_adversarial():
    graph = graph_of(lambda x: nd.concat([0 * x, nd.clamp(x, max=0.0)]), (1,))
    assert nd.find_adversarial(graph, [-1.0], 5).status == "infeasible"


def test_a_smooth_classifier_has_a_radius_too():
    graph = graph_of(lambda x: nd.concat([0 * x + 0.5, nd.tanh(x)]), (1,))
    result = nd.min_adversarial_radius(graph, [0.0], 2)
    assert result.status == "optimal"
    assert result.value == pytest.approx(math.atanh(0.501), rel=1e-4)


def test_bad_arguments_are_named():
    with pytest.raises(nd.ArgumentError, match="not the label"):
        nd.find_adversarial(GRAPH, X, 1, target=LABEL)
    with pytest.raises(nd.ArgumentError, match="margin"):
        nd.find_adversarial(GRAPH, X, 1, margin=0)
    with pytest.raises(nd.ArgumentError, match="norm"):
        nd.min_adversarial_radius(GRAPH, X, 1, norm=2)
    with pytest.raises(nd.InvalidBoundsError, match="clip"):
        nd.min_adversarial_radius(GRAPH, X, 1, clip=(0, 1))
