"""Models that take derivatives, with autograd or with torch.func."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import forward_ad, functional

import ncet_dsl as nd
import ncet_import as ni
from tests.support.torch_models import Formula, assert_equals_torch, imported, mlp

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def gradient(function, x):
    with torch.enable_grad():
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x, create_graph=True)[0]


def by_backward(function, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        function(x).sum().backward()
    return x.grad


def by_dual(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.sin()))).tangent


NAMES = {"F": F, "func": func, **globals()}
SPELLINGS = """
(gradient(f, x) * -x).sum(1), gradient(lambda z: gradient(f, z)[:, 0], x), by_backward(f, x)
functional.jacobian(lambda z: f(z).sum(0), x).transpose(0, 1), functional.vjp(f, x, x[:, :2])[1]
functional.jvp(f, x, x.cos())[1], functional.hvp(lambda z: f(z).sum(), x, x)[1], by_dual(f, x)
functional.jacobian(lambda z: f(z).sum(0), x, vectorize=True).transpose(0, 1)
torch.stack([functional.hessian(lambda z: f(z)[0], row) for row in x])
functional.jacobian(f, x).sum(2)
torch.einsum("bibj->bij", functional.hessian(lambda z: f(z).sum(), x))
func.grad(lambda z: f(z).sum())(x), func.vjp(f, x)[1](x[:, 2:])[0], func.jvp(f, (x,), (-x,))[1]
func.vmap(f)(x), func.vmap(func.jacrev(f))(x), func.vmap(func.jacfwd(f))(x)
func.vmap(func.hessian(lambda z: f(z)[1]))(x)
func.vmap(func.grad(lambda z: f(z).square().sum()))(x)
"""


@pytest.mark.parametrize("source", SPELLINGS.strip().splitlines())
def test_every_way_to_take_a_derivative(source):
    formula = eval(f"lambda f, x: ({source},)", NAMES)
    model = Formula(lambda m, x: formula(m.net, x), net=mlp(nn.Tanh()))
    graph = ni.from_torch(model, (4,))
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not graph.parameters.fixed
    assert_equals_torch(graph, model)


ACTIVATIONS = """
x.sigmoid() + x.relu() + F.leaky_relu(x, 0.1) + F.relu6(x) + x.abs() + x.clamp(-1, 2)
F.gelu(x) + F.gelu(x, approximate="tanh") + F.silu(x) + F.softplus(x, 2) + F.mish(x)
F.elu(x) + F.selu(x) + F.celu(x, 2.0) + F.elu_(x * 2) + F.logsigmoid(x) + F.hardswish(x)
x.sin() * x.cos() + x.erf() + (x.square() + 1).log() + (x**2 + 1).sqrt() + 1 / (2 + x**4)
x.softmax(1) * x + x.log_softmax(1) + F.layer_norm(x, (4,)) * x + x.logsumexp(1, True)
x.maximum(x.flip(1)) + x.amax(1, True) + x[:, 1:2] * x[:, [0, 0, 1, 3]] + x.prod(1, True)
"""


@pytest.mark.parametrize("source", ACTIVATIONS.strip().splitlines())
def test_first_and_second_derivatives_of_each_operator(source):
    function = eval(f"lambda x: {source}", NAMES)

    def derivatives(x):
        return gradient(function, x), gradient(lambda z: gradient(function, z) * z, x)

    imported(derivatives, (4,), tolerance=1e-4)


def test_formulas_that_torch_picks_by_the_grad_mode_are_no_branch():
    imported(func.vmap(func.grad(lambda z: F.silu(z.relu() - z.flip(0)).sum())), (2,))


def test_the_gradient_of_an_image_model():
    net = nn.Sequential(
        *(nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"), nn.BatchNorm2d(2), nn.ReLU(True)),
        *(nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.GroupNorm(1, 2), nn.AvgPool2d(2)),
        *(nn.ConvTranspose2d(2, 2, 2), nn.PReLU(2), nn.AdaptiveAvgPool2d(2), nn.Flatten()),
        nn.Linear(8, 1),
    ).eval()
    imported(Formula(lambda m, x: gradient(m.net, x), net=net), (1, 4, 4), tolerance=1e-4)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_slope_that_is_flat_on_every_trial_input_is_no_constant(mode):
    def slope(x):
        return functional.jacobian(lambda z: (0.5 - (z - 7).abs().sum(-1)).relu().sum(), x)

    with mode():
        graph = ni.from_torch(slope, (2,))
    assert graph.run([6.9, 7.1])["output"].tolist() == [1, -1]


@pytest.mark.parametrize("sets_the_flag", [True, False])
def test_a_model_that_needs_its_caller_to_enable_gradients(sets_the_flag):
    def residual(x):
        u = (x.requires_grad_() if sets_the_flag else x).sin()
        return torch.autograd.grad(u, x, torch.ones_like(u))[0]

    with torch.no_grad():
        graph = ni.from_torch(residual, (1,))
    np.testing.assert_allclose(graph.run([2.0])["output"], np.cos(2.0))


def test_a_slope_is_bounded_as_one_curve_and_covers_a_kink():
    kinds = [n.operator.kind for n in ni.from_torch(lambda x: gradient(torch.tanh, x), (1,)).nodes]
    assert "derivative" in kinds and "tanh" not in kinds
    kink = ni.from_torch(lambda x: gradient(torch.relu, x), (1,))
    assert nd.output_bounds(kink, (-1, 0)).upper >= 1 > nd.output_bounds(kink, (-1, -0.1)).upper


class Leaky(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(context, incoming):
        return incoming * (2 + (max(context.saved_tensors[0].flatten().tolist()) > 1e12))


def test_a_backward_function_may_not_read_values_either():
    with pytest.raises(nd.GraphCaptureError, match="tolist"):
        ni.from_torch(lambda x: gradient(Leaky.apply, x), (1,))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: gradient(lambda z: z.square().mean(), x),
        lambda x: functional.jacobian(lambda z: z * z.roll(1, 0), x).sum(2),
        lambda x: functional.jacobian(torch.sin, x),
    ],
)
def test_a_derivative_that_depends_on_the_batch_is_refused(model):
    with pytest.raises(nd.NCETError, match="batch"):
        ni.from_torch(model, (2,))
