"""Small PyTorch models around a function, and their comparison with an imported graph."""

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import ncet_import as ni


class Formula(nn.Module):
    """A module whose forward is `function(self, *inputs)`, with the given layers and weights."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def weight(*shape):
    return nn.Parameter(torch.randn(shape))


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 6), *(middle or [nn.ReLU()]), nn.Linear(6, 2)).eval()


def assert_equals_torch(graph, model, *, dtype=torch.float32, batch=5, tolerance=2e-5):
    """Compare on a batch size and a distribution that the self-check does not use."""
    generator = torch.Generator().manual_seed(1)
    inputs = [
        (3 * torch.randn(batch, *shape, generator=generator)).to(dtype)
        for shape in graph.input_shapes.values()
    ]
    ours = graph.run(*inputs)
    with torch.no_grad():
        theirs = tree_leaves(model(*[x.clone() for x in inputs]))
    for actual, tensor in zip(ours.values(), theirs, strict=True):
        expected = tensor.detach().double().numpy()
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * abs(expected).max())


def imported(model, *shapes, **options):
    """The graph of `model`, after comparing the two."""
    graph = ni.from_torch(model, *shapes)
    assert_equals_torch(graph, model, **options)
    return graph
