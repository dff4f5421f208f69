import warnings
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
import torch
from torch import nn

from examples.benchmarks import optimizers
from examples.benchmarks.cvxpy_highs import solve_encoding
from examples.benchmarks.plain_layers import plain_layers
from examples.benchmarks.tasks import Maximization


def export(module, shape, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), (torch.zeros(1, *shape),), path, dynamo=False)
    return path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("peer", ["ncet", "omlt"])
def test_a_peer_is_given_the_same_network(peer, tmp_path):
    pytest.importorskip(peer)
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(1, 2, 2),
        nn.ReLU(),
        nn.Conv2d(2, 1, (2, 1)),
        nn.ReLU(),
        nn.MaxPool2d(2),
    ]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2, 2))
    lower = np.random.default_rng(0).normal(size=24)
    upper, c = lower.copy(), np.array([1.0, -2.0])
    upper[8] += 9
    task = Maximization("cnn", export(module, (1, 4, 6), tmp_path / "n.onnx"), lower, upper, c)

    answer = getattr(optimizers, peer)(task)(60)

    line = torch.tensor(np.linspace(lower, upper, 20001)).float().reshape(-1, 1, 4, 6)
    assert answer.status == "optimal"
    assert answer.value == pytest.approx((module(line).detach().numpy() @ c).max(), abs=2e-4)


def test_a_conversion_that_changes_the_network_is_refused(tmp_path):
    torch.manual_seed(0)
    module = nn.Conv2d(1, 1, 2, dilation=2, stride=4)
    with pytest.raises(ValueError, match="differ from ONNX Runtime"):
        plain_layers(export(module, (1, 4, 4), tmp_path / "n.onnx"))


def test_the_bound_includes_the_objectives_constant():
    x = cp.Variable(2, boolean=True)
    encoding = SimpleNamespace(
        inputs={"x": x},
        outputs=[x + 10],
        constraints=[cp.sum(x) <= 1],
        stats=SimpleNamespace(binary_variables=2),
    )
    answer = solve_encoding(encoding, np.array([1.0, 2.0]), 60)
    assert (answer.value, answer.bound) == pytest.approx((32, 32))
