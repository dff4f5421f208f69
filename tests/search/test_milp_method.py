"""The MILP method on its own: constraints, cases, balls, and the guard on "holds"."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.lp.solvers.settings import Outcome
from ncet_dsl.milp import tuning
from ncet_dsl.search.milp import encoded, method
from tests.support.milp import graph_of
from tests.support.solving import assert_maximum, replace_highs
from tests.support.verification import force, highest, linear_pieces, network, random_layers

LAYERS, FIRST = random_layers(3, (2, 4, 3, 2)), np.array([1.0, 0.0])
GRAPH = network(LAYERS)
X, Y = nd.symbols(GRAPH).values()
ANGLES = np.linspace(0, 2 * np.pi, 2001)


@pytest.fixture(scope="module")
def pieces():
    return linear_pieces(LAYERS)


@pytest.fixture(autouse=True)
def milp_alone(monkeypatch):
    force(monkeypatch, "milp")


def two_peaks(x):
    return nd.relu(1 - nd.abs(x)) + 1.5 * nd.relu(1 - nd.abs(x - 777))


def test_a_false_infeasible_on_a_wide_box_does_not_make_a_property_hold(monkeypatch):
    # A solver ends so when it takes a nearly whole binary for whole, and drops that node.
    replace_highs(monkeypatch, lambda *_: Outcome("infeasible", bound=-np.inf))
    graph = graph_of(two_peaks, (1,))
    y = nd.symbols(graph)["y"]
    verdict = nd.verify(graph, nd.Property((-1e7, 1e7), y <= 1.2))
    assert verdict.status == "violated" and abs(verdict.counterexample["x"] - 777) < 0.2
    verdict = nd.verify(graph, nd.Property((-1e7, 1e7), y <= 1.6))
    assert (verdict.status, verdict.stage) == ("holds", "lp branching")


def test_a_larger_big_m_gets_a_finer_tolerance_before_a_property_holds(monkeypatch):
    tolerances = []
    replace_highs(monkeypatch, lambda _, s, real: tolerances.append(s.feasibility) or real())
    monkeypatch.setattr(encoded, "tighten", lambda program, slots, **_: slots)
    graph = graph_of(two_peaks, (1,))
    verdict = nd.verify(graph, nd.Property((-1e5, 1e5), nd.symbols(graph)["y"] <= 3))
    assert (verdict.status, verdict.stage) == ("holds", "milp") and tolerances[-1] < 1e-7


def test_constraints_on_inputs_and_outputs_and_alternatives(pieces):
    low = np.array([0.0, 0.0, GRAPH.run(np.zeros(2))["y"][1]])
    cases = [lambda out: [low - out[1], [-1, -1, 0.3]], lambda out: [[1, -1, -1.5]]]
    expected = max(
        highest(out[:1], np.vstack([sides, *case(out)])) for out, sides in pieces for case in cases
    )
    limits = ((Y[1] <= low[2]) & (X.sum() <= 0.3)) | (X[0] - X[1] >= 1.5)
    assert_maximum(nd.maximize(GRAPH, (-1, 1), FIRST, subject_to=limits, method="milp"), expected)


def test_constraints_that_no_input_meets_are_infeasible(pieces):
    most = max(highest(out[1:], sides) for out, sides in pieces)
    result = nd.maximize(GRAPH, (-1, 1), FIRST, subject_to=Y[1] >= most + 1e-2, method="milp")
    assert result.status == "infeasible"


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_a_claim_with_alternatives_in_any_units(pieces, unit):
    both = max(highest(out, sides) for out, sides in pieces)
    for shift, status in ((1e-2, "holds"), (-1e-2, "violated")):
        claim = (Y[0] <= both + shift) | (unit * Y[1] <= unit * (both + shift))
        assert nd.verify(GRAPH, nd.Property((-1, 1), claim)).status == status


@pytest.mark.parametrize(("norm", "solver"), [(1, "highs"), (2, "highs"), (2, "scip")])
def test_a_ball_is_the_input_set(norm, solver):
    rim = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    rim /= np.linalg.norm(rim, norm, axis=1, keepdims=True)
    points = 0.1 + 0.8 * (np.linspace(0, 1, 41)[:, None, None] * rim).reshape(-1, 2)
    sampled, ball = GRAPH.run(points)["y"][:, 0].max(), nd.Ball(np.full(2, 0.1), 0.8, norm)
    result = nd.maximize(GRAPH, ball, FIRST, method="milp", solver=solver)
    assert result.status == "optimal" and sampled <= result.bound <= sampled + 0.02
    assert np.linalg.norm(result.inputs["x"] - 0.1, norm) <= 0.8
    assert result.value < nd.maximize(GRAPH, (-0.7, 0.9), FIRST, method="milp").value - 0.01
    assert nd.verify(GRAPH, nd.Property(ball, Y[0] <= result.bound + 5e-3)).status == "holds"


def test_a_model_that_is_too_large_is_not_built(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_SEARCH_NONZEROS", 5)
    monkeypatch.setattr(method, "CaseSolver", pytest.fail)
    result = nd.maximize(GRAPH, (-1, 1), FIRST, method="milp")
    assert result.status == "feasible" and "too large" in result.reason
