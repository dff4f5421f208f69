"""Models that equal their first recording on ordinary inputs, yet are another function."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import ncet_dsl as nd
import ncet_import as ni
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
