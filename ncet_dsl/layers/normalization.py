"""Normalisation layers."""

from ncet_dsl.dsl.arguments import number
from ncet_dsl.dsl.functions.modes import batch_norm
from ncet_dsl.dsl.parameter import Buffer, Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.layers.base import Layer, count
from ncet_dsl.shapes.static import Known_co


class BatchNorm(Layer[Known_co]):
    """BatchNorm over axis 0, for any rank.

    `weight` and `bias` are trained. `running_mean` and `running_var` are buffers.
    """

    def __init__(self, num_features: int, eps: float = 1e-5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.num_features, self.eps = count(num_features, "num_features"), number(eps, "eps")
        shape = (self.num_features,)
        self.weight, self.bias = Parameter(shape, init=1), Parameter(shape, init=0)
        self.running_mean, self.running_var = Buffer(shape, init=0), Buffer(shape, init=1)

    def forward(self, x: Ref) -> Ref:
        statistics = self.running_mean, self.running_var
        return batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
