"""Dense layers and embeddings."""

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike
from ncet_dsl.dsl.functions.arithmetic import linear
from ncet_dsl.dsl.functions.indexing import index_select
from ncet_dsl.dsl.parameter import Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.layers.base import BuiltIn, Layer, count, weight_and_bias
from ncet_dsl.shapes.dims import Shape


class Linear(Layer):
    """`nd.linear` with the parameters `weight` and `bias`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self.in_features = count(in_features, "in_features")
        self.out_features = count(out_features, "out_features")
        shape = self.out_features, self.in_features
        self.weight, self.bias = weight_and_bias(shape, self.out_features, bias)

    def forward(self, x: Ref) -> Ref:
        return linear(x, self.weight, self.bias)


class Embedding(BuiltIn):
    """The rows of the parameter `weight` at constant indices, such as a sequence's positions."""

    def __init__(self, num_embeddings: int, embedding_dim: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.num_embeddings = count(num_embeddings, "num_embeddings")
        self.embedding_dim = count(embedding_dim, "embedding_dim")
        self.weight = Parameter((self.num_embeddings, self.embedding_dim), init=_standard_normal)

    def forward(self, input: ArrayLike) -> Ref:
        """One row for each index."""
        return index_select(self.weight, 0, input)


def _standard_normal(generator: np.random.Generator, shape: Shape) -> Array:
    return generator.standard_normal(shape)
