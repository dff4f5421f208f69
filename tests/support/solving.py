"""Checks and stand-ins for the tests of optimisation."""

import cvxpy as cp
import pytest

import ncet_dsl as nd
from ncet_dsl.lp.solvers import highs

METHODS = ("auto", "branching", "milp")
SOLVERS = ("highs", "scip", "gurobi")


def assert_maximum(result, expected):
    """It is "optimal", and the true maximum lies between a value and a bound within the gap."""
    assert result.status == "optimal", result.reason
    assert result.value == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert result.bound >= expected - 1e-7 * max(abs(expected), 1)
    assert 0 <= result.bound - result.value <= max(1e-4 * abs(result.value), 1e-6)


def solved(graph, box, c, **options):
    """The maximum of `c . output` through `form_milp` and `solve`."""
    encoding = nd.form_milp(graph, box)
    problem = cp.Problem(cp.Maximize(c @ encoding.outputs[0]), encoding.constraints)
    return nd.solve(problem, encoding, **options)


def replace_highs(monkeypatch, answer):
    """HiGHS answers `answer(task, settings, real)`, where `real()` gives its own outcome."""
    run = highs.run

    def stand_in(task, settings, interrupt):
        return answer(task, settings, lambda: run(task, settings, interrupt))

    monkeypatch.setattr(highs, "run", stand_in)
