"""The layers and the methods of `Ref` have static rules, which agree with the builder."""

import numpy as np
import pytest
from torch.utils._pytree import tree_leaves

import ncet_dsl as nd
from ncet_dsl.mypy_plugin.symbolic.patterns import Bindings
from tests.support.static_checking import findings, mistakes, module

SIZES = {"c": 4, "h": 12, "w": 6, "o": 8, "n": 3}
INPUTS = {"x": "c h w", "s": "h w", "v": "w"}
EXPRESSIONS = [
    "nn.Conv1d(h, o, 3, padding=1, padding_mode='reflect')(s)",
    "nn.Conv2d(c, o, 3, stride=2, padding=1, groups=2)(x)",
    "nn.ConvTranspose2d(c, o, 4, 2, 1)(x)",
    "nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(3, 1, 1), nn.Flatten(1), nn.GELU())(x)",
    "nn.AdaptiveAvgPool2d((n, None))(nn.Upsample(scale_factor=2)(x))",
    "nn.Sequential(nn.BatchNorm2d(c), nn.GroupNorm(2, c), nn.InstanceNorm2d(c), nn.PReLU(c))(x)",
    "nn.Sequential(nn.LayerNorm([h, w]), nn.RMSNorm(w), nn.Unflatten(1, (2, -1)), nn.GLU())(x)",
    "nn.MultiheadAttention(w, 2)(s, s, s)",
    "nn.MultiheadAttention(w, n, head_dim=o)(x[:, 0], s, s)",
    "nn.TransformerEncoder(nn.TransformerEncoderLayer(w, 2, o), n)(s)",
    "nn.RNN(w, o, n, bidirectional=True)(s)",
    "nn.GRU(w, o, batch_first=True)(x)",
    "nn.LSTM(w, o, 2)(s)",
    "nn.LSTMCell(w, o)(v)",
    "nn.GRUCell(w, h)(v, s[:, 0])",
    "x.view(x.size(0), -1).t().unsqueeze(0).expand(n, -1, -1).permute(2, 0, 1).mT",
    "x.flatten(1).mean(-1, keepdim=True).repeat(1, n).softmax(0)",
    "x.max(1).values + x.min(dim=1)[0]",
    "(s @ s.mT).masked_fill(np.tri(h) == 0, float('-inf')).softmax(-1) @ s",
]


def program(expression, results=1):
    sizes = ", ".join(f"{name}: int" for name in SIZES)
    refs = ", ".join(f'{name}: Float[Ref, "{shape}"]' for name, shape in INPUTS.items())
    return module(f"""
from ncet_dsl import layers as nn

def f({sizes}, {refs}) -> None:
    first = last = {expression}
    {"first, last = first" if results > 1 else ""}
    {"_, last = last" if results > 2 else ""}
    reveal_type(first)
    reveal_type(last)
""")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_static_shape_is_the_builders(expression):
    b, sizes = nd.Builder(), Bindings(SIZES)
    names = {name: b.input(name, sizes.shape(shape)) for name, shape in INPUTS.items()}
    results = tree_leaves(eval(expression, {"nn": nd.layers, "np": np, **SIZES, **names}))
    found = findings(program(expression, len(results)))
    assert not found.mistakes
    revealed = [sizes.shape(text.replace("'", "")) for text in found.revealed.values()]
    assert revealed == [results[0].shape, results[-1].shape]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("nn.BatchNorm2d(5)(nn.Conv2d(c, 4, 1)(x))", "it takes 5 channels, but got 4"),
        ("nn.Linear(8, 2)(nn.GRU(w, 8, bidirectional=True)(s)[0])", "8 features, but got 16"),
        ("nn.LSTM(w, 4)(v)", "a sequence has the axes"),
        ("nn.MultiheadAttention(6, 4)", "do not split into 4 heads"),
        ("x.permute(1, 0)", "permute"),
        ("nd.einsum('ab,b->a', x, v)", "does not fit 3 axes"),
    ],
)
def test_a_mistake_is_found(expression, words):
    [(_, message)] = mistakes(program(expression))
    assert words in message
