"""Differentiable interval bounds."""

import numpy as np
import pytest
import torch

import ncet_dsl as nd
import ncet_import as ni
from tests.support import operator_table
from tests.support.smooth_cases import CASES, graph_of


def check_encloses_and_closes(graph):
    module, shape = graph.to_torch(), graph.input_shapes["x"]
    rng = np.random.default_rng(0)
    centre = rng.normal(size=(4, *shape))
    radius = np.array([0, 0.01, 0.5, 4]).reshape(-1, 1, 1, 1) * rng.random(centre.shape)
    ends = [torch.tensor(centre + sign * radius, requires_grad=True) for sign in (-1, 1)]
    lower, upper = nd.differentiable_bounds(module, tuple(ends))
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


def test_gradients_match_finite_differences():
    module, x = classifier().to_torch(), torch.tensor([[0.3, -0.2]], dtype=torch.float64)

    def worst(*_):  # gradcheck changes the weights in place
        return nd.differentiable_bounds(module, (x - 0.1, x + 0.1), [[1, -1]])[1]

    assert torch.autograd.gradcheck(worst, tuple(module.parameters()))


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
