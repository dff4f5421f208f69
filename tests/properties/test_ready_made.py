import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import ncet_dsl as nd


def linear(weights, then=nd.identity):
    weights = np.array(weights, dtype=float)
    b = nd.Builder()
    x = b.input("x", weights.shape[1:])
    return b.build(y=then(nd.linear(x, b.param("w", weights.shape, value=weights))))


def status(graph, stated):
    return nd.verify(graph, stated, time_limit=20).status


def test_robustness_ends_at_the_known_radius():
    graph, x = linear([[1, 0], [0, 1], [-1, -1]]), [0.75, 0.25]
    assert status(graph, nd.local_robustness(graph, x, 0.24)) == "holds"
    found = nd.verify(graph, nd.local_robustness(graph, x, 0.26)).counterexample["x"]
    assert found[1] >= found[0] and abs(found - x).max() <= 0.26 + 1e-15
    assert status(graph, nd.local_robustness(graph, x, [0.0, 0.45])) == "holds"
    assert status(graph, nd.local_robustness(graph, x, 0.3, clip=(0.2, [1, 0.3]))) == "holds"


def test_a_tie_is_not_robust():
    graph = linear([[1, 0], [1, 0]])
    assert status(graph, nd.local_robustness(graph, [1, 1], 0)) == "violated"


@pytest.mark.parametrize("label", [1, np.int64(1), torch.tensor(1)])
def test_a_wrong_label_is_violated(label):
    graph = linear(np.eye(2))
    assert status(graph, nd.local_robustness(graph, [1, 0], 0.1, label)) == "violated"


def test_robustness_of_an_image_classifier_stays_small():
    b = nd.Builder()
    graph = b.build(y=b.input("x", (150_000,))[:1000])
    (region,) = nd.local_robustness(graph, np.zeros(150_000), 0.1, 3)._query(graph).regions
    assert len(region.conjunctions) == 999 and (region.upper == 0.1).all()


@pytest.mark.parametrize(
    ("lower", "upper", "expected"),
    [
        (-0.1, 3.1, "holds"),
        (None, [3.1, 1.1], "holds"),
        (None, [np.inf, 0.9], "violated"),
        (0.1, None, "violated"),
        (-np.inf, np.inf, "holds"),
    ],
)
def test_output_range(lower, upper, expected):
    graph = linear([[1, 2], [1, -1]], nd.relu)
    assert status(graph, nd.output_within(graph, (0, 1), lower, upper)) == expected


def test_output_range_of_a_scalar():
    graph = linear([[1, 2]], nd.sum)
    assert status(graph, nd.output_within(graph, (0, 1), -1, 3.5)) == "holds"
    assert status(graph, nd.output_within(graph, (0, 1), upper=2.5)) == "violated"


def test_monotonicity_knows_its_direction_and_element():
    graph = linear([[1, -2], [-1, -1]])
    assert status(graph, nd.monotonicity(graph, (0, 1), 0, output_index=0)) == "holds"
    assert status(graph, nd.monotonicity(graph, (0, 1), 1, increasing=False)) == "holds"
    assert status(graph, nd.monotonicity(graph, (0, 1), 0)) == "violated"


def test_a_monotonicity_counterexample_is_two_points():
    graph = linear([[1, 0.1]], abs)
    assert status(graph, nd.monotonicity(graph, (0.1, 1), 0)) == "holds"
    found = nd.verify(graph, nd.monotonicity(graph, (-1, 1), 0)).counterexample
    low, high = found["x"], np.array([found["raised"], found["x"][1]])
    assert low[0] <= high[0] <= 1 and graph.run(high)["y"] < graph.run(low)["y"] - 1e-4


def test_equivalence_keeps_equally_named_weights_apart():
    graph, other = linear([[1, 2]], nd.relu), linear([[1, 2.5]], nd.relu)
    assert status(graph, nd.equivalence(graph, other, (-1, 1), 0.6)) == "holds"
    x = nd.verify(graph, nd.equivalence(graph, other, (-1, 1), 0.4)).counterexample["x"]
    assert abs(graph.run(x)["y"] - other.run(x)["y"]) > 0.4


def test_a_derived_property_is_about_the_graph_that_is_verified():
    rising, falling = linear([[1]]), linear([[-1]])
    stated = pickle.loads(pickle.dumps(nd.monotonicity(rising, (0, 1), 0)))
    assert (status(rising, stated), status(falling, stated)) == ("holds", "violated")


def test_a_pruned_graph_refuses_a_wider_box():
    graph = linear([[1]])
    pruned = replace(graph, domain={"x": nd.Bounds([0.0], [1.0])})
    assert status(pruned, nd.equivalence(pruned, graph, (0, 1))) == "holds"
    for wider in (
        lambda: nd.equivalence(graph, pruned, (0, 2)),
        lambda: nd.monotonicity(pruned, (0, 2), 0),
        lambda: nd.verify(pruned, nd.output_within(graph, (0, 2), upper=5)),
    ):
        with pytest.raises(nd.InvalidBoundsError, match="pruned"):
            wider()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g: nd.local_robustness(g, [[0, 0]], 0.1), "shape"),
        (lambda g: nd.local_robustness(g, [0, 0], -0.1), "negative"),
        (lambda g: nd.local_robustness(g, [0, np.nan], 0.1), "NaN"),
        (lambda g: nd.local_robustness(g, [0, 0], 0.1, 2), "label 2"),
        (lambda g: nd.local_robustness(g, [0, 0], 0.1, clip=(1, 2)), "crossed"),
        (lambda g: nd.local_robustness(g, [0, 0], 0.1, output="z"), "outputs"),
        (lambda g: nd.output_within(g, (0, 1)), "needs a lower or an upper"),
        (lambda g: nd.output_within(g, (0, 1), 1, 0), "crossed"),
        (lambda g: nd.monotonicity(g, (0, 1), 2), "index"),
        (lambda g: nd.monotonicity(g, (0, 1), ()), "not one element"),
        (lambda g: nd.equivalence(g, linear([[1, 1]]), (0, 1)), "differ"),
        (lambda g: nd.equivalence(g, g, (0, 1), -1), "tolerance"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(nd.NCETError, match=message):
        mistake(linear(np.eye(2)))
