"""Queries against the definitions, by listing every path."""

from itertools import combinations, product
from math import prod

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl import query
from tests.support.small_graphs import diamond, random_dag


def paths_from(graph, name):
    found = [(name,)]
    for node in graph.nodes:
        found += [(*path, node.name) for path in found if path[-1] in node.operands]
    return found


def paths(graph, sources, targets):
    return {path for name in sources for path in paths_from(graph, name) if path[-1] in targets}


def on_all(found):
    return set.intersection(*map(set, found)) if found else set()


@pytest.fixture(params=range(12))
def graph(request):
    return random_dag(request.param, 6)


def variables(graph):
    return [node.name for node in graph.nodes if graph.depends_on_input(node.name)]


def size(node):
    return prod(node.shape)


def test_find():
    graph = diamond()
    assert query.find(graph, operator="linear") == ("h", "out")
    assert query.find(graph, operator=["relu", "abs"]) == ("block.left", "block.right")
    assert query.find(graph, name="y") == ("out",)
    assert query.find(graph, regex="t$", scope="block") == ("block.left", "block.right")
    assert query.find(graph, scope="blo") == ()
    assert query.find(graph, where=lambda node: node.shape == (2, 4)) == ("v",)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: query.find(g, operator="rellu"), "Did you mean 'relu'"),
        (lambda g: query.find(g, regex="("), "not a regular expression"),
        (lambda g: query.consumers(g, "twise"), "Did you mean 'twice'"),
        (lambda g: query.ancestors(g, 3), "must be a non-empty string"),
        (lambda g: query.layers("graph"), "must be a Graph"),
        (lambda g: query.shortest_path(g, "x", "y", cost=lambda node: -1), "negative"),
        (lambda g: query.smallest_cut(g, "y", "x"), "no path"),
        (lambda g: list(query.walk(g, "nowhere")), "no value named"),
    ],
)
def test_bad_questions(call, message):
    with pytest.raises(nd.NCETError, match=message):
        call(diamond())


def test_neighbours():
    graph = diamond()
    assert query.producers(graph, "y") == ("twice", "v")
    assert query.consumers(graph, "h") == ("block.left", "block.right")
    assert query.edges_between(graph, "block.joined", "twice") == (0, 1)
    assert query.edges_between(graph, "block.right", "block.joined") == (1,)
    assert query.edges_between(graph, "x", "y") == ()
    assert query.merge_points(graph) == ("block.joined",)
    assert query.layers(graph)[:3] == (("x",), ("h",), ("block.left", "block.right"))


def test_components():
    both = nd.compose.parallel(diamond(), random_dag(0), share_inputs=False)
    first, *rest = query.components(both)
    assert set(first) == {node.name for node in diamond().nodes}
    assert sum(map(len, rest)) == len(random_dag(0).nodes)


def test_walks():
    graph = diamond()
    assert list(query.walk(graph, "h"))[:3] == ["h", "block.left", "block.right"]
    assert list(query.walk(graph, "h", depth_first=True))[-2:] == ["out", "block.right"]
    pruned = query.walk(graph, "y", backward=True, prune=lambda node: node.scope == "block")
    assert list(pruned) == ["out", "twice", "v", "block.joined"]


def test_relatives(graph):
    below = {node.name: {path[-1] for path in paths_from(graph, node.name)} for node in graph.nodes}
    above = {name: {k for k in below if name in below[k]} for name in below}
    for name in below:
        assert set(query.descendants(graph, name)) == below[name] - {name}
        assert set(query.ancestors(graph, name)) == above[name] - {name}
    for a, b in combinations(variables(graph), 2):
        assert set(query.input_cone(graph, [a, b])) == above[a] | above[b]
        assert set(query.output_cone(graph, [a, b])) == below[a] | below[b]
        shared = above[a] & above[b]
        lowest = {name for name in shared if below[name] & shared == {name}}
        assert set(query.lowest_common_ancestors(graph, [a, b])) == lowest
        shared = below[a] & below[b]
        first = {name for name in shared if above[name] & shared == {name}}
        assert set(query.merge_points(graph, [a, b])) == first


def test_orders(graph):
    orders = {query.topological_order(graph, seed=seed) for seed in (None, 0, 1, 2, 2)}
    assert len(orders) == 4
    for order, node in product(orders, graph.nodes):
        assert all(order.index(operand) < order.index(node.name) for operand in node.operands)
    for depth, layer in enumerate(query.layers(graph), 1):
        for name in layer:
            assert max(map(len, paths(graph, graph.input_names, [name]))) == depth


def test_paths(graph):
    def total(path):
        return sum(size(graph.node(name)) for name in path)

    for a, b in product(variables(graph), repeat=2):
        every = paths(graph, [a], [b])
        assert set(query.all_paths(graph, a, b)) == every
        assert len(query.all_paths(graph, a, b, limit=2)) == min(2, len(every))
        assert query.count_paths(graph, a, b) == len(every)
        assert set(query.region(graph, a, b)) == set().union(*every)
        for cost, measure in ((None, len), (size, total)):
            best = [path for path in every if measure(path) == min(map(measure, every))]
            assert query.shortest_path(graph, a, b, cost=cost) in (best or [None])
    every = paths(graph, graph.input_names, graph.outputs.values())
    assert query.critical_path(graph) in every
    assert total(query.critical_path(graph)) == max(map(total, every))
    assert len(query.critical_path(graph, cost=lambda node: 1)) == max(map(len, every))


def test_paths_are_counted_without_listing_them():
    b = nd.Builder()
    x = b.input("x", (1,))
    for _ in range(100):
        x = x + nd.relu(x)
    graph = b.build(y=x)
    assert query.count_paths(graph, "x", "y") == 2**100
    assert len(set(query.all_paths(graph, "x", "y", limit=5))) == 5


def test_dominators(graph):
    starts, ends = graph.input_names, set(graph.outputs.values())
    for name in variables(graph):
        assert set(query.dominators(graph, name)) == on_all(paths(graph, starts, [name])) - {name}
        assert set(query.post_dominators(graph, name)) == on_all(paths(graph, [name], ends)) - {
            name
        }
    assert set(query.split_points(graph)) == on_all(paths(graph, starts, ends)) - {*starts, *ends}


def test_convexity(graph):
    rng = np.random.default_rng(0)
    for count in (1, 2, 2, 3, 3, 4):
        members = set(map(str, rng.choice(variables(graph), count)))
        stays_inside = all(set(path) <= members for path in paths(graph, members, members))
        assert query.is_convex(graph, members) == stays_inside


def test_smallest_cut_is_the_cheapest_split(graph):
    used = [name for name in graph.input_names if query.consumers(graph, name)]
    graph = nd.compose.extract(graph, graph.output_names, inputs=used)
    ends = {*graph.input_names, *graph.outputs.values()}

    def cost(cut):
        return len(ends & set(cut)), sum(size(graph.node(name)) for name in cut)

    def splits(cut):
        try:
            return bool(nd.compose.split(graph, cut))
        except nd.GraphError:
            return False

    found = query.smallest_cut(graph)
    assert splits(found)
    others = (cut for count in (1, 2, 3) for cut in combinations(variables(graph), count))
    assert not any(splits(cut) for cut in others if cost(cut) < cost(found))
