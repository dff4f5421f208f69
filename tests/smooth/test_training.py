"""Differentiable bounds, and BatchNorm in training."""

import numpy as np
import pytest
import torch

import ncet_dsl as nd
import ncet_import as ni
from tests.support import operator_table
from tests.support.random_graphs import random_graph
from tests.support.smooth_cases import CASES, graph_of


def check_encloses_and_closes(graph):
    module, shape = graph.to_torch(), graph.input_shapes["x"]
    rng = np.random.default_rng(0)
    centre = rng.normal(size=(4, *shape))
    radius = np.array([0, 0.01, 0.5, 4]).reshape(-1, 1, 1, 1) * rng.random(centre.shape)
    ends = [torch.tensor(centre + sign * radius, requires_grad=True) for sign in (-1, 1)]
    # These bounds are intersected with IBP's, so they fail if either method does.
    lower, upper = nd.differentiable_bounds(module, tuple(ends), method="crown-ibp")
    assert all(g.isfinite().all() for g in torch.autograd.grad((upper - lower).sum(), ends))
    lower, upper = lower.detach().numpy(), upper.detach().numpy()
    np.testing.assert_allclose(lower[0], upper[0], atol=1e-12)
    for _ in range(30):
        point = centre + radius * rng.uniform(-2, 2, centre.shape).clip(-1, 1)
        value = graph.run(point)["y"].reshape(4, -1)
        assert ((lower - 1e-9 <= value) & (value <= upper + 1e-9)).all()


@pytest.mark.parametrize("label", operator_table.SPECIMENS)
def test_every_operator_is_enclosed(label):
    check_encloses_and_closes(operator_table.specimen(label))


@pytest.mark.parametrize("name", CASES)
def test_every_smooth_variant_is_enclosed(name):
    check_encloses_and_closes(graph_of(CASES[name][0]))


def classifier():
    b = nd.Builder()
    hidden = nd.linear(b.input("x", (2,)), b.param("w1", (16, 2)), b.param("b1", (16,)))
    return b.build(y=nd.linear(nd.relu(hidden), b.param("w2", (2, 16)), b.param("b2", (2,))))


def test_bounds_equal_those_of_ibp():
    graph, x = classifier(), torch.tensor([[0.3, -0.2]], dtype=torch.float64)
    found = nd.differentiable_bounds(graph.to_torch(), (x - 0.1, x + 0.1))
    expected = nd.propagate_bounds(graph, (x[0] - 0.1, x[0] + 0.1), method="ibp")["y"]
    np.testing.assert_allclose(torch.cat(found).detach(), list(expected), atol=1e-12)


@pytest.mark.parametrize("method", ["ibp", "crown-ibp"])
def test_gradients_match_finite_differences(method):
    module, x = classifier().to_torch(), torch.tensor([[0.3, -0.2]], dtype=torch.float64)

    def worst(*_):  # gradcheck changes the weights in place
        return nd.differentiable_bounds(module, (x - 0.3, x + 0.3), [[1, -1]], method=method)[1]

    assert torch.autograd.gradcheck(worst, tuple(module.parameters()), fast_mode=True)


def test_training_on_the_bounds_makes_points_certifiable():
    graph = classifier()
    module, x = graph.to_torch(), torch.tensor([[1.0, 1], [-1, -1], [1, -1], [-1, 1]])
    margins = torch.tensor([[[1.0, -1]], [[1, -1]], [[-1, 1]], [[-1, 1]]])

    def certified(graph):
        boxes = [(point - 0.4, point + 0.4) for point in x]
        bounds = map(nd.output_bounds, [graph] * 4, boxes, margins)
        return sum(found.lower.item() > 0 for found in bounds)

    optimizer = torch.optim.Adam(module.parameters(), lr=0.05)
    for step in range(150):
        radius = 0.4 * min(step / 75, 1)  # the full radius from the start kills units
        lower, _ = nd.differentiable_bounds(module, (x - radius, x + radius), margins)
        optimizer.zero_grad()
        torch.nn.functional.softplus(-lower).mean().backward()
        optimizer.step()
    trained = ni.load_weights(graph, module.state_dict())
    assert certified(graph) < 4 == certified(trained)


def test_mistakes_are_named():
    module, x = classifier().to_torch(), torch.zeros(3, 2)
    with pytest.raises(nd.ArgumentError, match="to_torch"):
        nd.differentiable_bounds(torch.nn.ReLU(), (x, x))
    with pytest.raises(nd.InvalidBoundsError, match="lower <= upper"):
        nd.differentiable_bounds(module, (x + 1, x))
    with pytest.raises(nd.ShapeError, match=r"\(rows, 2\)"):
        nd.differentiable_bounds(module, (x, x), np.eye(3))
    x = torch.ones(1, 2, 3, 4)
    with pytest.raises(nd.InvalidBoundsError, match=r"'ratio'.*\[-1, 1\]"):
        nd.differentiable_bounds(graph_of(lambda x: (1 / x).named("ratio")).to_torch(), (-x, x))


def test_a_negative_divisor_swaps_the_ends():
    b = nd.Builder()
    graph = b.build(y=nd.avg_pool2d(b.input("x", (1, 2, 2)), 2, divisor_override=-1))
    box = torch.zeros(1, 1, 2, 2), torch.ones(1, 1, 2, 2)
    assert [end.item() for end in nd.differentiable_bounds(graph.to_torch(), box)] == [-4, 0]


def test_crown_ibp_is_the_published_recursion():
    b = nd.Builder(seed=3)
    graph = b.build(y=nd.layers.MLP([3, 12, 12, 2])(b.input("x", (3,))))
    w1, b1, w2, b2, w3, b3 = graph.parameters.values()
    centre, radius, row = np.array([0.3, -0.2, 0.5]), 0.2, np.array([1.0, -1])
    layers, middle, reach = [], centre, np.full(3, radius)
    for weight, bias in ((w1, b1), (w2, b2)):
        middle, reach = weight @ middle + bias, abs(weight) @ reach
        layers.append((weight, bias, middle - reach, middle + reach))
        low, high = np.maximum([middle - reach, middle + reach], 0)
        middle, reach = (low + high) / 2, (high - low) / 2
    slope, offset = row @ w3, row @ b3
    for weight, bias, low, high in layers[::-1]:
        assert ((low < 0) & (high > 0)).any()
        chord = (high.clip(0) - low.clip(0)) / (high - low)
        offset += slope.clip(max=0) @ (low.clip(0) - chord * low)
        slope = slope * np.where(slope > 0, high > -low, chord)
        slope, offset = slope @ weight, offset + slope @ bias
    box = centre[None] - radius, centre[None] + radius
    with torch.no_grad():
        found, _ = nd.differentiable_bounds(graph.to_torch(), box, row[None], method="crown-ibp")
    assert found.item() == pytest.approx(offset + slope @ centre - radius * abs(slope).sum())


@pytest.mark.parametrize(
    "function",
    [nd.tanh, nd.gelu, nd.sin, nd.relu6, lambda h: nd.maximum(0.1, h), lambda h: h * h.flip(0)],
)
def test_crown_ibp_sees_what_cancels(function):
    b = nd.Builder()
    hidden = nd.layers.Linear(2, 8)(b.input("x", (2,)))
    module = b.build(y=function(hidden) - function(hidden + 0.01)).to_torch()
    box = torch.full((1, 2), 0.45), torch.full((1, 2), 0.55)
    ibp, crown = (nd.differentiable_bounds(module, box, method=m) for m in ("ibp", "crown-ibp"))
    assert -1e-6 < (crown[1] - crown[0]).sum() < 0.3 * (ibp[1] - ibp[0]).sum()


@pytest.mark.parametrize("seed", range(15))
def test_crown_ibp_encloses_a_random_graph(seed):
    graph, rng = random_graph(seed)[0], np.random.default_rng(seed)
    centres = {name: rng.normal(size=(2, *shape)) for name, shape in graph.input_shapes.items()}
    width = sum(np.prod(shape, dtype=int) for shape in graph.output_shapes.values())
    rows, box = rng.normal(size=(2, 3, width)), {k: (c - 0.2, c + 0.2) for k, c in centres.items()}
    with torch.no_grad():
        lower, upper = nd.differentiable_bounds(graph.to_torch(), box, rows, method="crown-ibp")
    for _ in range(20):
        point = {k: c + rng.uniform(-0.6, 0.6, c.shape).clip(-0.2, 0.2) for k, c in centres.items()}
        outputs = np.hstack([y.reshape(2, -1) for y in graph.run(point).values()])
        value = torch.tensor(np.einsum("bro,bo->br", rows, outputs))
        assert ((lower - 1e-9 <= value) & (value <= upper + 1e-9)).all()


def with_batch_norm(nn):
    return nn.Sequential(
        nn.Conv2d(1, 3, 2),
        nn.BatchNorm2d(3, momentum=0.3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(12, 4),
        nn.BatchNorm1d(4, momentum=None),
    )


@pytest.mark.parametrize("is_imported", [False, True])
def test_batch_norm_trains_as_in_torch(is_imported):
    torch.manual_seed(0)
    theirs, b = with_batch_norm(torch.nn).double().eval(), nd.Builder()
    graph = ni.load_weights(b.build(y=with_batch_norm(nd.layers)(b.input("x", (1, 3, 3)))), theirs)
    ours = (ni.from_torch(theirs, (1, 3, 3)) if is_imported else graph).to_torch()
    batches = torch.randn(3, 5, 1, 3, 3).double()
    torch.testing.assert_close(ours(batches[0]), theirs(batches[0]))  # it starts as the graph
    for module in (ours.train(), theirs.train()):
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for x in batches:
            optimizer.zero_grad()
            module(x).sin().sum().backward()
            optimizer.step()
    trained = ni.load_weights(graph, ours)
    for name, value in trained.parameters.items():
        np.testing.assert_allclose(value, theirs.state_dict()[name], atol=1e-9)
    with pytest.raises(nd.ShapeError, match="more than one value"):
        ours(batches[0, :1])


@pytest.mark.parametrize("method", ["ibp", "crown-ibp"])
def test_training_bounds_use_the_statistics_of_the_centres(method):
    b = nd.Builder()
    module = b.build(y=with_batch_norm(nd.layers)(b.input("x", (1, 3, 3)))).to_torch().train()
    module.get_submodule("5").eval()
    x = 3 + torch.randn(6, 1, 3, 3, generator=torch.Generator().manual_seed(0)).double()
    lower, upper = nd.differentiable_bounds(module, (x - 1e-6, x + 1e-6), method=method)
    state = module.state_dict()
    assert state["1.running_mean"].all() and not state["5.running_mean"].any()
    assert ((lower <= module(x)) & (module(x) <= upper) & (upper - lower < 1e-4)).all()


CURVES = {
    **{
        name: getattr(nd, name)
        for name in ["sigmoid", "erf", "exp", "softplus", "gelu", "silu", "cos", "abs"]
    },
    "kinked elu": lambda x: nd.elu(x, 3),
    "cube": lambda x: x**3,
    "reciprocal": lambda x: nd.reciprocal(x - 20),
    "zigzag": lambda x: nd.piecewise_linear(x, [-1, 0, 0.5], [0, 1, -1]),
    "clamp": lambda x: nd.clamp(x, np.array([-1.0]), np.array([0.5])),
    "slope": lambda x: nd.grad(nd.gelu(x).sum(), x),
}


@pytest.mark.parametrize("name", CURVES)
def test_the_lines_of_crown_ibp_hold_under_every_tilt(name):
    b, rng = nd.Builder(), np.random.default_rng(0)
    x = b.input("x", (1,))
    graph = b.build(y=nd.cat([CURVES[name](x), x]))
    lower = rng.uniform(-5, 3, (200, 1))
    upper = lower + 10 ** rng.uniform(-2, 1, lower.shape)
    values = graph.run(np.linspace(lower, upper, 101).reshape(-1, 1))["y"].reshape(101, 200, 2)
    chord = (values[-1, :, :1] - values[0, :, :1]) / (upper - lower)
    rows = np.stack(np.broadcast_arrays(1.0, -chord * [0.5, 1, 2]), axis=-1)
    low, high = nd.differentiable_bounds(graph.to_torch(), (lower, upper), rows, method="crown-ibp")
    tilted = torch.tensor(np.einsum("bro,pbo->pbr", rows, values))
    assert ((low - 1e-8 <= tilted) & (tilted <= high + 1e-8)).all()
