"""Pruning for a box, and that nothing uses a pruned graph outside of it."""

import pickle
from functools import partial

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import compose, edit
from ncet_dsl.graph.passes import optimize, prune_stable
from tests.support.milp import enumerated_maximum, graph_of, network, output_range, random_layers
from tests.support.random_graphs import random_graph, sample
from tests.support.small_graphs import assert_same_function, diamond, kinds, weights

BOX, WIDER = (-1.0, 1.0), (-1.0, 1.001)
# On the box, unit 0 is always on, units 1 and 3 are always off, and units 2 and 4 switch.
LAYERS = [(np.clip(weights(0, 5, 3), -1, 1), [9, -9, 0, -9, 0]), (weights(1, 2, 5), [0, 1])]
LAYERS = [(weight, np.array(bias, dtype=float)) for weight, bias in LAYERS]


def inside(shape, box=BOX):
    return sample({"x": nd.Bounds(np.full(shape, box[0]), box[1])}, np.random.default_rng(0), 50)


def shapes_of(graph, kind):
    return [graph.node(name).shape for name in nd.query.find(graph, operator=kind)]


@pytest.fixture(scope="module")
def pruned():
    return prune_stable(network(LAYERS), BOX)


def test_dense_layers_shrink(pruned):
    assert (shapes_of(pruned, "linear"), shapes_of(pruned, "relu")) == ([(3,), (2,)], [(2,)])
    assert_same_function(network(LAYERS), pruned, inside((3,)))
    best = enumerated_maximum(LAYERS, *BOX, np.ones(2))
    assert output_range(nd.form_milp(pruned, BOX))[1] == pytest.approx(best)


def test_dead_channels_leave_convolutions():
    def net(x):
        x = nd.relu(nd.conv2d(x, weights(0, 4, 2, 2, 2), [-50, 0, 50, -50]))
        return nd.conv2d(x, weights(1, 3, 4, 2, 2), padding=1)

    graph = graph_of(net, (2, 3, 3))
    smaller = prune_stable(graph, BOX)
    assert (shapes_of(smaller, "conv")[0], shapes_of(smaller, "relu")) == ((2, 2, 2), [(4,)])
    assert_same_function(graph, smaller, inside((2, 3, 3)))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: nd.relu(x + 2), ["add", "identity"]),
        (lambda x: nd.relu(x - 2), []),
        (lambda x: nd.leaky_relu(x - 2, 0.1), ["sub", "mul"]),
        (lambda x: nd.hardsigmoid(x), ["mul", "add"]),
        (lambda x: nd.clamp(x + 5, 0, 3), []),
        (lambda x: nd.amax(x + np.array([0, 4, 1]), 0), ["add", "take", "reshape"]),
        (lambda x: nd.relu(x), ["relu"]),
    ],
)
def test_stable_units_become_affine(function, expected):
    graph = graph_of(function, (3,))
    assert kinds(prune_stable(graph, BOX)) == expected
    assert_same_function(graph, prune_stable(graph, BOX), inside((3,)))


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_their_function_and_every_surviving_name_its_value(seed):
    graph, box, _ = random_graph(seed, steps=8)
    smaller = optimize(graph, [partial(prune_stable, bounds=box)], check=True).graph
    points = sample(box, np.random.default_rng(seed), 100)
    before, after = graph.run_all(points), smaller.run_all(points)
    for name in before.keys() & after.keys():
        np.testing.assert_allclose(after[name], before[name], atol=1e-9, err_msg=name)


def test_deep_networks_keep_their_function():
    graph = network(random_layers(3, (3, 12, 12, 12, 2)))
    smaller = prune_stable(graph, (0.2, 0.5))
    assert all(shape < (12,) for shape in shapes_of(smaller, "linear"))
    assert_same_function(graph, smaller, inside((3,), (0.2, 0.5)))


def embedded(graph, box):
    x = cp.Variable(3)
    return nd.form_milp(graph, inputs=x, input_constraints=[x >= box[0], x <= box[1]])


def property_of(graph, box):
    terms = nd.symbols(graph)
    return nd.Property((terms["x"] >= box[0]) & (terms["x"] <= box[1]), terms["y"] <= 1e3)


ENTRY_POINTS = {
    "run": lambda g, box: g.run(np.full(3, box[1])),
    "to_torch": lambda g, box: g.to_torch()(np.full((1, 3), box[1])),
    "propagate_bounds": nd.propagate_bounds,
    "output_bounds": lambda g, box: nd.output_bounds(g, box, np.eye(2)),
    "differentiable": lambda g, box: nd.differentiable_bounds(
        g.to_torch(), (np.full((1, 3), box[0]), np.full((1, 3), box[1]))
    ),
    "form_milp": nd.form_milp,
    "embedded": embedded,
    "form_relaxation": nd.form_relaxation,
    "maximize": lambda g, box: nd.maximize(g, box, [1, 0]),
    "output_range": nd.output_range,
    "verify": lambda g, box: nd.verify(g, property_of(g, box)),
    "output_within": lambda g, box: nd.verify(g, nd.output_within(g, box, upper=1e3)),
    "robustness": lambda g, box: nd.verify(g, nd.local_robustness(g, np.zeros(3), box[1])),
    "monotonicity": lambda g, box: nd.verify(g, nd.monotonicity(g, box, 0)),
    "equivalence": lambda g, box: nd.equivalence(network(LAYERS), g, box, tolerance=1e-3),
    "adversarial": lambda g, box: nd.find_adversarial(g, np.zeros(3), box[1]),
    "radius": lambda g, box: nd.min_adversarial_radius(g, np.zeros(3), box[1]),
    "accuracy": lambda g, box: nd.certified_accuracy(
        g, np.zeros((1, 3)), [int(g.run(np.zeros(3))["y"].argmax())], box[1]
    ),
    "ball": lambda g, box: nd.propagate_bounds(g, nd.Ball(np.zeros(3), 0.9999 * box[1])),
    "prune_stable": prune_stable,
    "draw": lambda g, box: nd.draw(g, format="dot", bounds=box),
}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_wider_box_is_refused(pruned, name):
    ENTRY_POINTS[name](pruned, BOX)
    with pytest.raises(nd.InvalidBoundsError, match="pruned for"):
        ENTRY_POINTS[name](pruned, WIDER)


def saved(graph, path):
    nd.save(graph, path / "pruned.ncet")
    return nd.load(path / "pruned.ncet")


@pytest.mark.parametrize(
    "carry",
    [
        saved,
        lambda g, _: pickle.loads(pickle.dumps(g)),
        lambda g, _: nd.from_networkx(nd.to_networkx(g)),
        lambda g, _: edit.rename(g, "x", "state"),
        lambda g, _: optimize(g, check=True).graph,
        lambda g, _: compose.extract(g, "y"),
        lambda g, _: compose.sequence(g, graph_of(nd.relu, (2,))),
        lambda g, _: compose.parallel(diamond(), g),
        lambda g, _: compose.parallel(prune_stable(diamond(), (-2, 2)), g),
        lambda g, _: edit.graft(diamond(), g, {"x": "x"}),
    ],
)
def test_the_box_is_carried_along(pruned, carry, tmp_path):
    graph = carry(pruned, tmp_path)
    nd.propagate_bounds(graph, BOX)
    with pytest.raises(nd.InvalidBoundsError, match="pruned for"):
        nd.propagate_bounds(graph, WIDER)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda g: edit.insert(g, "x", lambda x: 2 * x),
        lambda g: edit.insert(edit.graft(edit.Transaction(diamond()), g, {"x": "x"}), "x", nd.exp),
        lambda g: edit.insert(diamond(), "x", lambda x: x + nd.sum(g(x))),
        lambda g: edit.fix_input(edit.add_input(g, "u", (1,)), "x", 2),
        lambda g: compose.sequence(graph_of(nd.exp, (3,)), g),
        lambda g: compose.split(g, nd.query.split_points(g)[0]),
        lambda g: compose.parallel(g, prune_stable(diamond(), (2, 3))),
        lambda g: g(nd.Builder().input("x", (3,))),
        lambda g: ni.load_weights(g, {}),
    ],
)
def test_what_could_wake_a_pruned_unit_is_refused(pruned, misuse):
    with pytest.raises(nd.NCETError, match="pruned for"):
        misuse(pruned)


def test_an_output_element_that_became_constant_can_be_encoded():
    graph = graph_of(lambda x: nd.clamp(x - np.array([5, 0]), 0.1), (2,))
    assert output_range(nd.form_milp(prune_stable(graph, BOX), BOX)) == pytest.approx([0.2, 1.1])


def test_the_box_survives_onnx():
    model = nd.to_onnx(prune_stable(network(LAYERS), BOX))
    graph = ni.from_onnx(model)
    assert [end.tolist() for end in graph.domain["x"]] == [[-1] * 3, [1] * 3]
    with pytest.raises(nd.InvalidBoundsError, match="pruned"):
        nd.form_milp(graph, WIDER)
    for damaged in ("{", "[]", '{"y": [[0], [1]]}', '{"x": [[0, 0, NaN], [1, 1, 1]]}'):
        model.metadata_props[0].value = damaged
        with pytest.raises(nd.FormatError, match="not a box"):
            ni.from_onnx(model)
