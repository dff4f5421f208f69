"""Models that jump: they import as steps, and have bounds but no exact MILP."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization

import ncet_dsl as nd
import ncet_import as ni
from tests.support.torch_models import Formula, imported, mlp, weight

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
NAMES = {"torch": torch, "F": F, "v": torch.tensor([0.5, 2.0, -1.0, 0.25])}
STEPS = """
x.sign(), x.sgn(), x.floor(), x.ceil(), x.round(), x.trunc(), x.frac(), x.round(decimals=1)
x % 2, x % -1.5, x.fmod(v), x // v, x.div(2, rounding_mode="trunc"), 3 % (x.abs() + 1)
x.long(), x.int() % 3, x.sum(1, dtype=torch.long), (x * 100).byte().float(), (x * 99).char().float()
x > 0.5, x <= v, x >= x.flip(1), x == 0.5, x != v, x.bool(), x.signbit(), (x < torch.inf) & (x > 1)
(x > 0) ^ (x > 1), (x > 0) | (x < -1), ~(x > 0), x.logical_and(x - 1), (x > 0) + (x > 1)
(x > 1).any(1), (x > -2).all(-1, True), x.relu().count_nonzero(1), x.relu().norm(0, 1)
torch.where(x > 0, x, x - 1), torch.where(x[:, :1] > 0, x, 0.0), x.masked_fill(x == 0.5, 0)
F.threshold(x, 0.1, 2), F.hardshrink(x), x.heaviside(v), x + (x.floor() - x).detach()
torch.bucketize(x, v.sort()[0]), torch.bucketize(x, v.sort()[0], right=True)
torch.fake_quantize_per_tensor_affine(x, 0.25, 3, 0, 15)
torch.fake_quantize_per_tensor_affine(x, v[:1], torch.tensor([-1]).int(), -8, 7)
torch.fake_quantize_per_channel_affine(x, v.abs(), torch.tensor([0, 1, 2, 3]).int(), 1, 0, 7)
torch._fake_quantize_learnable_per_tensor_affine(x, v[:1], v[1:2], 0, 7)
"""


@pytest.mark.parametrize("source", STEPS.strip().splitlines())
def test_steps_equal_torchs_also_on_their_jumps(source):
    function = eval(f"lambda x: ({source},)", NAMES)
    graph = imported(function, (4,))
    x = (torch.arange(-20, 20) / 4).view(-1, 4)
    x = torch.cat([x, x.roll(1, 1), x.roll(2, 1), x / 2])
    bounds = nd.propagate_bounds(graph, (-5, 5))
    for (name, ours), theirs in zip(graph.run(x).items(), function(x), strict=True):
        np.testing.assert_allclose(ours, theirs.double(), atol=1e-6)
        assert all(bounds[name].contains(sample) for sample in ours)


def test_form_milp_refuses_a_step_at_the_users_line():
    def wrapped(angle):
        return (angle + torch.pi) % (2 * torch.pi) - torch.pi

    graph = imported(wrapped, (1,))
    with pytest.raises(nd.ExactnessContractError, match=r"return \(angle \+ torch.pi\) %"):
        nd.form_milp(graph, (-7, 7))
    with pytest.raises(nd.UnsupportedOperatorError, match="floor"):
        ni.form_milp(Formula(lambda _, x: wrapped(x)).eval(), (-np.ones(1), np.ones(1)))
    bounds = nd.output_bounds(graph, (-20, 20))
    assert -3.15 < bounds.lower < bounds.upper < 3.15


@pytest.mark.parametrize(
    "source",
    [
        "torch.where(x > 0, x, x - 1e-12)",
        "torch.where(x > 1e6, x + 0.05, x)",
        "x + 1e-12 * (x > 1)",
        "torch.where((x > 0) ^ (x > 1e6), x, 0.0)",
        "torch.where(x > x.flip(1), x, 0.0)",
        "(x > x.flip(1)) * x + (x < x.flip(1)) * x.flip(1)",
    ],
)
def test_a_faint_or_distant_jump_is_never_smoothed_over(source):
    assert nd.check_support(imported(eval(f"lambda x: {source}", NAMES), (4,)), "milp")


class StraightThroughSign(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.sign()

    @staticmethod
    def backward(context, gradient):
        return gradient


def test_a_binarised_network_keeps_its_latent_weights():
    def forward(model, x):
        hidden = StraightThroughSign.apply(F.linear(x, StraightThroughSign.apply(model.first)))
        return F.linear(hidden, model.second.sign())

    model = Formula(forward, first=weight(8, 4), second=weight(2, 8))
    assert not imported(model, (4,)).parameters.fixed


def test_a_weight_that_float64_would_round_the_other_way():
    gain = nn.Parameter(torch.tensor([0.35]))  # times 10 it is 3.5 in float32, and less in float64
    graph = imported(Formula(lambda m, x: x * (m.gain * 10).round(), gain=gain), (1,))
    assert graph.run([1.0])["output"] == 4


@pytest.mark.parametrize("version", [0, 1])
def test_quantisation_aware_training(version):
    model = nn.Sequential(quantization.QuantStub(), *mlp(nn.ReLU(), nn.Linear(6, 6))).train()
    model.qconfig = quantization.get_default_qat_qconfig("x86", version)
    quantization.prepare_qat(model, inplace=True)
    model(3 * torch.randn(64, 4))
    with pytest.raises(nd.NCETError):
        ni.from_torch(model.eval(), (4,))
    imported(model.apply(quantization.disable_observer), (4,))


def test_rounding_across_a_jump_does_not_fail_the_self_check():
    def quantised(model, x):
        return model.last((model.first(x) * 3000).round() / 3000)

    ni.from_torch(Formula(quantised, first=nn.Linear(40, 3000), last=nn.Linear(3000, 2)), (40,))
