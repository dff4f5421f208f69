"""Models that equal their first recording on ordinary inputs, yet are another function."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import ncet_dsl as nd
import ncet_import as ni
from ncet_import.selfcheck import self_check
from tests.support.torch_models import Formula, imported, mlp, weight

pytestmark = pytest.mark.filterwarnings("ignore")


def warms_up(model, x):
    model.step += 1
    return x if model.step < 5000 else -x


def keeps_peaks(model, x):
    y = x + (model.peaks[-1] - 1e6).relu()
    model.peaks.append(x.abs().max())
    return y


def drifts(model, x):
    model.gain.data.mul_(1 + 2e-7)
    return x * model.gain


def asks_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return x if pool.submit(lambda: x.abs().max().item()).result() < 1e6 else -x


def clips_in_numpy(x):
    y = torch.zeros(x.shape)
    array = y.numpy()
    y.copy_(x)
    np.clip(array, -1e6, 1e6, out=array)
    return y


@pytest.mark.parametrize(
    "model",
    [
        Formula(warms_up, step=0),
        Formula(warms_up, step=nn.Buffer(torch.tensor(0))),
        Formula(keeps_peaks, peaks=[torch.tensor(0.0)]),
        Formula(drifts, gain=weight(4)),
        asks_a_thread,
        clips_in_numpy,
        lambda x: x * min(1.0, 1e9 / float(f"{x.max()}")),
    ],
)
def test_state_and_values_that_go_around_torch(model):
    with pytest.raises(nd.GraphCaptureError):
        ni.from_torch(model, (4,))


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x if random.random() > 1e-9 else -x,
        lambda x: x + 1e-12 * np.random.rand(),  # noqa: NPY002
    ],
)
def test_faint_or_rare_randomness(model):
    with pytest.raises(nd.ExactnessContractError, match="random generator"):
        ni.from_torch(model, (4,))


def test_a_converter_that_misses_a_distant_kink():
    class Capped(nn.Module):
        def forward(self, x):
            return x.clamp(0, 1e4)

    ni.register_torch_converter(Capped, lambda layer, x: nd.relu(x))
    try:
        with pytest.raises(nd.GraphCaptureError, match="differs"):
            ni.from_torch(Capped(), (4,))
    finally:
        ni.register_torch_converter(Capped, None)


def test_a_cache_is_no_state():
    def forward(model, x):
        if model.cache is None:
            model.cache = model.gain.exp()
        return x * model.cache

    assert "gain" in imported(Formula(forward, gain=weight(4), cache=None), (4,))


def test_a_check_of_a_root_that_the_graph_keeps():
    def forward(x):
        y = (x + 1e3).sqrt()
        assert not y.isnan().any()
        return y

    assert ni.from_torch(forward, (1,)).run([-999.0])["output"] == 1


@pytest.mark.parametrize(
    "model",
    [
        lambda x: torch.where(x.sum(1) > 0, x.sum(1), 0.1 * x.sum(1)),
        lambda x: torch.where(x.abs() > x.flip(1).abs(), x.abs(), x.flip(1).abs()),
        Formula(lambda m, x: m.net(x) * (m.net(x) > 0), net=mlp()),
    ],
)
def test_a_choice_on_a_value_that_is_computed_twice(model):
    imported(model, (4,))


def test_two_unknown_operators_are_not_taken_for_one():
    with pytest.raises(nd.LoweringError, match="atan"):
        ni.from_torch(lambda x: torch.where(x > 0, x.atan() - x.asinh(), 0.0), (4,))


def test_the_module_of_a_program_with_a_fixed_batch():
    model, x = mlp().eval(), torch.rand(5, 4)
    graph = ni.from_torch(torch.export.export(model, (x,)).module(), (4,))
    np.testing.assert_allclose(graph.run(x)["output"], model(x).detach(), atol=1e-6)


def test_a_weight_that_is_read_as_text_is_fixed():
    model = Formula(lambda m, x: x * float(f"{m.gain[0]:.9f}"), gain=weight(1))
    assert ni.from_torch(model, (4,)).parameters.fixed == {"gain"}


@pytest.mark.parametrize(
    "source",
    [
        "x.sum(1, dtype=torch.bfloat16)",
        "x.mean(1, dtype=torch.float16)",
        "x.cumsum(1, dtype=torch.float16).float()",
        "x.prod(1, dtype=torch.bfloat16)",
        "x.nansum(1, dtype=torch.float16)",
        "x.softmax(1, dtype=torch.float16)",
        "torch.add(x, 1, out=torch.empty(x.shape, dtype=torch.half))",
        "torch.stack([row[0] * torch.ones(2).half() for row in x])",
        "torch.stack([row[0].where(torch.tensor([True]), torch.ones(1).half()) for row in x])",
        "torch.stack([torch.ones(2).half().fill_(row[0]) for row in x])",
        "(x > 0).half() * 0.1 * x",
    ],
)
def test_every_operator_is_judged_by_the_dtype_that_it_gives(source):
    with pytest.raises(nd.ExactnessContractError, match="rounds to"):
        ni.from_torch(eval(f"lambda x: {source}"), (4,))


def test_a_weight_that_is_summed_in_half_precision_keeps_its_rounding():
    model = Formula(lambda m, x: x * m.gain.sum(dtype=torch.bfloat16).float(), gain=weight(9))
    assert imported(model, (4,)).parameters.fixed == {"gain"}


def test_the_coarsest_precision_is_the_sources():
    graph = ni.from_torch(lambda x: x.float().exp().double(), (1,), dtype=torch.float64)
    assert graph.source_dtype == "float32"


@pytest.mark.parametrize(
    "condition",
    [
        "torch.is_grad_enabled()",
        "torch.is_inference_mode_enabled()",
        "x.requires_grad",
        "h.requires_grad",
        "h.grad_fn is not None",
        "h.requires_grad and not x.requires_grad",
        "x.requires_grad and not torch.is_grad_enabled()",
    ],
)
def test_a_branch_on_the_grad_mode_is_refused_however_far_out_it_acts(condition):
    choose = eval(f"lambda x, h: h.clamp(max=1e12) if {condition} else h")
    with pytest.raises(nd.GraphCaptureError, match="is_grad_enabled"):
        ni.from_torch(Formula(lambda m, x: choose(x, m.net(x)), net=mlp()), (4,))


def test_a_branch_on_the_grad_mode_that_changes_nothing():
    def forward(model, x):
        if torch.is_grad_enabled() and x.requires_grad:
            return checkpoint(model.net, x, use_reentrant=False)
        return model.net(x)

    imported(Formula(forward, net=mlp()), (4,))


def test_nan_to_num_never_acts_unnoticed():
    graph = ni.from_torch(lambda x: (x / 10).exp().nan_to_num(posinf=0.0), (1,))
    with pytest.warns(nd.FloatingPointWarning, match=r"float32.*exp"):
        nd.output_bounds(graph, (0, 2000))
    graph = ni.from_torch(lambda x: (x + 1e4).sqrt().nan_to_num(-1.0), (1,))
    with pytest.raises(nd.InvalidBoundsError, match="sqrt"):
        nd.output_bounds(graph, (-2e4, 0))
    claim = nd.Property((-2e4, 0), nd.symbols(graph)["output"] >= -0.5)
    assert nd.verify(graph, claim, time_limit=0.3).status != "holds"
    with pytest.raises(nd.GraphCaptureError, match="nan_to_num"):
        ni.from_torch(lambda x: x.log().nan_to_num(), (1,))
    with pytest.raises(nd.ExactnessContractError, match="overflows"):
        ni.from_torch(lambda x: torch.where((x / 1e3).exp().isinf(), 0.0, x), (1,))


def through_numpy(make):
    def forward(x):
        array, tensor = make(x.shape)
        tensor.copy_((x - 7).abs())
        return x + torch.tensor(np.maximum(0.5 - array, 0))  # flat on every trial input

    return forward


@pytest.mark.parametrize(
    "make",
    [
        lambda shape: ((tensor := torch.zeros(shape)).numpy(), tensor),
        lambda shape: (array := np.zeros(shape, np.float32), torch.from_numpy(array)),
    ],
)
def test_memory_that_numpy_shares_is_no_way_out(make):
    with pytest.raises(nd.GraphCaptureError, match="NumPy shares"):
        ni.from_torch(through_numpy(make), (1,))


def test_a_path_for_large_batches():
    with pytest.raises(nd.GraphCaptureError, match="batch of"):
        ni.from_torch(lambda x: x.relu() if len(x) <= 512 else x, (4,))


CALLS = 0


def counts_in_a_global(x):
    global CALLS
    CALLS += 1
    return x if CALLS < 5000 else -x


class CountsInItsClass(nn.Module):
    calls = 0

    def forward(self, x):
        type(self).calls += 1
        return x if type(self).calls < 5000 else -x


def counts_in_a_closure():
    state = {"calls": 0}

    def forward(x):
        state["calls"] += 1
        return x if state["calls"] < 5000 else -x

    return forward


@pytest.mark.parametrize("model", [counts_in_a_global, CountsInItsClass(), counts_in_a_closure()])
def test_a_counter_outside_the_module(model):
    with pytest.raises(nd.GraphCaptureError, match="keeps state"):
        ni.from_torch(model, (4,))
    assert model(torch.ones(1)) == 1


def test_the_self_check_allows_for_the_rounding_of_a_long_sum():
    b = nd.Builder()
    graph = replace(b.build(y=nd.sum(b.input("x", (300_000,)))), source_dtype="float32")

    def one_by_one(inputs, gain=1.0):
        return {"y": gain * np.cumsum(inputs["x"], 1, dtype=np.float32)[:, -1]}

    self_check(graph, one_by_one, batches=[1], ranges=[(0.9, 1.0)])
    with pytest.raises(nd.GraphCaptureError, match="differs"):
        self_check(graph, partial(one_by_one, gain=1.01), batches=[1], ranges=[(0.9, 1.0)])


def test_the_self_check_allows_for_the_few_digits_of_a_subnormal():
    def model(_, x):  # the second share is near 1e-44, where float32 has one digit
        return (x.clamp(-1, 1) - torch.tensor([0.0, 100.0])).softmax(-1).log()

    graph = ni.from_torch(Formula(model).eval(), (2,))
    np.testing.assert_allclose(*graph.run([0, 1]).values(), [0, -99], atol=1e-12)
