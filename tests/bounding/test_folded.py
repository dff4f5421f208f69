"""Each way of shrinking a folded network keeps its values, and its bounds hold at samples."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding.folded.box_bounds import BoxUnitBounds, LayerBlocks
from ncet_dsl.bounding.folded.tightening import bound_cases, tighten
from ncet_dsl.numerics.deadline import NEVER
from ncet_dsl.search.probing import probe
from tests.support import verification
from tests.support.milp import graph_of
from tests.support.verification import network, random_layers


def folded(graph, box=(-1, 1)):
    return verification.folded(
        graph, *(np.broadcast_to(end, graph.input_shapes["x"]).ravel() * 1.0 for end in box)
    )


def limit(net):
    return bound_cases(net, 20, NEVER)[0][0]


def samples(inputs, count=2000):
    return np.random.default_rng(0).uniform(-1.5, 1.5, (inputs, count)).clip(-1, 1)


def arguments(net, t):
    values = np.vstack([t, np.zeros((net.units, t.shape[1]))])
    for _ in range(len(net.starts)):
        z = net.weights[: net.units] @ values + net.offset[: net.units, None]
        values[net.inputs :] = np.maximum(z, 0)
    return z


def assert_faithful(net, graph):
    t = samples(net.inputs, 2000 if net.inputs < 100 else 50)
    outputs = graph.run(net.points(t).reshape(-1, *graph.input_shapes["x"]))["y"][:, 0]
    np.testing.assert_allclose(net.scores(t), outputs, atol=1e-9)
    z = arguments(net, t)
    assert np.all((net.lower[:, None] - 1e-9 <= z) & (z <= net.upper[:, None] + 1e-9))
    assert limit(net) >= outputs.max()


@pytest.mark.parametrize("seed", range(5))
def test_probing_is_sound_and_tighter_than_optimised_slopes(seed):
    graph = network(random_layers(seed, (3, 8, 8, 8, 8, 1)))
    tightened = tighten(folded(graph), 20, NEVER)
    probed = probe(tightened, 10, 8, NEVER)
    assert_faithful(tightened, graph)
    assert_faithful(probed, graph)
    assert limit(probed) < limit(tightened)


def test_probing_past_its_deadline_is_sound():
    graph = network(random_layers(0, (3, 8, 8, 8, 1)))
    assert_faithful(probe(folded(graph), 10, 8, NEVER.within(0)), graph)


@pytest.mark.parametrize(("nudge", "units"), [(0, 8), (1e-6, 16)])
def test_equal_and_opposite_units_are_merged_and_near_ones_are_not(nudge, units):
    (first, bias), (second, _), last = random_layers(0, (3, 4, 4, 1))
    mixing = np.random.default_rng(1).normal(size=(4, 12))

    def model(x):
        z = nd.linear(x, first, bias)
        hidden = nd.relu(nd.concat([z, nudge - z, z + 2 * nudge]))
        return nd.linear(nd.relu(nd.linear(hidden, second @ mixing)), *last)

    graph = graph_of(model, (3,))
    net = folded(graph)
    assert net.units == units
    assert_faithful(net, graph)


def test_a_deep_network_is_proven_equivalent_to_itself_without_branching():
    layers = random_layers(0, (20, 30, 30, 30, 2))
    graph = network(layers)
    verdict = nd.verify(graph, nd.equivalence(graph, network(layers), (-1, 1)), time_limit=5)
    assert (verdict.status, verdict.stage[-5:]) == ("holds", "crown")


def test_a_convolution_in_tiles():
    random = np.random.default_rng(0)
    kernels, head = random.normal(size=(2, 2, 2, 3, 3)), random.normal(size=(1, 32))

    def model(x):
        for kernel in kernels:
            x = nd.relu(nd.conv2d(x, kernel, stride=2))
        return nd.linear(nd.flatten(x), head)

    graph, image = graph_of(model, (2, 19, 19)), random.normal(size=(2, 19, 19))
    net = folded(graph, (image - 0.3, image + 0.3))
    assert net.tile_of.max() >= 2
    assert_faithful(tighten(net, 5, NEVER), graph)


@pytest.mark.parametrize("seed", range(5))
def test_the_units_stay_within_the_bounds_of_each_box(seed):
    net = folded(network(random_layers(seed, (3, 8, 8, 8, 8, 1))), (0, 1))
    lower, upper = np.sort(np.random.default_rng(seed).uniform(-1, 1, (2, 3, 20)), axis=0)
    floor, ceiling = (np.tile(end[:, None], 20) for end in (net.lower, net.upper))
    units = BoxUnitBounds(LayerBlocks(net), (lower, upper), (floor, ceiling), NEVER)
    assert (units.ceiling - units.floor).sum() < 0.7 * (ceiling - floor).sum()
    for box in range(20):
        z = arguments(net, units.centre[:, [box]] + units.radius[:, [box]] * samples(3, 500))
        assert np.all((units.floor[:, [box]] <= z) & (z <= units.ceiling[:, [box]]))
