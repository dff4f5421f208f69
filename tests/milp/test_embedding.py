"""Networks inside the user's own problem."""

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import (
    enumerated_maximum,
    graph_of,
    network,
    optimum,
    output_range,
    random_layers,
)

LAYERS = random_layers(1, (3, 4, 3, 1))
GRAPH = network(LAYERS)


def test_an_affine_expression_feeds_the_network():
    u = cp.Variable(3, bounds=[0, 1])
    encoding = nd.form_milp(GRAPH, inputs=2 * u - 1)
    assert output_range(encoding)[1] == pytest.approx(enumerated_maximum(LAYERS, -1, 1, np.ones(1)))
    assert GRAPH.run(2 * u.value - 1)["y"] == pytest.approx(encoding.outputs[0].value)


def test_matrices_keep_c_order_and_other_inputs_get_variables():
    graph = graph_of(lambda x, u: nd.relu(x.T) * np.arange(6).reshape(3, 2) + u, (2, 3), ())
    x, value = cp.Variable((2, 3)), np.arange(6.0).reshape(2, 3) - 2
    encoding = nd.form_milp(graph, {"u": (1, 2)}, inputs={"x": x}, input_constraints=x == value)
    output_range(encoding)
    assert encoding.outputs[0].value == pytest.approx(graph.run(value, 2.0)["y"])


@pytest.mark.parametrize("box", [None, (-1e9, 1e9), (-np.inf, np.inf)])
@pytest.mark.parametrize(
    "limits", [lambda x: [x >= -1, x <= 1], lambda x: [cp.norm_inf(3 * x) <= 3]]
)
def test_constraints_stand_in_for_a_box(box, limits):
    x, small = cp.Variable(3), nd.form_milp(GRAPH, (-1, 1))
    encoding = nd.form_milp(GRAPH, box, inputs=x, input_constraints=limits(x))
    assert encoding.stats.binary_variables == small.stats.binary_variables
    np.testing.assert_allclose(list(encoding.values["x"].bounds), [[-1] * 3, [1] * 3])
    assert output_range(encoding) == pytest.approx(output_range(small), abs=1e-6)


def test_coupled_constraints_tighten_hidden_layers():
    x = cp.Variable(2)
    graph = graph_of(lambda x: nd.relu(nd.sum(x) - 1.5), (2,))
    assert nd.form_milp(graph, (0, 1), inputs=x).stats.binary_variables == 1
    cut = nd.form_milp(graph, inputs=x, input_constraints=[x >= 0, cp.sum(x) <= 1])
    assert cut.stats.binary_variables == 0


def test_the_optimum_over_a_polytope():
    x, rows = cp.Variable(3), (np.array([[1.0, 1, 1], [1, -2, 0]]), np.array([-0.5, 0.2]))
    encoding = nd.form_milp(GRAPH, (-1, 1), inputs=x, input_constraints=[rows[0] @ x <= rows[1]])
    expected = [
        sign * enumerated_maximum(LAYERS, -1, 1, np.array([sign]), rows) for sign in (-1, 1)
    ]
    assert output_range(encoding) == pytest.approx(expected, abs=1e-6)


def test_a_cone_constraint_joins_without_tightening():
    x = cp.Variable(3)
    ball = cp.norm2(x) <= 0.5
    encoding = nd.form_milp(GRAPH, (-1, 1), inputs=x, input_constraints=[ball])
    assert any(constraint is ball for constraint in encoding.constraints)


def test_copies_chain_and_keep_their_names_apart():
    step, start = network(random_layers(2, (2, 4, 2))), np.array([0.2, -0.4])
    copies = [nd.form_milp(step, (-1, 1))]
    copies.append(nd.form_milp(step, copies[0].output_bounds, inputs=copies[0].outputs))
    copies.append(nd.form_milp(step, inputs=copies[1].outputs[0]))
    constraints = [c for copy in copies for c in copy.constraints] + [
        copies[0].inputs["x"] == start
    ]
    names = [variable.name() for variable in cp.Problem(cp.Minimize(0), constraints).variables()]
    assert len(set(names)) == len(names)
    for _ in copies:
        start = step.run(start)["y"]
    for sense in (cp.Minimize, cp.Maximize):
        assert optimum(sense, copies[2].outputs[0][0], constraints) == pytest.approx(start[0])


@pytest.mark.parametrize("style", ["expression", "constraints", "variable bounds"])
def test_parameters_never_leave_stale_bounds(style):
    centre, u = cp.Parameter(3, value=np.zeros(3)), cp.Variable(3)
    given = {
        "expression": {"inputs": centre + u, "input_constraints": [cp.abs(u) <= 0.1]},
        "constraints": {"inputs": u, "input_constraints": [u >= centre - 0.1, u <= centre + 0.1]},
        "variable bounds": {"inputs": cp.Variable(3, bounds=[centre - 0.1, centre + 0.1])},
    }[style]
    encoding = nd.form_milp(GRAPH, (-1, 1), **given)
    for value in (np.array([0.8, -0.8, 0.5]), np.array([-0.7, 0.6, 0.0])):
        centre.value = value
        expected = output_range(nd.form_milp(GRAPH, (value - 0.1, value + 0.1)))
        assert output_range(encoding) == pytest.approx(expected, abs=1e-6)
        problem = cp.Problem(cp.Maximize(encoding.outputs[0][0]), encoding.constraints)
        assert nd.solve(problem, encoding).value == pytest.approx(expected[1], abs=1e-4)
    centre.value = np.array([0.0, 1.2, 0.0])
    with pytest.raises(nd.InvalidBoundsError, match="outside the box"):
        nd.solve(problem, encoding)


X = cp.Variable(3)


@pytest.mark.parametrize(
    ("box", "options", "error", "words"),
    [
        (
            None,
            {"inputs": X, "input_constraints": X >= 0},
            nd.InvalidBoundsError,
            "'x' is unbounded",
        ),
        (
            None,
            {"inputs": X, "input_constraints": cp.sum(X) == 0},
            nd.InvalidBoundsError,
            "unbounded",
        ),
        (None, {"inputs": cp.Parameter(3, value=np.ones(3))}, nd.InvalidBoundsError, "Parameter"),
        (None, {}, nd.InvalidBoundsError, "missing"),
        ((0, 1), {"inputs": X, "input_constraints": X >= 2}, nd.InvalidBoundsError, "no input"),
        (
            (0, 1),
            {"inputs": X, "input_constraints": cp.sum(X) >= 4},
            nd.InvalidBoundsError,
            "no input",
        ),
        ((0, 1), {"inputs": cp.abs(X)}, nd.ArgumentError, "affine"),
        ((0, 1), {"inputs": X[:2]}, nd.ShapeError, r"\(3,\)"),
        ((0, 1), {"inputs": {"z": X}}, nd.ArgumentError, "'z'"),
        ((0, 1), {"input_constraints": [X >= 0]}, nd.ArgumentError, "inputs="),
        ((0, 1), {"inputs": X, "input_constraints": [True]}, nd.ArgumentError, "bool"),
        ((0, 1), {"relu_binary_mode": "some"}, ValueError, "relu_binary_mode"),
    ],
)
def test_bad_embeddings_are_refused(box, options, error, words):
    with pytest.raises(error, match=words):
        nd.form_milp(GRAPH, box, **options)
