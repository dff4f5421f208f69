"""Constant infinities that hide elements, or that stand for a limit that is absent.

No graph holds an infinity. Arithmetic passes them on as plain numbers, until a softmax, a maximum
or a clamp uses them up.
"""

from math import inf
from typing import Any

import torch
from torch import Tensor

from ncet_import.pytorch.conversion.registry import Rewriter, rewrites


@rewrites("add sub mul div")
def arithmetic(op: Rewriter, x: Tensor, y: Any, *rest: Any, **options: Any) -> Any:
    if not op.may_hold_infinities(x, y):
        return NotImplemented
    left, right = (op.infinities(v) if isinstance(v, Tensor) else None for v in (x, y))
    if not any(found is not None and found.any() for found in (left, right)):
        return NotImplemented
    operator = getattr(torch.ops.aten, op.name)
    if op.name in ("mul", "div"):
        if left is None or isinstance(y, Tensor) or not 0 < abs(y) < inf:
            return NotImplemented
        limits = operator(left, y)
    else:
        limits = operator(*(0.0 if n is None else n for n in (left, right)), *rest, **options)
    finite = [v if n is None else v.masked_fill(n != 0, 0.0) for v, n in ((x, left), (y, right))]
    return torch.where(limits != 0, limits, operator(*finite, *rest, **options))


@rewrites("clamp")
def clamp(op: Rewriter, x: Tensor, low: Any, high: Any) -> Any:
    if not any(isinstance(n, Tensor) and op.infinities(n).any() for n in (low, high)):
        return NotImplemented
    x = x if low is None else torch.maximum(x, low)
    return x if high is None else torch.minimum(x, high)


@rewrites("clamp_min clamp_max maximum minimum")
def extreme(op: Rewriter, x: Tensor, y: Any) -> Any:
    if not isinstance(y, Tensor) or not op.depends_on_input(x, y):
        return NotImplemented
    is_maximum = op.name in ("clamp_min", "maximum")
    left, right = (op.infinities(v) == (-inf if is_maximum else inf) for v in (x, y))
    if not (left.any() or right.any()) or (left & right).any():
        return NotImplemented
    operator = torch.maximum if is_maximum else torch.minimum
    both = operator(x.masked_fill(left, 0.0), y.masked_fill(right, 0.0))
    return torch.where(left, y, torch.where(right, x, both))


@rewrites("amax amin max min")
def extreme_along(op: Rewriter, x: Tensor, dim: Any = None, *rest: Any) -> Any:
    """A hidden element is replaced by a visible one of its group."""
    if dim is None or isinstance(dim, Tensor) or not op.depends_on_input(x):
        return NotImplemented
    hidden = op.infinities(x) == (-inf if op.name.endswith("max") else inf)
    if not hidden.any() or hidden.all(dim).any():
        return NotImplemented
    positions = torch.arange(x.numel(), device=x.device).view(x.shape)
    visible = positions.masked_fill(hidden, -1).amax(dim, keepdim=True)
    filled = x.take(torch.where(hidden, visible, positions))
    return getattr(torch.ops.aten, op.name)(filled, dim, *rest)


@rewrites("max_pool1d max_pool2d max_pool3d")
def padded_max_pool(op: Rewriter, x: Tensor, *window: Any) -> Any:
    kernel, stride, padding, dilation, ceil_mode = window
    if ceil_mode or not op.depends_on_input(x) or not op.infinities(x).any():
        return NotImplemented
    rank = int(op.name[-2])
    kernel, stride, padding, dilation = (
        sizes * (rank // len(sizes)) for sizes in (kernel, stride or kernel, padding, dilation)
    )
    x = torch.nn.functional.pad(x, [n for n in reversed(padding) for _ in range(2)], value=-inf)
    for taps, step, gap in zip(kernel, stride, dilation, strict=True):
        x = x.unfold(-rank, (taps - 1) * gap + 1, step)[..., ::gap]
    return x.amax(tuple(range(-rank, 0)))
