"""Kernels give the same bounds on every backend and on threads, and float32 only suggests."""

import gc
import threading

import numpy as np
import pytest
import torch

import ncet_dsl as nd
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.bounding.program.propagation import enclose, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics import backends, hardware
from ncet_dsl.numerics.backends import SINGLE, Backend, on_host
from ncet_dsl.numerics.hardware import Hardware, on_threads, using
from ncet_dsl.primitives.steps import Affine
from tests.support.bounded_networks import escapes, image_network, mlp
from tests.support.devices import DEVICES, descend_in_float32, send_all_to
from tests.support.random_graphs import random_graph, sample


def flat_region(box):
    return Region(*(end.reshape(1, -1) for end in box["x"]))


@pytest.fixture
def passes(monkeypatch):
    """The backend of each backward pass."""
    used, backward = [], Enclosure.backward

    def noted(self, objective, *arguments):
        used.append(objective.backend)
        return backward(self, objective, *arguments)

    monkeypatch.setattr(Enclosure, "backward", noted)
    return used


@pytest.mark.parametrize("device", [None, *DEVICES])
@pytest.mark.parametrize("is_single", [False, True])
def test_every_map_is_its_matrix(device, is_single):
    backend, rng = Backend(device, is_single), np.random.default_rng(0)
    graphs = [image_network(seed)[0] for seed in range(8)]
    graphs += [random_graph(seed)[0] for seed in range(12)]
    steps = [step for graph in graphs for step in lower(graph).steps if isinstance(step, Affine)]
    for linear in (linear for step in steps for linear in step.maps):
        matrix = linear.sparse().toarray()
        for apply, product in (linear.apply, matrix.T), (linear.apply_transposed, matrix):
            batch = rng.normal(size=(3, len(product)))
            result = on_host(apply(backend.array(batch)))
            assert result.dtype == (np.float32 if is_single else np.float64)
            np.testing.assert_allclose(result, batch @ product, atol=0.02 if is_single else 1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", [0, 2, 5, 8, 9])
def test_crown_on_a_device_is_crown(monkeypatch, passes, device, seed):
    graph, box = image_network(seed)
    expected = nd.propagate_bounds(graph, box)["y"]
    send_all_to(monkeypatch, device)
    passes.clear()
    found = nd.propagate_bounds(graph, box, device=device)["y"]
    assert {(backend.device[:3], backend.is_single) for backend in passes} == {(device[:3], False)}
    np.testing.assert_allclose(list(found), list(expected), atol=1e-5)


@pytest.mark.parametrize("device", [None, "torch's kernels", *DEVICES])
@pytest.mark.parametrize("seed", [0, 5])
def test_descent_in_float32_is_as_tight_and_ends_in_float64(monkeypatch, passes, device, seed):
    graph, box = image_network(seed)
    rows = np.eye(lower(graph).output_size)[:4]

    def width(method, **options):
        bounds = nd.output_bounds(graph, box, rows, method, intermediate="crown", **options)
        points = sample(box, np.random.default_rng(0), 200)
        assert not escapes({"y": bounds}, {"y": graph.run(points)["y"].reshape(200, -1)[:, :4]})
        return (bounds.upper - bounds.lower).sum()

    plain, tuned = width("crown"), width("alpha-crown")
    descend_in_float32(monkeypatch)
    if device == "torch's kernels":
        monkeypatch.setattr(tuning, "LEAST_TORCH_WORK", 0)
    elif device:
        send_all_to(monkeypatch, device)
    found = width("alpha-crown", device=None if device == "torch's kernels" else device)
    assert abs(found - tuned) < 0.05 * (plain - tuned)
    assert {backend.device is None for backend in passes if backend.is_single} == {not device}
    assert not passes[-1].is_single


def test_what_float32_cannot_see_is_still_bounded(monkeypatch):
    """The weights are 1 in float32, where the two terms cancel."""
    descend_in_float32(monkeypatch)
    builder = nd.Builder()
    hidden = nd.relu(nd.linear(builder.input("x", (1,)), np.array([[1 + 1e-9], [1.0], [-1.0]])))
    graph = builder.build(y=nd.linear(hidden, np.array([[1e9, -1e9, -1.0]])) - 0.5)
    region = Region(np.array([[0.5]]), np.array([[1.0]]))
    bound = upper_bounds(enclose(lower(graph), region), np.ones((1, 1)), iterations=5).upper
    assert 0.5 < bound < 0.501


def test_the_callers_autocast_changes_no_bound(monkeypatch, passes):
    graph, box = image_network(0)
    rows = np.eye(lower(graph).output_size)[:2]
    descend_in_float32(monkeypatch)
    monkeypatch.setattr(tuning, "LEAST_TORCH_WORK", 0)
    expected = nd.output_bounds(graph, box, rows, "alpha-crown", intermediate="crown")
    with torch.autocast("cpu"):
        found = nd.output_bounds(graph, box, rows, "alpha-crown", intermediate="crown")
        assert torch.is_autocast_enabled("cpu")
    assert Backend("cpu", is_single=True) in passes
    np.testing.assert_array_equal(list(found), list(expected))


def test_threads_change_no_bound(monkeypatch):
    graph, box = image_network(3)
    program, region = lower(graph), flat_region(box)
    expected = enclose(program, region, whole={program.output}).interval(program.output)
    monkeypatch.setattr(hardware, "LEAST_THREAD_WORK", 0)
    monkeypatch.setattr(tuning, "CHUNK_ELEMENTS", 1000)
    with using(Hardware(threads=3)):
        found = enclose(program, region, whole={program.output}).interval(program.output)
        assert threading.active_count() > 2
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_threads_keep_the_order_pass_on_errors_and_end_with_the_call():
    def inverse(number):
        return sum(on_threads(lambda own: 1 / own, [number], np.inf))

    before = threading.active_count()
    with using(Hardware(threads=2)):
        assert list(on_threads(inverse, [1, 2, 4] * 5, np.inf)) == [1, 0.5, 0.25] * 5
        with pytest.raises(ZeroDivisionError):
            list(on_threads(inverse, range(-9, 9), np.inf))
    assert threading.active_count() <= before


def test_a_copy_of_a_constant_goes_when_the_constant_does():
    constant = np.arange(3.0)
    key = id(constant), SINGLE
    assert SINGLE.constant(constant) is SINGLE.constant(constant) is backends._copies[key]
    del constant
    gc.collect(0)
    assert key not in backends._copies


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "mps"}, "Proofs need float64"),
        ({"device": "gpu"}, 'not "cpu", "cuda" or "cuda:N"'),
        ({"device": 0}, 'not "cpu", "cuda" or "cuda:N"'),
        ({"device": torch.device("cuda:99")}, "CUDA device"),
        ({"device": "cuda", "workers": 2}, "not on both"),
        ({"device": "cuda", "repeatable": True}, "takes no device"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(options, message):
    with pytest.raises(nd.ArgumentError, match=message):
        nd.maximize(mlp(0, 2, 3, 1), (-1, 1), **options)


def test_the_cpu_is_a_device_that_changes_nothing(passes):
    graph = mlp(0, 2, 3, 3, 1)
    found = nd.output_bounds(graph, (-1, 1), device=torch.device("cpu"))
    assert list(found) == list(nd.output_bounds(graph, (-1, 1)))
    assert set(passes) == {backends.DOUBLE}
