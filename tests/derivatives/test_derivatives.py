"""`grad`, `jvp` and `jacobian`, against torch's autograd."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.autograd.functional import jacobian
from torch.nn import functional as F

import ncet_dsl as nd
import ncet_import as ni
from tests.support import operator_table, smooth_cases
from tests.support.random_graphs import random_graph

pytestmark = pytest.mark.filterwarnings("error::ncet_dsl.BroadcastWarning")


def graph_of(function, shape):
    b = nd.Builder()
    return b.build(y=function(b.input("x", shape)))


def check_against_autograd(function, shape, reference=None):
    """Both modes, and each mode of the other, at a random point."""
    plain, rng = graph_of(function, shape), np.random.default_rng(0)
    point, direction = rng.normal(size=(2, *shape))
    weights = rng.normal(size=plain.output_shapes["y"])
    b = nd.Builder()
    x = b.input("x", shape)
    y = function(x)
    gradient, rate = nd.grad(nd.sum(nd.sin(y) * weights), x), nd.jvp(y, x, direction)
    graph = b.build(
        gradient=gradient,
        rate=rate,
        forward_of_reverse=nd.jvp(gradient, x, direction),
        reverse_of_forward=nd.grad(nd.sum(rate * nd.cos(y) * weights), x),
    )
    module, at = plain.to_torch(), torch.tensor(point, requires_grad=True)
    value = reference(at) if reference else module(at[None])[0]
    outer = (value.cos() * torch.tensor(weights)).requires_grad_()
    (first,) = torch.autograd.grad(value, at, outer, create_graph=True)
    along = (first * torch.tensor(direction)).sum() + 0 * outer.sum()
    second, expected_rate = torch.autograd.grad(along, (at, outer), materialize_grads=True)
    found, bounds = graph.run(point), nd.propagate_bounds(graph, (point, point), method="ibp")
    for name, expected in zip(found, (first, expected_rate, second, second), strict=True):
        for result in (found[name], bounds[name].lower, bounds[name].upper):
            np.testing.assert_allclose(result, expected.detach(), 1e-7, 1e-7, err_msg=name)


@pytest.mark.parametrize("label", operator_table.SPECIMENS)
def test_every_operator(label):
    check_against_autograd(operator_table.SPECIMENS[label], operator_table.SHAPE)


@pytest.mark.parametrize("name", smooth_cases.CASES)
def test_every_smooth_variant(name):
    function, reference = smooth_cases.CASES[name]
    check_against_autograd(function, smooth_cases.SHAPE, reference)


WINDOWS = {
    "conv": lambda m, x: m.conv2d(x, x[:, None, :2, :3], x[:, 0, 0], 2, 1, 1, 2),
    "dilated": lambda m, x: m.conv1d(x, x[:, :, :2] * 2, None, 3, 0, 2),
    "transposed": lambda m, x: m.conv_transpose2d(x, x[:, None, :2, :3], x[:, 1, 0], 2, 1, 1, 2),
    "output padding": lambda m, x: m.conv_transpose1d(x[0], x[1, :, None, :2], None, 1, 0, 1, 1, 2),
    "max pool": lambda m, x: m.max_pool2d(x, 3, 2, 1),
    "average pool": lambda m, x: m.avg_pool2d(x, 3, 2, 1, True, False),
    "vectors": lambda m, x: (x[0, 0] @ x[1, 1]) * (x @ x[0, 1]) + (x[0, :, 0] @ x)[:, :5],
    "bias": lambda m, x: m.linear(x, x[0], x[1, :, 0]),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_and_weights_that_depend_on_the_input(name):
    check_against_autograd(lambda x: WINDOWS[name](nd, x), (2, 5, 6), lambda x: WINDOWS[name](F, x))


@pytest.mark.parametrize("seed", range(10))
def test_jacobians_of_random_graphs(seed):
    graph, rng = random_graph(seed, max_size=30)[0], np.random.default_rng(seed)
    points = {name: rng.normal(size=shape) for name, shape in graph.input_shapes.items()}
    b = nd.Builder()
    inputs = [b.input(name, shape) for name, shape in graph.input_shapes.items()]
    y = graph(*inputs)
    slopes = b.build(slopes=nd.jacobian(y if isinstance(y, nd.Ref) else y[0], inputs[0]))
    module, (first, *rest) = graph.to_torch(), [torch.tensor(p)[None] for p in points.values()]

    def reference(x):
        result = module(x[None], *rest)
        return (result if torch.is_tensor(result) else result[0])[0]

    np.testing.assert_allclose(
        slopes.run(points)["slopes"], jacobian(reference, first[0]), atol=1e-9
    )


def test_gradients_in_parameters():
    values = np.random.default_rng(0).uniform(0.5, 2, (6, 3))

    def network(m, x, mean, variance, weight, bias, slope):
        if m is nd:
            x, clamp = nd.batch_norm(x, mean, variance, weight, bias), nd.clamp
        else:  # torch does not differentiate in the statistics
            x, clamp = (x - mean) / (variance + 1e-5).sqrt() * weight + bias, torch.clamp
        x = m.layer_norm(x, (3,), weight, bias) - 1.2
        return clamp(x, bias - 1.5, variance - 1) + m.prelu(x, slope[:1])

    b = nd.Builder()
    refs = [b.input("x", (3,)), *(b.param(f"p{k}", (3,), values[k]) for k in range(1, 6))]
    y = network(nd, *refs)
    graph = b.build({f"d{k}": nd.jacobian(y, ref) for k, ref in enumerate(refs)})
    expected = jacobian(lambda *a: network(F, *a), tuple(torch.tensor(values)))
    for found, wanted in zip(graph.run(values[0]).values(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-10)


KINKS = {
    "relu": (nd.relu, torch.relu, (0, 1)),
    "abs": (nd.abs, torch.abs, (-1, 1)),
    "leaky": (nd.leaky_relu, F.leaky_relu, (0.01, 1)),
    "clamp": (lambda x: nd.clamp(x, -1, 0), lambda x: x.clamp(-1, 0), (0, 1)),
    "maximum": (lambda x: nd.maximum(3 * x, x), lambda x: torch.maximum(3 * x, x), (1, 3)),
    "elu": (lambda x: nd.elu(x, 0.5), lambda x: F.elu(x, 0.5), (0.5, 1)),
}


@pytest.mark.parametrize("name", KINKS)
def test_a_kink_runs_as_in_torch_and_bounds_cover_every_subgradient(name):
    function, reference, (least, greatest) = KINKS[name]
    graph = graph_of(lambda x: nd.grad(function(x), x), ())
    assert graph.run(0.0)["y"] == pytest.approx(jacobian(reference, torch.zeros(())).item())
    for box in ((0, 0), (-0.5, 0), (0, 0.5)):
        for method in ("ibp", "alpha-crown", "lp"):
            bounds = nd.propagate_bounds(graph, box, method=method)["y"]
            assert bounds.lower <= least and bounds.upper >= greatest


def test_no_proof_leaves_out_a_subgradient_between_the_slopes():
    graph = graph_of(lambda x: (nd.grad(abs(x), x) - 0.3) ** 2, ())
    assert nd.minimize(graph, (-1, 1), time_limit=1).bound <= 0


def test_a_derivative_is_bounded_as_one_curve():
    bounds = nd.propagate_bounds(graph_of(lambda x: nd.grad(nd.tanh(x), x), ()), (-1, 2))["y"]
    np.testing.assert_allclose([bounds.lower, bounds.upper], [np.cosh(2.0) ** -2, 1], atol=1e-11)


def test_a_hessian_runs_trains_exports_and_follows_loaded_weights():
    def hessian(x):
        layers = nd.layers.MLP([2, 5, 1], nd.silu)
        return nd.jacobian(nd.grad(nd.gelu(layers(x), "tanh") + nd.gelu(x[0]), x), x)

    def reference(x, w1, b1, w2, b2):
        value = F.linear(F.silu(F.linear(x, w1, b1)), w2, b2)
        return F.gelu(value, approximate="tanh")[0] + F.gelu(x[0])

    graph, point = graph_of(hessian, (2,)), torch.tensor([0.3, -1.2], dtype=torch.float64)
    weights = {k: torch.tensor(3 * v, requires_grad=True) for k, v in graph.parameters.items()}
    graph = ni.load_weights(graph, weights)
    expected = torch.autograd.functional.hessian(
        lambda x: reference(x, *weights.values()), point, create_graph=True
    )
    module = graph.to_torch()
    found = module(point[None])[0]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        torch.autograd.grad(found.sum(), list(module.parameters())),
        torch.autograd.grad(expected.sum(), list(weights.values())),
    )
    session = onnxruntime.InferenceSession(nd.to_onnx(graph).SerializeToString())
    (exported,) = session.run(None, {"x": point[None].float().numpy()})
    np.testing.assert_allclose(exported[0], expected.detach(), atol=1e-5)


def test_derivatives_work_without_a_graph():
    def fourth(x):
        y = nd.sum(x**5)
        for _ in range(4):
            y = nd.sum(nd.grad(y, x))
        return y

    assert nd.evaluate(fourth, np.array([1.0, 2.0])) == pytest.approx(360)


def test_an_output_that_ignores_the_input_has_a_derivative_of_zero():
    graph = graph_of(lambda x: nd.jacobian(nd.grad(nd.sum(3 * x), x), x), (2,))
    assert graph.run([1, 2])["y"].tolist() == [[0, 0], [0, 0]]


class Opaque(nd.Operator, kind="opaque_for_derivatives"):
    shape = evaluate = staticmethod(lambda value: value)
    lower = None


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: nd.grad(x, x), nd.ShapeError, "one element"),
        (lambda x: nd.jvp(x, x, [1, 2, 3]), nd.ShapeError, r"direction must have shape \(2,\)"),
        (lambda x: nd.grad(nd.sum(x * x), x[0]), nd.GraphError, "differentiate in x"),
        (lambda x: nd.grad(nd.sum(x), np.ones(2)), nd.ArgumentError, "Ref of a builder"),
        (lambda x: nd.jacobian(nd.apply(Opaque(), x), x), nd.UnsupportedOperatorError, "opaque"),
        (lambda x: nd.jacobian(*[nd.expand(x, (600, 2))] * 2), nd.ResourceLimitError, "1200 by"),
    ],
)
def test_mistakes_are_named_with_their_line(function, error, words):
    with pytest.raises(error, match=words) as caught:
        graph_of(function, (2,))
    assert __file__ in str(caught.value)
