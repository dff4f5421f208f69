"""Normalisations that a graph spells out are bounded whole, and lookalikes are left alone."""

import io
import warnings

import cvxpy as cp
import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.ir.lowering import lower
from tests.smooth.test_enclosure import assert_contains_the_graph

SHAPE, GAIN = (3, 4), np.array([1.0, -1.0, 0.5, 1.0])


def mean(x, dim=-1):
    return nd.mean(x, dim, True)


def total(x, dim=-1):
    return nd.sum(x, dim, True)


def by_moments(x):
    return (x - mean(x)) * nd.rsqrt(nd.relu(mean(x * x) - mean(x) ** 2) + 1e-6)


def as_tensorflow(x):
    inverse = nd.rsqrt(mean((x - mean(x)) ** 2) + 1e-3) * GAIN
    return x * inverse + (GAIN / 4 - mean(x) * inverse)


def with_maximum(x):
    powers = nd.exp(x - nd.amax(x, 0, True))
    return powers / nd.expand(total(powers, 0), SHAPE)


SPELLINGS = {  # each with the largest absolute value that it can take
    "layer norm": (lambda x: (x - mean(x)) / nd.sqrt(mean((x - mean(x)) ** 2) + 1e-5), 3**0.5),
    "by var": (lambda x: (x - mean(x)) * (nd.var(x, 1, False)[:, None] + 1e-5) ** -0.5, 3**0.5),
    "by std": (lambda x: GAIN * (x - mean(x)) / (nd.std(x, 1, True, True) + 1e-6), 1.5),
    "by sums": (lambda x: (c := x - total(x, 0) / 3) / nd.sqrt(total(c * c, 0) / 3 + 0.1), 2**0.5),
    "by moments": (by_moments, 3**0.5),
    "as tensorflow": (as_tensorflow, 3**0.5 + 0.25),
    "all axes": (lambda x: (x - nd.mean(x)) / nd.sqrt(nd.var(x, None, False) + 0.01), 11**0.5),
    "rms": (lambda x: nd.rms_norm(x, 4, GAIN), 2),
    "unit vector": (lambda x: nd.normalize(x, dim=1), 1),
    "transposed": (lambda x: x.T * (1 / (nd.norm(x, 2, 1) + 1e-9)), 1),
    "floored squares": (lambda x: x * nd.rsqrt(nd.maximum(total(abs(x) ** 2), 0.5)), 1),
    "one element": (lambda x: x[:, 1] / nd.clamp(nd.norm(x, 2, 1), 2.0), 1),
    "l1": (lambda x: nd.normalize(x, 1, 0), 1),
    "largest": (lambda x: nd.normalize(x, np.inf, 1), 1),
    "cubes": (lambda x: nd.normalize(x, 3, 0), 1),
    "inner product": (lambda x: x[1] / nd.sqrt(x[1] @ x[1] + 0.1), 1),
    "inner products": (lambda x: x * nd.rsqrt((x[:, None] @ x[..., None])[:, 0] + 0.1), 1),
    "by logsumexp": (lambda x: nd.exp(x - nd.logsumexp(x, 0)), 1),
    "share": (lambda x: nd.softplus(x) / total(nd.softplus(x)), 1),
    "guarded share": (lambda x: (s := 2 * nd.relu(x)) / (mean(s, 0) + 1e-8), 3),
    "floored share": (lambda x: (s := x * x) / nd.clamp(total(s), 0.5), 1),
    "softmax": (lambda x: nd.exp(x) / total(nd.exp(x)), 1),
    "stable softmax": (with_maximum, 1),
    "log softmax": (lambda x: x - nd.log(total(nd.exp(x))), 62),
    "stable log softmax": (
        lambda x: x - ((m := nd.amax(x, 1, True)) + nd.log(total(nd.exp(x - m)))),
        62,
    ),
}
LOOKALIKES = {
    "another axis": lambda x: x / nd.sqrt(mean(x[::-1] ** 2) + 1),
    "another numerator": lambda x: (x + 1) / nd.sqrt(mean(x**2) + 1),
    "another mean": lambda x: (x - mean(x, 0)) / nd.sqrt(mean((x - mean(x)) ** 2) + 1),
    "not centred": lambda x: x / nd.sqrt(mean((x - mean(x)) ** 2) + 1),
    "nearly a mean": lambda x: (x - total(x, 0) * (1 / 3)) / nd.sqrt(nd.var(x, 0, False) + 1),
    "part of the row": lambda x: nd.exp(x) / total(nd.exp(x)[:, :3]),
    "uneven eps": lambda x: x / nd.sqrt(mean(x**2) + np.array([[1], [2], [3]])),
    "capped": lambda x: x / nd.clamp(nd.norm(x, 2, 1, True), 0.5, 1.0),
    "two vectors": lambda x: x[0] / nd.sqrt(nd.relu(x[0] @ x[1]) + 1),
    "signed maximum": lambda x: x / nd.clamp(nd.amax(x, 1, True), 0.5),
    "no root": lambda x: x / (mean(x**2) + 1),
    "times the norm": lambda x: x * nd.sqrt(mean(x**2) + 1),
    "another shift": lambda x: x - (mean(x) + nd.log(total(nd.exp(x - nd.amax(x, 1, True))))),
}


def graph_of(function):
    b = nd.Builder()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", nd.BroadcastWarning)
        return b.build(y=function(b.input("x", SHAPE)))


def assert_bounds_hold(graph):
    rng = np.random.default_rng(0)
    for radius in (0, 0.05, 1):
        centre = rng.normal(size=SHAPE)
        points = centre + radius * rng.uniform(-2, 2, (200, *SHAPE)).clip(-1, 1)
        values = graph.run(points)["y"]
        bounds = nd.propagate_bounds(graph, (centre - radius, centre + radius))["y"]
        assert ((bounds.lower <= values) & (values <= bounds.upper)).all()
        assert radius or (bounds.upper - bounds.lower).max() < 1e-9


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_is_bounded_whole(name):
    graph, largest = graph_of(SPELLINGS[name][0]), SPELLINGS[name][1]
    assert_bounds_hold(graph)
    bounds = nd.propagate_bounds(graph, (-30, 30))["y"]
    assert max(-bounds.lower.min(), bounds.upper.max()) <= largest * (1 + 1e-9)
    program, point = lower(graph), np.random.default_rng(0).normal(size=SHAPE)
    tensor = torch.tensor(point[None], requires_grad=True)
    values = graph.to_torch()(tensor).flatten(1)
    weights = np.cos(np.arange(values.numel()))[None]
    (expected,) = torch.autograd.grad(values, tensor, torch.tensor(weights))
    found = program.gradient(program.run(point.reshape(1, -1)), weights)
    np.testing.assert_allclose(found, expected.flatten(1), atol=1e-9)


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_keeps_its_own_meaning(name):
    graph = graph_of(LOOKALIKES[name])
    assert_bounds_hold(graph)
    assert {node.name for node in graph.nodes} == {*lower(graph).slots, *graph.constants} - {"y"}


@pytest.mark.parametrize(
    "name", ["by std", "unit vector", "one element", "l1", "floored share", "largest"]
)
def test_the_relaxation_contains_the_graph(name):
    assert_contains_the_graph(graph_of(SPELLINGS[name][0]))


def test_a_sum_that_can_be_zero_is_refused_and_one_that_cannot_is_not():
    graph = graph_of(lambda x: x / total(x))
    with pytest.raises(nd.InvalidBoundsError, match="x != 0"):
        nd.propagate_bounds(graph, (0, 1))
    bounds = nd.propagate_bounds(graph, (1, 2))["y"]
    np.testing.assert_allclose(list(bounds), [np.full(SHAPE, 1 / 7), np.full(SHAPE, 2 / 5)])
    # Each term can be 0, but never both at once.
    graph = graph_of(lambda x: (s := nd.relu(nd.stack([x, 1 - x]))) / nd.sum(s, 0))
    assert nd.propagate_bounds(graph, (0, 1))["y"].upper.max() < 1 + 1e-9


def test_the_values_inside_keep_their_bounds():
    graph = graph_of(lambda x: x / nd.sqrt(mean(x**2).named("moment") + 1))
    bounds = nd.propagate_bounds(graph, (1, 2))
    np.testing.assert_allclose(list(dict(bounds)["moment"]), np.ones((2, 3, 1)) * [[[1]], [[4]]])


def test_a_relaxation_encodes_the_values_inside():
    graph = graph_of(lambda x: x / nd.sqrt(mean(x**2).named("moment") + 1))
    encoding = nd.form_relaxation(graph, (1, 2), segments=1)
    moment = encoding.values["moment"]
    np.testing.assert_allclose(moment.bounds.upper, 4)
    at_middle = [*encoding.constraints, encoding.inputs["x"] == 1.5]
    problem = cp.Problem(cp.Maximize(moment.expression[0, 0]), at_middle)
    assert problem.solve(solver=cp.HIGHS) == pytest.approx(2.5)  # the chord of x**2 on [1, 2]


def test_a_relaxation_does_without_values_inside_that_overflow():
    graph = graph_of(lambda x: (e := nd.exp(x).named("weights")) / total(e))
    with pytest.warns(nd.FloatingPointWarning):
        encoding = nd.form_relaxation(graph, (0, 800), segments=1)
    assert encoding.output_bounds[0].upper.max() < 1 + 1e-9
    with pytest.raises(nd.GraphError, match="inside a normalisation"):
        _ = encoding.values["weights"].expression


def exported(model, sample, opset):
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (sample,), file, opset_version=opset, dynamo=False)
    return ni.from_onnx(onnx.load_from_string(file.getvalue()))


def test_a_transformer_has_the_same_bounds_before_opset_17():
    torch.manual_seed(0)
    blocks = [nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True) for _ in range(2)]
    model, sample = nn.Sequential(*blocks, nn.Linear(8, 2)).eval(), torch.zeros(1, 3, 8)
    old, new = (nd.output_bounds(exported(model, sample, k), (-0.5, 0.5)) for k in (14, 17))
    np.testing.assert_allclose(list(old), list(new), rtol=1e-5)
    assert new.upper.max() < 10


class Unit(nn.Module):
    def forward(self, x):
        return F.normalize(x, dim=1)


def test_unit_vectors_from_both_importers_stay_within_one():
    for graph in (ni.from_torch(Unit(), (3,)), exported(Unit(), torch.ones(1, 3), 13)):
        np.testing.assert_allclose(nd.output_bounds(graph, (-2, 2)).upper, 1)
