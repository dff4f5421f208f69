"""Properties with more cases than the complete methods take at once."""

import gc
import tracemalloc
from functools import reduce
from operator import or_

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.folded_inputs import FoldedInputBounder
from tests.support.milp import graph_of
from tests.support.verification import (
    FOLDED_METHODS,
    METHODS,
    force,
    known_maxima,
    network,
    random_layers,
)


def below_each(graph, limits):
    return nd.Property((-1, 1), nd.symbols(graph)["y"][np.arange(len(limits)) % 2] < limits)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("violated", [None, 0, 3, 4])
def test_every_group_of_cases_is_searched(monkeypatch, method, violated):
    force(monkeypatch, method)
    monkeypatch.setattr(tuning, "GROUP_CASES", 2)
    graph = network(random_layers(0))
    limits = np.resize(known_maxima(0)[:2], 5) + 0.01 * np.arange(1, 6)
    if violated is not None:
        limits[violated] = known_maxima(0)[violated % 2] - 0.01
    verdict = nd.verify(graph, below_each(graph, limits))
    assert verdict.status == ("holds" if violated is None else "violated")


def test_a_group_that_is_given_up_is_not_proven_by_the_next(monkeypatch):
    force(monkeypatch, "input splitting")
    monkeypatch.setattr(tuning, "GROUP_CASES", 1)
    root, failures = FoldedInputBounder.root, [RuntimeError("injected")]

    def fail_once(brancher):
        if failures:
            raise failures.pop()
        return root(brancher)

    monkeypatch.setattr(FoldedInputBounder, "root", fail_once)
    graph = network(random_layers(0))
    verdict = nd.verify(graph, below_each(graph, np.add(known_maxima(0)[:2], 0.01)))
    assert (verdict.status, verdict.reason) == (
        "unknown",
        "input splitting: RuntimeError: injected",
    )


@pytest.mark.parametrize("method", FOLDED_METHODS)
@pytest.mark.parametrize("room", [-0.01, 0.01])
def test_a_search_frees_its_networks_without_the_garbage_collector(monkeypatch, method, room):
    force(monkeypatch, method)
    graph = network(random_layers(0))
    gc.collect(0)
    gc.disable()  # so everything that the search makes stays in the youngest generation
    try:
        nd.verify(graph, below_each(graph, np.add(known_maxima(0)[:2], room)))
        assert not any(type(item) is FoldedNetwork for item in gc.get_objects(0))
    finally:
        gc.enable()


def test_memory_does_not_grow_as_the_square_of_the_cases(monkeypatch):
    force(monkeypatch, "input splitting")
    graph = network(random_layers(0))
    y, tops = nd.symbols(graph)["y"], np.array(known_maxima(0)[:2])
    ensure = reduce(or_, (y < tops - 0.05 - 0.001 * k for k in range(10)))  # 1,024 cases
    tracemalloc.start()
    try:
        verdict = nd.verify(graph, nd.Property((-1, 1), ensure))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdict.status == "violated"
    assert peak < 50e6


@pytest.mark.parametrize("violated", [None, 0, 29])
def test_many_boxes_are_split_in_one_tree(violated):
    graph = graph_of(lambda x: nd.sum(nd.sin(3 * x) * nd.tanh(x)), (1,))
    x, y = nd.symbols(graph).values()
    starts = np.arange(30) / 3
    tops = [graph.run(np.linspace(start, start + 1, 2001)[:, None])["y"].max() for start in starts]
    limits = np.add(tops, np.where(np.arange(30) == violated, -1e-3, 1e-3))
    unsafe = reduce(
        or_,
        ((x >= a) & (x <= a + 1) & (y >= limit) for a, limit in zip(starts, limits, strict=True)),
    )
    verdict = nd.verify(graph, nd.Property((0, 11), ~unsafe))
    assert verdict.status == ("holds" if violated is None else "violated")
    if violated is not None:
        assert starts[violated] <= verdict.counterexample["x"] <= starts[violated] + 1
