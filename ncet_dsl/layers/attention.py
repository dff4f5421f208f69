"""Multi-head attention, and the transformer's encoder."""

from copy import deepcopy
from typing import Literal

import numpy as np

from ncet_dsl.arrays import ArrayLike, as_numpy
from ncet_dsl.dsl.functions.arithmetic import linear
from ncet_dsl.dsl.functions.attention import attention_weights, join_heads, split_heads
from ncet_dsl.dsl.functions.piecewise import relu
from ncet_dsl.dsl.functions.smooth import gelu
from ncet_dsl.dsl.module import Module
from ncet_dsl.dsl.parameter import Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError, UnsupportedOperatorError
from ncet_dsl.layers.base import BuiltIn, count, depths, sequence_of, uniform
from ncet_dsl.layers.containers import Step
from ncet_dsl.layers.linear import Linear
from ncet_dsl.layers.normalization import LayerNorm
from ncet_dsl.shapes.dims import differ, indivisible


class MultiheadAttention(BuiltIn):
    """`nn.MultiheadAttention` on sequences `(tokens, features)`. Dropout does nothing.

    `head_dim` is the size of one head, by default `embed_dim / num_heads`. `batch_first` matters
    only if a sample holds several sequences, along a third axis.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        *,
        head_dim: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if add_bias_kv or add_zero_attn:
            raise UnsupportedOperatorError(
                "add_bias_kv and add_zero_attn are not implemented. Join the extra key and value "
                "with nd.cat, and call nd.scaled_dot_product_attention."
            )
        self.embed_dim = width = count(embed_dim, "embed_dim")
        self.num_heads, self.batch_first = count(num_heads, "num_heads"), batch_first
        if head_dim is None and indivisible(width, self.num_heads):
            raise ShapeError(
                f"{width} features do not split into {num_heads} heads. Choose a head_dim."
            )
        self.head_dim = width // self.num_heads if head_dim is None else count(head_dim, "head_dim")
        inner = width if head_dim is None else self.num_heads * self.head_dim
        self.kdim = width if kdim is None else count(kdim, "kdim")
        self.vdim = width if vdim is None else count(vdim, "vdim")
        self.bias = bool(bias)
        self._is_packed = not (differ(self.kdim, width) or differ(self.vdim, width))
        if self._is_packed:
            self.in_proj_weight = _glorot(3 * inner, width)
        else:
            self.q_proj_weight = _glorot(inner, width)
            self.k_proj_weight = _glorot(inner, self.kdim)
            self.v_proj_weight = _glorot(inner, self.vdim)
        self.in_proj_bias = Parameter((3 * inner,), init=0) if bias else None
        self.out_proj = Linear(inner, width, bias=False)
        self.out_proj.bias = Parameter((width,), init=0) if bias else None

    def forward(
        self,
        query: Ref,
        key: Ref,
        value: Ref,
        key_padding_mask: ArrayLike = None,
        need_weights: bool = True,
        attn_mask: ArrayLike = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Ref, Ref]:
        """The result and the attention weights, which cost nothing if they are not used.

        As in torch, a boolean mask is true where a key is hidden, and any other is added.
        """
        thirds = (self.out_proj.in_features,) * 3
        if self._is_packed:
            weights = self.in_proj_weight.split(thirds)
        else:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        biases = (None,) * 3 if self.in_proj_bias is None else self.in_proj_bias.split(thirds)
        queries, keys, values = (
            split_heads(linear(sequence_of(x, self.batch_first), weight, bias), self.num_heads)
            for x, weight, bias in zip((query, key, value), weights, biases, strict=True)
        )
        mask, padding = _additive(attn_mask), _additive(key_padding_mask)
        if mask is not None and mask.ndim == query.ndim == 3:
            mask = mask.reshape(-1, self.num_heads, *mask.shape[1:])
        if padding is not None:
            padding = padding[..., None, None, :]
            mask = padding if mask is None else mask + padding
        shares = attention_weights(queries, keys, values, mask, is_causal)
        result = sequence_of(self.out_proj(join_heads(shares @ values)), self.batch_first)
        return result, shares.mean(-3) if average_attn_weights else shares


def _glorot(rows: int, columns: int) -> Ref:
    return Parameter((rows, columns), init=uniform(rows + columns, gain=6))


def _additive(mask: ArrayLike) -> ArrayLike:
    if mask is None or isinstance(mask, Ref):
        return mask
    array = as_numpy(mask, "a mask")
    return np.where(array, -np.inf, 0.0) if array.dtype == np.bool_ else array


class TransformerEncoderLayer(Module):
    """`nn.TransformerEncoderLayer` on a sequence `(tokens, d_model)`. Dropout does nothing."""

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Literal["relu", "gelu"] | Step = relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.self_attn = MultiheadAttention(d_model, nhead, bias=bias, batch_first=batch_first)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise ArgumentError(f'activation is "relu", "gelu" or a function, not {activation!r}')
        named: dict[str, Step] = {"relu": relu, "gelu": gelu}
        self.activation = named[activation] if isinstance(activation, str) else activation
        self.norm_first = norm_first

    def forward(
        self,
        src: Ref,
        src_mask: ArrayLike = None,
        src_key_padding_mask: ArrayLike = None,
        is_causal: bool = False,
    ) -> Ref:
        """The sequence after self-attention and the feed-forward network."""

        def attend(x: Ref) -> Ref:
            masks = {"key_padding_mask": src_key_padding_mask, "attn_mask": src_mask}
            return self.self_attn(x, x, x, is_causal=is_causal, **masks)[0]

        def feed_forward(x: Ref) -> Ref:
            return self.linear2(self.activation(self.linear1(x)))

        x = src
        for part, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + part(norm(x)) if self.norm_first else norm(x + part(x))
        return x


class TransformerEncoder(Module):
    """`num_layers` copies of `encoder_layer`, each with weights of its own, and then `norm`."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Step | None = None,
        enable_nested_tensor: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.layers = [deepcopy(encoder_layer) for _ in depths(count(num_layers, "num_layers"))]
        self.norm = norm

    def forward(
        self,
        src: Ref,
        mask: ArrayLike = None,
        src_key_padding_mask: ArrayLike = None,
        is_causal: bool | None = None,
    ) -> Ref:
        """The sequence after every layer."""
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, bool(is_causal))
        return src if self.norm is None else self.norm(src)
