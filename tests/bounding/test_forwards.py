"""Forward linear bounds and forward folding hold the values that the graph takes."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.folded.forward_folding import ForwardFolding
from ncet_dsl.bounding.program.propagation import enclose
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.input_box import flat_box
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.search import root_bounds
from ncet_dsl.search import tuning as search_tuning
from tests.support.curved_models import MODELS
from tests.support.milp import graph_of
from tests.support.random_graphs import random_graph
from tests.support.solving import assert_maximum
from tests.support.verification import known_maxima, linear_problem, network, random_layers


def assert_encloses(program, bounds, points):
    for slot, value in enumerate(program.run(points)):
        low, high = bounds(slot)
        slack = 1e-12 * (1 + np.abs(value))  # the run rounds too
        assert (low - slack <= value).all() and (value <= high + slack).all(), slot


@pytest.mark.parametrize("block", [1, tuning.FORM_BLOCK])
@pytest.mark.parametrize("name", MODELS)
def test_forms_enclose_every_value_and_are_nearly_exact_on_small_boxes(monkeypatch, name, block):
    monkeypatch.setattr(tuning, "FORM_BLOCK", block)
    monkeypatch.setattr(tuning, "MOST_LOOSE_WORK", -1)
    program, random = lower(graph_of(MODELS[name], (2,))), np.random.default_rng(0)
    centres = random.uniform(-1, 1, (300, 2))
    radii = np.geomspace(1, 1e-5, 300)[:, None] * (random.random((300, 2)) > 0.2)
    region = Region(centres - radii, centres + radii)
    found = enclose(program, region, mixed=True)
    corners = [centres + radii * signs for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1])]
    for points in (*corners, *(centres + radii * random.uniform(-1, 1, (9, 300, 2)))):
        assert_encloses(program, found.interval, points)
    if name not in ("softmax", "maximum"):  # those two are taken by their intervals
        low, high = (end[-50:, 0] for end in found.interval(program.output))
        seen = np.ptp([program.run(points)[program.output][-50:, 0] for points in corners], axis=0)
        assert np.median((high - low) / (seen + 1e-9)) < 1.01


@pytest.mark.parametrize("seed", range(12))
def test_folding_forwards_keeps_the_values_of_random_graphs(monkeypatch, seed):
    monkeypatch.setattr(tuning, "FORWARD_BLOCK", 3)
    monkeypatch.setattr(tuning, "FORWARD_ROWS", 5)
    graph, box, _ = random_graph(seed)
    program, random = lower(graph), np.random.default_rng(seed)
    region = Region(*(end[None] for end in flat_box(box)))
    problem = linear_problem(program, region, random.normal(size=program.output_size))
    with np.errstate(all="ignore"):
        forward = ForwardFolding(program, enclose(program, region, "ibp"), NEVER)
        folded = forward.network(problem.row_step, problem.cases, NEVER)
    t = random.uniform(-1.5, 1.5, (folded.inputs, 200)).clip(-1, 1)
    points = region.project(folded.points(t), 0.0)
    assert_encloses(program, forward.bounds.get, points)
    np.testing.assert_allclose(folded.scores(t), problem.evaluate(points)[0], atol=1e-8)


def test_equal_and_opposite_units_share_a_symbol():
    (first, bias), _ = random_layers(0, (3, 4, 1))
    weights = np.arange(1.0, 13.0)

    def model(x):
        z = nd.linear(x, first, bias / 10)
        return nd.relu(nd.concat([z, -z, z])) @ weights

    program, region = lower(graph_of(model, (3,))), Region(-np.ones((1, 3)), np.ones((1, 3)))
    problem, t = linear_problem(program, region, np.ones(1)), np.eye(3)
    forward = ForwardFolding(program, enclose(program, region, "ibp"), NEVER)
    folded = forward.network(problem.row_step, problem.cases, NEVER)
    assert folded.units == 4
    np.testing.assert_allclose(folded.scores(t), problem.evaluate(t)[0])


def test_a_pass_that_is_cut_short_keeps_sound_bounds_and_gives_no_network():
    program = lower(network(random_layers(0, (3, 8, 8, 8, 1))))
    region = Region(-np.ones((1, 3)), np.ones((1, 3)))
    problem = linear_problem(program, region, np.ones(1))
    forward = ForwardFolding(
        program, enclose(program, region, "ibp"), Deadline.after(1e-3, counted=True)
    )
    assert forward.network(problem.row_step, problem.cases, NEVER) is None
    assert_encloses(program, forward.bounds.get, np.random.default_rng(0).uniform(-1, 1, (99, 3)))


@pytest.mark.parametrize("seed", range(3))
def test_the_search_on_a_network_that_was_folded_forwards(monkeypatch, seed):
    monkeypatch.setattr(search_tuning, "LEAST_FORWARD_SIZE", 0)
    monkeypatch.setattr(root_bounds, "folds_forwards", lambda *_: True)
    monkeypatch.setattr(root_bounds, "fold", None)
    result = nd.maximize(network(random_layers(seed)), (-1, 1), [1, 0], method="branching")
    assert_maximum(result, known_maxima(seed)[0])
