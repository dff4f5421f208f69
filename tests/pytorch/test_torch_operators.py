"""Every spelling of every operator. Each case is the source of a function of `x`."""

# ruff: noqa: E501

from math import inf

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ncet_dsl as nd
from tests.support.torch_models import imported

generator = torch.Generator().manual_seed(0)
CONSTANTS = {
    "w": torch.randn(4, 4, generator=generator),
    "v": torch.randn(4, generator=generator),
    "k": torch.randn(2, 2, 2, 3, generator=generator),
    "index": torch.tensor([2, 0, 0, 1]),
    "mask": torch.tensor([True, False, True, False]),
    "limit": torch.tensor([0.5, inf, 1.0, inf]),
    "causal": torch.full((3, 3), -inf).triu(1),
    "grid": torch.rand(1, 3, 2, 2, generator=generator) * 2.4 - 1.2,
}
NAMES = {"torch": torch, "F": F, "nn": nn, "inf": inf, **CONSTANTS}

VECTORS = """
x.relu(), x.clone().relu_(), torch.relu_(x + 0), F.relu(x * 1, inplace=True), F.relu6(x * 3)
F.leaky_relu_(x.clone(), 0.2), F.leaky_relu(x, 2.0), F.rrelu(x), F.prelu(x, v), F.prelu(x, v[:1])
x.abs(), abs(x), x.absolute(), x.clone().abs_(), -x, +x, x.neg(), x.negative()
x.clamp(-1, 2), x.clip(max=1), x.clamp_min(1), x.clamp_max(v), x.clone().clamp_(min=0), x.clamp(2, 1)
x.clamp(x.flip(1), v), x.clamp(-limit, limit), x.clamp(max=limit), x.clamp(-inf, 1), x.minimum(limit)
F.hardtanh(x), F.hardtanh_(x.clone(), -2, 0.5), F.hardsigmoid(x), F.softshrink(x), F.softshrink(x, 0)
F.threshold(x, 0.3, 0.3), F.threshold_(x.clone(), 0, 0), F.hardshrink(x, 0.0), F.dropout(x, 0.0)
x + 1, 1 - x, x * v, x / v, x.add(v, alpha=2), x.sub(v, alpha=3), torch.rsub(x, v, alpha=2), x**1
x.true_divide(3), x.multiply(2), x.subtract(1), x.divide(v), sum([x, x.relu()]), x.deg2rad()
x.clone().add_(1).mul_(v).sub_(x).div_(2), torch.add(x, v, out=torch.empty_like(x))
x.lerp(x.relu(), 0.3), torch.lerp(v, x, v), x.addcmul(x, v, value=2), x.addcdiv(x, v)
torch.max(x, v), torch.min(x, -x), x.fmax(v), x.fmin(v), torch.max(x, torch.zeros_like(x))
torch.where(x > 0, x, 0.0), torch.where(x >= 1, 1.0, x), torch.where(x < 0, -x, x), x.where(x > v, v)
x * (x > 0), x * (x > 0).float(), x * x.sign(), x.masked_fill(x < 0, 0), x.copysign(-v.abs())
torch.where(x > x.flip(1), x, x.flip(1)), torch.where(x.abs() <= 1, x, x.sign())
torch.where((x > -1) & (x < 1), x, torch.where(x >= 1, 1.0, -1.0)), x * torch.heaviside(x, v)
x.sign() * (x.abs() - 0.5).relu(), torch.where(~(x > 0), 0.1 * x, x), x.copysign(x)
(x > 0).float() * x + (x <= 0).float() * 0.1 * x, (x > 0).long() * x, torch.where(x == 0, 0.0, x)
torch.where(mask, x, x.flip(1) * 2), torch.where(mask.roll(1), x, limit), torch.where(mask, x[:, :1], x)
torch.where(mask, x, x.relu()), x.masked_fill(mask, 2.0), x * mask, x[:, mask], x.nan_to_num()
x.sum(1), x.mean(-1, keepdim=True), x.amax(1), x.amin(-1), x.max(1)[0], x.min(1, True).values
*x.aminmax(dim=1), x.cumsum(1), x.cummax(1).values, x.cummin(1)[0], x.diff(), x.nansum(1)
x.sort()[0], x.sort(dim=1, descending=True, stable=True)[0], x.topk(2)[0], x.topk(1, largest=False)[0]
x.median(1).values, x.kthvalue(3, 1, True).values, x.quantile(0.3, 1), x.T.msort().T
x.norm(1, 1), x.norm(inf, dim=1), torch.linalg.norm(x, -inf, 1), F.pairwise_distance(x, v, p=1)
torch.cdist(x, w, p=1), F.l1_loss(x, x.relu(), reduction="none"), torch.trapezoid(x), x.nanmean(1)
x.masked_fill(mask, -inf).amax(1), (x + limit).min(1).values, F.pad(x, (1, 0), value=-inf).amax(1)
x @ w, x @ v, (w @ x.T).T, v @ x.T, x.mm(w), x.mv(v), F.linear(x, v), F.linear(x, w, v[:1])
torch.addmm(v, x, w), torch.addmm(x, x, w, beta=2, alpha=3), torch.addmv(v[:1], x, v), x.inner(w)
torch.bmm(x[:, None], w.expand(len(x), 4, 4)), (w @ x[..., None]), torch.tensordot(x, w, 1)
torch.sparse.mm(w.to_sparse(), x.T).T, (w.to_sparse() @ x.T).T, torch.linalg.solve(w, x.T).T
torch.einsum("bi,ji->bj", x, w), torch.einsum("...i,i", x, v), torch.einsum("bi,j->bij", x, v)
torch.linalg.cross(x[:, :3], v[None, :3]), torch.linalg.multi_dot([x, w, w]), torch.kron(x, w[:1])
torch.outer(x[:, 0], v), torch.linalg.vecdot(x, v), F.bilinear(x, x.new_ones(len(x), 1), w[..., None])
x[:, index], x[..., [3, 1]], x.index_select(1, index), x.gather(1, index.expand(len(x), 4))
x[torch.arange(len(x)), 2], x.take_along_dim(index[None], 1), x.flip(1), x.roll(1, 1), x.fliplr()
x.repeat(1, 2), x.tile(2), x.repeat_interleave(2, 1), x.repeat_interleave(index, 1), x.diag_embed()
torch.hstack([x, x]), torch.column_stack(x.unbind(1)), torch.stack([x, -x]).sum(0), x.unfold(1, 2, 1)
*x.tensor_split(3, 1), x.narrow(1, 1, 2), x.select(1, 3), torch.cat([x.new_empty(len(x), 0), x], 1)
torch.cat([torch.tensor([]), x]), torch.cat([x, x.relu()]).mul(2).chunk(2)[1], x.flip(0).flip(0)
torch.stack([row.relu() @ w for row in x]), torch.cat([part.relu() for part in x.split(1)])
x.index_add(1, index, x.relu(), alpha=2), x.scatter_add(1, index.expand(len(x), 4), x.abs())
x.scatter(1, index[:2].expand(len(x), 2), -x), x.index_fill(1, index, 1), x.index_copy(1, index[:2], x[:, 2:])
x.scatter_reduce(1, index.expand(len(x), 4), -x, "amax"), x.index_reduce(1, index, -x, "amin")
torch.zeros_like(x).scatter_reduce(1, index.expand(len(x), 4), x, "mean", include_self=False)
x.T.index_put((index,), x.T.relu(), accumulate=True).T, x.masked_scatter(mask, x[:, 2:])
torch.linalg.solve(w.expand(len(x), 4, 4), x), torch.cholesky_solve(x.T, w.tril() + 5 * torch.eye(4)).T
torch.linalg.solve_triangular(w, x, upper=True, left=False, unitriangular=True)
torch.stack([F.pad(row, (1, 1), value=2.0).relu() + row.dist(v, 1) for row in x])
x.double().float(), x.type_as(v), x.to("cpu", copy=True), x.contiguous().detach(), x.data, x.real
x + torch.ones(len(x), 4), x + x.new_zeros(x.shape), x * torch.full((x.size(0), 1), 2.0), x / x.size(1)
x + F.one_hot(index, 4).sum(0), x + F.embedding(index, w)[0], x * v.sign().round(), x @ w.inverse()
"""
SEQUENCES = """
x.transpose(0, 1).relu().transpose(0, 1), x.permute(2, 0, 1).cumsum(0).movedim(1, 0), x.mT, x.tril()
x.flatten(0, 1).relu().unflatten(0, (-1, 3)), x.transpose(0, 1).reshape(-1, 4).abs().view(3, -1, 4)[0]
x.sum((1, 2)), x.transpose(0, 1).amax(0), x.diagonal(0, 1, 2), x.rot90(1, (1, 2)), x.swapaxes(1, 2)
x[:, [0, 2], [1, 3]], x[:, index[:, None], index], x[:, None, ::2, -1], x.view(x.size(0), -1)
torch.bmm(x.transpose(0, 1), w.expand(3, 4, 4)).transpose(0, 1), torch.einsum("bii->b", x[..., :3])
w[:3, :3] @ x, torch.baddbmm(x, x, w.expand(len(x), 4, 4), beta=0.5), x @ v, v[:3] @ x
F.conv1d(x, k[0].mT, padding="same"), F.conv_transpose1d(x[:, :2], k[0], stride=2)
F.max_pool1d(x, 2, 1, 1), F.avg_pool1d(x, 3, 2, 1, True, False), F.adaptive_avg_pool1d(x, 3)
F.adaptive_max_pool1d(x, 3), F.max_pool1d(x, 2, return_indices=True)[0], F.lp_pool1d(x.abs(), 1, 2)
F.interpolate(x, 7, mode="linear"), F.interpolate(x, scale_factor=1.5), F.pad(x, (1, 2), "circular")
F.avg_pool1d(x[:, 0], 2), F.max_pool2d(x, 2), torch.linalg.matrix_norm(x, 1), F.prelu(x, v[:3])
F.batch_norm(x.reshape(-1, 4), v, v.abs()).view_as(x), F.prelu(x.reshape(-1, 4), v).view_as(x)
F.instance_norm(x, v[:3], v[:3].abs(), use_input_stats=False), (x + w[None, :3]).squeeze()
torch.stack([sample.median() + sample.trace() + sample.max() for sample in x])
"""
IMAGES = """
F.conv2d(x, k, v[:2], (1, 2), (2, 1), 2), F.conv2d(x, k, padding="same"), F.conv2d(x, k[:, :1], groups=2)
F.conv_transpose2d(x, k, None, 2, 1, 1, 2, 2), F.conv3d(x[:, None], k[None, :1], padding=1)
F.max_pool2d(-x.abs() - 1, 3, 2, 1, ceil_mode=True), F.max_pool2d(x, 2, dilation=2), F.max_pool3d(x, 2)
F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, True, False), F.avg_pool2d(x, 2, divisor_override=3)
F.adaptive_avg_pool2d(x, (None, 3)), F.adaptive_max_pool2d(x, 3), F.adaptive_avg_pool3d(x[:, None], 2)
F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-inf), 3, 2), F.avg_pool3d(x[:, None], 2, 1, 1)
F.pad(x, (1, 2, 2, 0), "reflect"), F.pad(x, (2, 1, 0, 1), "replicate"), F.pad(x, (-1, 2), value=3.0)
F.interpolate(x, (7, 3)), F.interpolate(x, scale_factor=1.7, mode="nearest-exact"), F.interpolate(x, 3, mode="area")
F.interpolate(x, scale_factor=1.7, mode="bilinear"), F.interpolate(x, (3, 9), mode="bilinear", align_corners=True)
F.interpolate(x, 7, mode="bicubic"), F.interpolate(x, 2, mode="bilinear", antialias=True)
F.interpolate(x[:, None], scale_factor=2, mode="trilinear"), F.channel_shuffle(x.repeat(1, 2, 1, 1), 2)
F.pixel_shuffle(x.repeat(1, 2, 1, 1), 2), F.pixel_unshuffle(x[..., :4], 2), F.unfold(x, 2, padding=1)
F.fold(F.unfold(x, 3, padding=1).relu(), (4, 5), 3, padding=1), x.contiguous(memory_format=torch.channels_last).relu()
F.grid_sample(x, grid.expand(len(x), -1, -1, -1), align_corners=False), F.dropout2d(x, training=False)
torch.stack([F.conv2d(image, k) for image in x]), F.conv2d(x.flatten(0, 1)[:, None], k[:, :1]).view(len(x), -1)
"""
SMOOTH = """
x.sigmoid(), x.tanh(), x.erf(), x.exp(), x.sin(), x.cos(), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh")
F.elu(x, 0.5), F.selu(x), F.celu(x, 2.0), F.softplus(x, 2), F.mish(x), F.hardswish(x), F.logsigmoid(x)
F.softsign(x), F.tanhshrink(x), F.glu(x), x.sinh(), x.cosh(), x.expm1(), x.exp2(), 3**x, x.erfc()
(x.abs() + 1).log(), x.abs().log1p(), x.abs().sqrt(), (x * x + 1).rsqrt(), 1 / (x**2 + 1), x**3
x ** index, x.sigmoid().logit(0.1), x.hypot(v), F.mse_loss(x, x.relu(), reduction="none")
x.softmax(1), x.log_softmax(-1), F.softmin(x, 2), x.logsumexp((1, 2)), x.logaddexp(v), x.prod(1)
x.var(1), x.std(2, unbiased=False, keepdim=True), *torch.var_mean(x, (1, 2), correction=0), x.norm(dim=2)
F.layer_norm(x, (4,), v, v), F.layer_norm(x, (3, 4)), F.group_norm(x.mT, 2, v, v), F.instance_norm(x)
*torch.native_group_norm(x, None, None, len(x), 3, 4, 3, 1e-5)
F.rms_norm(x, (4,), v), F.normalize(x, dim=2), F.cosine_similarity(x, x.relu() + 1, 2), x @ x.mT
F.scaled_dot_product_attention(x, x, x, is_causal=True), F.scaled_dot_product_attention(x, x, x, causal)
((x @ x.mT).masked_fill(causal < 0, -inf) / 2).softmax(-1), F.local_response_norm(x, 2)
"""


def cases(text, shape):
    return [pytest.param(line, shape, id=line[:40]) for line in text.strip().splitlines()]


def function_of(source):
    return eval(f"lambda x: ({source},)", NAMES)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("source", "shape"), cases(VECTORS, (4,)) + cases(SEQUENCES, (3, 4)) + cases(IMAGES, (2, 4, 5))
)
def test_piecewise_linear_operators_import_with_an_exact_form(source, shape):
    assert not nd.check_support(imported(function_of(source), shape), "milp")


@pytest.mark.parametrize(("source", "shape"), cases(SMOOTH, (3, 4)))
def test_smooth_operators_import_and_have_no_milp(source, shape):
    graph = imported(function_of(source), shape)
    with pytest.raises(nd.ExactnessContractError, match="not piecewise linear"):
        nd.form_milp(graph, (-1, 1))
