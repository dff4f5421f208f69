"""Every function without an exact MILP, written in the DSL and in torch, for one sample."""

import numpy as np
import torch
from torch.nn import functional as F

import ncet_dsl as nd

SHAPE = (2, 3, 4)
_rng = np.random.default_rng(1)
_SCALE, _SHIFT, _IN, _IN_BIAS, _OUT = (
    torch.tensor(_rng.normal(size=shape) / 2) for shape in [(3, 4), (3, 4), (12, 4), 12, (4, 4)]
)
_KEPT = torch.tensor([[1, 0, 1], [0, 1, 0], [1, 1, 1]]).bool()
_ADDED = _SCALE[:, :3].masked_fill(~_KEPT, -torch.inf)


def graph_of(function):
    builder = nd.Builder()
    return builder.build(y=function(builder.input("x", SHAPE)))


def _same(name, *args, before=lambda x: x, **options):
    reference = getattr(F, name, None) or getattr(torch, name)
    return tuple(
        lambda x, function=function: function(before(x), *args, **options)
        for function in (getattr(nd, name), reference)
    )


def _positive(x):
    return abs(x) + 0.5


def _attention(**options):
    return tuple(
        lambda x, home=home: home.scaled_dot_product_attention(x, x * 2, x[..., :2], **options)
        for home in (nd, F)
    )


def _torch_heads(x):
    module = torch.nn.MultiheadAttention(4, 2, batch_first=True, dtype=torch.float64)
    names = "in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"
    module.load_state_dict(dict(zip(names, (_IN, _IN_BIAS, _OUT, _SHIFT[0]), strict=True)))
    return module(x, x, x, attn_mask=~_KEPT)[0]


CASES = {
    **{name: _same(name) for name in ("sigmoid", "tanh", "erf", "exp", "softplus", "square")},
    **{name: _same(name) for name in ("gelu", "silu", "elu", "sin", "cos")},
    **{name: _same(name, before=_positive) for name in ("log", "sqrt", "reciprocal")},
    **{f"pow {p}": _same("pow", p, before=_positive) for p in (-0.5, -2, 1.3)},
    "cube": _same("pow", 3),
    "tanh_gelu": _same("gelu", approximate="tanh"),
    "scaled elu": _same("elu", 1.7),
    "scaled softplus": _same("softplus", -2.0),
    "safe_log": (lambda x: nd.safe_log(x, 0.1), lambda x: x.clamp(min=0.1).log()),
    "softmax": _same("softmax", -1),
    "softmax across": _same("softmax", 1),
    "log_softmax": _same("log_softmax", 0),
    "masked softmax": (
        lambda x: nd.softmax(x, 1, mask=_SCALE > -0.1),
        lambda x: x.masked_fill(_SCALE <= -0.1, -torch.inf).softmax(1),
    ),
    "layer_norm": _same("layer_norm", (4,)),
    "affine layer_norm": _same("layer_norm", (3, 4), _SCALE, _SHIFT, 0.01),
    "shifted layer_norm": _same("layer_norm", (4,), None, _SHIFT[0]),
    "product": (lambda x: x[0] * x[1, 0],) * 2,
    "quotient": (lambda x: x[0] / _positive(x[1]),) * 2,
    "matmul": (lambda x: x @ x[0].T,) * 2,
    "attention": _attention(scale=0.3),
    "causal attention": _attention(is_causal=True),
    "additive mask": _attention(attn_mask=_ADDED),
    "heads": (
        lambda x: nd.multi_head_attention(x, x, x, 2, _IN, _IN_BIAS, _OUT, _SHIFT[0], mask=_KEPT),
        _torch_heads,
    ),
}
