"""Classifiers of one score, and how properties print."""

import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import graph_of


def sliced_sigmoid(score):
    return nd.sigmoid(nd.concat([-score, score]))[1:]


def sliced_softmax(score):
    return nd.softmax(nd.concat([0 * score, score]), 0)[1:]


@pytest.mark.parametrize("link", [nd.identity, nd.sigmoid, sliced_sigmoid, sliced_softmax])
@pytest.mark.parametrize("side", [-1, 1])
def test_one_score_stands_for_two_classes(link, side):
    graph, x = (
        graph_of(lambda x: link(nd.linear(x, [[2.0, -1.0]])), (2,)),
        side * np.array([0.3, 0]),
    )
    statuses = [nd.verify(graph, nd.local_robustness(graph, x, r)).status for r in (0.19, 0.21)]
    assert statuses == ["holds", "violated"]
    assert nd.find_adversarial(graph, x, 0.19).status == "infeasible"
    assert nd.find_adversarial(graph, x, 0.25).inputs["x"] @ [2, -1] * side < 0
    assert nd.min_adversarial_radius(graph, x, 1.0).value == pytest.approx(0.2, abs=2e-3)
    assert nd.min_adversarial_radius(graph, x, 1.0, norm=1).value == pytest.approx(0.3, abs=3e-3)
    found = nd.certified_accuracy(graph, [x, x], [side > 0, side < 0], 0.1)
    assert (found.accuracy, found.certified) == (0.5, 0.5)


def test_conditions_and_properties_print_as_they_are_written():
    x, y = nd.symbols(graph_of(nd.relu, (6,))).values()
    condition = (2 * y[1] - x[0] <= 3) | (y[2] > 0.5)
    assert str(condition) == "(-x[0] + 2 * y[1] <= 3) | (y[2] > 0.5)"
    assert repr(nd.Property((0, 1), y[0] >= 1)) == "<Property: given (0, 1), ensure y[0] >= 1>"
    assert repr(y - 1) == "<Term (6,): y[0] - 1, y[1] - 1, y[2] - 1, y[3] - 1, ... 2 more>"
