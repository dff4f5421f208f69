"""Multipliers from the LP, on domains with every sign fixed, against enumeration."""

from itertools import product

import numpy as np
import pytest

from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.solving.search.domains import Domains
from ncet_dsl.solving.search.duals import Duals
from ncet_dsl.solving.search.folding import fold
from ncet_dsl.solving.search.maximum import Maximum
from ncet_dsl.solving.search.program_bounds import RootBounds
from ncet_dsl.solving.search.sharpening import SharpenedBranching
from tests.support.milp import enumerated_maximum, network, random_layers


@pytest.mark.parametrize("seed", range(3))
def test_the_bounds_of_all_the_pieces_meet_the_maximum(seed):
    layers, ends = random_layers(seed, (3, 4, 3, 1)), (-np.ones(3), np.ones(3))
    goal = Maximum(lower(network(layers)), ends, np.ones(1), Gap()).goal
    folded = fold(goal, RootBounds(goal, np.inf).slots, np.inf)
    signs = np.array(list(product((-1, 1), repeat=folded.units)), np.int8).T
    loose, zeros = np.full(signs.shape[1], 1e3), np.zeros(signs.shape)
    domains = Domains(loose, {"signs": signs, "case": np.zeros(len(loose), int)})
    brancher = SharpenedBranching(folded, loose[:1])
    brancher._credit = len(loose)
    duals = Duals(zeros.copy(), zeros.copy(), zeros[:1])
    with np.errstate(all="ignore"):
        bounds = brancher._sharpened(domains, loose.copy(), duals, -100.0, np.inf)
    assert bounds.max() == pytest.approx(enumerated_maximum(layers, -1, 1, np.ones(1)), abs=1e-6)
