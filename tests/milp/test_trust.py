"""A plain solve is right on badly scaled networks, or the model is refused."""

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
from tests.support.polygons import exact_maximum, linear_pieces, with_cone


@pytest.mark.parametrize("seed", range(3))
def test_rescaling_a_layer_does_not_move_the_optimum(seed):
    layers = random_layers(seed, (3, 4, 3, 1))
    expected = enumerated_maximum(layers, -1, 1, np.ones(1))
    for factor, k in [(1e9, 0), (1e-6, 0), (1e9, 1), (1e-6, 1), (1e-30, 0), (1e30, 1)]:
        scaled = list(layers)
        scaled[k] = (layers[k][0] * factor, layers[k][1] * factor)
        scaled[k + 1] = (layers[k + 1][0] / factor, layers[k + 1][1])
        encoding = nd.form_milp(network(scaled), (-1, 1))
        assert output_range(encoding)[1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize("lower", [0.0, -5e-6])
def test_a_tiny_box_with_a_large_gain(lower, embedded):
    graph = graph_of(lambda x: 1e6 * nd.relu(x), (1,))
    encoding = nd.form_milp(graph, (lower, 5e-6), inputs=cp.Variable(1) if embedded else None)
    assert output_range(encoding) == pytest.approx([0, 5], abs=1e-6)
    assert encoding.inputs["x"].value == pytest.approx([5e-6], rel=1e-6)


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize("reach", [1e3, 1e5, 1e6, 3e6, 1e7, 3e7, 1e8, 1e9, 1e12, 1e18, 1e200])
def test_a_ramp_on_a_wide_box_is_right_or_refused(reach, embedded):
    graph = graph_of(lambda x: nd.relu(x) - nd.relu(x - 1), (1,))
    try:
        encoding = nd.form_milp(graph, (-reach, reach), inputs=cp.Variable(1) if embedded else None)
    except nd.ExactnessContractError as error:
        assert reach > 1e7 and "Narrow the input box" in str(error)
    else:
        assert output_range(encoding) == pytest.approx([0, 1], abs=1e-5)


@pytest.mark.parametrize("centre", [0.0, 0.3, -0.77])
@pytest.mark.parametrize("inside", [True, False])
def test_a_narrow_spike_is_found(centre, inside):
    def spike(x):
        t, gain = (2e5 * (x - centre), 1.0) if inside else (x - centre, 2e5)
        return gain * (nd.relu(t + 1 / gain) - 2 * nd.relu(t) + nd.relu(t - 1 / gain))

    graph = graph_of(spike, (1,))
    encoding = nd.form_milp(graph, (-1, 1))
    assert output_range(encoding) == pytest.approx([0, 1], abs=1e-4)
    assert graph.run(encoding.inputs["x"].value)["y"] == pytest.approx([1], abs=1e-4)


@pytest.mark.parametrize("radius", [0.0, 1e-15, 1e-9, 1e-4])
def test_a_box_with_no_unstable_unit(radius):
    graph, point = network(random_layers(0, (3, 8, 8, 1))), np.array([0.3, -0.2, 0.9])
    encoding = nd.form_milp(graph, (point - radius, point + radius))
    assert encoding.stats.binary_variables == 0
    lowest, highest = output_range(encoding)
    assert graph.run(encoding.inputs["x"].value)["y"] == pytest.approx([highest], abs=1e-9)
    assert lowest - 1e-9 <= graph.run(point)["y"][0] <= highest + 1e-9


def test_a_fixed_input_on_a_kink():
    graph = graph_of(lambda x: nd.relu(nd.linear(x, np.array([[0.1, 0.2, -0.3]]))) + 2, (3,))
    encoding = nd.form_milp(graph, (1, 1))
    assert encoding.stats.binary_variables == 0
    assert output_range(encoding) == pytest.approx([2, 2])


def test_a_narrow_box_far_from_zero():
    graph = graph_of(lambda x: nd.abs(x - (1e9 + 0.25)), (1,))
    assert output_range(nd.form_milp(graph, (1e9, 1e9 + 1))) == pytest.approx([0, 0.75], abs=1e-5)


def test_a_wide_box_still_resolves_the_kink():
    encoding = nd.form_milp(graph_of(nd.relu, (1,)), (-1e4, 1e4))
    reached = [*encoding.constraints, encoding.outputs[0] >= 1]
    assert optimum(cp.Minimize, encoding.inputs["x"][0], reached) == pytest.approx(1, abs=1e-5)


def test_weights_that_a_solver_would_drop_are_refused():
    def lopsided(x):
        small = nd.relu(1e-10 * x[:1] + x[1:])
        return small + nd.relu(x[:1]) - nd.relu(x[:1] - 1)

    with pytest.raises(nd.ExactnessContractError, match="drops them"):
        nd.form_milp(graph_of(lopsided, (2,)), ([-1e7, -1], [1e7, 1]))


@pytest.mark.parametrize(("seed", "reach"), [(18, 1e7), (12, 1e6), (8, 1e5), (3, 1e7)])
def test_a_small_maximum_on_a_huge_box_is_right_or_refused(seed, reach):
    *hidden, (weight, bias) = random_layers(seed, (2, 3, 2, 1))
    layers = [*hidden, (-np.abs(weight) * np.where(seed % 2, [1, -0.2], 1), bias)]
    try:
        encoding = nd.form_milp(network(layers), (-reach, reach))
    except nd.ExactnessContractError as error:
        assert "Narrow the input box" in str(error)
    else:
        expected = enumerated_maximum(layers, -reach, reach, np.ones(1))
        assert output_range(encoding)[1] == pytest.approx(expected, rel=2e-4, abs=1e-5)


def test_a_peak_among_many_binaries_on_a_huge_box_is_right_or_refused():
    layers = with_cone(random_layers(5, (2, 7, 7, 7, 1)), 30.0)
    try:
        encoding = nd.form_milp(network(layers), (-1e6, 1e6))
    except nd.ExactnessContractError as error:
        assert "Narrow the input box" in str(error)
    else:
        expected = exact_maximum(linear_pieces(layers, -1e6, 1e6), [0, 0, 1])
        found = optimum(cp.Maximize, encoding.outputs[0][0], encoding.constraints)
        assert found == pytest.approx(expected, rel=2e-4)


def test_a_solver_measures_its_gap_against_no_more_than_the_value():
    encoding = nd.form_milp(graph_of(lambda x: 1e9 * nd.abs(x) + 1e3, (1,)), (-1, 1))
    output = encoding.outputs[0][0]
    (column,) = output.variables()
    column.save_value(np.zeros(1))
    assert 0 <= output.value <= 1e3


@pytest.mark.parametrize("activation", [nd.relu, nd.identity])
def test_terms_that_cancel_beyond_float64_are_refused(activation):
    def cancelling(x):
        return activation(nd.linear(nd.linear(x, [[1e17], [1], [1e17]]), [[1, 1, -1]]))

    with pytest.raises(nd.ExactnessContractError, match="terms that cancel"):
        nd.form_milp(graph_of(cancelling, (1,)), (-1, 1))


def test_every_inexact_node_is_named():
    def classifier(x):
        return nd.softmax(nd.tanh(x).named("squash") * nd.relu(x), 0).named("probabilities")

    with pytest.raises(nd.ExactnessContractError) as refusal:
        nd.form_milp(graph_of(classifier, (3,)), (-1, 1))
    for word in ("'squash'", "(mul)", "'probabilities'", "cut it off", "form_relaxation", __file__):
        assert word in str(refusal.value)
