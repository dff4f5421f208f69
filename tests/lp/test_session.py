"""The reusable LP, against SciPy solving each problem afresh."""

import numpy as np
import pytest
from scipy.optimize import linprog

from ncet_dsl.lp.duality import DualBound
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.session import LpSession
from ncet_dsl.numerics.deadline import Deadline


def polytope(seed, rows=6, columns=4):
    matrix, ones = np.random.default_rng(seed).normal(size=(rows, columns)), np.ones(columns)
    return SparseModel.continuous(-ones, ones, Rows.of(matrix, upper=0.5))


@pytest.mark.parametrize("prescaled", [False, True])
def test_each_change_gives_the_new_optimum_its_duals_and_a_proven_bound(prescaled):
    model, random = polytope(0), np.random.default_rng(1)
    lp, matrix = LpSession.of(model, prescaled=prescaled), model.rows.matrix.toarray()
    for _ in range(10):
        objective = random.normal(size=4) * 10.0 ** random.integers(-3, 4)
        limits, reach = random.uniform(0.1, 1, 6), random.uniform(0.1, 2, 4)
        lp.set_bounds(np.arange(4), -reach, reach)
        lp.set_row_limits(np.arange(6), -np.inf, limits)
        found = lp.maximize(objective)
        fresh = linprog(-objective, matrix, limits, bounds=[*zip(-reach, reach, strict=True)])
        assert found.point == pytest.approx(fresh.x, abs=1e-7)
        assert found.duals == pytest.approx(-fresh.ineqlin.marginals, abs=1e-7)
        assert -fresh.fun <= found.bound == pytest.approx(-fresh.fun)
    assert (model.rows.upper == 0.5).all() and (model.upper == 1).all()


def test_any_multipliers_give_a_sound_bound():
    model, random = polytope(2), np.random.default_rng(2)
    objective, proof = random.normal(size=4), DualBound(model.rows)
    best = -linprog(-objective, model.rows.matrix, model.rows.upper, bounds=(-1, 1)).fun
    for duals in [*random.normal(size=(50, 6)), np.full(6, np.nan), np.full(6, 1e308)]:
        with np.errstate(all="ignore"):
            assert proof.maximum(objective, duals, (model.lower, model.upper)) >= best


def test_an_empty_lp_gives_a_ray_and_can_be_filled_again():
    lp = LpSession.of(SparseModel.continuous(np.zeros(2), np.ones(2), Rows.of([[1, 1]], lower=3)))
    found = lp.maximize(np.ones(2))
    assert found.point is None and found.bound == -np.inf and found.ray[0] < 0
    lp.set_row_limits(np.arange(1), 1.0, 1.5)
    assert lp.maximize(np.ones(2)).bound == pytest.approx(1.5)


def test_a_counted_deadline_stops_the_simplex_method_at_the_same_sound_bound():
    model, objective = polytope(3, 400, 200), np.ones(200)
    best = LpSession.of(model).maximize(objective).bound
    runs = [LpSession.of(model, Deadline.after(0.02, counted=True)) for _ in range(2)]
    first, second = (lp.maximize(objective) for lp in runs)
    assert first.point is None and best < first.bound == second.bound < np.inf
    assert runs[0].deadline.expired and runs[0].maximize(objective).bound == np.inf
