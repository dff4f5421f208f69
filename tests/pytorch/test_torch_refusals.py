"""What is refused, and what the error says."""

import random
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ncet_dsl as nd
import ncet_import as ni
from tests.support.torch_models import Formula, imported, mlp, weight

pytestmark = pytest.mark.filterwarnings("ignore")
NAMES = {"torch": torch, "F": F, "np": np, "random": random}

# Each condition is false on every trial input, so that only the capture can object to it.
CONTROL_FLOW = """
x.max() > 1e9
x.max().item() > 1e9
float(x[0, 0]) > 1e9
int(x[0, 0]) > 1e9
max(x.flatten().tolist()) > 1e9
x.detach().numpy().max() > 1e9
np.asarray(x).max() > 1e9
np.from_dlpack(x).max() > 1e9
torch.tensor([x[0, 0], x[0, 1]]).max() > 1e9
torch.Tensor([x[0, 0], x[0, 1]]).max() > 1e9
torch.full((1,), x[0, 0]) > 1e9
torch.equal(x, x + 1)
torch.allclose(x, x + 1e9)
1e9 in x
len((x > 1e9).nonzero()) > 0
len(torch.where(x > 1e9)[0]) > 0
x[x > 1e9].numel() > 0
x.masked_select(x > 1e9).numel() > 0
len(x.unique()) < 1
len(x.tensor_split(x[0, :1].abs().mul(1e-9).long(), 1)[0].T) > 0
F.one_hot(x.abs().mul(1e-9).long()).numel() > 1e9
"""
NO_FAITHFUL_FORM = {
    "index that depends|index depends": """
        x.argmax(1); x.max(1).indices; x.sort()[1]; x.gather(1, x.argmin(1, True))
        F.max_pool1d(x, 2, return_indices=True)[1]; torch.arange(9.0)[x.abs().clamp(max=8).long()]
        F.embedding((x > 0).long(), torch.eye(2))""",
    "wraps around": "(x > 0).to(torch.uint8) - 1; x.char() * 2",
    "random": """
        F.dropout(x, 1e-9); x + 1e-12 * torch.randn_like(x); x * torch.rand(1).add(1).floor()
        x + torch.empty(4).normal_(); F.rrelu(x, training=True); x[:, torch.randperm(4)]
        x + torch.empty(4).uniform_(); torch.normal(x, 1.0); F.alpha_dropout(x, 0.1, True)""",
    "sample": """
        x - x.mean(0); x / x.abs().max(); x + 1e-12 * x.roll(1, 0); x.cumsum(0); x[0]; x - x[:1]
        x @ x.T; x.flip(0); x + torch.arange(len(x))[:, None]; x.softmax(0); x.sum()
        torch.cat([x[:1].relu(), x[1:]])""",
    "edge of its domain": """
        torch.where((x + 1e9).sqrt().isnan(), 0.0, x); x * (1 / (x - 1e3)).isfinite()
        -x if (x + 1e9).log().isnan().any() else x; x * (x / 1e9).acos().isfinite()""",
    "rounds": "x.half().float(); x.bfloat16()",
    "not a real number": "x + torch.tensor(np.inf); x * torch.tensor([1, 1, 1, np.nan])",
}


def refusal(model, kind, *shapes):
    with pytest.raises(kind) as caught:
        ni.from_torch(model, *(shapes or [(4,)]))
    return str(caught.value)


@pytest.mark.parametrize("condition", CONTROL_FLOW.strip().splitlines())
def test_control_flow_is_refused_at_capture(condition):
    model = eval(f"lambda x: -x if {condition} else x", NAMES)
    assert "depends on an input" in refusal(model, nd.GraphCaptureError)


def scripted_branch(x):
    return -x if x.max() > 1e9 else x


def scripted_list(x):
    values: list[float] = x.flatten().tolist()
    return -x if values[0] > 1e9 else x


class Conditional(nn.Module):
    def forward(self, x):
        return torch.cond(x.max() > 1e9, torch.neg, torch.abs, (x,))


def test_control_flow_is_refused_in_compiled_forms():
    program = torch.export.export(Conditional(), (torch.rand(2, 4),))
    for model in (*map(torch.jit.script, (scripted_branch, scripted_list)), program, Conditional()):
        assert "depends on an input" in refusal(model, nd.GraphCaptureError)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (source.strip(), reason)
        for reason, text in NO_FAITHFUL_FORM.items()
        for source in text.strip().replace("\n", ";").split(";")
    ],
)
def test_no_faithful_form(source, reason):
    assert re.search(reason, refusal(eval(f"lambda x: {source}", NAMES), nd.ExactnessContractError))


@pytest.mark.parametrize(
    "source",
    [
        "x.atan()",
        "x.to_sparse().to_dense()",
        "x.view(torch.int32)",
        "torch.fft.rfft(x).real",
        "x.repeat(1, 99).sort()[0]",
    ],
)
def test_not_implemented(source):
    message = refusal(eval(f"lambda x: {source}", NAMES), nd.UnsupportedOperatorError)
    assert "is not implemented" in message


def counts(model, x):
    model.calls += 1
    return x.relu() * model.calls


def remembers(model, x):
    y = x + model.memory
    model.memory = x[0].clone()
    return y


@pytest.mark.parametrize(
    ("model", "first"),
    [
        (Formula(counts, calls=0), "'mul'"),
        (Formula(remembers, memory=torch.zeros(4)), "'add'"),
        (lambda x: (x.abs() / len(x)).relu(), "'div'"),
        (lambda x: x.abs() + random.random(), "'add'"),
        (lambda x: x.abs() + torch.tensor(np.random.rand(4)), "'add'"),  # noqa: NPY002
        (lambda x: x.abs() if len(x) == 1 else x.relu(), "'output'"),
    ],
)
def test_the_self_check_names_the_first_difference(model, first):
    assert f"first at {first}" in refusal(model, nd.GraphCaptureError)


def test_state_that_drifts_too_slowly_to_be_sampled():
    def forward(model, x):
        y = x - model.level
        model.level += 1e-12 * x[0]
        return y

    model = Formula(forward, level=nn.Buffer(torch.zeros(4)))
    assert "'level' and then updates it" in refusal(model, nd.GraphCaptureError)


class Faulty(nn.Module):
    def forward(self, x):
        x = x.atan()
        return x.half().float()


def test_one_error_lists_every_offender():
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(Faulty(), nn.Dropout()))
    header, *lines = refusal(model, nd.ExactnessContractError).splitlines()
    assert "cannot be imported" in header
    assert lines[0].startswith("- atan in 1.0 (Faulty) is not implemented")
    assert "register_torch_converter" in lines[0]
    assert __file__ in lines[1] and lines[1].endswith("x = x.atan()")
    assert lines[2].startswith("- to in 1.0 (Faulty) has no faithful form")
    assert lines[4].startswith("- dropout in 1.1 (Dropout) has no faithful form")
    assert len(lines) == 6


def test_an_exported_program_names_the_original_layer_and_line():
    program = torch.export.export(nn.Sequential(Faulty()), (torch.rand(2, 4),))
    message = refusal(program, nd.ExactnessContractError)
    assert "atan in 0 (Faulty)" in message and "x = x.atan()" in message


def test_a_weight_that_is_not_finite_is_named():
    model = mlp()
    model[2].bias.data[0] = float("inf")
    assert "'2.bias'" in refusal(model, nd.ExactnessContractError)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((mlp(),), nd.ArgumentError, "shape"),
        ((mlp(), torch.zeros(1, 4)), nd.ArgumentError, "without the batch axis"),
        ((mlp(), (0,)), nd.ShapeError, "0"),
        ((mlp(), (5,)), nd.GraphCaptureError, "fails on"),
        ((mlp(), (4,), (4,)), nd.GraphCaptureError, "one shape for each input"),
        ((mlp().state_dict(), (4,)), nd.ArgumentError, "state_dict"),
        ((nn.Linear, (4,)), nd.ArgumentError, "takes a module"),
        ((nn.LazyLinear(2), (4,)), nd.GraphCaptureError, "no value yet"),
        ((nn.Linear(4, 2, device="meta"), (4,)), nd.GraphCaptureError, "no value yet"),
        ((lambda x: None, (4,)), nd.GraphCaptureError, "no tensor"),
        ((lambda x: torch.distributions.Normal(x, 1, False), (4,)), nd.GraphCaptureError, "Normal"),
        ((lambda x: x[:, :0], (4,)), nd.GraphCaptureError, "no tensor"),
        (("missing.pt2",), nd.FormatError, "no file"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message):
        ni.from_torch(*arguments)


class InNumPy(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = weight(4)

    def forward(self, x):
        return torch.from_numpy(np.abs(x.numpy())) * self.scale


@torch.library.custom_op("ncet_tests::ramp", mutates_args=())
def ramp(x: torch.Tensor, top: float) -> torch.Tensor:
    return x.clamp(0, top)


def test_a_converter_for_a_layer():
    model = nn.Sequential(InNumPy())
    refusal(model, nd.GraphCaptureError)
    try:
        ni.register_torch_converter(InNumPy, lambda layer, x: nd.relu(x) * layer.scale)
        assert "differs" in refusal(model, nd.GraphCaptureError)
        ni.register_torch_converter(InNumPy, lambda layer, x: abs(x) * layer.scale)
        graph = imported(model, (4,))
    finally:
        ni.register_torch_converter(InNumPy, None)
    assert "0.scale" in graph
    assert "forward" not in vars(model[0])


def test_a_converter_for_an_operator():
    def model(x):
        return ramp(x, 2.0)

    assert "ncet_tests::ramp" in refusal(model, nd.UnsupportedOperatorError)
    try:
        ni.register_torch_converter(ramp, lambda x, top: nd.clamp(x, 0, top))
        imported(model, (4,))
    finally:
        ni.register_torch_converter(ramp, None)
    with pytest.raises(nd.ArgumentError, match="Wrap a function"):
        ni.register_torch_converter(model, nd.relu)
