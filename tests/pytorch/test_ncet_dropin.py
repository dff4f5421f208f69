"""The drop-in, against the installed package `ncet`, called from outside."""

import cvxpy as cp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ncet_import as ours
from tests.support.milp import output_range
from tests.support.torch_models import mlp

theirs = pytest.importorskip("ncet")


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act, self.pool = nn.Conv2d(1, 2, 2), nn.ReLU(), nn.MaxPool2d(2)
        self.output_head = nn.Sequential(nn.Linear(2, 3), nn.LeakyReLU(0.1))

    def forward(self, Image, u):
        h = self.output_head(self.pool(self.act(self.conv(Image))).flatten(1))
        return F.relu(h + 2 * u), self.act(h - u).mean(1)


IMAGE, VECTOR = (-np.ones((1, 3, 3)), np.ones((1, 3, 3))), (-np.ones(3), np.ones(3))
PAIR = (-np.ones(4), np.arange(4.0))
PROGRAMS = {
    "bounds": (mlp, lambda ncet: ncet.Bounds(lower=PAIR[0], upper=PAIR[1])),
    "tuple": (mlp, lambda ncet: PAIR),
    "tensors": (mlp, lambda ncet: tuple(map(torch.tensor, PAIR))),
    "lists": (mlp, lambda ncet: tuple(end.tolist() for end in PAIR)),
    "one in a list": (mlp, lambda ncet: [ncet.Bounds(*PAIR)]),
    "one by name": (mlp, lambda ncet: {"input_1": PAIR}),
    "list": (Branches, lambda ncet: [ncet.Bounds(*IMAGE), ncet.Bounds(*VECTOR)]),
    "list of tuples": (Branches, lambda ncet: [IMAGE, VECTOR]),
    "mapping": (Branches, lambda ncet: {"u": ncet.Bounds(*VECTOR), "image": IMAGE}),
}


def shapes(encoding):
    inputs = [(name, x.shape) for name, x in encoding.inputs.items()]
    return inputs, [y.shape for y in encoding.outputs]


@pytest.mark.parametrize("mode", ["reduced", "full"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_same_names_shapes_and_optimum(name, mode):
    build, bounds = PROGRAMS[name]
    model = build().eval()
    a, b = (ncet.form_milp(model, bounds(ncet), relu_binary_mode=mode) for ncet in (ours, theirs))
    assert isinstance(a, ours.MILPEncoding)
    assert shapes(a) == shapes(b)
    assert output_range(a) == pytest.approx(output_range(b), abs=1e-6)
    assert a.stats.binary_variables <= b.stats.binary_variables


def test_values_and_binaries_have_the_same_names_and_meaning():
    model, point = Branches().eval(), [np.linspace(-1, 1, 9), np.array([0.5, -0.5, 0.9])]
    a, b = (n.form_milp(model, [IMAGE, VECTOR], relu_binary_mode="full") for n in (ours, theirs))
    for encoding in (a, b):
        inputs = [cp.vec(x, order="C") for x in encoding.inputs.values()]
        output_range(encoding, [x == value for x, value in zip(inputs, point, strict=True)])
    assert set(b.values) - set(a.values) == {"flatten"}
    for name in set(b.values) - {"flatten"}:
        assert a.values[name].shape == b.values[name].shape
        value = b.values[name].expression.value
        np.testing.assert_allclose(a.values[name].expression.value, value, atol=1e-6)
        assert np.all(a.values[name].bounds.upper <= b.values[name].bounds.upper + 1e-6)
    for name in set(b.binaries) - {"pool"}:
        np.testing.assert_array_equal(a.binaries[name].flat_indices, b.binaries[name].flat_indices)
        assert a.binaries[name].variable.value == pytest.approx(b.binaries[name].variable.value)
    assert vars(b.stats).keys() <= vars(a.stats).keys()


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.mark.parametrize("ncet", [ours, theirs])
@pytest.mark.parametrize(
    ("model", "bounds", "error"),
    [
        (mlp(), PAIR[::-1], "InvalidBoundsError"),
        (mlp(), (PAIR[0] * np.inf, PAIR[1]), "InvalidBoundsError"),
        (mlp(), {"x": PAIR}, "InvalidBoundsError"),
        (mlp(), [PAIR, PAIR], "InvalidBoundsError"),
        (Branches().eval(), IMAGE, "InvalidBoundsError"),
        (mlp(), VECTOR, "GraphCaptureError"),
        (mlp(nn.Dropout()).train(), PAIR, "GraphCaptureError"),
        (Branching().eval(), PAIR, "GraphCaptureError"),
        (mlp(nn.Sigmoid()), PAIR, "UnsupportedOperatorError"),
    ],
)
def test_the_same_errors(ncet, model, bounds, error):
    with pytest.raises(getattr(ncet, error)) as caught:
        ncet.form_milp(model, bounds)
    assert isinstance(caught.value, ncet.NCETError)


def test_every_public_name_is_there():
    assert [name for name in theirs.__all__ if not hasattr(ours, name)] == []


def test_optional_arguments_keep_their_defaults():
    class Shift(nn.Module):
        def forward(self, Value, shift=None):
            return Value if shift is None else Value + shift

    assert list(ours.form_milp(Shift(), PAIR).inputs) == ["value"]
    assert list(ours.form_milp(Shift(), {"Value": PAIR, "shift": PAIR}).inputs) == [
        "value",
        "shift",
    ]
