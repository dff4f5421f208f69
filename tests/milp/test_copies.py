"""Many copies of a network from one call, and encodings that are shared or pickled."""

import copy
import pickle

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.api import milp
from tests.support.milp import enumerated_maximum, graph_of, network, random_layers
from tests.support.random_graphs import random_graph

LAYERS, C = random_layers(1, (2, 4, 3, 2)), np.array([1.0, -0.5])


def best(objective, *constraints):
    problem = cp.Problem(cp.Maximize(objective), [c for part in constraints for c in part])
    return problem.solve(solver=cp.HIGHS, canon_backend="SCIPY", mip_rel_gap=1e-7)


@pytest.fixture
def tightenings(monkeypatch):
    calls, honest = [], milp.proven_bounds
    monkeypatch.setattr(milp, "proven_bounds", lambda *a, **k: calls.append(1) or honest(*a, **k))
    return calls


def test_each_row_is_a_copy_with_its_own_box():
    graph, x, reach = network(LAYERS), cp.Variable((3, 2)), np.array([[0.2], [1.0], [3.0]])
    enc = nd.form_milp(graph, (-reach, reach), inputs=x)
    assert enc.inputs["x"] is x and enc.outputs[0].shape == enc.output_bounds[0].shape == (3, 2)
    expected = [enumerated_maximum(LAYERS, -r, r, C) for r in reach[:, 0]]
    assert best(cp.sum(enc.outputs[0] @ C), enc.constraints) == pytest.approx(sum(expected))
    assert enc.outputs[0].value == pytest.approx(graph.run(x.value)["y"], abs=1e-6)
    assert enc.output_bounds[0].contains(graph.run(0.999 * x.value)["y"])
    singles = [nd.form_milp(graph, (-r, r)).stats.binary_variables for r in reach[:, 0]]
    assert enc.stats.binary_variables == sum(singles)
    assert sum(layer.binaries for layer in enc.summary().layers) == sum(singles)


def test_solve_takes_an_encoding_with_rows():
    x = cp.Variable((2, 2))
    enc = nd.form_milp(network(LAYERS), (-1, 1), inputs=x, input_constraints=x[0] == x[1])
    result = nd.solve(cp.Problem(cp.Maximize(cp.sum(enc.outputs[0] @ C)), enc.constraints), enc)
    assert result.status == "optimal"
    assert result.value == pytest.approx(2 * enumerated_maximum(LAYERS, -1, 1, C), rel=1e-4)


def test_an_input_without_rows_feeds_every_copy():
    b = nd.Builder()
    x, shift, free = b.input("x", (1, 2)), b.input("shift", (2,)), b.input("free", ())
    graph = b.build(y=nd.relu(x + shift).named("h") + free)
    rows, common = np.array([[[1.0, -2]], [[-3, 0.5]]]), cp.Variable(2)
    box = {"shift": (-1, 1), "free": (0, 1)}
    enc = nd.form_milp(graph, box, inputs={"x": rows, "shift": common})
    assert (enc.inputs["shift"].shape, enc.inputs["free"].shape) == ((2,), (2,))
    assert best(cp.sum(enc.outputs[0]), enc.constraints) == pytest.approx(2 + 1.5 + 4)
    binaries = enc.binaries["h"]
    assert (binaries.original_tensor_shape, binaries.flat_indices.tolist()) == ((2, 1, 2), [3])


def test_the_binaries_of_a_maximum_have_the_row_first():
    x = cp.Variable((2, 2))
    enc = nd.form_milp(graph_of(lambda x: nd.amax(x).named("top"), (2,)), (0, 1), inputs=x)
    best(cp.sum(enc.outputs[0]), enc.constraints, [x[0, 0] == 0, x[1, 1] == 0])
    picks = enc.binaries["top"]
    assert picks.input_indices[picks.variable.value > 0.5].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("shapes", [((3, 2), (4, 2)), ((2, 3), (2,)), ((1, 3, 2), (2,))])
def test_rows_that_do_not_fit_are_refused(shapes):
    b = nd.Builder()
    graph = b.build(y=b.input("x", (2,)) + b.input("z", (2,)))
    with pytest.raises(nd.ShapeError, match="'x'"):
        nd.form_milp(graph, [(0, 1), (0, 1)], inputs=[cp.Variable(shape) for shape in shapes])


def test_equal_copies_are_tightened_once(tightenings):
    graph, x = network(LAYERS), cp.Variable((5, 2), nonneg=True)
    rows = nd.form_milp(graph, inputs=x, input_constraints=cp.sum(x, axis=1) <= 1)
    assert len(tightenings) == 1 and rows.values["x"].bounds.upper == pytest.approx(np.ones((5, 2)))
    first, second = (nd.form_milp(graph, (-1, 1), inputs=cp.Variable(2)) for _ in range(2))
    assert len(tightenings) == 2
    spread = best(C @ (first.outputs[0] - second.outputs[0]), first.constraints, second.constraints)
    assert spread == pytest.approx(sum(enumerated_maximum(LAYERS, -1, 1, s * C) for s in (1, -1)))


def test_copies_that_differ_in_a_constraint_alone_share_nothing():
    graph, x = graph_of(lambda x: nd.relu(x[:1] + x[1:]), (2,)), cp.Variable((2, 2))
    limits = cp.sum(x, axis=1) <= np.array([0.25, 0.75])
    enc = nd.form_milp(graph, (-1, 1), inputs=x, input_constraints=limits)
    assert best(cp.sum(enc.outputs[0]), enc.constraints) == pytest.approx(1)


@pytest.mark.parametrize("clone", [lambda enc: pickle.loads(pickle.dumps(enc)), copy.deepcopy])
def test_a_pickled_encoding_is_a_copy_of_its_own(clone):
    first = nd.form_milp(network(LAYERS), (-1, 1))
    best(first.outputs[0][0], first.constraints)
    second = clone(first)
    objective = cp.Maximize(C @ (first.outputs[0] - second.outputs[0]))
    result = nd.solve(cp.Problem(objective, first.constraints + second.constraints), first, second)
    expected = sum(enumerated_maximum(LAYERS, -1, 1, sign * C) for sign in (1, -1))
    assert (result.status, result.value) == ("optimal", pytest.approx(expected, rel=1e-4))


def test_a_problem_is_pickled_with_its_encoding():
    x = cp.Variable(2)
    enc = nd.form_relaxation(graph_of(lambda x: nd.tanh(x[0] * x[1]), (2,)), (0, 1), inputs=x)
    problem = cp.Problem(cp.Maximize(enc.outputs[0]), enc.constraints)
    nd.solve(problem, enc)
    problem, enc, x = pickle.loads(pickle.dumps((problem, enc, x)))
    assert nd.solve(problem, enc).value == pytest.approx(np.tanh(1), abs=0.02)
    assert x.value == pytest.approx([1, 1], abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_any_operators_pickle(seed):
    graph, box, _ = random_graph(seed, steps=6)
    enc = nd.form_milp(graph, box, tightening="ibp")
    assert pickle.loads(pickle.dumps(enc)).summary() == enc.summary()
