"""Writes at constant indices that combine with what is there."""

from typing import Any

import torch
from torch import Tensor

from ncet_dsl.dsl.functions.scattering import scatter_table
from ncet_import.pytorch.conversion.registry import Rewriter, rewrites


def _positions(x: Tensor) -> Tensor:
    return torch.arange(x.numel(), device=x.device).view(x.shape)


def _combined(x: Tensor, targets: Tensor, updates: Tensor, how: str, with_own: bool = True) -> Any:
    """`x`, with each update combined into the element at its flat target."""
    if how not in ("sum", "mean", "amax", "amin"):
        return NotImplemented
    size, flat = x.numel(), targets.cpu().numpy().ravel()
    table = torch.from_numpy(scatter_table(size, flat)).to(x.device)
    if not with_own:
        table[table[:, 1] >= 0, 0] = -1
    count = (table >= 0).sum(1).view(x.shape)
    filler = size + flat.size if how in ("sum", "mean") else table.amax(1, keepdim=True)
    pool = torch.cat([x.flatten(), updates.expand(targets.shape).flatten(), x.new_zeros(1)])
    rows = pool[torch.where(table < 0, filler, table).view(*x.shape, -1)]
    if how in ("amax", "amin"):
        return getattr(rows, how)(-1)
    return rows.sum(-1) / count if how == "mean" else rows.sum(-1)


@rewrites("scatter scatter_add scatter_reduce")
def scatter(
    op: Rewriter, x: Tensor, dim: int, index: Tensor, source: Any, *how: str, **options: Any
) -> Any:
    adds = op.name == "scatter_add" or options.get("reduce") == "add"
    if not (adds or how) or op.depends_on_input(index):
        return NotImplemented
    is_tensor = isinstance(source, Tensor)
    updates = source[tuple(map(slice, index.shape))] if is_tensor else x.new_full((), source)
    targets = _positions(x).gather(dim, op.constant(index))
    return _combined(x, targets, updates, "sum" if adds else how[0], options.get("include_self", 1))


@rewrites("index_add index_reduce")
def index_add(
    op: Rewriter,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    how: str = "sum",
    alpha: float = 1,
    include_self: bool = True,
) -> Any:
    if op.depends_on_input(index):
        return NotImplemented
    updates = source if alpha == 1 else source * alpha
    return _combined(
        x, _positions(x).index_select(dim, op.constant(index)), updates, how, include_self
    )


@rewrites("index_put")
def index_put(
    op: Rewriter, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Any:
    if accumulate and not op.depends_on_input(indices):
        return _combined(x, torch.ops.aten.index(_positions(x), indices), values, "sum")
    mask = indices[0]
    is_mask = len(indices) == 1 and mask is not None and mask.dtype == torch.bool
    if mask is None or not is_mask or accumulate or values.numel() != 1:
        return NotImplemented
    return x.masked_fill(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), values.reshape(()))


@rewrites("col2im")
def fold(_: Rewriter, columns: Tensor, size: list[int], kernel: list[int], *window: Any) -> Any:
    image = columns.new_zeros(
        *columns.shape[:-2], columns.shape[-2] // kernel[0] // kernel[1], *size
    )
    # The padding unfolds to 0, so the positions count from 1.
    targets = torch.ops.aten.im2col((_positions(image) + 1).double(), kernel, *window).long() - 1
    return _combined(image, targets[targets >= 0], columns[targets >= 0], "sum")
