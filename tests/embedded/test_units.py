"""The units and origins of a problem move no answer, and a plain solve is right or warned of."""

import warnings

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.embedded import tuning
from ncet_dsl.lp.solvers.settings import Outcome
from tests.support.milp import graph_of, network, random_layers
from tests.support.rescaled_problems import KINDS, RandomProblem
from tests.support.solving import assert_maximum, replace_highs

pytestmark = pytest.mark.filterwarnings("ignore::ncet_dsl.ToleranceWarning")


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_rescaling_and_shifting_every_quantity_against_enumeration(seed, kind, monkeypatch):
    stated = RandomProblem(seed, kind)
    expected = stated.optimum()
    # The first goes straight to a solver, the second to the search, and the third is tightened.
    for variant, (easy, solver) in enumerate([(24, None), (0, None), (0, "scip")]):
        monkeypatch.setattr(tuning, "EASY_UNITS", easy)
        problem, encoding, in_own_units = stated.restated(100 * seed + variant)
        result = nd.solve(problem, encoding, solver=solver)
        assert result.status == "optimal", result.reason
        assert in_own_units(result.value) == pytest.approx(expected, rel=1e-3, abs=1e-3)
        assert in_own_units(result.bound) <= expected + 1e-5


def dispatch(seed, unit):
    """Three plants under a learned limit, in MW times `unit`."""
    random, layers = np.random.default_rng(seed), random_layers(seed, (3, 6, 1))
    capacity, prices = random.uniform(200, 900, 3) * unit, random.uniform(20, 40, 3) / unit
    learned, power = network(layers), cp.Variable(3)
    graph = graph_of(lambda x: learned(x * (2 / capacity) - 1), (3,))
    encoding = nd.form_milp(graph, (0, capacity), inputs=power)
    limit = graph.run(0.45 * capacity)["y"]
    own = [cp.sum(power) == 0.45 * capacity.sum(), encoding.outputs[0] <= limit]
    return cp.Problem(cp.Minimize(prices @ power), encoding.constraints + own), encoding


@pytest.mark.parametrize("seed", range(4))
def test_a_dispatch_in_watts_is_right_in_a_plain_solve_too(seed):
    expected = dispatch(seed, 1.0)[0].solve(solver=cp.HIGHS, mip_rel_gap=1e-7)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        problem, encoding = dispatch(seed, 1e6)
    assert nd.solve(problem, encoding).value == pytest.approx(expected, rel=1e-4)
    assert all(np.max(c.violation()) <= 1e-3 for c in problem.constraints)
    assert problem.solve(solver=cp.HIGHS) == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize(
    ("function", "box"),
    [
        (lambda x: nd.relu(x) - nd.relu(x - 1), (-1e7, 1e7)),
        (lambda x: 1e-9 * (nd.relu(x) - nd.relu(x - 1)), (-1e7, 1e7)),
        (lambda x: 1 - nd.abs(x), (-1e6, 1e6)),
        (lambda x: 1e6 * nd.relu(x), (-5e-6, 5e-6)),
        (lambda x: 1e-9 * nd.abs(x), (-1, 2)),
    ],
)
def test_form_milp_names_solve_where_a_plain_solve_cannot_be_trusted(function, box):
    with pytest.warns(nd.ToleranceWarning, match="nd.solve") as caught:
        nd.form_milp(graph_of(function, (1,)), box)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "box"),
    [
        (lambda x: 1e9 * nd.relu(x), (-1, 1)),
        (lambda x: 101325 + nd.abs(x), (-5, 5)),
        (lambda x: 1 - nd.abs(x), (-1e3, 1e3)),
        (lambda x: nd.abs(x - 1) + 1, (1 - 1e-9, 1 + 1e-9)),
        (lambda x: nd.relu(x), (-2, -1)),
    ],
)
def test_form_milp_is_silent_otherwise(function, box):
    nd.form_milp(graph_of(function, (1,)), box)


@pytest.mark.parametrize(
    "ball", [lambda d: cp.norm(d) <= 1e-6, lambda d: cp.sum_squares(d) <= 1e-12]
)
def test_a_tiny_ball_is_kept_to_its_own_scale(ball):
    enc = nd.form_milp(graph_of(lambda x: 1e6 * nd.sum(nd.abs(x - 0.1)), (2,)), (-1, 1))
    x = enc.inputs["x"]
    problem = cp.Problem(cp.Maximize(enc.outputs[0]), [*enc.constraints, ball(x - 0.1)])
    assert_maximum(nd.solve(problem, enc), 2**0.5)
    assert np.linalg.norm(x.value - 0.1) <= 1.00001e-6


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_constraint_that_misses_by_a_thousandth_of_its_scale_is_infeasible(unit):
    enc = nd.form_milp(graph_of(lambda x: -nd.abs(x), (1,)), (-1, 1))
    objective, floor = cp.Maximize(enc.inputs["x"][0]), cp.Parameter()
    problem = cp.Problem(objective, [*enc.constraints, unit * enc.outputs[0] >= floor])
    for floor.value, status in ((-1e-3 * unit, "optimal"), (1e-3 * unit, "infeasible")):
        assert nd.solve(problem, enc).status == status


def test_a_variable_whose_value_is_sparse():
    enc, v = nd.form_milp(graph_of(nd.abs, (1,)), (-1, 2)), cp.Variable((2, 2), diag=True)
    problem = cp.Problem(cp.Maximize(enc.outputs[0][0] + cp.sum(v)), [*enc.constraints, v <= 1.5])
    for _ in range(2):
        assert_maximum(nd.solve(problem, enc), 5)
    assert v.value.toarray() == pytest.approx(1.5 * np.eye(2))


def test_an_encoding_takes_its_values_when_it_is_made():
    lower, upper, shift, limit, fixed = (
        -np.ones(1),
        np.ones(1),
        np.zeros(1),
        np.array([0.5]),
        np.ones(1),
    )
    x, graph = cp.Variable(1), graph_of(lambda x, u: nd.relu(x) + u, (1,), (1,))
    inputs, limits = {"x": x + shift, "u": fixed}, [x <= limit]
    enc = nd.form_milp(graph, {"x": (lower, upper)}, inputs=inputs, input_constraints=limits)
    for array in (lower, upper, shift, limit, fixed):
        array -= 7
    limits.append(x <= -9)
    inputs.clear()
    assert_maximum(nd.solve(cp.Problem(cp.Maximize(enc.outputs[0][0]), enc.constraints), enc), 1.5)
    assert x.value == pytest.approx([0.5])


@pytest.mark.parametrize(
    ("unit", "base", "option"), [(1, 101325, "relative"), (1e-9, 0, "absolute")]
)
def test_a_default_gap_that_is_large_beside_the_objective_is_warned_of(unit, base, option):
    enc = nd.form_milp(graph_of(lambda x: 5 - nd.abs(x - 1), (1,)), (-5, 5))
    problem = cp.Problem(cp.Maximize(base + unit * enc.outputs[0][0]), enc.constraints)
    with pytest.warns(nd.ToleranceWarning, match=f"{option}_gap"):
        assert (nd.solve(problem, enc).value - base) / unit == pytest.approx(5, abs=1e-3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nd.solve(problem, enc, relative_gap=1e-9, absolute_gap=1e-4 * unit)


def test_a_narrow_range_of_a_large_value_is_not_refused():
    graph = graph_of(lambda x: nd.abs(x - 1e8) / 1e3, (1,))  # 100 MW and a few kW
    enc = nd.form_milp(graph, (1e8 - 1e3, 1e8 + 2e3))
    assert_maximum(nd.solve(cp.Problem(cp.Maximize(enc.outputs[0][0]), enc.constraints), enc), 2)


def test_the_search_finishes_what_the_solver_fails_on(monkeypatch):
    replace_highs(
        monkeypatch, lambda model, _, real: Outcome("failed") if model.integer.any() else real()
    )
    problem, encoding = dispatch(0, 1.0)
    result = nd.solve(problem, encoding)
    assert result.status == "optimal"
    assert result.value == pytest.approx(problem.solve(solver=cp.HIGHS, mip_rel_gap=1e-7), rel=1e-4)


@pytest.mark.parametrize("is_equality", [True, False])
def test_vast_outputs_elsewhere_excuse_no_miss(is_equality):
    graph = graph_of(lambda x: nd.concat([x, nd.relu(1e12 * x - 5e11) + 1e-4 * x]), (1,))
    encoding, level = nd.form_milp(graph, (0, 1)), cp.Variable()
    x, y = encoding.outputs[0]
    limits = [y == level, level == 1e-5 if is_equality else level <= 1e-5]
    problem = cp.Problem(cp.Maximize(x), [*encoding.constraints, *limits])
    result = nd.solve(problem, encoding, time_limit=0.3)
    assert result.bound >= 0.1
    assert result.value is None or result.value <= 0.11
