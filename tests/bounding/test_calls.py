"""The forms of the arguments and results, and the limits."""

import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import ncet_dsl as nd
from ncet_dsl.bounding.program import enclosure
from tests.support.bounded_networks import METHODS, dense, mlp, random_layers, within

GRAPH = mlp(0, 3, 8, 8, 2)
RNG = np.random.default_rng(0)
CENTRES, ROWS = RNG.normal(size=(4, 3)), RNG.normal(size=(4, 5, 2))
BOXES = nd.Bounds(CENTRES - 0.4, CENTRES + 0.4)


@pytest.mark.parametrize("method", METHODS)
def test_many_boxes_give_what_each_gives_alone(method):
    together = nd.output_bounds(GRAPH, BOXES, ROWS, method)
    alone = [
        list(nd.output_bounds(GRAPH, (lower, upper), rows, method))
        for lower, upper, rows in zip(*BOXES, ROWS, strict=True)
    ]
    tolerance = 1e-3 if method == "alpha-crown" else 1e-6
    np.testing.assert_allclose(np.stack(list(together), axis=1), alone, atol=tolerance)


@pytest.mark.parametrize(
    ("box", "rows", "shape"),
    [
        ((-1, 1), None, (2,)),
        ((-1, 1), [1, -1], ()),
        ((-1, 1), torch.ones(1, 2), (1,)),
        ((-1, 1), np.ones((0, 2)), (0,)),
        (BOXES, [1, -1], (4,)),
        (BOXES, ROWS[0], (4, 5)),
        ({"x": (CENTRES, 9.0)}, ROWS, (4, 5)),
        ((CENTRES[:1], CENTRES[:1]), None, (1, 2)),
        ((CENTRES[:0], CENTRES[:0]), None, (0, 2)),
    ],
)
def test_the_shapes_of_results(box, rows, shape):
    assert nd.output_bounds(GRAPH, box, rows).shape == shape
    linear = nd.linear_bounds(GRAPH, box, rows)
    assert (linear.bounds.shape, linear.lower_offset.shape) == (shape, shape)
    assert linear.upper_slopes.shape == (*shape, 3)


def test_the_linear_bounds_of_a_linear_network_are_the_network():
    ((weight, bias),) = layers = random_layers(0, 3, 2)
    linear = nd.linear_bounds(dense(layers), BOXES)
    np.testing.assert_allclose([linear.lower_slopes[2], linear.upper_slopes[3]], [weight] * 2)
    np.testing.assert_allclose([linear.lower_offset[2], linear.upper_offset[3]], [bias] * 2)


def test_the_result_is_a_mapping_whose_order_of_reading_does_not_matter():
    forwards, backwards = (nd.propagate_bounds(GRAPH, (-1, 1), "alpha-crown") for _ in range(2))
    for name in reversed(list(backwards)):
        assert backwards[name].shape == GRAPH.node(name).shape
    for name, bounds in pickle.loads(pickle.dumps(forwards)).items():
        np.testing.assert_array_equal(list(bounds), list(backwards[name]))
    with pytest.raises(KeyError, match="Did you mean 'y'"):
        forwards["yy"]


@pytest.mark.parametrize("method", METHODS)
def test_outputs_that_are_an_input_or_a_constant(method):
    builder = nd.Builder()
    graph = builder.build(same=builder.input("x", (2,)), fixed=builder.const([3.0]))
    result = nd.propagate_bounds(graph, (0, 1), method)
    assert [list(result[name].upper) for name in ("same", "fixed")] == [[1, 1], [3]]
    found = nd.output_bounds(graph, (0, 1), method=method)
    np.testing.assert_array_equal(list(found), [[0, 0, 3], [1, 1, 3]])


@pytest.mark.parametrize("method", METHODS[1:])
def test_with_no_time_the_bounds_are_loose_but_sound(method):
    hurried = nd.output_bounds(GRAPH, (-1, 1), method=method, time_limit=0)
    patient = nd.output_bounds(GRAPH, (-1, 1), method=method)
    assert within(patient, hurried)
    assert patient.width.sum() < hurried.width.sum()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (((-1, 1), [1, 2, 3]), nd.ShapeError, "2 elements"),
        (((-1, 1), ROWS), nd.ShapeError, r"\(4, 5, 2\)"),
        ((BOXES, ROWS[:2]), nd.ShapeError, r"\(4, rows, 2\)"),
        (((-1, 1), [1, np.nan]), nd.ArgumentError, "finite"),
        (((-1, 1), None, "crwn"), nd.ArgumentError, "Did you mean 'crown'"),
        (((1, -1),), nd.InvalidBoundsError, "'x' are crossed"),
        (((CENTRES, -CENTRES),), nd.InvalidBoundsError, "'x' are crossed"),
        (((0, np.inf),), nd.InvalidBoundsError, "'x' are infinite"),
        (((np.nan, 0),), nd.InvalidBoundsError, "'x' are NaN"),
        (((np.zeros(2), 1),), nd.InvalidBoundsError, r"'x' have shape \(2,\)"),
        (({},), nd.InvalidBoundsError, "missing"),
        ((None,), nd.InvalidBoundsError, "missing"),
    ],
)
def test_wrong_arguments_are_refused_by_name(arguments, error, message):
    with pytest.raises(error, match=message):
        nd.output_bounds(GRAPH, *arguments)


def test_propagate_bounds_takes_one_box():
    with pytest.raises(nd.InvalidBoundsError, match=r"'x' have shape \(4, 3\)"):
        nd.propagate_bounds(GRAPH, BOXES)


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("method", "boxes"), [("crown", 60), ("alpha-crown", 2)])
def test_work_is_cut_to_the_memory_limit(method, boxes):
    graph, centres = mlp(0, 30, 100, 100, 2), np.random.default_rng(0).normal(size=(boxes, 30))
    box = centres - 0.2, centres + 0.2
    free, most = peak_bytes(lambda: nd.output_bounds(graph, box, method=method))
    cut, peak = peak_bytes(lambda: nd.output_bounds(graph, box, method=method, memory_limit=6e5))
    assert peak < 6e5 < most
    np.testing.assert_allclose(list(cut), list(free), atol=1e-6)


@pytest.mark.parametrize("call", [nd.propagate_bounds, nd.output_bounds, nd.linear_bounds])
def test_what_cannot_fit_is_refused_before_any_work(monkeypatch, call):
    monkeypatch.delattr(enclosure.Enclosure, "interval")
    with pytest.raises(nd.ResourceLimitError, match="memory_limit of 1,000"):
        call(GRAPH, (-1, 1), memory_limit=1000)


def test_a_long_chain_needs_no_recursion():
    builder = nd.Builder()
    x = start = builder.input("x", (1,))
    for _ in range(600):
        x = nd.relu(-1.0 * x * -1.0)
    found = nd.propagate_bounds(builder.build(y=x - start), (1, 2))["y"]
    assert found.contains(0.0)


def test_the_passes_grow_with_the_depth_and_not_its_square(monkeypatch):
    steps, through = [], enclosure._through_affine
    monkeypatch.setattr(enclosure, "_through_affine", lambda *a: steps.append(1) or through(*a))
    counts = []
    for depth in (100, 1000):
        nd.output_bounds(dense([([[1.0]], [0.0])] + [([[1.0]], [-1e-4])] * depth), (-1, 1))
        counts.append(len(steps) - sum(counts))
    assert 1000 < counts[0] < counts[1] < 10 * counts[0]
