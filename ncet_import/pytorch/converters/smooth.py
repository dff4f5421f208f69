"""Smooth functions, softmax and attention. They can be bounded, but have no exact MILP."""

from collections.abc import Callable
from math import inf, log, pi
from typing import Any

import torch
from torch import Tensor

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_import.pytorch.conversion.call import Call
from ncet_import.pytorch.conversion.registry import Rewriter, converts, rewrites

_FORMULAS: dict[str, Callable[[Ref], Ref]] = {
    "rsqrt": nd.rsqrt,
    "log1p": lambda x: nd.log(x + 1),
    "log2": lambda x: nd.log(x) / log(2),
    "log10": lambda x: nd.log(x) / log(10),
    "expm1": lambda x: nd.exp(x) - 1,
    "exp2": lambda x: nd.exp(x * log(2)),
    "erfc": lambda x: 1 - nd.erf(x),
    "tan": lambda x: nd.sin(x) / nd.cos(x),
    "sinh": lambda x: (nd.exp(x) - nd.exp(-x)) / 2,
    "cosh": lambda x: (nd.exp(x) + nd.exp(-x)) / 2,
    "hardswish": nd.hardswish,
    "mish": nd.mish,
    "log_sigmoid": nd.logsigmoid,
    "deg2rad": lambda x: x * (pi / 180),
    "rad2deg": lambda x: x * (180 / pi),
}


@converts("sigmoid tanh erf exp log sqrt square reciprocal silu sin cos softplus gelu")
def namesake(call: Call, x: Tensor, *options: Any, **named: Any) -> Any:
    return getattr(nd, call.name)(*call.elementwise(x), *options, **named)


@converts(" ".join(_FORMULAS))
def formula(call: Call, x: Tensor) -> Ref:
    return _FORMULAS[call.name](*call.elementwise(x))


@converts("elu")
def elu(call: Call, x: Tensor, alpha: float, scale: float, input_scale: float) -> Ref:
    (ref,) = call.elementwise(x)
    if input_scale <= 0:
        raise UnsupportedOperatorError("only a positive alpha is.")
    if input_scale == 1:
        curve = nd.elu(ref, alpha)
    else:
        curve = nd.elu(ref * input_scale, alpha * input_scale) / input_scale
    return curve if scale == 1 else curve * scale


@converts("celu")
def celu(call: Call, x: Tensor, alpha: float) -> Ref:
    return elu(call, x, alpha, 1, 1 / alpha)


@converts("pow")
def power(call: Call, base: Tensor | float, exponent: Tensor | float) -> Ref:
    if isinstance(exponent, Tensor) and not isinstance(base, Tensor) and base > 0:
        return nd.exp(call.elementwise(exponent)[0] * log(base))
    if isinstance(exponent, Tensor):
        raise UnsupportedOperatorError("only a constant exponent is. Write exp(y * log(x)).")
    return nd.pow(call.elementwise(base)[0], float(exponent))


@rewrites("logaddexp")
def logaddexp(_: Rewriter, x: Tensor, y: Tensor) -> Tensor:
    return x + torch.nn.functional.softplus(y - x)


@rewrites("logit")
def logit(_: Rewriter, x: Tensor, eps: float | None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return x.log() - (1 - x).log()


@rewrites("hypot")
def hypot(_: Rewriter, x: Tensor, y: Tensor) -> Tensor:
    return (x.square() + y.square()).sqrt()


@rewrites("pow")
def powers(op: Rewriter, base: Tensor | float, exponents: Tensor | float) -> Any:
    """Each distinct constant exponent is applied to its own elements."""
    if not isinstance(exponents, Tensor) or not isinstance(base, Tensor):
        return NotImplemented
    if op.depends_on_input(exponents) or not op.depends_on_input(base):
        return NotImplemented
    base, exponents = torch.broadcast_tensors(base, op.constant(exponents))
    result = base.new_zeros(base.shape)
    for exponent in exponents.unique():
        result[exponents == exponent] = base[exponents == exponent] ** exponent.item()
    return result


@converts("glu")
def glu(call: Call, x: Tensor, dim: int) -> Ref:
    ref, (axis,) = call.along(x, dim)
    return nd.glu(ref, axis)


@converts("_softmax _safe_softmax")
def softmax(call: Call, x: Tensor, dim: int, *cast: Any) -> Ref:
    hidden = call.memory.infinities(x) == -inf
    if not hidden.any():
        ref, (axis,) = call.along(x, dim)
        return nd.softmax(ref, axis)
    ref, (axis,) = call.along(call.memory.zeroed(x, hidden), dim)
    return nd.softmax(ref, axis, mask=call.of_each_sample(~hidden))


@converts("_log_softmax")
def log_softmax(call: Call, x: Tensor, dim: int, *cast: Any) -> Ref:
    ref, (axis,) = call.along(x, dim)
    return nd.log_softmax(ref, axis)


@rewrites("scaled_dot_product_attention")
def attention(
    _: Rewriter,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if enable_gqa:
        key, value = (n.repeat_interleave(query.size(-3) // n.size(-3), -3) for n in (key, value))
    scores = (query * (query.size(-1) ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        later = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).triu(1)
        scores = scores.masked_fill(later, -inf)
    if mask is not None:
        scores = scores.masked_fill(~mask, -inf) if mask.dtype == torch.bool else scores + mask
    return torch.dropout(scores.softmax(-1), dropout, True) @ value
