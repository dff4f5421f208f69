"""The smooth and rowwise functions against torch: running, lowering and gradients."""

import pickle

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import ncet_dsl as nd
from ncet_dsl.ir.lowering import lower
from tests.support.smooth_cases import CASES, SHAPE, graph_of


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_torch(name):
    graph, reference = graph_of(CASES[name][0]), CASES[name][1]
    graph = pickle.loads(pickle.dumps(graph))
    x = torch.tensor(np.random.default_rng(0).normal(size=(2, *SHAPE)), requires_grad=True)
    expected = torch.stack([reference(sample) for sample in x])
    weights = torch.linspace(-1, 2, expected.numel(), dtype=x.dtype).reshape(expected.shape)
    (gradient,) = torch.autograd.grad(expected, x, weights)
    program = lower(graph)
    values = program.run(x.detach().numpy().reshape(2, -1))
    module_output = graph.to_torch()(x)
    pairs = [
        (graph.run(x)["y"], expected),
        (values[program.output], expected),
        (module_output.detach().numpy(), expected),
        (program.gradient(values, weights.numpy().reshape(2, -1)), gradient),
        (torch.autograd.grad(module_output, x, weights)[0].numpy(), gradient),
    ]
    for found, wanted in pairs:
        np.testing.assert_allclose(found.ravel(), wanted.detach().ravel(), rtol=1e-10, atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["softplus", "sigmoid", "silu", "elu", "gelu", "tanh_gelu", "softmax", "log_softmax"]
)
def test_large_arguments_do_not_overflow(name):
    x = np.resize([1e300, -1e300, 800.0, -800.0, 0.0], SHAPE)
    expected = CASES[name][1](torch.tensor(x))
    np.testing.assert_allclose(graph_of(CASES[name][0]).run(x)["y"], expected, atol=1e-300)


def test_a_nonlinear_function_of_parameters_leaves_the_graph_exact():
    b = nd.Builder()
    weight = b.param("w", (2, 3))
    graph = b.build(y=nd.linear(b.input("x", (3,)), nd.softmax(nd.softplus(weight))))
    assert lower(graph).inexact_slots == ()
    expected = F.softplus(torch.tensor(graph.parameters["w"])).softmax(-1)[:, 0]
    np.testing.assert_allclose(graph.run([1, 0, 0])["y"], expected)


def attention(x, **options):
    return nd.scaled_dot_product_attention(x, x, x, **options)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: nd.softmax(x, 3), nd.ShapeError, "no axis 3"),
        (lambda x: nd.softmax(x, mask=np.ones(4)), nd.ArgumentError, "boolean"),
        (lambda x: nd.softmax(x, mask=np.ones(5, bool)), nd.ShapeError, "broadcast"),
        (lambda x: nd.softmax(x, mask=np.tri(3, 4, -1) > 0), nd.ExactnessContractError, "row"),
        (lambda x: nd.layer_norm(x, 3), nd.ShapeError, "normalized shape"),
        (lambda x: nd.layer_norm(x, 4, np.ones(3)), nd.ShapeError, "weight must"),
        (lambda x: nd.layer_norm(x, 4, eps=-1), nd.ArgumentError, "eps"),
        (lambda x: nd.softplus(x, threshold=5), nd.ExactnessContractError, "jumps"),
        (lambda x: nd.softplus(x, 0), nd.ArgumentError, "beta"),
        (lambda x: nd.safe_log(x, 0), nd.ArgumentError, "eps"),
        (lambda x: nd.gelu(x, "fast"), nd.ArgumentError, "'tanh'"),
        (lambda x: nd.elu(x, np.nan), nd.ExactnessContractError, "alpha"),
        (lambda x: nd.pow(x, x), nd.UnsupportedOperatorError, "nd.exp"),
        (lambda x: attention(x, dropout_p=0.1), nd.ExactnessContractError, "random"),
        (lambda x: attention(x, attn_mask=np.zeros((4, 4))), nd.ShapeError, "mask"),
        (lambda x: attention(x, attn_mask=np.eye(3, dtype=int)), nd.ArgumentError, "boolean"),
        (lambda x: attention(x[0, 0]), nd.ShapeError, "tokens"),
        (lambda x: nd.multi_head_attention(x, x, x, 3), nd.ShapeError, "3 heads"),
        (lambda x: nd.multi_head_attention(x, x, x, 2, np.eye(4)), nd.ShapeError, r"\(12, 4\)"),
    ],
)
def test_mistakes_are_named_with_the_users_line(function, error, words):
    with pytest.raises(error, match=words) as caught:
        graph_of(function)
    assert "test_smooth_operators.py" in str(caught.value)
