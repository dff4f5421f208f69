"""Ties, precision, faults and time: none may turn into a wrong verdict."""

import time
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.lp.solvers.settings import Outcome
from ncet_dsl.properties.property import query_of
from ncet_dsl.search import portfolio
from ncet_dsl.search.bounders.folded_inputs import FoldedInputBounder
from ncet_dsl.search.bounders.folded_units import FoldedUnitBounder
from ncet_dsl.search.bounders.program_units import ProgramUnitBounder
from ncet_dsl.search.formulation import problems_of
from ncet_dsl.search.frontier import BestFirst
from ncet_dsl.search.milp import case, encoded
from ncet_dsl.search.verification import Counterexample
from tests.support.milp import graph_of
from tests.support.verification import (
    METHODS,
    below,
    force,
    known_maxima,
    network,
    random_layers,
)


@pytest.fixture
def ticking_clock(monkeypatch):
    """Each look at the clock takes a millisecond."""
    ticks = count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 1000)


def fail(*_, **__):
    raise RuntimeError("injected")


def single(graph):
    return replace(graph, source_dtype="float32")


def test_a_tie_violates_a_strict_comparison_only():
    graph = graph_of(nd.relu, (1,))
    y = nd.symbols(graph)["y"]
    assert nd.verify(graph, nd.Property((-1, 1), y >= 0)).status == "holds"
    verdict = nd.verify(graph, nd.Property((-1, 1), y > 0))
    assert (verdict.status, verdict.margin) == ("violated", 0)


@pytest.mark.parametrize("method", METHODS)
def test_a_tie_at_one_point_is_never_called_the_other_way(monkeypatch, ticking_clock, method):
    force(monkeypatch, method)
    graph = graph_of(lambda x: 1 - abs(x - 0.375), (1,))
    y = nd.symbols(graph)["y"]
    assert nd.verify(graph, nd.Property((-1, 1), y < 1), time_limit=2).status != "holds"
    assert nd.verify(graph, nd.Property((-1, 1), y <= 1), time_limit=2).status != "violated"


@pytest.mark.parametrize("method", METHODS)
def test_cancellation_does_not_hide_a_violation(monkeypatch, ticking_clock, method):
    force(monkeypatch, method)
    # Over the reals this is relu(x), but float64 loses x when it folds the weights.
    inner, outer = np.array([[1e17], [1.0], [1e17]]), np.array([[1.0, 1.0, -1.0]])
    graph = graph_of(lambda x: nd.relu(nd.linear(nd.linear(x, inner), outer)), (1,))
    assert nd.verify(graph, below(graph, 0.5), time_limit=0.5).status != "holds"


@pytest.mark.parametrize("seed", range(1, 4))
def test_rounding_does_not_turn_an_allowed_tie_into_a_violation(ticking_clock, seed):
    (inner, bias), (outer, _) = random_layers(seed, (2, 4, 1))

    def ramps(x):  # they never fall, but in float64 their flat parts wobble
        z = nd.linear(x, 3 * abs(inner), bias)
        return nd.linear(nd.relu(z) - nd.relu(z - 0.3), abs(outer))

    graph = graph_of(ramps, (2,))
    rising = nd.monotonicity(graph, (-1, 1), 0, tolerance=0)
    assert nd.verify(graph, rising, time_limit=0.2).status != "violated"


def test_a_violation_just_past_the_rounding_is_reported():
    graph = network(random_layers(0))
    limit = graph.run(np.ones(3))["y"][0] - 1e-11
    stated = nd.Property((1, 1), nd.symbols(graph)["y"][0] <= limit)
    assert nd.verify(graph, stated).status == "violated"


def test_a_counterexample_is_finite_and_overflows_do_not_hide_it():
    graph = graph_of(lambda x: nd.exp(x[:1]), (2,))
    query = query_of(below(graph, 2, (0, 1000)), graph)
    violation = Counterexample(query, *problems_of(query))
    with np.errstate(over="ignore"):
        violation.offer(np.array([[900.0, 0]] * 5 + [[5, np.nan], [1, 1]]))
    assert violation.satisfied
    assert violation.point.tolist() == [1, 1]


def test_an_overflow_proves_nothing(ticking_clock):
    layers = [(weight * 1e160, bias) for weight, bias in random_layers(0)]
    graph = network([*layers[:-1], (np.ones((1, 4)), np.zeros(1))])
    assert nd.verify(graph, below(graph, 1e300), time_limit=0.5).status != "holds"


def test_a_float32_counterexample_lies_in_a_box_whose_ends_are_not_float32():
    graph = single(graph_of(lambda x: nd.linear(x, [[1.0, -1.0, 1.0]]), (3,)))
    lower, upper = np.array([0, 0.7, 0.1]), np.array([0.1, 1, 0.1])
    x = nd.verify(graph, below(graph, -0.500001, (lower, upper))).counterexample["x"]
    assert np.all((lower <= x) & (x <= upper))
    assert np.array_equal(x[:2], x[:2].astype(np.float32))
    assert x[2] == 0.1
    assert graph.run(x.astype(np.float32))["y"][0] >= -0.500001


def test_a_violation_between_float32_numbers_is_not_reported_for_float32(ticking_clock):
    peak = 0.5 + 2.0**-25
    graph = graph_of(lambda x: -abs(x - peak), (1,))
    assert nd.verify(graph, below(graph, -1e-9)).status == "violated"
    assert nd.verify(single(graph), below(graph, -1e-9), time_limit=2).status == "unknown"


def test_the_attack_sees_a_peak_beyond_units_that_are_off(monkeypatch):
    monkeypatch.setattr(portfolio, "Entrants", fail)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (1, 100))
    graph = graph_of(lambda x: nd.relu(nd.linear(x, signs, [-90.0])), (100,))
    verdict = nd.verify(graph, below(graph, 1))
    assert (verdict.status, verdict.stage) == ("violated", "attack")


def test_a_thin_counterexample_is_pushed_deeper():
    graph = graph_of(lambda x: 1e-5 * nd.linear(x, np.ones((1, 200))), (200,))
    verdict = nd.verify(graph, below(graph, -1e-9))
    assert verdict.margin < -1e-3  # the deepest is -2e-3


@pytest.mark.parametrize(
    ("method", "owner", "name"),
    [
        ("input splitting", FoldedInputBounder, "bound"),
        ("relu branching", FoldedUnitBounder, "bound"),
        ("units of the program", ProgramUnitBounder, "bound"),
        ("relu branching", BestFirst, "pop"),
        ("milp", case, "run_confirmed"),
    ],
)
def test_an_exception_gives_unknown(monkeypatch, method, owner, name):
    force(monkeypatch, method)
    monkeypatch.setattr(encoded, "tighten", lambda program, slots, **_: slots)
    monkeypatch.setattr(owner, name, fail)
    graph = network(random_layers(0))
    verdict = nd.verify(graph, below(graph, known_maxima(0)[0] - 0.1))
    assert verdict.status == "unknown"
    assert "RuntimeError: injected" in verdict.reason


def test_domains_lost_to_an_exception_are_not_proven(monkeypatch):
    force(monkeypatch, "input splitting")
    push = BestFirst.push
    monkeypatch.setattr(BestFirst, "push", lambda f, d: push(f, d) if len(d) == 1 else fail())
    graph = network(random_layers(0))
    assert nd.verify(graph, below(graph, known_maxima(0)[0] + 1e-6)).status == "unknown"


def test_the_other_methods_go_on_after_one_fails(monkeypatch):
    monkeypatch.setattr(FoldedInputBounder, "bound", fail)
    graph = network(random_layers(0))
    assert nd.verify(graph, below(graph, known_maxima(0)[0] + 1e-3)).status == "holds"


@pytest.mark.parametrize("ending", ["failed", "unbounded", "no optimum", "finished"])
def test_only_infeasible_is_a_proof_from_the_solver(monkeypatch, ending):
    force(monkeypatch, "milp")
    monkeypatch.setattr(encoded, "tighten", lambda program, slots, **_: slots)
    monkeypatch.setattr(case, "run_confirmed", lambda *_: Outcome(ending))
    graph = network(random_layers(0))
    verdict = nd.verify(graph, below(graph, known_maxima(0)[0] + 1))
    assert (verdict.status, ending in verdict.reason) == ("unknown", True)


def test_the_milp_does_not_prove_within_its_tolerance(monkeypatch):
    force(monkeypatch, "milp")
    graph = network(random_layers(0))
    assert nd.verify(graph, below(graph, known_maxima(0)[0] - 1e-8)).status != "holds"


@pytest.mark.parametrize(("room", "stage"), [(1e-8, "lp branching"), (1e-2, "milp")])
def test_a_claim_within_the_milps_margin_is_left_to_lp_branching(monkeypatch, room, stage):
    # HiGHS calls a feasible slab infeasible if it is this thin beside the row's terms.
    force(monkeypatch, "milp")
    monkeypatch.setattr(encoded, "tighten", lambda program, slots, **_: slots)
    *hidden, (weight, bias) = random_layers(0)
    graph = network([*hidden, (1e5 * weight, 1e5 * bias)])
    verdict = nd.verify(graph, below(graph, 1e5 * (known_maxima(0)[0] + room)))
    assert (verdict.status, verdict.stage) == ("holds", stage)


@pytest.mark.parametrize("limit", [0, 0.02, 0.3])
@pytest.mark.parametrize("sizes", [(6, 40, 40, 40, 1), (50, 40, 40, 40, 1)])
def test_the_time_limit_ends_the_search(ticking_clock, sizes, limit):
    graph = network(random_layers(0, sizes))
    sampled = graph.run(np.random.default_rng(0).uniform(-1, 1, (999, sizes[0])))["y"]
    verdict = nd.verify(graph, below(graph, sampled.max() + 5 * np.ptp(sampled)), time_limit=limit)
    assert verdict.status != "violated"
    assert verdict.seconds <= limit + 0.03
    if verdict.status == "unknown":
        assert verdict.reason == "the time limit was reached"
        assert verdict.margin <= 0


def test_a_verdict_is_not_a_truth_value():
    graph = graph_of(nd.relu, (1,))
    verdict = nd.verify(graph, below(graph, 2))
    assert str(verdict).startswith("holds (crown, margin 1,")
    with pytest.raises(nd.NCETError, match="three values"):
        bool(verdict)


@pytest.mark.parametrize(
    "option", [{"time_limit": -1}, {"time_limit": np.nan}, {"workers": 0}, {"executor": 4}]
)
def test_bad_options_are_named(option):
    graph = graph_of(nd.relu, (1,))
    with pytest.raises(nd.NCETError, match=next(iter(option))):
        nd.verify(graph, below(graph, 2), **option)
