"""Dense layers."""

from ncet_dsl.dsl.functions.arithmetic import linear
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.layers.base import Layer, count, weight_and_bias
from ncet_dsl.shapes.static import Known_co


class Linear(Layer[Known_co]):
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
