"""Nodes read as affine maps with constant coefficients, which passes combine and write back."""

from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.graph.draft import Draft
from ncet_dsl.ir.node import Node
from ncet_dsl.ops.affine import BatchNorm, Linear, MatMul
from ncet_dsl.ops.arithmetic import Add, Div, Mul, Neg, Sub
from ncet_dsl.ops.convolution import Conv, ConvTranspose


@dataclass(frozen=True)
class Scaling:
    """`scale * x + shift` in the shape of `x`, against which the two broadcast."""

    x: str
    scale: Array
    shift: Array


@dataclass(frozen=True)
class Layer:
    """A linear layer or a convolution of `x`."""

    operator: Linear | Conv | ConvTranspose
    x: str
    weight: Array
    bias: Array

    @property
    def rank(self) -> int:
        """The number of axes after the channel axis."""
        return self.weight.ndim - 2

    @property
    def is_dense(self) -> bool:
        """Whether the weight is `(outputs, inputs, ...)`, with every channel in both."""
        operator = self.operator
        return isinstance(operator, Linear) or (isinstance(operator, Conv) and operator.groups == 1)

    def along(self, axis: int, values: Array) -> Array:
        """One value for each output (0) or input (1) channel, laid out against the weight."""
        groups = 1 if isinstance(self.operator, Linear) else self.operator.groups
        rows, columns = self.weight.shape[:2]
        if axis == isinstance(self.operator, ConvTranspose):
            return values.reshape(rows, 1, *(1,) * self.rank)
        repeated = np.repeat(values.reshape(groups, columns), rows // groups, axis=0)
        return repeated.reshape(rows, columns, *(1,) * self.rank)


def _split_operands(draft: Draft, node: Node) -> tuple[str, list[Array]] | None:
    """The only operand that depends on an input, and the values of the others."""
    values = list(map(draft.value_of, node.operands))
    variables = [name for name, value in zip(node.operands, values, strict=True) if value is None]
    return (variables[0], [v for v in values if v is not None]) if len(variables) == 1 else None


def as_layer(draft: Draft, node: Node) -> Layer | None:
    """The node as a layer with constant weights, if it is one."""
    operator, operands = node.operator, _split_operands(draft, node)
    if operands is None or operands[0] != node.operands[0]:
        return None
    x, values = operands
    if isinstance(operator, MatMul) and values[0].ndim == 2:
        return Layer(Linear(), x, values[0].T, np.zeros(node.shape[-1]))
    if isinstance(operator, Linear | Conv | ConvTranspose):
        weight, *bias = values
        return Layer(operator, x, weight, sum(bias, np.zeros(node.shape[1 - weight.ndim])))
    return None


def as_scaling(draft: Draft, node: Node) -> Scaling | None:
    """The node as an elementwise scale and shift, if it is one."""
    operator, operands = node.operator, _split_operands(draft, node)
    if operands is None or draft.nodes[operands[0]].shape != node.shape:
        return None
    (x, values), one, zero = operands, np.ones(()), np.zeros(())
    is_first = node.operands[0] == x
    match operator:
        case Add():
            return Scaling(x, one, values[0])
        case Sub():
            return Scaling(x, one, -values[0]) if is_first else Scaling(x, -one, values[0])
        case Neg():
            return Scaling(x, -one, zero)
        case Mul():
            return Scaling(x, values[0], zero)
        case Div() if is_first:
            return Scaling(x, 1 / values[0], zero)
        case BatchNorm():
            trailing = (1,) * (len(node.shape) - 1 - operator.dim % len(node.shape))
            mean, variance, gain, shift = (value.reshape(-1, *trailing) for value in values)
            scale = gain / np.sqrt(variance + operator.eps)
            return Scaling(x, scale, shift - mean * scale)
    return None


def write_layer(draft: Draft, node: Node, layer: Layer) -> None:
    """Put `layer` in the place of `node`, with its weights as literals."""
    arrays = {"weight": layer.weight, "bias": layer.bias}
    names = [draft.literal(draft.fresh(f"{node.name}.{k}"), v, node) for k, v in arrays.items()]
    draft.put(replace(node, operator=layer.operator, operands=(layer.x, *names)))
