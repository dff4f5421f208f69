"""The operators into which onnxruntime's optimiser fuses several standard ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ncet_dsl.errors import UnsupportedOperatorError
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import convert_as, converts
from ncet_import.onnx_reader.nodes.values import Value, literal

# Each activation that can be fused, with the attributes that take its numbers, in order.
_ACTIVATIONS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "Softplus": (),
    "Softsign": (),
    "HardSwish": (),
    "Elu": ("alpha",),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
_WINDOW = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


def attributes_of(call: Call, names: Sequence[str], prefix: str = "") -> dict[str, Any]:
    """Those of the named attributes that the node has, to hand on to a standard operator."""
    found = {name: call.attribute(prefix + name) for name in names}
    return {name: value for name, value in found.items() if value is not None}


def window_attributes(call: Call) -> dict[str, Any]:
    """The attributes that a standard `Conv` takes."""
    return attributes_of(call, _WINDOW)


def _activation(call: Call) -> str | None:
    name: str | None = call.attribute("activation") or None
    if name is not None and name not in _ACTIVATIONS:
        raise UnsupportedOperatorError(f"the fused activation {name!r:.80} is not implemented.")
    return name


@converts("com.microsoft::FusedGemm")
def fused_gemm(call: Call) -> Value:
    options = attributes_of(call, ("alpha", "beta", "transA", "transB"))
    product = convert_as(call, "Gemm", call.inputs, **options)
    if (name := _activation(call)) is None:
        return product
    numbers = attributes_of(call, _ACTIVATIONS[name], "activation_")
    return convert_as(call, name, [product], **numbers)


@converts("com.microsoft::FusedConv")
def fused_convolution(call: Call) -> Value:
    image = convert_as(call, "Conv", call.inputs[:3], **window_attributes(call))
    if (shortcut := call.optional(3)) is not None:
        image = convert_as(call, "Add", [image, shortcut])
    if (name := _activation(call)) is None:
        return image
    numbers = zip(_ACTIVATIONS[name], call.attribute("activation_params", ()), strict=False)
    return convert_as(call, name, [image], **dict(numbers))


@converts("com.microsoft::FusedMatMul")
def fused_matmul(call: Call) -> Value:
    call.choice("transBatchA", 0)
    call.choice("transBatchB", 0)
    factors = [
        convert_as(call, "Transpose", [x], perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        if call.attribute(name, 0) and x.rank > 1
        else x
        for x, name in zip(call.operands, ("transA", "transB"), strict=True)
    ]
    product, alpha = convert_as(call, "MatMul", factors), call.attribute("alpha", 1.0)
    scale = literal(call.builder, np.array(alpha, np.float32))
    return product if alpha == 1 else convert_as(call, "Mul", [product, scale])


@converts("com.microsoft::Gelu", "com.microsoft::BiasGelu", "com.microsoft::FastGelu")
def fused_gelu(call: Call) -> Value:
    approximate = "tanh" if call.node.op_type == "FastGelu" else "none"
    total = convert_as(call, "Sum", call.operands)
    return convert_as(call, "Gelu", [total], approximate=approximate)


@converts("com.microsoft::QuickGelu")
def quick_gelu(call: Call) -> Value:
    return convert_as(call, "Swish", [call.x], alpha=call.attribute("alpha", 1.702))


@converts("com.microsoft::SkipLayerNormalization")
def skip_layer_norm(call: Call) -> Value:
    terms = [call.x, call.operand(1), *filter(None, [call.optional(4)])]
    operands = [convert_as(call, "Sum", terms), call.operand(2), call.optional(3)]
    epsilon = call.attribute("epsilon", 1e-12)
    return convert_as(call, "LayerNormalization", operands, epsilon=epsilon)
