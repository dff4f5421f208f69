"""Inputs that are binary or integer, and their exact products, against enumeration."""

from itertools import product

import cvxpy as cp
import highspy
import numpy as np
import pytest

import ncet_dsl as nd

X = np.random.default_rng(0).normal(size=(3, 2))
W1, W2 = np.random.default_rng(1).normal(size=(2, 2, 2))


def graph_network():
    """Two rounds of messages on three nodes, with self-loops."""
    b = nd.Builder()
    adjacency = b.input("adjacency", (3, 3))
    hidden = nd.relu(nd.linear((adjacency + np.eye(3)) @ b.input("x", (3, 2)), W1))
    return b.build(y=nd.sum(nd.relu(0.5 * adjacency @ nd.linear(hidden, W2)) - hidden))


def of_two(function, shape=(2,)):
    b = nd.Builder()
    return b.build(y=function(b.input("n", shape), b.input("x", shape)))


def optimum(enc, sense, *constraints):
    problem = cp.Problem(sense(cp.sum(enc.outputs[0])), [*enc.constraints, *constraints])
    return problem.solve(solver=cp.HIGHS, mip_rel_gap=1e-7)


@pytest.mark.parametrize("sense", [cp.Maximize, cp.Minimize])
def test_the_adjacency_of_a_graph_network_is_a_decision(sense):
    graph = graph_network()
    enc = nd.form_milp(graph, {"x": (-3, 3)}, binary_inputs="adjacency")
    every = np.reshape([*product((0.0, 1.0), repeat=9)], (-1, 3, 3))
    values = graph.run({"adjacency": every, "x": np.tile(X, (512, 1, 1))})["y"]
    expected = values.max() if sense is cp.Maximize else values.min()
    assert enc.exact
    assert optimum(enc, sense, enc.inputs["x"] == X) == pytest.approx(expected, abs=1e-5)
    problem = cp.Problem(sense(enc.outputs[0]), [*enc.constraints, enc.inputs["x"] == X])
    result = nd.solve(problem, enc)
    assert (result.status, result.value) == ("optimal", pytest.approx(expected, rel=1e-4))
    assert set(result.inputs["adjacency"].ravel()) <= {0, 1}


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("box", [(-1, 2), (1, 2), (-2, -1)])
def test_every_whole_value_gives_the_true_product(box, unit):
    graph = of_two(
        lambda n, x: (x * (0.5 * n - 1) + n * nd.abs(x - unit * box[0] - unit / 3)) / unit
    )
    enc = nd.form_milp(graph, [(-2.5, 3), (unit * box[0], unit * box[1])], integer_inputs=["n"])
    x = unit * (box[0] + np.array([0.1, 0.8]))
    for n in ([-2, 3], [0, 1], [2, -1]):
        fixed = enc.inputs["n"] == n, enc.inputs["x"] / unit == x / unit
        expected = graph.run({"n": n, "x": x})["y"].sum()
        for sense in (cp.Maximize, cp.Minimize):
            assert optimum(enc, sense, *fixed) == pytest.approx(expected, abs=1e-5)


def test_a_boolean_variable_needs_no_declaration():
    on = cp.Variable(3, boolean=True)
    enc = nd.form_milp(of_two(lambda n, x: n * x), {"x": (-1, 2)}, inputs={"n": 1 - on[1:]})
    assert enc.exact and optimum(enc, cp.Maximize, cp.sum(on[1:]) >= 0.5) == pytest.approx(2)


def test_a_declared_input_makes_its_expression_whole():
    x = cp.Variable(2)
    enc = nd.form_milp(
        of_two(lambda n, x: n + x), [(0, 9), (0, 0)], inputs={"n": 2 * x}, integer_inputs="n"
    )
    assert optimum(enc, cp.Maximize, x <= 1.3) == pytest.approx(4)
    assert x.value == pytest.approx([1, 1])


@pytest.mark.parametrize(
    "function", [lambda n, x: x * x + n, lambda n, x: nd.relu(n + x) * x, lambda n, x: (n + x) * x]
)
def test_other_products_are_still_refused(function):
    with pytest.raises(nd.ExactnessContractError, match="form_relaxation"):
        nd.form_milp(of_two(function), {"x": (0, 1)}, binary_inputs="n")


def test_a_relaxed_or_fractional_variable_is_not_whole():
    graph = of_two(lambda n, x: n * x)
    mixed = cp.Variable(2, boolean=True) + cp.Variable(2, bounds=[0, 1])
    for expression in (cp.Variable(2, bounds=[0, 1]), cp.Variable(2, boolean=True) / 2, mixed):
        with pytest.raises(nd.ExactnessContractError, match="binary_inputs"):
            nd.form_milp(graph, {"x": (0, 1)}, inputs={"n": expression})


@pytest.mark.parametrize(
    ("box", "names", "error", "words"),
    [
        ((0.2, 0.8), "n", nd.InvalidBoundsError, "leave no input"),
        (None, "n", nd.InvalidBoundsError, "unbounded"),
        ((0, 1e6), "n", nd.ExactnessContractError, "1,000,001 values"),
        ((0, 1), "m", nd.ArgumentError, "integer_inputs names 'm'"),
    ],
)
def test_bad_integer_inputs_are_named(box, names, error, words):
    with pytest.raises(error, match=words):
        nd.form_milp(of_two(lambda n, x: n * x), {"n": box, "x": (0, 1)}, integer_inputs=names)


def test_a_written_model_keeps_its_inputs_whole(tmp_path):
    graph = of_two(lambda n, x: x - nd.abs(n - 1.25))
    enc = nd.form_milp(graph, [(0, 3), (0, 1)], integer_inputs="n")
    enc.write(tmp_path / "model.mps", objective=[1, 1], sense="maximize")
    highs = highspy.Highs()
    highs.readModel(str(tmp_path / "model.mps"))
    highs.run()
    assert highs.getObjectiveValue() == pytest.approx(1.5)
