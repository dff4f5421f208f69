"""Composition, and the round trip through networkx."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncet_dsl as nd
from ncet_dsl import compose
from tests.support.milp import graph_of
from tests.support.random_graphs import random_graph, sample
from tests.support.small_graphs import assert_same_function, diamond, kinds, weights

GRAPH, X = diamond(), weights(5, 7, 3)
VALUES = GRAPH.run_all(X)


def test_extracting():
    part = compose.extract(GRAPH, ["twice", "block.left"], inputs="h")
    assert (part.input_names, part.output_names) == (("h",), ("twice", "block.left"))
    assert not part.parameters
    assert_allclose(part.run(VALUES["h"])["twice"], VALUES["twice"])
    assert set(compose.extract(GRAPH, "h").parameters) == {"w", "b"}
    with pytest.raises(nd.GraphError, match=r"also depend on \['x'\]"):
        compose.extract(GRAPH, "y", inputs="block.left")


@pytest.mark.parametrize("at", ["x", "h", ["block.left", "h"], ["block.right", "block.left"], "y"])
def test_splitting_and_joining_gives_the_graph_back(at):
    first, second = compose.split(GRAPH, at)
    assert_allclose(second.run(*first.run(X).values())["y"], VALUES["y"])
    joined = compose.sequence(first, second, on_clash="error")
    assert set(joined.nodes) == set(GRAPH.nodes)
    assert joined.outputs == GRAPH.outputs


def test_a_cut_that_something_crosses_is_refused():
    with pytest.raises(nd.GraphError, match=r"\['h'\] cross the cut"):
        compose.split(GRAPH, "block.left")


def test_a_controller_feeds_a_plant_that_shares_its_state():
    plant = graph_of(lambda x, u: x + nd.sum(u), (3,), (2,))
    loop = compose.sequence(GRAPH, plant, share_inputs=True)
    assert (loop.input_names, loop.output_names) == (("x",), ("y",))
    assert_allclose(loop.run(X)["y"], X + VALUES["y"].sum(1, keepdims=True))
    assert compose.sequence(GRAPH, plant, connect={"u": "y"}).input_names == ("x", "x_1")
    with pytest.raises(nd.GraphError, match="connect="):
        compose.sequence(GRAPH, plant)
    with pytest.raises(nd.ShapeError, match=r"takes shape \(3,\)"):
        compose.sequence(GRAPH, GRAPH)


def test_side_by_side_shares_only_equal_parameters():
    other = nd.edit.replace_constant(GRAPH, "v", 3 * GRAPH.parameters["v"])
    both = compose.parallel(GRAPH, other)
    assert set(both.parameters) == {"w", "b", "v", "v_1"}
    assert_allclose(list(both.run(X).values()), [VALUES["y"], 3 * VALUES["y"]])
    apart = compose.parallel(GRAPH, other, share_inputs=False)
    assert_allclose(apart.run(-X, X)["y_1"], 3 * VALUES["y"])
    with pytest.raises(nd.GraphError, match="'v' is taken"):
        compose.parallel(GRAPH, other, on_clash="error")


@pytest.mark.parametrize("seed", range(20))
def test_unrelated_graphs_with_the_same_names_keep_their_functions(seed):
    (first, box, _), (second, other_box, _) = random_graph(seed), random_graph(seed + 100)
    points = [sample(b, np.random.default_rng(0), 4) for b in (box, other_box)]
    both = compose.parallel(first, second, share_inputs=False)
    expected = [*first.run(points[0]).values(), *second.run(points[1]).values()]
    found = both.run(*points[0].values(), *points[1].values())
    for value, wanted in zip(found.values(), expected, strict=True):
        assert_allclose(value, wanted)


@pytest.mark.parametrize("graph", [GRAPH, *(random_graph(seed)[0] for seed in range(10))])
def test_networkx_loses_nothing(graph):
    network = nd.to_networkx(graph)
    assert network.number_of_edges() == sum(len(node.operands) for node in graph.nodes)
    back = nd.from_networkx(network)
    assert (back.nodes, back.input_names) == (graph.nodes, graph.input_names)
    assert list(back.outputs.items()) == list(graph.outputs.items())
    assert all(np.array_equal(back.parameters[k], v) for k, v in graph.parameters.items())


def test_argument_order_does_not_rest_on_the_order_of_edges():
    network = nd.to_networkx(GRAPH)
    shuffled = nx.MultiDiGraph(**network.graph)
    shuffled.add_nodes_from(reversed(list(network.nodes(data=True))))
    shuffled.add_edges_from(reversed(list(network.edges(data=True))))
    assert_same_function(GRAPH, nd.from_networkx(shuffled), X)


def test_an_edit_in_networkx():
    network = nd.to_networkx(GRAPH)
    network.nodes["block.right"]["operator"] = GRAPH.node("block.left").operator
    assert kinds(nd.from_networkx(network)).count("relu") == 2
    assert "abs" in kinds(GRAPH)


@pytest.mark.parametrize(
    ("source", "position", "message"),
    [("twice", 0, "cycle"), ("x", 0, r"\(3,\) and \(4,\)"), ("h", 1, "positions 0 to 0")],
)
def test_a_bad_edit_in_networkx(source, position, message):
    network = nd.to_networkx(GRAPH)
    network.remove_edge("h", "block.left")
    network.add_edge(source, "block.left", position=position)
    with pytest.raises(nd.NCETError, match=message):
        nd.from_networkx(network)
