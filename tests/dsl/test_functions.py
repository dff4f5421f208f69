"""The composed functions and the methods of `Ref`, against torch."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ncet_dsl as nd

X = torch.tensor(np.random.default_rng(0).normal(size=(4, 3, 6)))
INDEX = torch.tensor(np.random.default_rng(1).integers(3, size=(3, 3, 5)))
NAMES = {"index": INDEX, "mask": X[0] > 0, "w": X[:, 0, 0], "row": X[0, 0], "inf": np.inf}

# Each is valid for torch too, where `nd` is torch or, failing that, torch.nn.functional.
EXPRESSIONS = [
    "x.view(-1, 2).reshape((2, -1)).view(72).view_as(x)",
    "x.flatten(1).unflatten(-1, (-1, 2)).contiguous().clone().flatten()",
    "x.permute(2, 0, 1).transpose(0, 1).permute([1, 0, 2]).mT[0].t()",
    "x.unsqueeze(1).expand(-1, 2, 3, 6).movedim(0, -1)[:1].squeeze()",
    "x[0].expand_as(x) * x.size(-1) + x.dim() + x.numel() + x.size()[0]",
    "x.repeat(2, 1, 2, 1).flip(0, 1)",
    "nd.tile(x, (2,)).repeat_interleave(2, 1)",
    "x.repeat_interleave(2)",
    "x.roll(2) + x.roll((1, -8), (0, 2))",
    "nd.cat([*x.split(4, -1), *x.chunk(2, 2)][::-1], 2)",
    "nd.stack(x.unbind(1))",
    "x.gather(1, index).index_select(0, index[0, 0])",
    "x.scatter_add(1, index, x * 2)",
    "x.index_add(2, index[0, 0], x[..., :5], alpha=-2)",
    "x.masked_fill(mask, 2.5)",
    "x.sign() + x.floor() + x.ceil() + x.round()",
    "x.sum(0) + x.mean((0, 1), True) + x.amax(0) + x.amin() + x.cumsum(-2)",
    "x.max() + x.min() + nd.max(x, -x) + nd.min(x, row)",
    "x.max(1).values + x.min(dim=1)[0] + [values for values, _ in [nd.max(x, -2)]][0]",
    "x.var() + x.var(0) + x.std((0, 1), False, True) + nd.var(x, -1, correction=2, keepdim=True)",
    "x.norm() + x.norm(1, 0) + x.norm(inf, (0, 1)) + nd.norm(x, 3, -1, True) + x.norm(-inf)",
    "(x * 1000).logsumexp((2, 0)) + nd.logsumexp(x, 0, True).mT",
    "x.softmax(0) + x.log_softmax(-1) + x.clamp(-1, 0.5).pow(3) + x.matmul(row)[..., None]",
    "x.abs().sqrt() + x.exp().rsqrt().log() + x.relu().square() + x.sin().cos().tanh().sigmoid()",
    "nd.einsum('abc,dbc->da', x, x)",
    "nd.einsum('...c,c,a->a...', x, row, w)",
    "nd.einsum('aab', x[:3])",
    "nd.einsum('ab,ab->b', [x[0], x[1, :1]])",
    "nd.rms_norm(x, (3, 6), x[0], 1e-3) + nd.normalize(x, dim=1) + nd.normalize(x, 1, -1)",
    "nd.hardswish(x * 3) + nd.mish(x) + nd.logsigmoid(x) + nd.softsign(x)",
    "nd.glu(nd.selu(x) + nd.celu(x, 0.5), 0)",
]


class Torch:
    def __getattr__(self, name):
        return getattr(torch, name, None) or getattr(F, name)


def run(function, sample=X):
    b = nd.Builder()
    return b.build(y=function(b.input("x", sample.shape))).run(sample)["y"]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@pytest.mark.filterwarnings("ignore::ncet_dsl.BroadcastWarning")
def test_an_expression_means_what_it_does_in_torch(expression):
    expected = eval(expression, {**NAMES, "nd": Torch(), "x": X}).numpy()
    found = run(lambda x: eval(expression, {**NAMES, "nd": nd, "x": x}))
    np.testing.assert_allclose(found, expected, atol=1e-12, strict=True)


def test_group_norm_is_torchs_for_one_sample():
    weight, bias = X[:, 0, 0], X[:, 0, 1]
    expected = F.group_norm(X[None], 2, weight, bias)[0]
    np.testing.assert_allclose(run(lambda x: nd.group_norm(x, 2, weight, bias)), expected)


RANKS = {"nearest": 2, "nearest-exact": 1, "area": 2, "linear": 1, "bilinear": 2, "bicubic": 2}


@pytest.mark.parametrize("mode", [*RANKS, "trilinear"])
def test_interpolate_is_torchs(mode):
    sample = {1: X[0], 2: X, 3: X[None]}[RANKS.get(mode, 3)]
    targets = [{"size": size} for size in (1, 2, 6, 11)] + [
        {"scale_factor": factor, "recompute_scale_factor": recompute}
        for factor, recompute in product((0.7, 1.5, 2, 2.4), (None, True))
    ]
    is_smooth = mode not in ("nearest", "nearest-exact", "area")
    corners, blurs = [False, True] if is_smooth else [None], {False, mode.startswith("bi")}
    for target, align_corners, antialias in product(targets, corners, blurs):
        options = {"mode": mode, "align_corners": align_corners, "antialias": antialias, **target}
        expected = F.interpolate(sample[None], **options)[0]
        found = nd.evaluate(nd.interpolate, sample.numpy(), **options)
        np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=str(options))


def test_a_maximum_along_an_axis_is_an_operand_too():
    np.testing.assert_array_equal(run(lambda x: nd.max(x, 0) + 1), X.amax(0) + 1)
    np.testing.assert_array_equal(run(lambda x: x.min(1)), X.amin(1))


def test_safe_log_has_a_smooth_form():
    found = run(lambda x: nd.safe_log(x * 20, 1e-3, mode="softplus"))
    np.testing.assert_allclose(found, (torch.logaddexp(X * 20, 0 * X) + 1e-3).log())


def test_heads_may_be_of_any_size():
    rng = np.random.default_rng(0)
    packed, out = (torch.tensor(rng.normal(size=shape)) for shape in [(3 * 4 * 5, 6), (6, 20)])
    q, k, v = (X[0] @ packed.T).view(3, 3, 4, 5).permute(1, 2, 0, 3)
    expected = F.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1) @ out.T
    found = run(lambda x: nd.multi_head_attention(x, x, x, 4, packed, None, out), X[0])
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("nd.einsum('abc,ac->b', x, x[0])", "'a' is both 4 and 3"),
        ("nd.einsum('nabc->n', x)", "does not fit 3 axes"),
        ("nd.einsum('abc->d', x)", "unknown or repeated letter"),
        ("nd.einsum('a-b', x)", "an equation such as"),
        ("nd.einsum('aab', x)", "the diagonal 'a' has the sizes 4 and 3"),
        ("x.max(0).indices + 1", "index of an extreme jumps"),
        ("x[x.max(0)[1]]", "index of an extreme jumps"),
        ("x.max(0)[1:]", "Index their .values"),
        ("x.gather(1, index + 1)", "the index 3 is outside axis 1"),
        ("x.scatter_add(1, index, x[:2])", "src needs an element for each index"),
        ("x.index_add(0, [0, 1], x)", "one slice of the source for each"),
        ("x[:1].var(0)", "1 elements are too few"),
        ("x.masked_fill(mask, -inf) / 2", "straight into softmax"),
        ("x[0, 0].masked_fill(mask, 0)", "the mask is larger"),
        ("x.sum(axis=1)", "sum has no option 'axis'. It takes dim, keepdim"),
        ("x.size(3)", "there is no axis 3"),
        ("x.t()", "at most two axes"),
        ("x.norm(0)", "jumps"),
        ("x.roll((1, 2), 0)", "2 shifts for 1 axes"),
        ("nd.group_norm(x, 3)", "4 channels do not form 3 groups"),
        ("nd.interpolate(x, 2, 2.0)", "either size or scale_factor"),
        ("nd.interpolate(x, 2, mode='trilinear')", "3 spatial axes"),
        ("nd.glu(x, 1)", "3 elements have no halves"),
        ("nd.safe_log(x, mode='smooth')", "clamp"),
    ],
)
def test_a_mistake_is_explained_with_its_line(expression, words):
    with pytest.raises(nd.NCETError, match=f"(?s){words}.*\n  at "):
        run(lambda x: eval(expression, {**NAMES, "nd": nd, "x": x}))


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("nd.sofmax", "Did you mean 'softmax'"),
        ("nd.Linear", "Did you mean 'layers.Linear'"),
        ("nd.from_torch", "in ncet_import"),
        ("nd.layers.Conv2D", "Did you mean 'Conv2d'"),
        ("nd.layers.ModuleList", "Did you mean 'nd.ModuleList'"),
        ("x.reshpae", "Did you mean 'reshape'"),
        ("x.to", "leave the call out"),
        ("x.gelu", r"write nd.gelu\(x\)"),
    ],
)
def test_a_missing_name_suggests_the_nearest(expression, words):
    with pytest.raises(AttributeError, match=words):
        run(lambda x: eval(expression, {"nd": nd, "x": x}))


def test_a_builder_prints_what_it_holds():
    b = nd.Builder()
    nd.layers.Linear(3, 2)(b.input("x", (3,)))
    assert repr(b) == "<Builder (x: (3,)), 4 nodes, 2 parameters of 8 weights>"
