"""Bounds for float32, against torch, onnxruntime and the worst orders of summation."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import ncet_dsl as nd
import ncet_import as ni
from tests.support.operator_table import SHAPE, SPECIMENS, specimen

f32 = np.float32
U = 2.0**-24


def graph_of(function, shape):
    b = nd.Builder()
    return b.build(y=function(b.input("x", shape)))


def at(graph, x, method="crown"):
    return nd.propagate_bounds(graph, (x, x), method, arithmetic="float32")["y"]


def executions(graph, points):
    """The flat outputs in torch, and in onnxruntime with and without its fusions."""
    points = points.astype(f32)
    with torch.no_grad():
        yield graph.to_torch(dtype=torch.float32)(torch.tensor(points)).numpy()
    levels = onnxruntime.GraphOptimizationLevel
    for level in (levels.ORT_DISABLE_ALL, levels.ORT_ENABLE_ALL):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads = level, 1
        session = onnxruntime.InferenceSession(nd.to_onnx(graph).SerializeToString(), options)
        yield session.run(None, {graph.input_names[0]: points})[0]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 2, 3, padding=1)
        self.norm = nn.BatchNorm2d(2)

    def forward(self, x):
        return torch.relu(self.norm(self.second(torch.relu(self.first(x)))) + x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        return (self.mix(x) @ x.transpose(1, 2) / 3).softmax(-1) @ x


NETWORKS = {
    "dense": (lambda: [nn.Linear(9, 30), nn.ReLU(), nn.Linear(30, 30), nn.Linear(30, 3)], (9,)),
    "norm first": (lambda: [nn.BatchNorm1d(9), nn.Linear(9, 5), nn.LeakyReLU(0.3)], (9,)),
    "residual": (lambda: [Residual(), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Flatten()], (2, 4, 4)),
    "transposed": (lambda: [nn.ConvTranspose2d(2, 2, 2), nn.PReLU(2, 0.1)], (2, 2, 2)),
    "smooth": (lambda: [nn.Linear(9, 8), nn.Tanh(), nn.Linear(8, 4), nn.LogSoftmax(1)], (9,)),
    "attention": (lambda: [Attention()], (3, 4)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_runtimes_stay_within_the_bounds_and_leave_those_over_the_reals(name):
    torch.manual_seed(0)
    layers, shape = NETWORKS[name]
    module = nn.Sequential(*layers()).eval()
    for layer in module.modules():
        if hasattr(layer, "running_mean"):
            layer.running_mean.normal_(0, 5), layer.running_var.uniform_(0.1, 3)
    graph = ni.from_torch(module, shape)
    points = np.random.default_rng(0).normal(size=(20, *shape))
    single = nd.output_bounds(graph, (points, points), arithmetic="float32")
    real = nd.output_bounds(graph, (points, points))
    for outputs in executions(graph, points):
        assert single.contains(outputs.reshape(20, -1))
        assert not real.contains(outputs.reshape(20, -1))
    assert single.width.max() < 5e-3


FUNCTIONS = {
    **{name: getattr(nd, name) for name in ("sigmoid", "tanh", "erf", "softplus", "gelu", "silu")},
    **{name: getattr(nd, name) for name in ("sin", "cos", "exp", "elu", "hardsigmoid", "square")},
    "tanh gelu": lambda x: nd.gelu(x, approximate="tanh"),
    "log": lambda x: nd.log(abs(x)),
    "sqrt": lambda x: nd.sqrt(abs(x)),
    "cube": lambda x: x**3,
    "quotient": lambda x: (x + 1) / abs(x),
    "clamp": lambda x: nd.clamp(x, -0.1, 0.3),
    "softmax": lambda x: nd.softmax(nd.reshape(x, (-1, 8)), -1),
    "log softmax": lambda x: nd.log_softmax(nd.reshape(x, (-1, 8)), -1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_library_functions_are_as_accurate_as_is_assumed(name):
    random = np.random.default_rng(1)
    x = random.choice([-1, 1], 4000) * 10 ** random.uniform(-4, 1.8, 4000)
    graph = graph_of(FUNCTIONS[name], x.shape)
    bounds = at(graph, x, "ibp")
    for outputs in executions(graph, x[None]):
        assert bounds.contains(outputs[0])
    assert (bounds.width <= 1e-3 * (1 + np.abs(bounds.upper))).all()


def test_the_worst_order_of_summation_is_covered_and_nearly_reached():
    """Beside a 1, every small term is lost or is doubled. Summed first, they are exact."""
    count = 1000
    for small in (U, U * (1 + 2.0**-20)):
        x = np.array([1.0, *[small] * count, -1.0])
        bounds = at(graph_of(lambda x: nd.linear(x, np.ones((1, count + 2))), x.shape), x)
        sums = [np.cumsum(order.astype(f32), dtype=f32)[-1] for order in (x, np.roll(x, 1))]
        assert abs(sums[0] - sums[1]) > 0.99 * count * U
        assert all(bounds.contains([total]) for total in sums)
        assert bounds.width < 2.1 * count * U


def test_a_bias_may_start_the_sum_though_another_node_adds_it():
    count, bias = 500, 2.0**24
    x = np.ones(count)
    graph = graph_of(lambda x: nd.flatten(x @ np.ones((count, 1))) + bias, x.shape)
    fused = np.cumsum(np.append(bias, x).astype(f32), dtype=f32)[-1]
    assert fused == bias
    assert at(graph, x).contains([fused])


def test_every_order_with_and_without_fused_multiply_adds():
    random = np.random.default_rng(2)
    for _ in range(5):
        w, x = random.normal(size=(2, 5)) * 10.0 ** random.integers(-2, 3, (2, 5))
        bounds = at(graph_of(lambda x, w=w: nd.linear(x, w[None]), (5,)), x)
        products = w.astype(f32).astype(float) * x.astype(f32)
        for terms in (products, products.astype(f32).astype(float)):
            orders = np.array(list(itertools.permutations(terms)))
            totals = np.zeros(len(orders))
            for column in orders.T:
                totals = (totals + column).astype(f32).astype(float)
            assert bounds.contains(totals[:, None])


@pytest.mark.parametrize("norm_first", [False, True])
def test_batch_norm_folded_into_a_neighbour_where_everything_cancels(norm_first):
    random = np.random.default_rng(3)
    w, mean, variance = random.normal(size=(40, 40)), np.full(40, 1e4 / 3), np.full(40, 0.7)
    shift = 0.0 if norm_first else mean
    x = random.normal(size=40) * 1e-3 + (mean - shift)

    def network(x):
        norm = lambda v: nd.batch_norm(v, mean, variance, np.ones(40), np.zeros(40))  # noqa: E731
        return nd.linear(norm(x), w) if norm_first else norm(nd.linear(x, w, mean))

    scale = 1 / np.sqrt(variance.astype(f32) + f32(1e-5))
    folded, offset = w.astype(f32) * scale, -mean.astype(f32) * scale
    terms = [folded * x.astype(f32), folded * -mean.astype(f32)]
    if not norm_first:
        terms = [-offset[:, None], terms[0], offset[:, None]]
    outputs = np.cumsum(np.hstack(terms), axis=1, dtype=f32)[:, -1]
    assert at(graph_of(network, (40,)), x).contains(outputs)


@pytest.mark.parametrize(("x", "weight"), [(1e-39, 1e30), (1e30, 1e-39), (1e-20, 1e-20)])
def test_subnormals_may_be_flushed_or_kept(x, weight):
    bounds = at(graph_of(lambda v: v * weight * 1e4, (1,)), np.array([x]))
    assert bounds.contains([0.0])
    assert bounds.contains([f32(x) * f32(weight) * f32(1e4)])


def test_inputs_and_constants_are_rounded():
    x = np.array([0.1])
    assert at(graph_of(lambda x: x, (1,)), x).contains([f32(0.1)])
    padded = graph_of(lambda x: nd.concat([x, np.array([0.7])]), (1,))
    assert at(padded, x).contains([f32(0.1), f32(0.7)])


@pytest.mark.parametrize("method", ["ibp", "crown", "alpha-crown"])
def test_every_call_covers_an_error_that_varies_over_the_set(method):
    """Adding 2**20 rounds to eighths, so the real function is zero and the deployed one a saw."""
    graph = graph_of(lambda x: nd.relu(nd.relu(x + 2.0**20) - 2.0**20 - x) * 3, (2,))
    points = np.random.default_rng(4).uniform(-0.7, 0.7, (500, 2))
    outputs = next(executions(graph, points))
    assert outputs.max() > 0.15
    for given in ((-1, 1), nd.Ball(np.zeros(2), 1.0, 2)):
        found = nd.propagate_bounds(graph, given, method, arithmetic="float32")
        assert found["y"].contains(outputs)
        assert nd.output_bounds(graph, given, None, method, arithmetic="float32").contains(outputs)
    lines = nd.linear_bounds(graph, (-1, 1), arithmetic="float32")
    assert (outputs <= points @ lines.upper_slopes.T + lines.upper_offset).all()
    assert (outputs >= points @ lines.lower_slopes.T + lines.lower_offset).all()


def test_after_an_overflow_the_bounds_are_infinite():
    graph = graph_of(lambda x: nd.sigmoid((x * 1e30).named("big") * 1e30 * 0.0), (1,))
    with pytest.warns(nd.FloatingPointWarning, match="may overflow in"):
        found = nd.propagate_bounds(graph, (1, 2), arithmetic="float32")
    assert (found["y"].lower, found["y"].upper) == (-np.inf, np.inf)
    assert found["big"].upper == pytest.approx(2e30, rel=1e-5)


def _spelled_out_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / nd.sqrt((centred**2).mean(-1, keepdim=True) + 1e-5)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (nd.floor, "floor"),
        (lambda x: nd.layer_norm(x, (4,)), "layer_norm"),
        (_spelled_out_norm, "normalisation"),
        (lambda x: abs(x) ** 0.3, "pow"),
    ],
)
def test_what_is_not_covered_is_refused_by_name(function, named):
    with pytest.raises(nd.UnsupportedOperatorError, match=f"(?s){named}.*test_float32_bounds.py"):
        nd.output_bounds(graph_of(function, (4,)), (1, 2), arithmetic="float32")


def test_a_weight_that_is_computed_must_not_cancel():
    b = nd.Builder()
    x, v, w = b.input("x", (1,)), b.param("v", (1,), [0.1]), b.param("w", (1,), [0.7])
    product = b.build(y=x * (v / nd.sqrt(w + 1e-3)))
    assert at(product, np.ones(1)).contains([f32(0.1) / np.sqrt(f32(0.7) + f32(1e-3))])
    with pytest.raises(nd.UnsupportedOperatorError, match=r"\(sub\): it computes a constant"):
        at(b.build(y=x * (v - w)), np.ones(1))


def test_lp_bounds_are_refused():
    with pytest.raises(nd.ArgumentError, match="alpha-crown"):
        at(graph_of(nd.relu, (1,)), np.ones(1), "lp")


def test_every_operator_is_covered_or_refused():
    points, refused = np.random.default_rng(5).normal(size=(8, *SHAPE)), set()
    for label in SPECIMENS:
        graph = specimen(label)
        try:
            bounds = nd.output_bounds(graph, (points, points), arithmetic="float32")
        except nd.UnsupportedOperatorError:
            refused.add(graph.node("y").operator.kind)
            continue
        assert bounds.contains(next(executions(graph, points)).reshape(8, -1)), label
        assert (bounds.width < 1e-3 * (1 + np.abs(bounds.upper))).all(), label
    steps = {"sign", "floor", "ceil", "round", "compare", "choose", "kink_slope"}
    assert refused == {*steps, "derivative", "layer_norm", "piecewise_linear"}
