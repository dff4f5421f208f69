import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.graph.query import match
from tests.support.milp import graph_of
from tests.support.small_graphs import diamond, weights


def test_a_dag_pattern_with_captures():
    (found,) = match(diamond(), lambda a: nd.relu(a).named("positive") - nd.abs(a))
    assert found.root == "block.joined"
    assert found.captures == {"a": "h", "positive": "block.left"}
    assert found.nodes == ("block.left", "block.right", "block.joined")


def test_an_argument_is_the_same_value_at_each_use():
    graph = graph_of(lambda x, u: (x + u) + (x + x), (2,), (2,))
    assert [found.captures for found in match(graph, lambda a: a + a)] == [{"a": "x"}]
    assert len(match(graph, lambda a, b: a + b)) == 3


def test_only_commutative_operators_match_in_either_order():
    graph = graph_of(lambda x, u: (u + nd.relu(x)) * (u - nd.relu(x)), (2,), (2,))
    assert len(match(graph, lambda a, b: nd.relu(a) + b)) == 1
    assert not match(graph, lambda a, b: nd.relu(a) - b)


def test_attributes_and_literals_count():
    graph = graph_of(lambda x: nd.leaky_relu(x, 0.2) * 3, (2,))
    assert not match(graph, lambda a: nd.leaky_relu(a, 0.1))
    assert match(graph, lambda a: nd.leaky_relu(a, 0.1), attributes=False)
    assert match(graph, lambda a: 3 * nd.leaky_relu(a, 0.2))
    assert not match(graph, lambda a: 2 * nd.leaky_relu(a, 0.2))


IMAGE, KERNEL, CHANNELS = (2, 6, 6), (2, 2, 3, 3), (2,)


@pytest.mark.parametrize(
    ("pattern", "shapes"),
    [
        (lambda x, w, b: nd.relu(nd.linear(x, w, b)), [(3,), (4, 3), (4,)]),
        (lambda x, w: nd.relu(x + nd.conv2d(x, w, padding=1)), [IMAGE, KERNEL]),
        (lambda x, w: nd.conv2d(x, w, padding="same"), [IMAGE, KERNEL]),
        (lambda x, w, b: nd.conv_transpose2d(x, w, b, stride=2), [IMAGE, KERNEL, CHANNELS]),
        (lambda x, m, v, g, s: nd.batch_norm(x, m, v, g, s), [IMAGE, *[CHANNELS] * 4]),
        (lambda x, m, v: nd.batch_norm(x, m, v), [IMAGE, *[CHANNELS] * 2]),
        (lambda x: nd.flatten(nd.max_pool2d(nd.relu(x), 2)), [IMAGE]),
        (lambda x: nd.adaptive_avg_pool2d(x, 1), [IMAGE]),
        (lambda x: nd.mean(x), [IMAGE]),
        (lambda x: nd.amax(x, 2), [IMAGE]),
        (lambda x: nd.reshape(x, (12, 6)).T, [IMAGE]),
        (lambda x: nd.concat([x, -x], 1), [IMAGE]),
        (lambda x: nd.softmax(x @ x.T, -1), [(3, 4)]),
        (lambda x, a: nd.prelu(x, a), [IMAGE, CHANNELS]),
        (lambda x: nd.pad(x, (1, 1)), [IMAGE]),
        (lambda x: x[:2] - x[2:], [(4,)]),
        (lambda x: nd.relu(x[3]), [(5, 2)]),
        (lambda x: x + np.arange(3), [(3,)]),
        (lambda x: nd.layer_norm(x, x.shape[-1:]), [(3, 4)]),
    ],
)
def test_a_function_matches_the_graph_that_it_builds(pattern, shapes):
    b = nd.Builder()
    given = [b.param(f"p{k}", s, np.abs(weights(k, *s))) for k, s in enumerate(shapes[1:])]
    graph = b.build(y=nd.tanh(pattern(b.input("x", shapes[0]), *given).named("root")))
    (found,) = match(graph, pattern)
    assert found.root == "root"
    assert set(found.captures.values()) == {"x", *graph.parameters}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (lambda a: a, "must return one Ref"),
        (lambda a: (a, -a), "must return one Ref"),
        (lambda a, unused: nd.relu(a), "does not use"),
        ("relu", "function of Refs"),
    ],
)
def test_bad_patterns(pattern, message):
    with pytest.raises(nd.ArgumentError, match=message):
        match(diamond(), pattern)
