"""What a `MILPEncoding` holds: its size, maps, formulations and files."""

import warnings
from dataclasses import replace

import cvxpy as cp
import highspy
import numpy as np
import pyscipopt
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.solvers.run import run_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.sparse import widened
from ncet_dsl.milp.cvxpy.encoding import bindings_of
from ncet_dsl.milp.encode.convexity import drop_needless_binaries
from ncet_dsl.milp.encode.encoder import encode
from tests.support.milp import (
    enumerated_maximum,
    graph_of,
    network,
    optimum,
    output_range,
    random_layers,
)
from tests.support.random_graphs import random_graph

MIXED = nd.Bounds([[1, -2], [-1, 0]], [[2, -1], [3, 1]])


def relaxed_maximum(encoder, weights, *, integers=False):
    model, form = encoder.model(), encoder.output
    costs = weights @ widened(form.matrix, model.width)
    model = replace(model if integers else model.relaxed(), objective=costs)
    outcome = run_solver(model, Settings(relative_gap=1e-9, absolute_gap=1e-9))
    return outcome.point, weights @ form.offset + outcome.bound


@pytest.mark.parametrize(("mode", "indices"), [("reduced", [2]), ("full", [0, 1, 2, 3])])
def test_relu_binaries_and_counts(mode, indices):
    graph = graph_of(lambda x: nd.relu(x).named("h"), (2, 2))
    encoding = nd.form_milp(graph, MIXED, relu_binary_mode=mode)
    stats, binaries = encoding.stats, encoding.binaries["h"]
    assert (stats.always_active_relu, stats.always_inactive_relu, stats.unstable_relu) == (2, 1, 1)
    assert (binaries.flat_indices.tolist(), binaries.original_tensor_shape) == (indices, (2, 2))
    assert output_range(encoding) == pytest.approx([1, 6])
    assert binaries.variable.value.tolist() == np.array([1, 0, 1, 1])[indices].tolist()
    variables = cp.Problem(cp.Minimize(0), encoding.constraints).variables()
    assert sum(v.size for v in variables) == stats.continuous_variables + stats.binary_variables
    assert (stats.binary_variables, stats.constraints) == (len(indices), len(encoding.constraints))


def test_dominated_candidates_get_no_binary():
    graph = graph_of(lambda x: nd.max_pool2d(x, 2).named("pool"), (1, 2, 4))
    low = np.array([[[0, 0.5, 5, 0], [-3, -3, 0, 0]]])
    encoding = nd.form_milp(graph, (low, low + 1))
    pool = encoding.binaries["pool"]
    assert pool.input_indices.tolist() == [[0, 0, 0], [0, 0, 1]]
    assert pool.output_indices.tolist() == [[0, 0, 0]] * 2
    shifted = graph_of(lambda x: nd.maximum(x, x - 0.1), (3,))
    assert nd.form_milp(shifted, (-1, 1)).stats.binary_variables == 0


def test_shape_operators_add_nothing_and_images_solve_without_warnings():
    plain = nd.form_milp(graph_of(nd.relu, (8,)), (-1, 1))
    moved = graph_of(lambda x: nd.relu(nd.permute(x, (2, 0, 1))).T.T[::-1], (2, 2, 2))
    encoding = nd.form_milp(graph_of(lambda x: nd.flatten(moved(x)), (2, 2, 2)), (-1, 1))
    assert encoding.stats == plain.stats
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        cp.Problem(cp.Maximize(cp.sum(encoding.outputs[0])), encoding.constraints).solve(cp.SCIPY)
    assert encoding.inputs["x"].value == pytest.approx(np.ones((2, 2, 2)))


@pytest.mark.parametrize(("sizes", "limit"), [((4, 60, 2, 1), 30), ((60, 2, 60, 1), 700)])
def test_stable_units_are_substituted_only_where_that_is_sparser(sizes, limit):
    first, (weight, bias), last = random_layers(0, sizes)
    active = (first[0], bias.max() + np.full(sizes[1], 100.0))
    encoding = nd.form_milp(network([active, (weight, -weight @ active[1]), last]), (-1, 1))
    assert encoding.stats.unstable_relu == sizes[2]
    assert encoding.stats.nonzeros < limit


def test_values_cover_constants_and_name_near_misses():
    builder = nd.Builder()
    graph = builder.build(y=builder.input("x", (2,)) * builder.param("gain", (2,), [2.0, 3.0]))
    encoding = nd.form_milp(graph, (0, 1))
    assert encoding.values["gain"].expression.value.tolist() == [2, 3]
    with pytest.raises(KeyError, match="Did you mean 'gain'"):
        encoding.values["gian"]
    assert output_range(nd.form_milp(graph_of(nd.identity, (2,)), (1, 2))) == [2, 4]


def test_summary():
    summary = nd.form_milp(graph_of(lambda x: nd.relu(x).named("h"), (2, 2)), MIXED).summary()
    (layer,) = summary.layers
    assert (layer.name, layer.units, layer.stable, layer.binaries) == ("h", 4, 3, 1)
    assert layer.big_m == pytest.approx(3)
    assert str(summary).splitlines()[1].split()[:6] == ["h", "relu", "4", "3", "1", "3"]


@pytest.mark.parametrize("formulation", ["partition", "ideal"])
def test_stronger_formulations_have_tighter_relaxations(formulation):
    graph, weights = network(random_layers(3, (8, 10, 1))), np.ones(1)
    loose, tight = (
        relaxed_maximum(
            bindings_of(nd.form_milp(graph, (-1, 1), formulation=f))[0].encoder, weights
        )[1]
        for f in ("big-m", formulation)
    )
    assert output_range(nd.form_milp(graph, (-1, 1)))[1] - 1e-6 <= tight < loose - 1e-3


def test_the_epigraph_of_a_convex_network():
    first, *later = random_layers(4, (3, 4, 3, 1))
    layers = [first, *((np.abs(weight), bias) for weight, bias in later)]
    encoding = nd.form_milp(network(layers), (-1, 1), formulation="epigraph")
    assert not encoding.exact and not encoding.binaries and "NOT exact" in str(encoding.summary())
    lowest = optimum(cp.Minimize, encoding.outputs[0][0], encoding.constraints)
    assert lowest == pytest.approx(-enumerated_maximum(layers, -1, 1, -np.ones(1)))
    with pytest.raises(nd.ExactnessContractError, match="'h0'"):
        nd.form_milp(network([first, *later]), (-1, 1), formulation="epigraph")


@pytest.mark.parametrize("seed", range(25))
def test_dropping_needless_binaries_keeps_the_optimum(seed):
    graph, box, _ = random_graph(seed, max_size=12)
    program = lower(graph)
    ends = tuple(
        np.concatenate([b.ravel() for b in end]) for end in zip(*box.values(), strict=True)
    )
    weights = np.random.default_rng(seed).normal(size=program.output_size)
    encoder = encode(program, slot_bounds(program, *ends, "ibp"))
    _, expected = relaxed_maximum(encoder, weights, integers=True)
    drop_needless_binaries(encoder, weights)
    columns, found = relaxed_maximum(encoder, weights, integers=True)
    replayed = weights @ program.run(encoder.input_at(columns)[None])[program.output][0]
    assert (found, replayed) == pytest.approx((expected, expected), abs=1e-5)


@pytest.mark.parametrize("suffix", [".mps", ".lp"])
@pytest.mark.parametrize("unit", [1.0, 1e-5])
def test_files_solve_to_the_same_optimum_in_other_readers(tmp_path, suffix, unit):
    layers, path = random_layers(1, (3, 4, 3, 1)), tmp_path / f"réseau 1{suffix}"
    graph, x = network([(layers[0][0] / unit, layers[0][1]), *layers[1:]]), cp.Variable(3)
    limit = [cp.sum(x / unit) <= -0.5]
    encoding = nd.form_milp(graph, (-unit, unit), inputs=x, input_constraints=limit)
    columns = encoding.write(path, objective=[1], sense="maximize")
    scip, highs = pyscipopt.Model(), highspy.Highs()
    scip.hideOutput()
    scip.readProblem(str(path))
    scip.optimize()
    highs.silent()
    highs.readModel(str(path))
    highs.run()
    expected = output_range(encoding)[1]
    assert (scip.getObjVal(), highs.getObjectiveValue()) == pytest.approx([expected] * 2, abs=1e-4)
    solution = dict(zip(highs.getLp().col_names_, highs.getSolution().col_value, strict=True))
    assert set(solution) == set(columns)
    assert (columns["x(2)"].tensor, columns["x(2)"].index) == ("x", (2,))
    point = [solution[f"x({i})"] for i in range(3)]
    assert graph.run(point)["y"] == pytest.approx([solution["y(0)"]], abs=1e-4)


def test_bad_files_are_refused(tmp_path):
    encoding = nd.form_milp(graph_of(nd.relu, (2,)), (-1, 1))
    with pytest.raises(nd.ArgumentError, match=r"\.mps or \.lp"):
        encoding.write(tmp_path / "model.txt")
    with pytest.raises(nd.ShapeError, match="3 weights for 2"):
        encoding.write(tmp_path / "model.lp", objective=[1, 2, 3])
    with pytest.raises(nd.FormatError, match="cannot write"):
        encoding.write(tmp_path / "missing" / "model.lp")
    assert not list(tmp_path.iterdir())
