"""Whole graphs with smooth operators, through the public bounds."""

import numpy as np
import pytest
import torch

import ncet_dsl as nd
import ncet_import as ni
from examples import certify_transformer
from tests.support.smooth_cases import CASES, SHAPE, graph_of

METHODS = ("ibp", "crown", "alpha-crown", "lp")


def samples(random, centre, radius):
    """Points of the box, many of them on its faces."""
    return centre + radius * random.uniform(-2, 2, (200, *centre.shape)).clip(-1, 1)


@pytest.mark.parametrize("name", CASES)
def test_every_method_encloses_every_operator(name):
    graph, random = graph_of(CASES[name][0]), np.random.default_rng(0)
    centre, radius = random.normal(size=SHAPE), random.choice([0, 1e-9, 0.1, 1.5], SHAPE)
    values = graph.run(samples(random, centre, radius))["y"].reshape(200, -1)
    rows = random.normal(size=(2, values.shape[1]))
    for method in METHODS:
        found = nd.output_bounds(graph, (centre - radius, centre + radius), rows, method=method)
        assert (found.lower <= values @ rows.T).all() and (values @ rows.T <= found.upper).all()


def test_each_method_is_tighter_than_the_last_on_a_transformer():
    graph, centre = certify_transformer.build(), certify_transformer.sequences(1, seed=0)[0][0]
    values = graph.run(samples(np.random.default_rng(0), centre, 0.1))["logits"]
    ibp, crown, alpha = (
        nd.output_bounds(graph, (centre - 0.1, centre + 0.1), np.eye(3), method=method).upper
        for method in METHODS[:3]
    )
    assert (values.max(axis=0) <= alpha).all() and (alpha < crown).all() and (crown < ibp).all()


class SelfAttention(torch.nn.MultiheadAttention):
    def forward(self, x):
        return x + super().forward(x, x, x, attn_mask=torch.ones(3, 3).triu(1).bool())[0]


def through_onnx(module, folder, *, dynamo):
    torch.onnx.export(module, (torch.ones(1, 3, 4),), folder / "net.onnx", dynamo=dynamo)
    return ni.from_onnx(folder / "net.onnx")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("route", ["torch", "onnx by tracing", "onnx by dynamo"])
def test_torchs_attention_layers_import_and_are_bounded(route, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        SelfAttention(4, 2, batch_first=True),
        torch.nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True),
    ).eval()
    if route == "torch":
        graph = ni.from_torch(module, (3, 4))
    else:
        graph = through_onnx(module, tmp_path, dynamo="dynamo" in route)
    random = np.random.default_rng(0)
    centre = random.normal(size=(3, 4))
    points, name = samples(random, centre, 0.01), graph.output_names[0]
    expected = module.double()(torch.tensor(points)).detach().numpy()
    np.testing.assert_allclose(graph.run(points)[name], expected, atol=1e-5)
    found = nd.propagate_bounds(graph, (centre - 0.01, centre + 0.01), method="crown")[name]
    assert (found.lower <= expected).all() and (expected <= found.upper).all()
    assert (found.upper - found.lower).max() < 3 * np.ptp(expected, axis=0).max()


@pytest.mark.parametrize("function", [nd.log, nd.sqrt, nd.reciprocal, lambda x: x / x[0]])
@pytest.mark.parametrize("method", METHODS)
def test_leaving_a_domain_names_the_node_and_the_interval(function, method):
    graph = graph_of(lambda x: function(x).named("risky"))
    with pytest.raises(nd.InvalidBoundsError, match=r"(?s)'risky'.*\[-1, 2\]"):
        nd.propagate_bounds(graph, (-1, 2), method=method)
