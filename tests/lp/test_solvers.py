"""What every solver's adapter promises: options, repeatable limits, and files."""

from dataclasses import replace

import highspy
import numpy as np
import pytest
from scipy.sparse import csr_array

import ncet_dsl as nd
from ncet_dsl.lp.files import write_model
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers import highs
from ncet_dsl.lp.solvers.run import run_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.numerics.deadline import Deadline

SOLVERS = ("highs", "scip", "gurobi")


def knapsacks(items, rows):
    weights = np.random.default_rng(0).uniform(1, 2, (rows + 1, items))
    limits = Rows.of(weights[1:], upper=weights[1:].sum(axis=1) / 2)
    return SparseModel(
        np.zeros(items), np.ones(items), np.ones(items, bool), limits, weights.sum(0)
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_counted_run_stops_at_the_same_point_each_time(solver):
    first, second = (
        run_solver(
            knapsacks(60, 10), Settings(Deadline.after(0.03, counted=True), solver, relative_gap=0)
        )
        for _ in range(2)
    )
    assert first.ending == second.ending == "stopped"
    assert first.bound == second.bound and np.array_equal(first.point, second.point)


def test_a_model_that_cannot_be_loaded_in_time_is_not_begun(monkeypatch):
    monkeypatch.setattr(highs, "run", pytest.fail)
    settings = Settings(Deadline.after(0.01, counted=True), start=np.zeros(500))
    outcome = run_solver(knapsacks(500, 200), settings)
    assert (outcome.ending, outcome.bound) == ("stopped", np.inf) and not outcome.point.any()


@pytest.mark.parametrize(
    ("solver", "option"),
    [("highs", "mip_max_nodes"), ("scip", "limits/nodes"), ("gurobi", "NodeLimit")],
)
def test_the_callers_options_reach_the_solver_or_are_refused(solver, option):
    model, settings = knapsacks(60, 10), Settings(solver=solver, relative_gap=0)
    assert run_solver(model, replace(settings, options={option: 1})).ending == "stopped"
    for options in ({"no_such_option": 1}, {option: "many"}):
        with pytest.raises(nd.ArgumentError, match=next(iter(options))):
            run_solver(model, replace(settings, options=options))


@pytest.mark.parametrize("suffix", [".mps", ".lp"])
@pytest.mark.parametrize("maximize", [True, False])
def test_a_written_model_has_its_constant_curvature_and_sense(tmp_path, suffix, maximize):
    flat = SparseModel.continuous(np.zeros(2), np.full(2, 5.0), Rows.of([[1, 1]], upper=9))
    curvature = csr_array([[2.0, 1], [1, 2]])
    model = replace(flat, objective=np.full(2, 3.0), constant=10.0, curvature=curvature)
    write_model(model, tmp_path / f"m{suffix}", ["a", "b"], ["total"], maximize=maximize)
    reader = highspy.Highs()
    reader.readModel(str(tmp_path / f"m{suffix}"))
    reader.run()
    assert reader.getObjectiveValue() == pytest.approx(13 if maximize else -13)
