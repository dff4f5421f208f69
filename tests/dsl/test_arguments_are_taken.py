"""Builders, modules, parameters and operators do not change with the caller's objects."""

import copy

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import ncet_dsl as nd
from ncet_dsl import layers

SAMPLE = np.sin(np.arange(32.0)).reshape(2, 4, 4)
MATRIX = np.cos(np.arange(16.0)).reshape(4, 4) + 2
MASK = np.tri(4, dtype=bool)


def spoil(value):
    """Change an argument in place, all the way down."""
    if isinstance(value, list | dict):
        for item in list(value.values() if isinstance(value, dict) else value):
            spoil(item)
        value.clear()
    elif sp.issparse(value):
        value.data[:] = 7
    elif isinstance(value, np.ndarray | torch.Tensor):
        value[...] = value == 0


class Holder(nd.Module):
    def __init__(self, held, how=setattr):
        how(self, "held", held)

    def forward(self, x):
        return x @ self.held


class Each(nd.Module):
    def __init__(self, parts):
        self.parts = parts

    def forward(self, x):
        return sum(part(x) for part in getattr(self.parts, "values", lambda: self.parts)())


def later(ref):
    return lambda x: x * ref


# Each makes an object from its arguments, and gives a function of one Ref that uses it.
MAKERS = {
    "Parameter": (lambda b, w: Holder(nd.Parameter(w)), MATRIX),
    "Parameter of a tensor": (lambda b, w: Holder(nd.Parameter(w)), torch.tensor(MATRIX)),
    "Parameter of a list": (lambda b, w: Holder(nd.Parameter(w)), MATRIX.tolist()),
    "Parameter's fill": (lambda b, n: Holder(nd.Parameter((4, 4), init=n)), np.array(2.0)),
    "Buffer": (lambda b, w: Holder(nd.Buffer(w)), MATRIX),
    "register_buffer": (lambda b, w: Holder(w, nd.Module.register_buffer), MATRIX),
    "a mask buffer": (lambda b, w: Holder(w, nd.Module.register_buffer), torch.tensor(MASK)),
    "a sparse buffer": (lambda b, w: Holder(w, nd.Module.register_buffer), sp.csr_array(MATRIX)),
    "ModuleList": (lambda b, parts: Each(nd.ModuleList(parts)), [nd.relu, nd.tanh]),
    "ModuleDict": (lambda b, parts: Each(nd.ModuleDict(parts)), {"a": nd.relu}),
    "Sequential": (lambda b, steps: layers.Sequential(steps), {"a": nd.relu}),
    "MLP": (lambda b, sizes: layers.MLP(sizes), [4, 3, 2]),
    "Linear": (lambda b, n: layers.Linear(n, n), np.array(4)),
    "Conv2d": (
        lambda b, *a: layers.Conv2d(2, 2, *a),
        [2, 2],
        [1, 2],
        [[0, 1], 1],
        np.array([2, 1]),
    ),
    "ConvTranspose2d": (
        lambda b, *a: layers.ConvTranspose2d(2, 2, *a),
        *[[2, 2], [2, 2], [1, 0]],
        [1, 0],
    ),
    "MaxPool2d": (lambda b, *a: layers.MaxPool2d(*a), [2, 2], np.array([1, 2]), [1, 0]),
    "AvgPool2d": (lambda b, *a: layers.AvgPool2d(*a), [2, 2], torch.tensor([1, 2])),
    "AdaptiveAvgPool2d": (lambda b, size: layers.AdaptiveAvgPool2d(size), [2, None]),
    "LeakyReLU": (lambda b, slope: layers.LeakyReLU(slope), torch.tensor(0.5)),
    "PReLU": (lambda b, slope: layers.PReLU(1, slope), np.array(0.5)),
    "Unflatten": (lambda b, sizes: layers.Unflatten(1, sizes), [2, 2]),
    "Upsample": (lambda b, factors: layers.Upsample(scale_factor=factors), [2.0, 1.5]),
    "LayerNorm": (lambda b, *a: layers.LayerNorm(*a), [4, 4], np.array(0.5)),
    "RMSNorm": (lambda b, *a: layers.RMSNorm(*a), [4, 4], np.array(0.5)),
    "BatchNorm": (lambda b, eps: layers.BatchNorm(2, eps), np.array(0.5)),
    "b.param": (lambda b, shape, w: later(b.param("w", shape, w)), [4, 4], MATRIX),
    "b.const": (lambda b, w: later(b.const(w)), torch.tensor(MATRIX)),
    "b.const, sparse": (lambda b, w: later(b.const(w)), sp.csr_array(MATRIX)),
    "a literal": (lambda b, w: later(nd.identity(w)), MATRIX),
    "a view of a literal": (lambda b, w: later(nd.transpose(w, 0, 1)), MATRIX),
}


@pytest.mark.parametrize("name", MAKERS)
def test_an_object_takes_its_values_when_it_is_made(name):
    make, *given = MAKERS[name]
    results = []
    for is_spoilt in (False, True):
        b, arguments = nd.Builder(), copy.deepcopy(given)
        function = make(b, *arguments)
        if is_spoilt:
            spoil(arguments)
        results.append(b.build(y=function(b.input("x", SAMPLE.shape))).run(SAMPLE)["y"])
    np.testing.assert_array_equal(*results)


CALLS = [
    (nd.mul, MATRIX),
    (nd.linear, torch.tensor(MATRIX), MATRIX[0].copy()),
    (nd.matmul, sp.csr_array(MATRIX)),
    (nd.conv2d, MATRIX.reshape(2, 2, 2, 2), None, [1, 2], [[0, 1], 1]),
    (nd.clamp, -MATRIX / 9, MATRIX / 9),
    (nd.piecewise_linear, np.array([0.0, 1]), [1, 3]),
    (nd.index_select, 1, np.array([2, 0])),
    (nd.gather, 1, torch.tensor([[[3, 2]]])),
    (nd.reshape, [8, 4]),
    (nd.pad, [1, 2]),
    (lambda x, key: x[:, key], MASK),
    (lambda x, mask: nd.where(mask, x, 1.0), MASK),
    (lambda x, mask: nd.softmax(x, mask=mask), MASK),
    (lambda x, mask: x.masked_fill(mask, -np.inf).softmax(-1), ~MASK),
    (lambda x, index: x.index_add(0, index, x), np.array([1, 1])),
    (lambda x, parts: nd.cat([x, *parts]), [MATRIX[None].copy()]),
]


@pytest.mark.parametrize("call", CALLS)
def test_a_function_takes_its_values_when_it_is_called(call):
    b, arguments = nd.Builder(), copy.deepcopy(list(call[1:]))
    outputs = {"y": call[0](b.input("x", SAMPLE.shape), *arguments)}
    expected = b.build(outputs).run(SAMPLE)["y"]
    spoil(arguments)
    graph = b.build(outputs)
    outputs.clear()
    np.testing.assert_array_equal(graph.run(SAMPLE)["y"], expected)


class Weighted(nd.Operator, kind="test_weighted"):
    weights: object

    def __post_init__(self):
        assert len(self.weights) == 2

    def shape(self, *shapes):
        return shapes[0]

    def evaluate(self, *values):
        return values[0] * float(self.weights[1])

    def lower(self, target, *operands):
        return target.affine([target.scaled(operands[0], float(self.weights[1]))])


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda w: dict(enumerate(w))])
def test_an_operator_takes_its_attributes_when_it_is_made(form):
    b, weights = nd.Builder(), form([2.0, 3.0])
    operator = Weighted(weights)
    spoil(weights)
    assert b.build(y=nd.apply(operator, b.input("x", ()))).run(2)["y"] == 6


def test_a_graph_and_a_node_take_their_lists_and_dicts():
    b = nd.Builder()
    built = b.build(y=nd.relu(b.input("x", (2,))))
    x, relu = built.nodes
    operands, shape = ["x"], [2]
    nodes = [x, nd.Node(relu.name, relu.operator, operands, shape)]
    inputs, outputs = ["x"], {"y": relu.name}
    graph = nd.Graph(nodes, inputs, outputs, built.parameters)
    spoil([operands, shape, nodes, inputs, outputs])
    assert graph.run([-1, 2])["y"].tolist() == [0, 2]
