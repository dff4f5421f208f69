"""Multipliers from LPs, on domains with every sign fixed, against enumeration."""

from itertools import product

import numpy as np
import pytest

from ncet_dsl.bounding.folded.backward import Lines
from ncet_dsl.bounding.folded.multipliers import Subproblems
from ncet_dsl.numerics.deadline import NEVER
from ncet_dsl.search.bounders.lp_help import TriangleLp, piece_multipliers
from tests.support.milp import enumerated_maximum, network, random_layers
from tests.support.verification import folded

SOURCES = {
    "relaxation": lambda net, cases, signs: TriangleLp(net).multipliers(
        cases, signs, -100.0, NEVER
    ),
    "linear piece": lambda net, cases, signs: piece_multipliers(net, cases, signs, NEVER)[0],
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("seed", range(3))
def test_the_bounds_of_all_the_pieces_meet_the_maximum(seed, source):
    layers = random_layers(seed, (3, 4, 3, 1))
    net = folded(network(layers), -np.ones(3), np.ones(3))
    signs = np.array(list(product((-1, 1), repeat=net.units)), np.int8).T
    cases, active = np.zeros(signs.shape[1], int), (signs > 0) * 1.0
    pieces = Subproblems(net, net.case_rows(cases), Lines(active, active, 0 * active), signs)
    with np.errstate(all="ignore"):
        bounds = pieces.maximum(pieces.backward(SOURCES[source](net, cases, signs)))
    assert bounds.max() == pytest.approx(enumerated_maximum(layers, -1, 1, np.ones(1)), abs=1e-6)
