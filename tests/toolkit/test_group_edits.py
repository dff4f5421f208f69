"""`insert` and `replace` over several values."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl import edit
from tests.support.small_graphs import diamond, weights

BRANCHES = ["block.left", "block.right"]
POINTS = weights(5, 6, 3)
OLD = diamond().run_all(POINTS)
H, LEFT, RIGHT = (OLD[name] for name in ("h", *BRANCHES))


def assert_joined_is(graph, expected):
    np.testing.assert_allclose(graph.run(POINTS)["y"], 2 * expected @ weights(1, 2, 4).T)


@pytest.mark.parametrize(
    ("after", "function", "joined"),
    [
        (BRANCHES, lambda a, b: (a + b, 3 * b), LEFT - 2 * RIGHT),
        (BRANCHES, lambda a, b: (b, a), RIGHT - LEFT),
        (BRANCHES, lambda a, b: [a, a * b], LEFT - LEFT * RIGHT),
        (["h", "block.left"], lambda h, a: (-h, a + 1), np.maximum(-H, 0) + 1 - RIGHT),
        (["h", "block.left"], lambda h, a: (h - a, a), LEFT - abs(H - LEFT)),
    ],
)
def test_insert(after, function, joined):
    assert_joined_is(edit.insert(diamond(), after, function), joined)


def test_insert_a_graph_after_outputs_that_share_their_nodes_names():
    b, other = nd.Builder(), nd.Builder()
    first = nd.relu(b.input("x", ())).named("p")
    graph = b.build(p=first, q=(first + 1).named("q"))
    u, v = other.input("u", ()), other.input("v", ())
    mixed = edit.insert(graph, ["p", "q"], other.build(sum=u + v, product=u * v))
    assert mixed.run(2.0) == {"p": 5, "q": 6}


@pytest.mark.parametrize(
    ("names", "function", "inputs", "joined", "gone"),
    [
        (BRANCHES, lambda h: (h, 3 * h), None, -2 * H, []),
        (BRANCHES, lambda h: (t := nd.tanh(h), t * h), None, np.tanh(H) * (1 - H), []),
        (BRANCHES, lambda h: (t := nd.tanh(h), t), None, 0 * H, []),
        ([*BRANCHES, "block.joined"], lambda h: nd.minimum(h, 0), None, LEFT - RIGHT, BRANCHES),
        (
            "block.joined",
            lambda x: nd.pad(x, (0, 1)),
            "x",
            np.pad(POINTS, [(0, 0), (0, 1)]),
            ["h", "w"],
        ),
    ],
)
def test_replace(names, function, inputs, joined, gone):
    graph = edit.replace(diamond(), names, function, inputs=inputs)
    assert_joined_is(graph, joined)
    assert all((name in graph) != (name in gone) for name in ["h", "w", "block.joined"])
    assert not any(name in graph for name in gone)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda g: edit.insert(g, BRANCHES, lambda a, b: a + b), nd.ArgumentError, "for each of"),
        (
            lambda g: edit.insert(g, BRANCHES, lambda a: a),
            nd.ArgumentError,
            "function of the values",
        ),
        (
            lambda g: edit.insert(g, ["y", "out"], lambda a, b: (a, b)),
            nd.ArgumentError,
            "different",
        ),
        (lambda g: edit.replace(g, [], nd.relu), nd.ArgumentError, "one or more"),
        (lambda g: edit.replace(g, "h", nd.relu, inputs="twice"), nd.GraphError, "cycle"),
    ],
)
def test_mistakes(change, error, message):
    with pytest.raises(error, match=message):
        change(diamond())
