"""`maximize`, `minimize` and `output_range` against enumeration, torch and closed forms."""

import math

import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import enumerated_maximum, graph_of, network, random_layers
from tests.support.random_graphs import random_graph, sample
from tests.support.solving import METHODS, assert_maximum


@pytest.mark.parametrize("seed", range(4))
def test_every_method_finds_the_enumerated_maximum(seed):
    layers, c = random_layers(seed), np.array([1.0, -0.5])
    expected = enumerated_maximum(layers, -1, 1, c)
    for method in METHODS:
        assert_maximum(nd.maximize(network(layers), (-1, 1), c, method=method), expected)


@pytest.mark.parametrize("seed", range(4))
def test_many_inputs_against_enumeration(seed):
    layers, c = random_layers(seed, (60, 4, 3, 1)), np.ones(1)
    expected = enumerated_maximum(layers, -0.05, 0.05, c)
    for method in METHODS:
        assert_maximum(nd.maximize(network(layers), (-0.05, 0.05), method=method), expected)


@pytest.mark.parametrize("solver", ["scip", "GUROBI"])
def test_other_solvers(solver):
    layers, c = random_layers(1), np.array([1.0, -0.5])
    result = nd.maximize(network(layers), (-1, 1), c, method="milp", solver=solver)
    assert result.method == "milp"
    assert_maximum(result, enumerated_maximum(layers, -1, 1, c))


def test_minimize_gives_a_lower_bound():
    layers, c = random_layers(2), np.array([1.0, -0.5])
    least = -enumerated_maximum(layers, -1, 1, -c)
    result = nd.minimize(network(layers), (-1, 1), c)
    assert result.status == "optimal"
    assert result.bound - 1e-9 <= least <= result.value + 1e-9
    assert result.value == pytest.approx(least, rel=1e-4)


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs_replay_in_torch_and_the_methods_agree(seed):
    graph, box, in_torch = random_graph(seed)
    rng = np.random.default_rng(seed)
    c = {name: rng.normal(size=shape) for name, shape in graph.output_shapes.items()}

    def objective(inputs):
        return sum((c[name] * y.numpy()).sum() for name, y in in_torch(*inputs).items())

    seen = max(map(objective, zip(*sample(box, rng, 20).values(), strict=True)))
    results = [nd.maximize(graph, box, c, method=method) for method in ("auto", "milp")]
    for result in results:
        assert result.status == "optimal", result.reason
        assert all(box[name].contains(x) for name, x in result.inputs.items())
        assert result.value == pytest.approx(objective(result.inputs.values()), abs=1e-10)
        assert result.bound >= max(seen, *(other.value for other in results)) - 1e-7


def test_a_convex_network_is_minimised_without_binaries():
    rng = np.random.default_rng(0)
    sizes = [(40, 30), (40, 40), (1, 40)]
    layers = [(rng.normal(size=size), rng.normal(size=size[0])) for size in sizes]
    layers[1:] = [(np.abs(weight) / 20, bias) for weight, bias in layers[1:]]
    result = nd.minimize(network(layers), (-0.1, 0.1), repeatable=True)
    assert (result.status, result.method) == ("optimal", "linear program")


def test_smooth_operators_are_maximised_by_splitting():
    graph = graph_of(lambda x: nd.sum(nd.sin(3 * x) - nd.square(x)), (1,))
    grid = np.linspace(-2, 2, 400_001)
    assert_maximum(nd.maximize(graph, (-2, 2)), (np.sin(3 * grid) - grid**2).max())
    with pytest.raises(nd.ExactnessContractError, match="no exact MILP"):
        nd.maximize(graph, (-2, 2), method="milp")


def test_a_looser_gap_is_honoured_and_a_tighter_one_too():
    layers, c = random_layers(3), np.array([1.0, -0.5])
    expected = enumerated_maximum(layers, -1, 1, c)
    loose = nd.maximize(network(layers), (-1, 1), c, absolute_gap=100)
    assert loose.status == "optimal" and 1e-3 < loose.gap <= 100
    tight = nd.maximize(network(layers), (-1, 1), c, relative_gap=0, absolute_gap=1e-9)
    assert tight.status == "optimal" and tight.value == pytest.approx(expected, abs=2e-9)


def test_output_range_against_enumeration():
    layers = random_layers(4)
    found = nd.output_range(network(layers), (-1, 1))["y"]
    upper = np.array([enumerated_maximum(layers, -1, 1, c) for c in np.eye(2)])
    lower = np.array([-enumerated_maximum(layers, -1, 1, -c) for c in np.eye(2)])
    assert found.tight.all()
    assert (found.lower <= lower + 1e-9).all() and (found.upper >= upper - 1e-9).all()
    for ends in (found, found.attained):
        np.testing.assert_allclose([ends.lower, ends.upper], [lower, upper], 1e-4, 1e-6)


def test_output_range_without_time_still_encloses():
    layers = random_layers(4)
    found = nd.output_range(network(layers), (-1, 1), time_limit=0)["y"]
    assert not found.tight.any()
    assert found.upper[0] >= enumerated_maximum(layers, -1, 1, np.eye(2)[0])


def test_no_time_limit():
    graph = graph_of(lambda x: nd.sum(nd.relu(x) - 2 * nd.relu(x - 0.25)), (2,))
    for method in METHODS:
        assert_maximum(nd.maximize(graph, (-1, 1), time_limit=math.inf, method=method), 0.5)


def test_progress_shows_the_value_and_the_bound(capsys):
    nd.minimize(graph_of(lambda x: nd.abs(x) + 3, (1,)), (-1, 2), progress=True)
    assert "best 3, bound " in capsys.readouterr().err
    nd.minimize(graph_of(lambda x: nd.abs(x) + 3, (1,)), (-1, 2))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"c": None}, nd.ArgumentError, "c is needed"),
        ({"c": [1, 2, 3]}, nd.ShapeError, r"shape \(3,\)"),
        ({"c": [1, math.nan]}, nd.ArgumentError, "finite"),
        ({"c": {"z": [1, 2]}}, nd.ArgumentError, "'z'"),
        ({"box": (1, -1)}, nd.InvalidBoundsError, "'x'"),
        ({"box": (-math.inf, 1)}, nd.InvalidBoundsError, "'x'"),
        ({"time_limit": -1}, nd.ArgumentError, "time_limit"),
        ({"time_limit": math.nan}, nd.ArgumentError, "time_limit"),
        ({"method": "mip"}, nd.ArgumentError, "milp"),
        ({"solver": "cplex"}, nd.ArgumentError, "highs"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        nd.maximize(network(random_layers(0)), **{"box": (-1, 1), "c": [1, 0], **arguments})
