"""Whole models, in the forms that they come in."""

import random
from collections import namedtuple
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.checkpoint import checkpoint

import ncet_dsl as nd
import ncet_import as ni
from tests.support.milp import output_range
from tests.support.torch_models import Formula, assert_equals_torch, imported, mlp, weight

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def residual(model, x):
    y = model.norm(model.conv(x))
    y += x
    return model.head(F.max_pool2d(y.relu_(), 2).view(x.size(0), -1))


def cnn():
    norm = nn.BatchNorm2d(2)
    norm.running_mean.normal_()
    parts = {"conv": nn.Conv2d(2, 2, 3, padding=1, bias=False), "head": nn.Linear(2, 2)}
    return Formula(residual, norm=norm, **parts).eval()


def with_first_layer(change):
    model = mlp()
    change(model[0])
    return model.eval()


REPARAMETRISED = {
    "plain": lambda layer: None,
    "weight_norm": parametrizations.weight_norm,
    "old_weight_norm": nn.utils.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "old_spectral_norm": nn.utils.spectral_norm,
    "pruned": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "positive": lambda layer: parametrize.register_parametrization(layer, "weight", nn.Softplus()),
    "hook": lambda layer: layer.register_forward_hook(lambda m, x, y: y * m.bias.tanh()),
}


@pytest.mark.parametrize("name", REPARAMETRISED)
def test_weights_keep_their_names_and_can_be_loaded(name):
    model, other = (with_first_layer(REPARAMETRISED[name]) for _ in range(2))
    graph = imported(model, (4,))
    assert list(graph.parameters) == list(model.state_dict())
    assert_equals_torch(ni.load_weights(graph, other.state_dict()), other)


def test_a_weight_that_is_folded_is_marked_as_fixed():
    model = Formula(lambda m, x: x @ m.w.atan() + m.b.half().float(), w=weight(4, 2), b=weight(2))
    assert imported(model, (4,)).parameters.fixed == {"w", "b"}
    imported(with_first_layer(parametrizations.orthogonal), (4,))


def test_the_milp_of_an_import_pins_the_models_output():
    model, x = cnn(), torch.rand(1, 2, 3, 3) * 2 - 1
    encoding = nd.form_milp(imported(model, (2, 3, 3)), (-1, 1))
    fixed = [cp.vec(encoding.inputs["input_0"], order="C") == x.numpy().ravel()]
    assert output_range(encoding, fixed) == pytest.approx([model(x).sum().item()] * 2, abs=1e-5)


def aliases(_, x):
    a = x.clone()
    b, tail = a, a[:, 2:]
    a += x
    tail.relu_()
    a[:, 0] = b[:, 1] - 1
    a[a < -0.1] = -0.1
    out = torch.empty(len(x), 2, 4)
    out[:, 0], out[:, 1] = a, deepcopy(b)
    x.mul_(2)
    return out, tail, x


def test_writes_reach_every_alias():
    imported(Formula(aliases), (4,))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.RNN(4, 3, 2, nonlinearity="relu", batch_first=True, bidirectional=True),
        lambda: nn.RNN(4, 3, batch_first=True),
        lambda: nn.GRU(4, 3, batch_first=True),
        lambda: nn.LSTM(4, 3, batch_first=True),
    ],
)
def test_recurrent_layers_unroll(layer):
    def forward(model, x):
        sequence, state = model.layer(x)
        return sequence, (state[0] if isinstance(state, tuple) else state).transpose(0, 1)

    imported(Formula(forward, layer=layer()).eval(), (3, 4))


def test_an_output_drops_its_batch_axis_wherever_that_is():
    graph = ni.from_torch(lambda x: x.permute(1, 0, 2), (3, 4))
    x = np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(graph.run(x)["output"], x)


CAUSAL = nn.Transformer.generate_square_subsequent_mask(3)


@pytest.mark.parametrize("mask", [None, CAUSAL, CAUSAL < 0])
@pytest.mark.parametrize("need_weights", [True, False])
def test_multi_head_attention(mask, need_weights):
    def forward(model, x, memory):
        x, memory = x.transpose(0, 1), memory.transpose(0, 1)
        y, weights = model.layer(x, memory, memory, need_weights=need_weights, attn_mask=mask)
        return [y.transpose(0, 1), *([weights] if need_weights else [])]

    imported(Formula(forward, layer=nn.MultiheadAttention(4, 2)).eval(), (3, 4), (3, 4))


@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_transformer_encoder(options):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, **options).eval()
    graph = imported(layer, (3, 4))
    assert graph.input_names == ("src",)
    assert not graph.parameters.fixed
    x = torch.randn(3, 4)
    box = nd.propagate_bounds(graph, (x - 0.01, x + 0.01), method="crown")["output"]
    assert box.contains(layer(x))

    def masked(model, x):
        padding = torch.tensor([False, False, True]).expand(len(x), 3)
        return model.layer(x, CAUSAL < 0, padding)

    imported(Formula(masked, layer=layer), (3, 4))


@dataclass
class Prediction:
    mean: torch.Tensor
    extra: dict
    note: str | None = None


Pair = namedtuple("Pair", "low high")


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x: x, ["output"]),
        (lambda x: (x, None, [x, -x]), ["output_0", "output_2_0", "output_2_1"]),
        (lambda x: {"relu": -x, "x": x.relu()}, ["relu", "output.x"]),
        (lambda x: Pair(x - 1, x + 1), ["low", "high"]),
        (lambda x: Prediction(x, {"a": -x}), ["mean", "extra.a"]),
    ],
)
def test_outputs_keep_their_keys(function, names):
    assert list(ni.from_torch(function, (2,)).output_names) == names


def test_outputs_that_depend_on_no_input():
    model = Formula(lambda m, x: (x, m.scale.exp(), m.scale.expand_as(x)), scale=weight(2))
    values = ni.from_torch(model, (2,)).run([1, 2])
    np.testing.assert_allclose(values["output_1"], model.scale.detach().exp(), rtol=1e-6)
    np.testing.assert_array_equal(values["output_2"], model.scale.detach())


def test_inputs_are_named_after_the_arguments():
    def step(state, action, gain=2):
        return state + gain * action[:, None]

    assert imported(step, (3,), ()).input_shapes == {"state": (3,), "action": ()}
    assert ni.from_torch(step, (3,), (), input_names=["s", "a"]).input_names == ("s", "a")


def test_an_input_gives_way_to_a_weight_of_its_name():
    model = Formula(lambda m, x: x * m.input_0, input_0=weight(2))
    assert imported(model, (2,)).input_names == ("input_0_",)


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.net(x.view(1, -1)),
        lambda m, x: m.net(x.reshape(4) - 1).unsqueeze(0) + x[:, :2],
        lambda m, x: torch.cat([m.net(x), torch.ones(1, 1)], 1).relu(),
    ],
)
def test_a_model_that_takes_a_single_sample(forward):
    imported(Formula(forward, net=mlp()), (4,), batch=1)


def test_a_batch_axis_that_is_not_first():
    layer, x = nn.TransformerEncoderLayer(4, 2, 8).eval(), torch.randn(3, 4)
    with pytest.raises(nd.ExactnessContractError, match="batch_axis=1") as caught:
        ni.from_torch(layer, (3, 4))
    assert str(caught.value).count("\n- ") == 1
    graph = ni.from_torch(layer, (3, 4), batch_axis=1)
    np.testing.assert_allclose(graph.run(x)["output"], layer(x).detach(), atol=1e-5)


def test_a_model_with_no_batch_axis():
    w, x = torch.randn(1, 4), torch.randn(4)
    graph = ni.from_torch(lambda x: torch.mv(w, x - x.mean()).relu(), (4,), batch_axis=None)
    assert graph.output_shapes == {"output": (1,)}
    np.testing.assert_allclose(graph.run(x)["output"], (w @ (x - x.mean())).relu(), atol=1e-6)


def test_tied_weights_load_as_they_do_in_torch():
    layer = nn.Linear(2, 2)
    model = nn.Sequential(layer, nn.ReLU(), layer)
    graph = imported(model, (2,))
    weights = {name: torch.randn_like(value) for name, value in model.state_dict().items()}
    model.load_state_dict(weights)
    assert_equals_torch(ni.load_weights(graph, weights), model)


def test_a_choice_between_formulas_of_two_inputs():
    continuous = imported(lambda x, u: torch.where(x > u, 2 * x, x + u), (3,), (3,))
    assert not nd.check_support(continuous, "milp")
    assert nd.check_support(imported(lambda x, u: torch.where(x > 0, x, u), (3,), (3,)), "milp")


def test_a_model_that_cannot_take_a_single_sample():
    imported(lambda x: x.squeeze().sum(1), (1, 3))


def exported(model, dynamic):
    sizes = ({0: torch.export.Dim.DYNAMIC},) if dynamic else None
    return torch.export.export(model, (torch.rand(2 if dynamic else 1, 4),), dynamic_shapes=sizes)


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        torch.compile,
        torch.jit.script,
        torch.fx.symbolic_trace,
        lambda model: torch.jit.trace(model, torch.rand(1, 4)),
        lambda model: torch.jit.freeze(torch.jit.script(model)),
        lambda model: exported(model, False).module(),
    ],
)
def test_wrapped_modules(wrap):
    model = mlp(nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Dropout())
    wrapped = wrap(model)
    graph = ni.from_torch(wrapped, (4,))
    assert_equals_torch(graph, model)
    assert list(graph.parameters) == list(wrapped.state_dict())


@pytest.mark.parametrize("dynamic", [False, True])
def test_exported_programs_know_their_shapes(dynamic):
    model = mlp(nn.Unflatten(1, (1, 6)), nn.BatchNorm1d(1), nn.MaxPool1d(3, 1, 1), nn.Flatten())
    program = exported(model, dynamic)
    for form in (program, program.run_decompositions()):
        graph = ni.from_torch(form)
        assert set(graph.parameters) == set(model.state_dict())
        assert_equals_torch(graph, model)


@pytest.mark.parametrize(
    "save",
    [
        lambda model, path: torch.export.save(exported(model, False), path),
        lambda model, path: torch.jit.script(model).save(path),
        torch.save,
    ],
)
def test_a_file_is_loaded_only_if_it_is_trusted(save, tmp_path):
    model, path = mlp(), tmp_path / "model.pt2"
    save(model, path)
    with pytest.raises(nd.FormatError, match="trusted=True"):
        ni.from_torch(path, (4,))
    assert_equals_torch(ni.from_torch(path, (4,), trusted=True), model)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(nd.FormatError, match="damaged"):
        ni.from_torch(path, (4,), trusted=True)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("float64", 1e-13), ("float16", 1e-2), ("bfloat16", 1e-1)]
)
def test_precisions(name, tolerance):
    dtype = getattr(torch, name)
    graph = imported(cnn().to(dtype), (2, 3, 3), dtype=dtype, tolerance=tolerance)
    assert graph.source_dtype == name


def test_a_function_keeps_the_names_of_its_modules_weights():
    model, other = mlp(), nn.Linear(2, 2)
    for function in (model.forward, partial(model), lambda x: model(x)[:, 0]):
        assert list(imported(function, (4,)).parameters) == list(model.state_dict())
    assert {"model.0.bias", "other.bias"} < {*imported(lambda x: other(model(x)), (4,)).parameters}


class Ramp(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.clamp(min=0)


def test_autograd_and_functional_tools():
    model = mlp()
    imported(lambda x: checkpoint(model, Ramp.apply(x), use_reentrant=False), (4,))
    imported(lambda x: torch.vmap(model)(x), (4,))


def test_import_in_inference_mode():
    with torch.inference_mode():
        imported(mlp(nn.ReLU(inplace=True)), (4,))


def test_harmless_checks_and_prints_are_allowed(capsys):
    def forward(x):
        assert torch.isfinite(x).all() and not x.isnan().any()
        print(x)
        x.argmax()
        return x.relu()

    imported(forward, (2,))
    assert "tensor(" in capsys.readouterr().out


@pytest.mark.parametrize("is_refused", [False, True])
def test_import_leaves_no_trace(is_refused):
    def forward(model, x):
        if is_refused:
            model.seen.append(random.random() + np.random.rand())  # noqa: NPY002
        model.calls += 1
        model.seen.append(torch.rand(1))
        model.meter.calls += 1
        model.meter.totals[:] += 1
        model.net[0].weight.data.clamp_(min=0)
        model.net[0].bias.data = model.net[0].bias.abs()
        return model.net(x)

    meter, net = SimpleNamespace(calls=0, totals=np.zeros(2)), mlp(nn.BatchNorm1d(6))
    model = Formula(forward, net=net, calls=0, seen=[], meter=meter).train(is_refused)
    before = deepcopy(model.state_dict())

    def generators():
        return random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[2]  # noqa: NPY002

    states = generators()
    if is_refused:
        with pytest.raises(nd.ExactnessContractError, match="batch statistics"):
            ni.from_torch(model, (4,))
    else:
        graph = ni.from_torch(model, (4,))
    assert (model.calls, model.seen, model.net[1].training) == (0, [], is_refused)
    assert (meter.calls, meter.totals.tolist()) == (0, [0, 0])
    assert generators() == states
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    if not is_refused:
        assert_equals_torch(graph, model)


def test_import_does_not_disturb_a_pending_backward_pass():
    model = with_first_layer(REPARAMETRISED["pruned"])
    loss = model(torch.ones(1, 4)).sum()
    pruned = model[0].weight
    graph = ni.from_torch(model, (4,))
    loss.backward()
    assert model[0].weight is pruned
    before = graph.run(np.ones(4))["output"]
    model[2].bias.data += 1
    np.testing.assert_array_equal(graph.run(np.ones(4))["output"], before)
