"""Balls, polytopes and conditions as the input set of an encoding."""

import cvxpy as cp
import highspy
import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import graph_of, network, random_layers
from tests.support.verification import highest, linear_pieces

LAYERS = random_layers(3, (2, 4, 3, 1))
GRAPH = network(LAYERS)
X, Y = nd.symbols(GRAPH).values()
RAMPS = graph_of(lambda x: nd.sum(nd.relu(x)), (2,))


def maximum(enc, solver=cp.HIGHS):
    problem = cp.Problem(cp.Maximize(cp.sum(enc.outputs[0])), enc.constraints)
    return problem.solve(solver=solver)


@pytest.fixture(scope="module")
def enumerated():
    """The maximum over some alternatives, each of which is `rows @ [x, 1] >= 0`."""
    pieces = linear_pieces(LAYERS)
    return lambda *cases: max(
        highest(out, np.vstack([sides, rows])) for out, sides in pieces for rows in cases
    )


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_polytope_whose_rows_imply_its_box(enumerated, unit):
    simplex = nd.Polytope((0, np.inf), [[unit, unit]], [unit])
    enc = nd.form_milp(GRAPH, simplex)
    assert enc.exact and enc.values["x"].bounds.upper == pytest.approx([1, 1])
    assert maximum(enc) == pytest.approx(enumerated([[1, 0, 0], [0, 1, 0], [-1, -1, 1]]))


def test_a_condition_with_alternatives(enumerated, tmp_path):
    inside = (X >= -0.5) & (X <= 0.5) & ((X[0] - X[1] > 0.7) | ((X[1] >= 0.4) & (X[0] <= 0.1)))
    box = [[1, 0, 0.5], [0, 1, 0.5], [-1, 0, 0.5], [0, -1, 0.5]]
    enc = nd.form_milp(GRAPH, inside)
    expected = enumerated([*box, [1, -1, -0.7]], [*box, [0, 1, -0.4], [-1, 0, 0.1]])
    for point, is_inside in (([0.4, -0.4], True), ([0, 0.45], True), ([0, 0], False)):
        fixed = cp.Problem(cp.Maximize(0), [*enc.constraints, enc.inputs["x"] == point])
        assert np.isfinite(fixed.solve(solver=cp.HIGHS)) == is_inside
    assert maximum(enc) == pytest.approx(expected)
    problem = cp.Problem(cp.Maximize(enc.outputs[0]), enc.constraints)
    assert nd.solve(problem, enc).value == pytest.approx(expected, rel=1e-4)
    enc.write(tmp_path / "model.lp", objective=[1], sense="maximize")
    reader = highspy.Highs()
    reader.readModel(str(tmp_path / "model.lp"))
    reader.run()
    assert reader.getObjectiveValue() == pytest.approx(expected)


@pytest.mark.parametrize(("norm", "expected"), [(1, 1), (2, 2**0.5), (np.inf, 2)])
@pytest.mark.parametrize("radius", [1e-3, 1.0])
def test_a_ball(norm, expected, radius):
    enc = nd.form_milp(RAMPS, nd.Ball(np.zeros(2), radius, norm))
    result = nd.solve(cp.Problem(cp.Maximize(enc.outputs[0] / radius), enc.constraints), enc)
    assert (result.status, result.value) == ("optimal", pytest.approx(expected, rel=1e-4))


def test_a_round_ball_tightens_the_big_ms_and_is_not_written(tmp_path):
    graph = graph_of(lambda x: nd.relu(nd.sum(x) - 1.5), (2,))
    enc = nd.form_milp(graph, nd.Ball(np.zeros(2), 1.0))
    assert (enc.stats.binary_variables, nd.form_milp(graph, (-1, 1)).stats.binary_variables) == (
        0,
        1,
    )
    with pytest.raises(nd.FormatError, match="round ball"):
        enc.write(tmp_path / "model.mps")


def test_a_ball_for_each_row_beside_another_input():
    b = nd.Builder()
    graph = b.build(y=nd.sum(nd.relu(b.input("x", (2,)) + b.input("shift", (2,)))))
    balls = nd.Ball([[0, 0], [1, 1], [0, 0]], [0.5, 0, 2], norm=1)
    enc = nd.form_relaxation(
        graph, {"x": balls, "shift": (-1, 0)}, inputs={"x": cp.Variable((3, 2))}
    )
    assert maximum(enc) == pytest.approx(4.5)


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ((X >= 0) & (X <= 1) & (Y <= 0), nd.ArgumentError, "only inputs"),
        (X >= 0, nd.InvalidBoundsError, "infinite|unbounded"),
        ((X >= 0) & ((X <= 1) | (X >= 2)), nd.InvalidBoundsError, "infinite"),
        (nd.Polytope((0, 1), [[1, 1]], [-1]), nd.InvalidBoundsError, "leave no"),
        ({"z": nd.Ball([0, 0], 1)}, nd.ArgumentError, "'z'"),
        (nd.Ball([0, 0], -1), nd.InvalidBoundsError, "radius"),
    ],
)
def test_a_bad_input_set_is_named(given, error, words):
    with pytest.raises(error, match=words):
        nd.form_milp(GRAPH, given)
