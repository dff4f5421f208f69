"""`nd.Module` names, declares and shares its parameters as PyTorch's modules do."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.layers import MLP, Linear, Sequential


def model_class(base, layers, library, zeros):
    """One class, written once for torch and for us."""

    class Model(base):
        def __init__(self):
            super().__init__()
            self.stem = layers.Sequential(layers.Linear(3, 4), layers.Linear(4, 4))
            self.blocks = library.ModuleList(layers.Linear(4, 4) for _ in range(2))
            self.heads = library.ModuleDict({"mean": layers.Linear(4, 2)})
            self.unused = layers.Linear(4, 1, bias=False)
            self.log_std = library.Parameter(zeros(2))
            self.register_buffer("shift", zeros(3) + 1)
            self.register_buffer("scale", zeros(3) + 2, persistent=False)

        def encode(self, x):
            x = self.stem[1](self.stem[0]((x - self.shift) * self.scale))
            for block in reversed(self.blocks):
                x = x + abs(block(x))
            return x

        def forward(self, x):
            return self.heads["mean"](self.encode(x)), self.log_std

    return Model


Ours = model_class(nd.Module, nd.layers, nd, np.zeros)
Theirs = model_class(nn.Module, nn, nn, torch.zeros)


def built(function, shape=(3,), seed=0):
    b = nd.Builder(seed)
    return b.build(y=function(b.input("x", shape)))


def test_a_ported_class_takes_the_state_dict_unrenamed():
    theirs, b = Theirs().double(), nd.Builder()
    nn.init.normal_(theirs.log_std)
    mean, log_std = Ours()(b.input("x", (3,)))
    graph = ni.load_weights(b.build(mean=mean, log_std=log_std), theirs.state_dict())
    assert set(graph.parameters) == set(theirs.state_dict())
    assert graph.parameters.buffers == {"shift"}
    x = torch.randn(3).double()
    for found, expected in zip(graph.run(x).values(), theirs(x), strict=True):
        np.testing.assert_allclose(found, expected.detach())


def test_a_method_and_a_declared_part_have_the_names_of_the_whole():
    model, names = Ours(), set(Theirs().state_dict())
    assert set(built(model.encode).parameters) == names
    assert list(built(model.blocks[1], (4,)).parameters) == ["weight", "bias"]
    b = nd.Builder()
    model.declare(b)
    y = model.blocks[1](b.input("x", (4,)))
    assert y.name == "blocks.1.linear"
    assert set(b.build(y=y).parameters) == names


class Nested(nd.Module):
    def __init__(self):
        super().__init__(name="net")
        self.grid = [{"a": (Linear(3, 3, bias=False),)}]
        self.gains = [nd.Parameter((3,), init=2), nd.Buffer(3.0, name="a::b.c")]
        self.again = self.grid[0]["a"][0]
        self.tied = Linear(3, 3, bias=False)
        self.tied.weight = self.again.weight
        self.again.owner = self

    def forward(self, x):
        self.late = getattr(self, "late", None) or Linear(x.shape[0], 1)
        return self.late(self.tied(self.again(x)) * self.gains[0] * nd.relu(self.gains[1]))


def test_plain_containers_ties_and_late_attributes():
    graph = built(Nested())
    names = ["grid.0.a.0.weight", "gains.0", "gains.a::b.c", "late.weight", "late.bias"]
    assert list(graph.parameters) == [f"net.{name}" for name in names]
    w, _, _, head, bias = graph.parameters.values()
    np.testing.assert_allclose(graph.run([1, 2, 3])["y"], head @ (6 * w @ w @ [1, 2, 3]) + bias)


def test_a_module_serves_many_builders_and_can_be_copied():
    model, first, second = Nested(), nd.Builder(), nd.Builder(seed=1)
    xs = [b.input("x", (3,)) for b in (first, second)]
    ys = [model(x) + model(x) for x in (*xs, xs[0])]
    one, two = first.build(y=ys[2]), second.build(y=ys[1])
    assert one.run([1, 2, 3])["y"] != two.run([1, 2, 3])["y"]
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert 2 * built(twin).run([1, 2, 3])["y"] == one.run([1, 2, 3])["y"]


def test_a_dataclass_a_mixin_and_a_call_method_are_modules_too():
    @dataclass(frozen=True)
    class Pair(nd.Module):
        first: Linear
        second: Linear

        def __call__(self, x):
            return self.second(self.first(x))

    class Forward:
        def forward(self, x):
            return self.pair(x)

    class Outer(Forward, nd.Module):
        def __init__(self):
            self.pair = Pair(Linear(3, 3, False), Linear(3, 3, False))

    assert list(built(Outer()).parameters) == ["pair.first.weight", "pair.second.weight"]
    assert list(built(Outer().pair).parameters) == ["first.weight", "second.weight"]


def test_a_sequential_takes_names_and_grows():
    net = Sequential({"fc": Linear(3, 4), "act": nd.relu}).append(Linear(4, 2))
    assert list(built(net).parameters) == ["fc.weight", "fc.bias", "2.weight", "2.bias"]
    assert built(net[:2]).output_shapes == {"y": (4,)}
    assert len(net) == 3 and net.fc is net[0]
    net[-1], net.fc, net.last = Linear(5, 6), Linear(3, 5), Linear(6, 7)
    assert built(net.extend([nd.tanh])).output_shapes == {"y": (7,)}
    with pytest.raises(AttributeError, match="the weights live in the graph"):
        net.load_state_dict({})


def test_an_error_names_the_line_and_the_layer():
    with pytest.raises(nd.ShapeError) as caught:
        built(Sequential(MLP([3, 4]), MLP([5, 2])))
    assert "test_modules.py" in str(caught.value)
    assert caught.value.__notes__ == ["  in '1.0', a Linear(in_features=5, out_features=2)"]


class Nameless(nd.Module):
    def __init__(self, held=None):
        self.held = held

    def forward(self, x):
        return x * nd.Parameter((3,))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nd.Parameter(3), r"ambiguous. Write \(3,\)"),
        (lambda: nd.Parameter([1.0], init=0), "not both"),
        (lambda: nd.Parameter([np.nan]), "not finite"),
        (lambda: nd.Buffer([True, False]), "looks like a mask"),
        (lambda: nd.Parameter((2,)) + 1, "keeps its weights in a Builder"),
        (lambda: built(Nameless(nn.Parameter(torch.ones(3)))), "a parameter of torch"),
        (lambda: built(Nameless()), "not an attribute of a module"),
    ],
)
def test_a_wrong_parameter_is_explained(make, words):
    with pytest.raises(nd.NCETError, match=words):
        make()


def test_a_module_prints_as_a_tree():
    assert repr(Sequential(Linear(3, 4, bias=False), nd.relu, name="net")) == (
        "Sequential(\n  name='net'\n  (0): Linear(in_features=3, out_features=4, bias=False)\n"
        "  (1): relu\n)"
    )
    assert "(heads.mean): Linear(in_features=4, out_features=2)" in repr(Ours())
    assert "(shift): Buffer((3,))" in repr(Ours())


def attention_class(base, layers, mask):
    class Attention(base):
        def __init__(self):
            super().__init__()
            self.qkv = layers.Linear(6, 18)
            self.register_buffer("causal", torch.ones(5, 5).tril())
            self.register_buffer("padding", mask)
            self.register_buffer("order", torch.tensor([2, 0, 1, 3]))

        def forward(self, x):
            count = x.size(0)
            q, k, v = (part.view(count, 2, 3).transpose(0, 1) for part in self.qkv(x).split(6, -1))
            scores = (q @ k.mT).masked_fill(self.causal[:count, :count] == 0, float("-inf"))
            shares = scores.masked_fill(self.padding, float("-inf")).softmax(-1)
            return (shares @ v).transpose(0, 1).reshape(count, -1)[self.order]

    return Attention


def test_masks_and_indices_in_buffers_port_and_cannot_change_unseen():
    mask = torch.tensor([False, False, True, False])
    theirs, x = attention_class(nn.Module, nn, mask)().double(), torch.randn(4, 6).double()
    graph = built(attention_class(nd.Module, nd.layers, mask)(), (4, 6))
    np.testing.assert_allclose(ni.load_weights(graph, theirs).run(x)["y"], theirs(x).detach())
    for name, value in theirs.named_buffers():
        with pytest.raises(nd.WeightsError, match=f"fixed: '{name}'"):
            ni.load_weights(graph, theirs.state_dict() | {name: value.flip(0)})
