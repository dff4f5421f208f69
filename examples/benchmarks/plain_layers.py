"""An ONNX network as plain PyTorch layers, for the peers. Nothing here uses ncet-dsl."""

import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import fx, nn

from examples.benchmarks.reference import Reference

Weights = list[torch.Tensor]
Attributes = dict[str, Any]


def plain_layers(path: Path) -> tuple[nn.Module, tuple[int, ...]]:
    """Return a float32 module in evaluation mode, and the per-sample shape of its input ``x``.

    A network without convolutions takes a flat input. Operators that do nothing are left out.

    Raises:
        ValueError: If an operator has no plain layer, or the module differs from ONNX Runtime.
    """
    graph, reference = onnx.load(path).graph, Reference(path)
    spatial = any(node.op_type in ("Conv", "MaxPool") for node in graph.node)
    shape = reference.shape[1:] if spatial else (int(np.prod(reference.shape)),)
    module = _convert(graph, reference.input_name, spatial).eval()
    for point in np.random.default_rng(0).normal(size=(4, 1, *shape)).astype(np.float32):
        expected, actual = (
            reference(point),
            module(torch.from_numpy(point)).numpy().ravel(),
        )
        if not np.allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max()):
            raise ValueError(f"The plain layers of {path} differ from ONNX Runtime.")
    return module, shape


def _convert(source: onnx.GraphProto, input_name: str, spatial: bool) -> nn.Module:
    constants = {c.name: torch.tensor(onnx.numpy_helper.to_array(c)) for c in source.initializer}
    graph, layers = fx.Graph(), dict[str, nn.Module]()
    values = {input_name: graph.placeholder("x")}
    for index, node in enumerate(source.node):
        operands = [values[name] for name in node.input if name in values]
        weights = [constants[name] for name in node.input if name in constants]
        kind, result = node.op_type, operands[0]
        producer = layers.get(str(result.target))
        if kind == "Add" and not weights:
            result = graph.call_function(operator.add, tuple(operands))
        elif kind == "Add" and isinstance(producer, nn.Linear):
            producer.bias.data += weights[0]
        elif not _does_nothing(kind, weights, spatial):
            if kind not in _LAYERS:
                raise ValueError(f"No plain layer is known for {kind}.")
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            layers[f"layer{index}"] = _LAYERS[kind](weights, attributes).requires_grad_(False)
            result = graph.call_module(f"layer{index}", (result,))
        values[node.output[0]] = result
    graph.output(values[source.output[0].name])
    return fx.GraphModule(layers, graph)


def _does_nothing(kind: str, weights: Weights, spatial: bool) -> bool:
    if kind == "Sub":
        return bool(weights) and not weights[0].any()
    return kind in ("Dropout", "Identity") or (kind == "Flatten" and not spatial)


def _with_weights(layer: nn.Linear | nn.Conv2d, weight: torch.Tensor, bias: Weights) -> nn.Module:
    layer.weight = nn.Parameter(weight.contiguous())
    layer.bias = nn.Parameter(bias[0].clone() if bias else torch.zeros(len(weight)))
    return layer


def _linear(weights: Weights, attributes: Attributes) -> nn.Module:
    weight = weights[0] if attributes.get("transB") else weights[0].T
    return _with_weights(nn.Linear(weight.shape[1], weight.shape[0]), weight, weights[1:])


def _window(attributes: Attributes) -> Attributes:
    return {
        "stride": tuple(attributes.get("strides", (1, 1))),
        "padding": tuple(attributes.get("pads", (0, 0))[:2]),
    }


def _convolution(weights: Weights, attributes: Attributes) -> nn.Module:
    filters, channels, height, width = weights[0].shape
    layer = nn.Conv2d(channels, filters, (height, width), **_window(attributes))
    return _with_weights(layer, weights[0], weights[1:])


def _max_pool(_: Weights, attributes: Attributes) -> nn.Module:
    return nn.MaxPool2d(tuple(attributes["kernel_shape"]), **_window(attributes))


_LAYERS: dict[str, Callable[[Weights, Attributes], nn.Module]] = {
    "Conv": _convolution,
    "Flatten": lambda *_: nn.Flatten(),
    "Gemm": _linear,
    "MatMul": _linear,
    "MaxPool": _max_pool,
    "Relu": lambda *_: nn.ReLU(),
}
