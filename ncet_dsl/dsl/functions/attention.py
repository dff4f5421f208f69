"""Softmax, LayerNorm, and attention composed from them."""

import numpy as np

from ncet_dsl.arrays import ArrayLike, BoolArray, as_numpy
from ncet_dsl.dsl.arguments import Sizes, integer, number, sizes_of
from ncet_dsl.dsl.emit import emit, names_user_line
from ncet_dsl.dsl.functions.arithmetic import linear, matmul
from ncet_dsl.dsl.functions.masking import MaskedScores
from ncet_dsl.dsl.functions.rearrange import expand, flatten, reshape, transpose
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ExactnessContractError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.ops.rowwise import LayerNorm, LogSoftmax, Softmax
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import differ, exceeds, indivisible, is_definite, shapes_differ


@names_user_line
def softmax(input: ArrayLike, dim: int = -1, *, mask: ArrayLike = None) -> Ref:
    """Softmax along the per-sample axis `dim`.

    Args:
        input: The scores.
        dim: The axis whose elements sum to 1.
        mask: A boolean array that broadcasts to `input`. Elements where it is false take no
            part and come out as 0, as if their score were minus infinity.
    """
    kept = None if mask is None else _boolean(mask)
    if isinstance(input, MaskedScores):
        kept, input = input.kept if kept is None else input.kept & kept, input.scores
    return emit(Softmax(integer(dim, "dim"), kept), input)


def _boolean(mask: ArrayLike) -> BoolArray:
    if isinstance(mask, Ref) or as_numpy(mask, "the mask").dtype != np.bool_:
        raise ArgumentError(
            "softmax: the mask must be a boolean array, true where an element stays"
        )
    return as_numpy(mask, "the mask")


@names_user_line
def log_softmax(input: ArrayLike, dim: int = -1) -> Ref:
    """The logarithm of the softmax along the per-sample axis `dim`, without overflow."""
    return emit(LogSoftmax(integer(dim, "dim")), input)


@names_user_line
def layer_norm(
    input: ArrayLike,
    normalized_shape: Sizes,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    eps: float = 1e-5,
) -> Ref:
    """`(input - mean) / sqrt(variance + eps) * weight + bias`, over the last axes."""
    shape = sizes_of(normalized_shape, "normalized_shape")
    if weight is None and bias is not None:
        weight = expand(np.ones(()), shape)
    affine = [operand for operand in (weight, bias) if operand is not None]
    return emit(LayerNorm(shape, number(eps, "eps")), input, *affine)


@names_user_line
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Ref:
    """`softmax(query @ key.T * scale) @ value` over the last two axes.

    Args:
        query: `(..., L, E)`.
        key: `(..., S, E)`.
        value: `(..., S, V)`.
        attn_mask: Broadcasts to `(..., L, S)`. A boolean mask is true where a query may attend.
            Any other is added to the scores; in an array, minus infinity hides a key.
        dropout_p: Must be 0.
        is_causal: Whether query `i` attends to keys up to `i` only.
        scale: By default `1 / sqrt(E)`.
    """
    if number(dropout_p, "dropout_p") != 0:
        raise ExactnessContractError("attention with dropout is random. Pass dropout_p=0.")
    return matmul(attention_weights(query, key, value, attn_mask, is_causal, scale), value)


def attention_weights(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike,
    is_causal: bool,
    scale: float | None = None,
) -> Ref:
    """The share of each value in each query's result."""
    query, key, value = _sequences("scaled_dot_product_attention", query, key, value)
    kept, bias = _split_mask(attn_mask)
    if scale is None:
        scale = query.shape[-1] ** -0.5 if is_definite(query.shape[-1]) else 1.0
    scores = (query * number(scale, "scale")) @ transpose(key, -1, -2)
    for mask in (kept, bias):
        if mask is not None and shapes_differ(_grown(scores, mask.shape), scores.shape):
            raise ShapeError(f"a mask of shape {mask.shape} does not fit the scores {scores.shape}")
    if is_causal and is_definite(*scores.shape[-2:]):
        kept = np.tri(*scores.shape[-2:], dtype=np.bool_) & (True if kept is None else kept)
    return softmax(scores if bias is None else scores + bias, -1, mask=kept)


def _grown(scores: Ref, shape: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return rules.broadcast(scores.shape, shape)
    except ShapeError:
        return ()


def _sequences(kind: str, *operands: ArrayLike) -> list[Ref]:
    refs = [as_ref(operand) for operand in operands]
    query, key, value = shapes = [ref.shape for ref in refs]
    if min(map(len, shapes)) < 2:
        reason = "the query, key and value each need the axes (..., tokens, features)"
    elif differ(query[-1], key[-1]):
        reason = f"queries have {query[-1]} features but keys have {key[-1]}"
    elif differ(key[-2], value[-2]):
        reason = f"there are {key[-2]} keys but {value[-2]} values"
    else:
        return refs
    raise ShapeError(shape_problem(kind, shapes, reason))


def _split_mask(mask: ArrayLike) -> tuple[BoolArray | None, Ref | None]:
    """The scores that a mask keeps, and what it adds to them."""
    if mask is None or isinstance(mask, Ref):
        return None, mask
    array = as_numpy(mask, "the mask")
    if array.dtype == np.bool_:
        return array, None
    if array.dtype.kind != "f":
        raise ArgumentError("the mask must be boolean (true attends) or floating-point (added)")
    kept = ~np.isneginf(array)
    return kept, as_ref(np.where(kept, array, 0.0)) if array[kept].any() else None


@names_user_line
def multi_head_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    num_heads: int,
    in_proj_weight: ArrayLike = None,
    in_proj_bias: ArrayLike = None,
    out_proj_weight: ArrayLike = None,
    out_proj_bias: ArrayLike = None,
    *,
    mask: ArrayLike = None,
    is_causal: bool = False,
) -> Ref:
    """Attention in `num_heads` heads, with weights laid out as in `nn.MultiheadAttention`.

    Args:
        query: `(..., L, E)`.
        key: `(..., S, E)`.
        value: `(..., S, E)`.
        num_heads: Divides the inner width `I`, which is `E` unless the projections change it.
            Each head has `I / num_heads` features.
        in_proj_weight: `(3 I, E)`: the query, key and value projections. None for no projection.
        in_proj_bias: `(3 I,)`.
        out_proj_weight: `(O, I)`. None for no projection.
        out_proj_bias: `(O,)`.
        mask: Broadcasts to `(..., num_heads, L, S)`, and is read as `scaled_dot_product_attention`
            reads it: true attends. `nn.MultiheadAttention`'s boolean masks are the opposite.
        is_causal: Whether query `i` attends to keys up to `i` only.
    """
    parts = _sequences("multi_head_attention", query, key, value)
    width, count = parts[0].shape[-1], integer(num_heads, "num_heads")
    inner = width
    if in_proj_weight is not None and (packed := as_ref(in_proj_weight)).ndim == 2:
        inner = width if indivisible(packed.shape[0], 3) else packed.shape[0] // 3
    weights = _thirds(in_proj_weight, (3 * inner, width), "in_proj_weight")
    biases = _thirds(in_proj_bias, (3 * inner,), "in_proj_bias")
    query, key, value = (
        split_heads(_projected(*projection), count)
        for projection in zip(parts, weights, biases, strict=True)
    )
    mixed = scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal)
    return _projected(join_heads(mixed), out_proj_weight, out_proj_bias)


def _thirds(packed: ArrayLike, shape: tuple[int, ...], what: str) -> list[Ref | None]:
    if packed is None:
        return [None] * 3
    ref = as_ref(packed)
    if shapes_differ(ref.shape, shape):
        raise ShapeError(f"multi_head_attention: {what} must have shape {shape}, not {ref.shape}")
    return list(reshape(ref, (3, shape[0] // 3, *shape[1:])))


def _projected(x: Ref, weight: ArrayLike, bias: ArrayLike) -> Ref:
    if weight is not None:
        return linear(x, weight, bias)
    return x if bias is None else x + as_ref(bias)


def split_heads(x: Ref, count: int) -> Ref:
    """From `(..., tokens, features)` to `(..., count, tokens, features / count)`."""
    if exceeds(1, count) or indivisible(x.shape[-1], count):
        raise ShapeError(
            f"multi_head_attention: {x.shape[-1]} features do not split into {count} heads"
        )
    return transpose(reshape(x, (*x.shape[:-1], count, -1)), -2, -3)


def join_heads(x: Ref) -> Ref:
    """The inverse of `split_heads`."""
    return flatten(transpose(x, -2, -3), -2)
