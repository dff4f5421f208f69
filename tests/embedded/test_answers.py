"""Dual values, files, the solver's options, and the cause of "infeasible"."""

import re

import cvxpy as cp
import highspy
import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import graph_of

EXCESS = graph_of(lambda x: nd.sum(nd.relu(x - 2)), (3,))


def dispatch(emitted, power, cost, unit=1.0):
    """The problem, and its constraints: a balance, a limit on a function, and the capacities."""
    own = [cp.sum(power) == 9 * unit, emitted <= 3.25, power / unit <= 4, power >= 0]
    return cp.Minimize(cost(power / unit)), own


@pytest.mark.parametrize("unit", [1, 1e6])
@pytest.mark.parametrize(
    "cost",
    [
        lambda p: np.array([1, 2, 5]) @ p,
        lambda p: np.array([1, 2, 5]) @ p + 0.1 * cp.sum_squares(p),
        lambda p: np.array([1, 2, 5]) @ p + cp.norm(p),
    ],
)
def test_duals_are_those_of_the_same_problem_without_a_network(cost, unit):
    power = cp.Variable(3)
    objective, expected = dispatch(cp.sum(cp.pos(power - 2)), power, cost)
    cp.Problem(objective, expected).solve(solver=cp.CLARABEL)
    graph = graph_of(lambda x: EXCESS(x / unit), (3,))
    enc = nd.form_milp(graph, (0, 4 * unit), inputs=power)
    objective, own = dispatch(enc.outputs[0], power, cost, unit)
    nd.solve(cp.Problem(objective, own + enc.constraints), enc)
    assert abs(expected[1].dual_value) > 1
    for mine, reference, factor in zip(own, expected, [unit, 1, 1, unit], strict=True):
        np.testing.assert_allclose(mine.dual_value * factor, reference.dual_value, atol=2e-3)


@pytest.mark.parametrize("ball", [lambda x: cp.SOC(0.5, x), lambda x: cp.sum_squares(x) <= 0.25])
def test_duals_of_cones_in_a_maximisation_through_a_smooth_network(ball):
    x, weights = cp.Variable(2), np.array([1.0, 2.0])
    cp.Problem(cp.Maximize(cp.log(weights @ x + 4)), [expected := ball(x)]).solve()
    graph = graph_of(lambda x: nd.log(nd.sum(x * weights) + 4), (2,))
    enc, x.value = nd.form_relaxation(graph, (-1, 1), inputs=x), None
    nd.solve(cp.Problem(cp.Maximize(enc.outputs[0]), [mine := ball(x), *enc.constraints]), enc)
    for found, reference in zip(mine.dual_variables, expected.dual_variables, strict=True):
        np.testing.assert_allclose(found.value, reference.value, atol=2e-3)


@pytest.mark.parametrize("suffix", ["mps", "lp"])
@pytest.mark.parametrize("sense", [cp.Minimize, cp.Maximize])
def test_the_written_problem_has_the_same_optimum_and_the_users_names(tmp_path, suffix, sense):
    power, path = cp.Variable(3, name="power (MW)"), tmp_path / f"whole.{suffix}"
    enc = nd.form_milp(EXCESS, (0, 4), inputs=power)
    limits = [*enc.constraints, cp.sum(power) == 7, enc.outputs[0] >= 3]
    problem = cp.Problem(sense(np.array([1, 2, 5]) @ power + 10), limits)
    result, reader = nd.solve(problem, enc, write=path), highspy.Highs()
    reader.silent()
    reader.readModel(str(path))
    reader.run()
    assert reader.getObjectiveValue() == pytest.approx(result.value)
    values = dict(zip(reader.allVariableNames(), reader.allVariableValues(), strict=True))
    assert [values[f"power__MW_({k})"] for k in range(3)] == pytest.approx(power.value)


def test_a_cone_cannot_be_written(tmp_path):
    enc = nd.form_milp(EXCESS, (0, 4))
    problem = cp.Problem(cp.Minimize(cp.norm(enc.inputs["x"])), enc.constraints)
    with pytest.raises(nd.FormatError, match="2-norm"):
        nd.solve(problem, enc, write=tmp_path / "whole.mps")
    assert not list(tmp_path.iterdir())


def test_the_solver_gets_its_options_and_prints_its_log(capfd):
    enc = nd.form_milp(EXCESS, (0, 4))
    problem = cp.Problem(
        cp.Maximize(enc.outputs[0]), [*enc.constraints, cp.sum(enc.inputs["x"]) <= 7]
    )
    assert nd.solve(problem, enc).value == pytest.approx(3) and not capfd.readouterr().out
    result = nd.solve(problem, enc, threads=2, verbose=True, solver_options={"random_seed": 5})
    assert result.value == pytest.approx(3) and "HiGHS" in capfd.readouterr().out
    with pytest.raises(nd.ArgumentError, match="random_sead"):
        nd.solve(problem, enc, solver_options={"random_sead": 5})


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        (
            lambda x, y: [x[1] >= 5],
            r"input box is the cause: input 'x' .* \[0, 4\] at index \(1,\)",
        ),
        (lambda x, y: [y >= 7], "input box is the cause"),
        (lambda x, y: [y <= -1], "no input gives outputs"),
        (lambda x, y: [cp.sum(x) >= 3, cp.sum(x) <= 2], "own constraints conflict"),
    ],
)
def test_infeasible_names_its_cause(limits, cause):
    enc = nd.form_milp(EXCESS, (0, 4), inputs=(x := cp.Variable(3)))
    problem = cp.Problem(cp.Minimize(x[0]), [*enc.constraints, *limits(x, enc.outputs[0])])
    result = nd.solve(problem, enc)
    assert result.status == "infeasible" and x.value is None
    assert re.search(cause, result.reason), result.reason
