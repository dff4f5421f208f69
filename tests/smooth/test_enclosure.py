"""`form_relaxation`: it holds every true point, and closes in as segments are added."""

from functools import partial

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.ir.lowering import lower
from ncet_dsl.milp.encode.encoder import encode
from ncet_dsl.milp.encode.relaxed_steps import relax_step
from tests.support.smooth_cases import CASES, graph_of


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("segments", [1, 3])
def test_true_points_are_feasible(name, segments):
    assert_contains_the_graph(graph_of(CASES[name][0]), segments)


@pytest.mark.parametrize("segments", [1, 3])
def test_true_points_of_steps_and_slopes_at_kinks_are_feasible(segments):
    def network(x):
        return nd.floor(4 * x) + nd.sign(x) * nd.round(x) + nd.grad(nd.sum(nd.amax(abs(x), 0)), x)

    assert_contains_the_graph(graph_of(network), segments)


def assert_contains_the_graph(graph, segments=3):
    shape, rng = graph.input_shapes["x"], np.random.default_rng(segments)
    centre = rng.normal(size=shape).ravel()
    radius = rng.choice([0, 1e-9, 0.1, 1.5], centre.shape)
    program = lower(graph)
    bounds = slot_bounds(program, centre - radius, centre + radius)
    encoder = encode(program, bounds, relax_step=partial(relax_step, segments=segments))
    rows = encoder.model().rows
    for _ in range(10):
        point = centre + radius * rng.uniform(-2, 2, centre.shape).clip(-1, 1)
        columns = encoder.columns_at(point)
        activity, slack = rows.matrix @ columns, 1e-7 + rows.error
        assert ((rows.lower - slack <= activity) & (activity <= rows.upper + slack)).all()
        expected = graph.run(point.reshape(shape))["y"].ravel()
        np.testing.assert_allclose(encoder.output.at(columns), expected, atol=1e-9)


def of_two(function):
    b = nd.Builder()
    return b.build(y=function(b.input("x", (2,))))


MIX = np.array([[1.0, -0.5], [0.3, 1.0], [-1.0, 0.2]])
SMALL = {
    "curves": lambda x: nd.sum(nd.sin(3 * x) - nd.relu(x) + nd.gelu(-x)),
    "product": lambda x: (x[0] + x[1]) * (1 - x[0] - 0.8 * x[1]),
    "softmax": lambda x: nd.softmax(MIX @ x)[0] - 0.3 * x[0],
    "log_softmax": lambda x: nd.log_softmax(MIX @ x)[1] - 0.5 * x[1],
    "unit vector": lambda x: nd.normalize(MIX @ x + [3, 0, -2])[1] - 0.2 * x[1],
    "l1": lambda x: nd.normalize(MIX @ x + [3, 0, -2], p=1)[1] - 0.2 * x[1],
    "share": lambda x: ((s := MIX @ x + 2) / nd.sum(s))[1] - 0.2 * x[1],
    "layer_norm": lambda x: nd.layer_norm(MIX @ x + [3, 0, -2], 3)[1] - 0.5 * x[1],
}


@pytest.mark.parametrize("name", SMALL)
def test_the_optimum_bounds_the_network_and_closes_in(name):
    graph, axis = of_two(SMALL[name]), np.linspace(-1, 1, 201)
    best = graph.run(np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2))["y"].max()
    gaps = []
    for segments in (1, 12):
        enc = nd.form_relaxation(graph, (-1, 1), segments=segments)
        problem = cp.Problem(cp.Maximize(enc.outputs[0]), enc.constraints)
        gaps.append(problem.solve(solver=cp.HIGHS, mip_rel_gap=1e-7) - best)
    assert -1e-6 <= gaps[1] <= gaps[0] / 5 + 1e-3


def test_it_is_marked_and_its_optimum_is_only_a_bound(tmp_path):
    enc = nd.form_relaxation(of_two(SMALL["product"]), (-1, 1), segments=2)
    assert not enc.exact
    assert "NOT exact" in repr(enc)
    assert enc.write(tmp_path / "model.lp")
    problem = cp.Problem(cp.Maximize(enc.outputs[0]), enc.constraints)
    assert problem.solve(solver=cp.HIGHS) > 0.4
    result = nd.solve(problem, enc, relative_gap=0.01)
    assert (result.status, result.value) == ("optimal", pytest.approx(0.36, rel=1e-2))
    assert result.bound >= 0.36 and not enc.exact  # the network's own maximum


def test_one_segment_needs_no_binary_and_none_is_refused():
    graph = of_two(nd.tanh)
    assert nd.form_relaxation(graph, (-1, 1), segments=1).stats.binary_variables == 0
    with pytest.raises(nd.ArgumentError, match="segments"):
        nd.form_relaxation(graph, (-1, 1), segments=0)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize(("sense", "sign"), [(cp.Maximize, 1), (cp.Minimize, -1)])
def test_solve_reports_only_values_that_the_network_attains(name, sense, sign):
    graph = of_two(SMALL[name])
    enc = nd.form_relaxation(graph, (-1, 1), segments=2)
    problem = cp.Problem(sense(enc.outputs[0]), enc.constraints)
    relaxed = problem.solve(solver=cp.HIGHS)
    result = nd.solve(problem, enc, absolute_gap=0.25)
    assert result.value == pytest.approx(graph.run(result.inputs)["y"], abs=1e-6)
    assert problem.value == pytest.approx(result.value, abs=1e-6)
    assert sign * result.bound >= sign * result.value - 1e-6
    assert result.status == "optimal" and sign * (relaxed - result.value) >= -1e-6


def test_a_constraint_that_only_the_relaxation_meets_gives_no_point():
    enc = nd.form_relaxation(of_two(lambda x: nd.square(x[0]) - x[0] * x[0]), (-1, 1), segments=2)
    problem = cp.Problem(cp.Maximize(enc.inputs["x"][1]), [*enc.constraints, enc.outputs[0] >= 0.1])
    assert problem.solve(solver=cp.HIGHS) == pytest.approx(1)
    result = nd.solve(problem, enc)
    assert result.status in ("unknown", "infeasible")
    assert result.value is None


def steep_network_on_a_narrow_box(seed):
    rng, b = np.random.default_rng(seed), nd.Builder()
    x = z = b.input("x", (3,))
    curves = [nd.tanh, nd.gelu, nd.sigmoid, nd.square, nd.softmax, nd.log_softmax]
    curves += [lambda z: nd.layer_norm(z, 3), lambda z: z * x, nd.relu, nd.sin]
    gain = rng.choice([1, 30, 30, 300])
    for k in rng.integers(len(curves), size=rng.integers(1, 4)):
        z = curves[k](nd.linear(z, rng.normal(size=(3, 3)) * gain, rng.normal(size=3)))
    centre, radius = rng.normal(size=3), rng.choice([0, 1e-13, 1e-10, 1e-8, 1e-7, 1e-6, 1e-4, 1e-2])
    radius = radius * (rng.random(3) < rng.choice([0.5, 1]))
    return b.build(y=z), centre, radius, int(rng.choice([1, 2, 4])), rng.normal(size=3)


@pytest.mark.parametrize("seed", [93, 287, 348, 394, 664])
def test_rows_near_the_solvers_tolerance_leave_the_relaxation_feasible(seed):
    graph, centre, radius, segments, weights = steep_network_on_a_narrow_box(seed)
    enc = nd.form_relaxation(graph, (centre - radius, centre + radius), segments=segments)
    problem = cp.Problem(cp.Maximize(weights @ enc.outputs[0]), enc.constraints)
    wanted = weights @ graph.run(centre)["y"]
    assert problem.solve(solver=cp.HIGHS) == pytest.approx(wanted, rel=1e-3, abs=1e-3)
