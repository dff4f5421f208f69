"""Branching on curves, products, softmaxes and steps, against dense grids and closed forms."""

from itertools import product

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.root_bounds import RootBounds
from tests.support.curved_models import MODELS
from tests.support.milp import graph_of
from tests.support.verification import PROGRAM_METHODS, force, known_maxima, network, random_layers


@pytest.mark.parametrize("method", PROGRAM_METHODS)
@pytest.mark.parametrize("name", MODELS)
def test_the_bound_meets_the_maximum_of_a_grid(monkeypatch, name, method):
    force(monkeypatch, method)
    graph, axis = graph_of(MODELS[name], (2,)), np.linspace(-1, 1, 101)
    seen = graph.run(np.array([*product(axis, axis)]))["y"].max()
    # Halving boxes never leaves the line of a jump behind, so only a split on it can.
    is_endless = (name, method) == ("sign", "inputs of the program")
    result = nd.maximize(
        graph,
        (-1, 1),
        relative_gap=0,
        absolute_gap=0.2,
        time_limit=0.4 if is_endless else 10,
        repeatable=True,
    )
    assert seen <= result.bound and result.value <= result.bound
    if not is_endless:
        assert result.status == "optimal", result
        assert result.value >= seen - 0.2


def test_units_are_branched_on_beside_a_curve_that_cannot_be_stripped():
    layers = random_layers(1, (50, 8, 2))
    plain, graph = network(layers), graph_of(lambda x: _head(layers, x), (50,))
    top = nd.maximize(plain, (-0.1, 0.1), [1, 0]).bound
    verdict = nd.verify(graph, nd.Property((-0.1, 0.1), nd.symbols(graph)["y"] <= top + 0.06))
    assert (verdict.status, verdict.stage) == ("holds", "relu branching")


def _head(layers, x):
    y = nd.linear(nd.relu(nd.linear(x, *layers[0])), *layers[1])
    return y[0] + 0.05 * nd.sin(y[1])


@pytest.mark.parametrize(
    ("limit", "status"), [(0.0, "violated"), (0.5, "violated"), (1.0, "holds")]
)
def test_the_value_on_a_jump_counts(limit, status):
    graph = graph_of(lambda x: nd.sum((x >= 0.25) * 1.0 + (x <= 0.25) * 1.0) - 1, (1,))
    verdict = nd.verify(
        graph, nd.Property((-1, 1), nd.symbols(graph)["y"] <= limit + 1e-6), time_limit=5
    )
    assert verdict.status == status


@pytest.mark.parametrize(("seed", "share", "optimisations"), [(0, 0.1, 0), (0, 0, 1), (1, 0.1, 1)])
def test_hidden_bounds_are_optimised_only_if_a_trial_of_branching_fails(
    monkeypatch, seed, share, optimisations
):
    graph, peak, calls = network(random_layers(seed)), known_maxima(seed)[0], []
    optimise = RootBounds.optimise
    monkeypatch.setattr(RootBounds, "fold", lambda *_: None)
    monkeypatch.setattr(RootBounds, "optimise", lambda *given: calls.append(optimise(*given)))
    monkeypatch.setattr(tuning, "TRIAL_SHARE", share)
    result = nd.maximize(graph, (-1, 1), [1, 0], repeatable=True)
    assert (result.status, len(calls)) == ("optimal", optimisations)
    assert result.value == pytest.approx(peak, abs=1e-3) and result.bound >= peak - 1e-9


def test_hidden_bounds_get_the_steps_that_fit_the_time_left():
    program, counted = lower(network(random_layers(1))), Deadline.after(None, counted=True)
    root = RootBounds(program, Region(-np.ones((1, 3)), np.ones((1, 3))), counted)
    first_bounds = counted.now
    assert root.can_optimise(counted.within(10 * first_bounds))
    assert not root.can_optimise(counted.within(2 * first_bounds))
