"""Edges, depths, orders and paths, against networkx's own algorithms."""

from itertools import product

import networkx as nx
import pytest

import ncet_dsl as nd
from ncet_dsl import edit, query
from tests.support.small_graphs import diamond, random_dag


@pytest.mark.parametrize("cutoff", [None, 0, 2, 4])
@pytest.mark.parametrize("graph", [diamond(), random_dag(1), random_dag(2)])
def test_paths_as_edges_and_with_a_cutoff(graph, cutoff):
    network = nd.to_networkx(graph)
    assert sorted(query.edges(graph)) == sorted(network.edges(data="position"))
    for source, target in product(graph.input_names, network):
        paths = list(nx.all_simple_edge_paths(network, source, target, cutoff))
        expected = [tuple((a, b, network[a][b][k]["position"]) for a, b, k in p) for p in paths]
        assert sorted(query.all_edge_paths(graph, source, target, cutoff=cutoff)) == sorted(
            expected
        )
        by_name = {(source, *(edge[1] for edge in path)) for path in paths}
        assert sorted(query.all_paths(graph, source, target, cutoff=cutoff)) == sorted(by_name)
        assert cutoff is not None or query.has_path(graph, source, target) == bool(paths)


def test_a_cutoff_or_a_limit_spares_the_paths_beyond_it():
    b = nd.Builder()
    value = x = b.input("x", (1,))
    for _ in range(60):
        value = nd.relu(value) + nd.abs(value + value)
    graph = b.build(y=(value + x).named("sum"))
    assert query.all_paths(graph, "x", "y", cutoff=100) == (("x", "sum"),)
    assert len(query.all_edge_paths(graph, "x", "y", limit=3)) == 3
    with pytest.raises(nd.ArgumentError, match="cutoff"):
        query.all_paths(graph, "x", "y", cutoff=-1)


def test_depths_follow_the_longest_way():
    graph = edit.rewire(diamond(), "twice", 0, "h")
    expected = {"x": 0, "h": 1, "block.left": 2, "block.right": 2, "block.joined": 3}
    assert query.depths(graph) == expected | {"twice": 4, "out": 5}


def test_valid_orders():
    graph = diamond()
    order = list(query.topological_order(graph, seed=3))
    assert query.is_topological_order(graph, order)
    assert query.is_topological_order(graph, [*order[:-1], "y"])
    for wrong in (order[::-1], order[1:], [*order, "x"], [order[0], *order[:-1]]):
        assert not query.is_topological_order(graph, wrong)


@pytest.mark.parametrize("producer", ["h", "block.left", "block.right", "block.joined", "twice"])
def test_a_cycle_is_foreseen_exactly_when_the_edit_would_fail(producer):
    graph = diamond()
    if query.would_create_cycle(graph, producer, "block.left"):
        with pytest.raises(nd.GraphError, match="cycle"):
            edit.rewire(graph, "block.left", 0, producer)
    else:
        assert edit.rewire(graph, "block.left", 0, producer).node("block.left").operands == (
            producer,
        )
