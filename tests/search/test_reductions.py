"""A final monotone curve or softmax costs nothing, and the answers are in the user's units."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

import ncet_dsl as nd
from tests.support.milp import graph_of
from tests.support.solving import assert_maximum
from tests.support.verification import highest, known_maxima, linear_pieces, random_layers

TAILS = {
    "sigmoid": (lambda y: nd.sigmoid(y[0] / 4), lambda z: expit(z / 4)),
    "scaled tanh": (lambda y: 3 * nd.tanh(y[0] / 8) + 1, lambda z: 3 * np.tanh(z / 8) + 1),
    "two falls": (lambda y: -nd.exp(-y[0] / 2), lambda z: -np.exp(-z / 2)),
    "two curves": (
        lambda y: nd.softplus(nd.tanh(y[0] / 8)),
        lambda z: np.logaddexp(np.tanh(z / 8), 0),
    ),
    "two classes": (
        lambda y: nd.softmax(nd.stack([y[0], 0 * y[1] + 2]))[0],
        lambda z: expit(z - 2),
    ),
    "their logarithm": (
        lambda y: nd.log_softmax(nd.stack([0 * y[1] + 2, y[0]]))[1],
        lambda z: np.log(expit(z - 2)),
    ),
}


@pytest.fixture(autouse=True)
def only_folded_branching(monkeypatch):
    """A problem that keeps its curve has no complete method left."""
    for name in ("ProgramInputBounder", "ProgramUnitBounder"):
        monkeypatch.setattr(f"ncet_dsl.search.entrants.{name}", None)


def ending_in(tail, layers):
    def model(x):
        for weight, bias in layers[:-1]:
            x = nd.relu(nd.linear(x, weight, bias))
        return tail(nd.linear(x, *layers[-1]))

    return graph_of(model, (3,))


@pytest.mark.parametrize("name", TAILS)
def test_a_limit_on_a_curve_of_the_output(name):
    tail, reference = TAILS[name]
    graph, maximum = ending_in(tail, random_layers(0)), reference(known_maxima(0)[0])
    y = nd.symbols(graph)["y"]
    holds = nd.verify(graph, nd.Property((-1, 1), y <= maximum + 1e-4))
    assert holds.status == "holds" and 0 <= holds.margin <= 1.001e-4
    violated = nd.verify(graph, nd.Property((-1, 1), y <= maximum - 1e-4))
    assert violated.margin == pytest.approx(
        maximum - 1e-4 - graph.run(violated.counterexample)["y"]
    )
    assert_maximum(nd.maximize(graph, (-1, 1)), maximum)
    lowest = reference(-max(highest(-y[:1], sides) for y, sides in linear_pieces(random_layers(0))))
    result = nd.minimize(graph, (-1, 1))
    assert result.status == "optimal" and result.bound - 1e-9 <= lowest <= result.value + 1e-9


@pytest.mark.parametrize(
    ("ending", "reference"),
    [(nd.softmax, softmax), (nd.log_softmax, log_softmax), (nd.sigmoid, expit)],
)
@pytest.mark.parametrize("room", [-1e-3, 1e-3, 0.5, 30])
def test_a_classifier_is_as_robust_as_its_logits(ending, reference, room):
    *hidden, (weight, bias) = layers = random_layers(1, (3, 4, 4, 3))
    pieces = linear_pieces(layers)
    lead = max(highest(y[k : k + 1] - y[:1], sides) for y, sides in pieces for k in (1, 2))
    graph = ending_in(ending, [*hidden, (weight / 4, (bias + np.array([lead + room, 0, 0])) / 4)])
    verdict = nd.verify(graph, nd.local_robustness(graph, np.zeros(3), 1.0, 0))
    assert verdict.status == ("holds" if room > 0 else "violated")
    scores = graph.run(np.random.default_rng(0).uniform(-1, 1, (2000, 3)))["y"]
    if room > 0:
        assert 0 <= verdict.margin <= (scores[:, 0] - scores[:, 1:].max(axis=1)).min()
    if room == 30 and reference is softmax:
        assert verdict.margin > 0.9


def test_a_head_that_the_claim_does_not_read_is_dropped():
    graph = ending_in(lambda y: nd.concat([y[:1], nd.sin(y[1:])]), random_layers(0))
    assert_maximum(nd.maximize(graph, (-1, 1), [1, 0]), known_maxima(0)[0])


def test_a_constraint_on_a_probability():
    graph = ending_in(lambda y: nd.stack([y[0], nd.sigmoid(y[0])]), random_layers(0))
    limit = known_maxima(0)[0] - 0.5
    result = nd.maximize(
        graph, (-1, 1), [1, 0], subject_to=nd.symbols(graph)["y"][1] <= expit(limit)
    )
    assert_maximum(result, limit)


def test_a_lead_in_the_logits_that_is_too_small_in_probability_is_no_counterexample(monkeypatch):
    monkeypatch.undo()
    graph = graph_of(lambda x: nd.softmax(nd.stack([x[0], 0 * x[0], 0 * x[0] + 9])), (1,))
    y = nd.symbols(graph)["y"]
    assert nd.verify(graph, nd.Property((-1, 1), y[0] - y[1] <= 1e-3)).status == "holds"
    assert nd.verify(graph, nd.Property((-1, 1), y[0] - y[1] <= 1e-4)).status == "violated"


def test_a_constraint_that_only_its_looser_form_can_meet_is_infeasible(monkeypatch):
    monkeypatch.undo()
    graph = graph_of(lambda x: nd.concat([nd.sigmoid(nd.concat([x, 0.5 * x])), x]), (1,))
    y = nd.symbols(graph)["y"]
    lead = y[0] - y[1] >= 0.16  # the largest is 0.1501
    result = nd.maximize(graph, (-6, 6), [0, 0, 1], subject_to=lead, method="branching")
    assert result.status == "infeasible"
