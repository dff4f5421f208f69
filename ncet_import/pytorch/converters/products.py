"""Matrix products and Einstein summation."""

from typing import Any

import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.dsl.functions.contraction import Labels, contract, einsum_labels
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites


@rewrites("linear")
def unusual_linear(op: Rewriter, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    is_plain = weight.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
    if is_plain and not op.depends_on_input(weight, bias):
        return NotImplemented
    return x @ weight.t() if bias is None else x @ weight.t() + bias


@converts("linear")
def linear(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Ref:
    return nd.linear(*call.trailing(x, 1, weight, bias))


@converts("matmul mm bmm mv dot vdot")
def matmul(call: Call, x: Tensor, y: Tensor) -> Ref:
    rows: Labels = ["row"] if x.ndim > 1 else []
    columns: Labels = ["column"] if y.ndim > 1 else []
    left: Labels = [*range(2 - x.ndim, 0), *rows, "inner"]
    right: Labels = [*range(2 - y.ndim, 0), "inner", *columns]
    result: Labels = [*range(2 - max(x.ndim, y.ndim), 0), *rows, *columns]
    a, b = call.bind([(x, left), (y, right)], result)
    if len(result) <= 2 or call.per_sample([*rows, *columns]) == [*rows, *columns]:
        return a @ b
    if call.per_sample(rows) != rows and y.ndim <= 2:
        return a @ b
    return contract([a, b], [call.per_sample(n) for n in (left, right)], call.per_sample(result))


@converts("einsum")
def einsum(call: Call, equation: str, tensors: list[Tensor], path: Any = None) -> Ref:
    labels, result = einsum_labels(equation, [tensor.ndim for tensor in tensors])
    refs = call.bind(list(zip(tensors, labels, strict=True)), result)
    return contract(refs, list(map(call.per_sample, labels)), call.per_sample(result))


@rewrites("addmm addmv baddbmm addbmm addr")
def add_product(
    op: Rewriter, start: Tensor, x: Tensor, y: Tensor, beta: float = 1, alpha: float = 1
) -> Tensor:
    if op.name == "addmm" and alpha == beta == 1:
        return torch.nn.functional.linear(x, y.t(), start)
    product = torch.outer(x, y) if op.name == "addr" else x @ y
    product = product.sum(0) if op.name == "addbmm" else product
    product = product if alpha == 1 else product * alpha
    return torch.add(product, start, alpha=beta) if beta else product


@rewrites("_sparse_mm")
def sparse_product(_: Rewriter, x: Tensor, y: Tensor, reduce: str = "sum") -> Any:
    return x @ y if reduce == "sum" else NotImplemented


@rewrites("bilinear")
def bilinear(_: Rewriter, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = torch.einsum("...i,oij,...j->...o", x, weight, y)
    return product if bias is None else product + bias


@rewrites("linalg_cross")
def cross(_: Rewriter, x: Tensor, y: Tensor, dim: int = -1) -> Tensor:
    return x.roll(-1, dim) * y.roll(1, dim) - x.roll(1, dim) * y.roll(-1, dim)


@rewrites("linalg_solve linalg_solve_triangular")
def solve(op: Rewriter, matrix: Tensor, x: Tensor, **options: Any) -> Any:
    """With a constant matrix, a solve is a product with the inverse."""
    if op.depends_on_input(matrix) or not op.depends_on_input(x):
        return NotImplemented
    identity = torch.eye(matrix.shape[-1], dtype=x.dtype, device=x.device).expand(matrix.shape)
    inverse = getattr(torch.ops.aten, op.name)(matrix, identity, **options)
    if not options.get("left", True):
        return x @ inverse
    is_vectors = op.name == "linalg_solve" and x.shape == matrix.shape[:-1]
    return (inverse @ x[..., None])[..., 0] if is_vectors else inverse @ x


@rewrites("cholesky_solve")
def cholesky_solve(op: Rewriter, x: Tensor, factor: Tensor, upper: bool) -> Any:
    if op.depends_on_input(factor) or not op.depends_on_input(x):
        return NotImplemented
    return torch.cholesky_inverse(factor, upper) @ x


@rewrites("trace")
def trace(_: Rewriter, x: Tensor) -> Tensor:
    return x.diagonal().sum()
