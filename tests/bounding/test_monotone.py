"""Fixing monotone inputs keeps the maximum."""

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding.folded.monotone import on_best_face
from ncet_dsl.numerics.deadline import NEVER
from tests.support.milp import graph_of, network, optimum, random_layers
from tests.support.verification import folded


def face_of(graph, low, high):
    face = on_best_face(folded(graph, low, high), NEVER)
    return np.clip([face.centre - face.radius, face.centre + face.radius], low, high)


def test_only_the_monotone_inputs_are_fixed_and_at_the_right_end():
    graph = graph_of(lambda x: nd.relu(x[0]) - nd.relu(x[1]) - nd.abs(x[2]), (3,))
    low, high = face_of(graph, -np.ones(3), np.full(3, 2.0))
    np.testing.assert_array_equal([low, high], [[2, -1, -1], [2, -1, 2]])


@pytest.mark.parametrize("seed", range(4))
def test_the_face_holds_the_maximum_of_a_plain_milp(seed):
    graph, radius = network(random_layers(seed, (20, 8, 6, 6, 1))), 0.1
    low, high = face_of(graph, np.full(20, -radius), np.full(20, radius))
    encoding = nd.form_milp(graph, (-radius, radius))
    x, y = encoding.inputs["x"], encoding.outputs[0][0]
    on_face = optimum(cp.Maximize, y, [*encoding.constraints, x >= low, x <= high])
    assert on_face == pytest.approx(optimum(cp.Maximize, y, encoding.constraints), abs=1e-6)


def test_the_allowance_for_rounding_does_not_compound_over_the_rounds():
    # Each input becomes monotone only once the one before it is fixed.
    def chain(x):
        gains = 2.0 ** -np.arange(20)
        return nd.sum(gains * x) - nd.sum(1.5 * gains[1:] * nd.relu(x[1:] - 1.1 * x[:-1]))

    ends = -np.ones(20), np.ones(20)
    face = on_best_face(folded(graph_of(chain, (20,)), *ends), NEVER)
    assert face.inputs <= 1 and face.noise[-1] < 1e-9
