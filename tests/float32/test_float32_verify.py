"""Verdicts about float32."""

import numpy as np
import pytest
import torch

import ncet_dsl as nd


def in_torch(graph, points):
    with torch.no_grad():
        return graph.to_torch(dtype=torch.float32)(torch.tensor(points).float()).double().numpy()


def verify(graph, box, upper, **options):
    claim = nd.output_within(graph, box, upper=upper)
    options = {"arithmetic": "float32", "repeatable": True, "time_limit": 1.0} | options
    return nd.verify(graph, claim, **options)


def network(seed, inputs, shift=0.0):
    """With a `shift`, the first layer is rounded coarsely on the way."""
    random, b = np.random.default_rng(seed), nd.Builder()
    x = b.input("x", (inputs,))
    h = nd.linear(x, random.normal(size=(8, inputs)), random.normal(size=8))
    h = nd.relu(h + shift) - shift if shift else h
    h = nd.relu(nd.concat([h, -h[:2]]))
    h = nd.relu(nd.linear(h, random.normal(size=(8, 10)), random.normal(size=8)))
    return b.build(y=nd.linear(h, random.normal(size=(1, 8))))


@pytest.mark.parametrize(("seed", "inputs"), [(0, 2), (1, 14)])
def test_what_holds_over_the_reals_and_fails_in_float32_is_not_proven(seed, inputs):
    graph, box = network(seed, inputs, 2.0**20), (-0.1, 0.1)
    best = nd.maximize(graph, box, absolute_gap=1e-3, repeatable=True)
    noise = np.random.default_rng(0).normal(size=(4000, inputs))
    reached = in_torch(graph, np.clip(best.inputs["x"] + 0.05 * noise, *box)).max()
    assert reached > best.bound + 1e-3
    limit = (reached + best.bound) / 2
    assert verify(graph, box, limit, arithmetic="real", time_limit=20).status == "holds"
    verdict = verify(graph, box, limit, time_limit=0.1)
    assert verdict.status != "holds"
    assert limit - verdict.margin >= reached


@pytest.mark.parametrize("inputs", [2, 14])
def test_a_clear_margin_is_proven_by_branching_and_a_violation_replays(inputs):
    graph = network(3, inputs)
    top = nd.maximize(graph, (-1, 1), repeatable=True).bound
    verdict = verify(graph, (-1, 1), top + 0.05, time_limit=20)
    assert verdict.status == "holds"
    assert verdict.record.domains > 0
    assert "milp" not in verdict.record.turns
    point = verify(graph, (-1, 1), top - 0.05, time_limit=20).counterexample["x"]
    assert (point == point.astype(np.float32)).all()
    assert in_torch(graph, point[None]) > top - 0.05


def test_a_point_that_violates_only_over_the_reals_is_no_counterexample():
    b = nd.Builder()
    graph = b.build(y=nd.relu(b.input("x", (1,)) + 2.0**24) - 2.0**24)
    assert verify(graph, (0.1, 0.9), 0.05, arithmetic="real").status == "violated"
    assert verify(graph, (0.1, 0.9), 0.05, time_limit=0.05).status == "unknown"


@pytest.mark.filterwarnings("ignore::ncet_dsl.FloatingPointWarning")
def test_overflow_gives_unknown_and_names_the_node():
    b = nd.Builder()
    graph = b.build(y=(b.input("x", (1,)) * 1e30).named("huge") * 1e-30)
    verdict = verify(graph, (0, 1e10), 1e11)
    assert (verdict.status, verdict.margin) == ("unknown", -np.inf)
    assert "overflow in 'huge'" in verdict.reason


def test_a_value_that_may_be_rounded_out_of_a_domain_gives_unknown():
    b = nd.Builder()
    graph = b.build(y=nd.log(b.input("x", (1,)) - 1))
    assert verify(graph, (1 + 1e-9, 2), 1.0, arithmetic="real").status == "holds"
    assert "with float32 rounding" in verify(graph, (1 + 1e-9, 2), 1.0).reason


def test_a_network_and_its_copy_may_round_differently():
    graph = network(0, 2, 2.0**20)
    claim = nd.equivalence(graph, graph, (-1, 1), tolerance=1e-3)
    assert nd.verify(graph, claim, repeatable=True).status == "holds"
    verdict = nd.verify(graph, claim, arithmetic="float32", repeatable=True, time_limit=0.03)
    assert verdict.status == "unknown"
