"""Each layer against torch's, made by the same call and given its state_dict unrenamed."""

import inspect

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import ncet_dsl as nd
import ncet_import as ni

VECTOR, SEQUENCE, IMAGE, VOLUME = (6,), (4, 6), (4, 7, 6), (4, 3, 4, 5)
BY_RANK = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}
PLAIN = "ReLU ReLU6 Hardsigmoid Hardswish Sigmoid Tanh SELU SiLU Mish Softsign LogSigmoid GLU"
SPATIAL = [
    "Conv{}d(4, 6, 3, 2, 1, groups=2)",
    "Conv{}d(4, 2, 2, padding='same', bias=False, padding_mode='circular')",
    "Conv{}d(4, 2, 3, padding=2, dilation=2, padding_mode='reflect')",
    "ConvTranspose{}d(4, 6, 3, 2, 1, 1, 2, True, 2)",
    "MaxPool{}d(3, 2, 1, 1, False, True)",
    "AvgPool{}d(3, 2, 1, True, False)",
    "Dropout{}d()",
    "AdaptiveMaxPool{}d(2)",
    "AdaptiveAvgPool{}d(3)",
    "BatchNorm{}d(4, 1e-3)",
    "InstanceNorm{}d(4, affine=True)",
]
# Torch gets a batch of these, and we get one sample.
BATCHED = {
    **{f"{name}()": IMAGE for name in f"{PLAIN} Identity Dropout Flatten PReLU".split()},
    **{call.format(rank): shape for call in SPATIAL for rank, shape in BY_RANK.items()},
    "LeakyReLU(0.2, inplace=True)": VECTOR,
    "PReLU(4, 0.1)": IMAGE,
    "Hardtanh(-0.5, 2)": VECTOR,
    "ELU(0.5)": VECTOR,
    "CELU(0.5)": VECTOR,
    "GELU('tanh')": VECTOR,
    "Softplus(2)": VECTOR,
    "Softmax(-2)": IMAGE,
    "LogSoftmax(dim=-1)": IMAGE,
    "Unflatten(-1, [2, 3])": IMAGE,
    "Upsample(scale_factor=2)": IMAGE,
    "Upsample((5, 9), mode='bilinear', align_corners=True)": IMAGE,
    "Linear(6, 40)": SEQUENCE,
    "BatchNorm1d(6, affine=False)": VECTOR,
    "GroupNorm(2, 4)": IMAGE,
    "LayerNorm([7, 6])": IMAGE,
    "LayerNorm(6, bias=False)": IMAGE,
    "RMSNorm(6, 1e-4)": IMAGE,
    "Sequential(nn.Linear(6, 3), nn.ReLU())": VECTOR,
}
# Both get the same tensors, which torch takes as one sequence, or as several along a third axis.
STATE = "x[:2, :3]"
UNBATCHED = [
    ("RNNCell(6, 3, False, 'relu')", VECTOR, "x, x[:3]"),
    ("GRUCell(6, 3)", SEQUENCE, "x"),
    ("LSTMCell(6, 3)", VECTOR, "x, (x[:3], x[3:])"),
    ("RNN(6, 3, 2, 'relu')", SEQUENCE, f"x, {STATE}"),
    ("RNN(6, 3, batch_first=True)", IMAGE, "x"),
    ("GRU(6, 3, 2, bidirectional=True)", SEQUENCE, "x"),
    ("GRU(6, 3, bias=False)", IMAGE, "x"),
    ("LSTM(6, 3, bidirectional=True)", SEQUENCE, f"x, ({STATE}, -{STATE})"),
    ("LSTM(6, 5, 2, batch_first=True)", IMAGE, "x"),
    ("MultiheadAttention(6, 2)", SEQUENCE, "x, x, x, attn_mask=later, is_causal=True"),
    ("MultiheadAttention(6, 3, bias=False)", IMAGE, "x, x, x, attn_mask=heads"),
    ("MultiheadAttention(6, 2, kdim=4, vdim=2)", SEQUENCE, "x, x[:, :4], x[:, 4:], later[2]"),
    ("MultiheadAttention(6, 2, batch_first=True)", IMAGE, "x, x, x, average_attn_weights=False"),
    ("TransformerEncoderLayer(6, 2, 8)", SEQUENCE, "x, later, later[2]"),
    (
        "TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, 0.1, 'gelu', norm_first=True), 2, "
        "nn.LayerNorm(6), enable_nested_tensor=False)",
        SEQUENCE,
        "x",
    ),
]
MASKS = {
    "later": torch.ones(4, 4).triu(1).bool(),
    "heads": torch.arange(21 * 16.0).sin().view(21, 4, 4).double(),
}


def made(call):
    torch.manual_seed(0)
    return [eval(f"nn.{call}", {"nn": library}) for library in (nd.layers, nn)]


def built(layer, shape, arguments="x"):
    b = nd.Builder()
    results = eval(f"layer({arguments})", {"layer": layer, "x": b.input("x", shape), **MASKS})
    return b.build({f"y{number}": y for number, y in enumerate(tree_leaves(results))})


def scrambled(module):
    for value in module.double().eval().state_dict().values():
        if value.is_floating_point():
            value.add_(torch.rand_like(value) / 2)
    return module


def check(graph, x, expected):
    for found, wanted in zip(graph.run(x).values(), tree_leaves(expected), strict=True):
        np.testing.assert_allclose(found, wanted.detach().numpy(), atol=1e-7, strict=True)


@pytest.mark.parametrize("call", BATCHED)
def test_a_layer_is_torchs_on_each_sample(call):
    ours, theirs = made(call)
    graph = ni.load_weights(built(ours, BATCHED[call]), scrambled(theirs).state_dict())
    x = 3 * torch.randn(2, *BATCHED[call]).double()
    check(graph, x, theirs(x.clone()))
    assert graph.parameters.buffers <= dict(theirs.named_buffers()).keys()


@pytest.mark.parametrize(("call", "shape", "arguments"), UNBATCHED)
def test_a_sequence_layer_is_torchs(call, shape, arguments):
    ours, theirs = made(call)
    graph = ni.load_weights(built(ours, shape, arguments), scrambled(theirs).state_dict())
    x = torch.randn(shape).double()
    check(graph, x, eval(f"layer({arguments})", {"layer": theirs, "x": x, **MASKS}))


def test_every_layer_of_torchs_name_is_compared():
    compared = {call.partition("(")[0] for call in [*BATCHED, *(row[0] for row in UNBATCHED)]}
    assert {name for name in nd.layers.__all__ if hasattr(nn, name)} - compared == {"Embedding"}


@pytest.mark.parametrize("name", [name for name in nd.layers.__all__ if hasattr(nn, name)])
def test_positional_arguments_have_torchs_names_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(library, name)) for library in (nd.layers, nn))
    if any(formal.kind is formal.VAR_POSITIONAL for formal in theirs.parameters.values()):
        return
    positional = [p for p in ours.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    positional = positional[: len(theirs.parameters)]  # AvgPool1d has the option of AvgPool2d
    assert [p.name for p in positional] == list(theirs.parameters)[: len(positional)]
    differing = {p.name for p in positional if p.default != theirs.parameters[p.name].default}
    assert differing <= {"dim", "start_dim", "activation"}  # axes are per sample


@pytest.mark.parametrize(
    "call",
    [
        "Linear(50, 400)",
        "Conv2d(8, 400, 3, groups=2)",
        "ConvTranspose1d(6, 400, 3, groups=2)",
        "Embedding(40, 30)",
        "PReLU(3)",
        "BatchNorm2d(3)",
        "GroupNorm(1, 3)",
        "GRU(4, 130)",
        "LSTMCell(4, 100)",
        "MultiheadAttention(40, 2)",
        "MultiheadAttention(40, 2, kdim=90)",
    ],
)
def test_initial_values_are_drawn_as_in_torch(call):
    ours, theirs = made(call)
    b = nd.Builder()
    ours.declare(b)
    for name, value in b.build(y=b.input("x", ())).parameters.items():
        expected = theirs.state_dict()[name].numpy()
        assert value.std() == pytest.approx(expected.std(), rel=0.1), name
        assert abs(value).max() == pytest.approx(abs(expected).max(), rel=0.25), name


class Positions(nd.Module):
    def __init__(self):
        self.table = nd.layers.Embedding(9, 6)
        self.attention = nd.layers.MultiheadAttention(6, 4, head_dim=5)

    def forward(self, x):
        x = x + self.table(np.arange(len(x)))
        return x, self.attention(x, x, x)[0]


def test_an_embedding_of_positions_and_heads_of_another_size():
    graph, x = built(Positions(), SEQUENCE), np.random.default_rng(0).normal(size=SEQUENCE)
    table, packed, _, out, _ = graph.parameters.values()
    tokens, mixed = graph.run(x).values()
    np.testing.assert_allclose(tokens, x + table[:4])
    q, k, v = torch.tensor(tokens @ packed.T).view(4, 3, 4, 5).permute(1, 2, 0, 3)
    heads = nn.functional.scaled_dot_product_attention(q, k, v)
    np.testing.assert_allclose(mixed, heads.transpose(0, 1).flatten(1).numpy() @ out.T)


@pytest.mark.parametrize(
    ("call", "shape", "arguments", "words"),
    [
        ("BatchNorm2d(4)", SEQUENCE, "x", "it takes 3 axes"),
        ("GroupNorm(2, 6, affine=False)", IMAGE, "x", "it takes 6 channels, but got 4"),
        ("GroupNorm(3, 4)", IMAGE, "x", "4 channels do not form 3 groups"),
        ("BatchNorm1d(4, track_running_stats=False)", SEQUENCE, "x", "depend on the others"),
        ("MaxPool2d(2, return_indices=True)", IMAGE, "x", "jumps"),
        ("MultiheadAttention(6, 4)", SEQUENCE, "x, x, x", "Choose a head_dim"),
        ("GRU(6, 3)", VECTOR, "x", r"\(steps, features\)"),
        ("GRU(5, 3)", SEQUENCE, "x", "takes 5 features, but got 6"),
        ("GRU(6, 3)", SEQUENCE, "x, x[0, :3]", r"the state must have shape \(1, 3\)"),
        ("LSTM(6, 3)", SEQUENCE, "x, x[:2, :3]", r"a pair \(h, c\)"),
        ("Embedding(6, 3)", VECTOR, "x", "depends on an input"),
    ],
)
def test_a_wrong_use_is_explained(call, shape, arguments, words):
    with pytest.raises(nd.NCETError, match=words):
        built(eval(f"nd.layers.{call}"), shape, arguments)


@pytest.mark.parametrize(
    "text",
    [
        "ReLU()",
        "MaxPool2d(kernel_size=3, stride=(2, 1))",
        "Conv1d(in_channels=2, out_channels=4, kernel_size=(3,), padding='same', bias=False)",
        "LSTM(input_size=2, hidden_size=3, bidirectional=True, name='rnn')",
        "MultiheadAttention(embed_dim=6, num_heads=2, bias=False, kdim=4, vdim=6, head_dim=5)",
    ],
)
def test_a_layer_prints_as_its_call(text):
    assert repr(eval(f"nd.layers.{text}")) == text
