"""What the default spends to keep a model small, and that none of it cuts off a point."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.lp import session
from ncet_dsl.milp import tuning
from ncet_dsl.milp.cvxpy.encoding import bindings_of
from ncet_dsl.search.domains import BoxDomains
from tests.milp.test_exactness import check_fixed_inputs
from tests.support.milp import graph_of, network, output_range, random_layers
from tests.support.random_graphs import random_graph, sample

DEEP = network(random_layers(0, (2, *[10] * 6, 1)))


def escapes(encoding, points):
    """The names of the values that leave their bounds at some of the points."""
    return [
        name
        for name, values in encoding.graph.run_all(points).items()
        if np.any(values < encoding.values[name].bounds.lower - 1e-12)
        or np.any(values > encoding.values[name].bounds.upper + 1e-12)
    ]


def grid():
    axis = np.linspace(-1, 1, 101)
    return {"x": np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)}


def test_splitting_few_inputs_removes_binaries_and_keeps_the_range():
    whole, split = (nd.form_milp(DEEP, (-1, 1), tightening=name) for name in ("lp", "auto"))
    assert split.stats.binary_variables < whole.stats.binary_variables
    assert not escapes(split, grid())
    lowest, highest = output_range(split)
    outputs = DEEP.run(grid())["y"]
    assert lowest - 1e-6 <= outputs.min() and outputs.max() <= highest + 1e-6
    assert DEEP.run(split.inputs["x"].value)["y"] == pytest.approx([highest], abs=1e-5)


def test_cells_that_do_not_cover_the_box_are_noticed(monkeypatch):
    honest = BoxDomains.divided

    def lower_halves(boxes, split):
        return honest(boxes, split).take(np.arange(len(boxes)))

    monkeypatch.setattr(BoxDomains, "divided", lower_halves)
    assert escapes(nd.form_milp(replace(DEEP), (-1, 1)), grid())


@pytest.mark.parametrize("seed", range(100, 125))
def test_splitting_is_sound_on_any_operators(monkeypatch, seed):
    forced = {"WORTHWHILE": -1, "SETTLED": -1, "MOST_INPUTS": 1000, "WORK_PER_SLACK": 1e300}
    forced |= {"FEWEST_UNITS": 1, "FEWEST_ROUNDS": 0, "MOST_WORK": 3e8}
    for name, value in forced.items():
        monkeypatch.setattr(tuning, f"SPLIT_{name}", value)
    graph, box, _ = random_graph(seed, steps=8)
    assert not escapes(nd.form_milp(graph, box), sample(box, np.random.default_rng(seed), 300))


def test_linear_programs_that_gain_little_are_given_up(monkeypatch):
    graph, solved = network(random_layers(0, (40, 20, 20, 1))), []
    honest = session.LpSession.maximum
    monkeypatch.setattr(tuning, "LP_WORK_PER_GAIN", 1e6)
    monkeypatch.setattr(session.LpSession, "maximum", lambda *a: solved.append(1) or honest(*a))
    nd.form_milp(graph, (-1, 1))
    frugal = len(solved)
    nd.form_milp(graph, (-1, 1), tightening="lp")
    assert 0 < frugal < 10 < len(solved) - frugal


@pytest.mark.parametrize(
    ("function", "picks"),
    [
        (lambda x: nd.relu(nd.concat([x[:1], x[:1] - 0.1])), 0),
        (lambda x: nd.relu(nd.concat([x[:1] - 5, x[1:]])), 0),
        (lambda x: nd.relu(nd.concat([x[:1] - 5, x])), 2),
        (lambda x: x[[0, 1, 0]], 2),
        (lambda x: nd.relu(x[[0, 1, 1, 0]]), 2),
    ],
)
def test_candidates_that_cannot_win_alone_get_no_binary(function, picks):
    graph = graph_of(lambda x: nd.amax(function(x)).named("top"), (2,))
    binaries = nd.form_milp(graph, (-1, 1)).binaries
    assert (binaries["top"].variable.size if "top" in binaries else 0) == picks
    check_fixed_inputs(graph, {"x": nd.Bounds([-1, -1], [1, 1])}, graph.run, 0)


def test_a_wide_maximum_has_rows_of_linear_size():
    graph = graph_of(nd.amax, (100,))
    assert nd.form_milp(graph, (-1, 1)).stats.nonzeros < 10 * 100
    check_fixed_inputs(graph, {"x": nd.Bounds(np.full(100, -1), 1)}, graph.run, 0)


def residual(depth):
    def blocks(x):
        for weight, bias in random_layers(0, [3] * (depth + 1)):
            x = x + nd.relu(nd.linear(x, weight, bias / 10)) / depth
        return x

    return graph_of(blocks, (3,))


def test_a_residual_network_grows_in_step_with_its_depth():
    short, long = (nd.form_milp(residual(n), (-1, 1), tightening="ibp") for n in (30, 120))
    assert long.stats.nonzeros < 5 * short.stats.nonzeros
    for variable, value in (
        bindings_of(long)[0].assignment(point := np.array([0.3, -1, 0.5])).items()
    ):
        variable.value = value
    assert max(np.max(c.violation()) for c in long.constraints) < 1e-9
    assert long.outputs[0].value == pytest.approx(long.graph.run(point)["y"])


def test_a_copy_reads_the_proven_bounds_of_the_one_before():
    step = network(random_layers(2, (2, 6, 6, 2)))
    first = nd.form_milp(step, (-1, 1))
    second = nd.form_milp(step, inputs=first.outputs)
    np.testing.assert_allclose(list(second.values["x"].bounds), list(first.output_bounds[0]))


def test_an_output_of_small_range_puts_no_constant_in_the_objective():
    encoding = nd.form_milp(graph_of(lambda x: 1e-4 * nd.abs(x) + 1, (1,)), (-1, 1))
    assert isinstance(encoding.outputs[0], cp.Variable)
    assert output_range(encoding) == pytest.approx([1, 1.0001], abs=1e-9)


def test_a_hopeless_size_is_refused_before_any_bounds(monkeypatch):
    monkeypatch.setattr("ncet_dsl.api.milp.proven_bounds", pytest.fail)
    stem = np.ones((64, 3, 7, 7))
    graph = graph_of(lambda x: nd.relu(nd.conv2d(x, stem, None, 2, 3).named("stem")), (3, 224, 224))
    with pytest.raises(nd.ResourceLimitError, match=r"'stem'.*118,013,952.*50,000,000"):
        nd.form_milp(graph, (0, 1))
