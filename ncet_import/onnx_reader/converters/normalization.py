"""Normalisation layers."""

from math import prod

import ncet_dsl as nd
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ExactnessContractError, FormatError
from ncet_import.onnx_reader.converters.arithmetic import in_float32
from ncet_import.onnx_reader.nodes.call import Call, from_end
from ncet_import.onnx_reader.nodes.registry import converts


def _epsilon(call: Call) -> float:
    call.check_precision("stash_type")
    return float(call.attribute("epsilon", in_float32(1e-5)))


@converts("BatchNormalization")
def batch_norm(call: Call) -> Ref:
    call.ignore("momentum")  # it concerns training, which is refused
    if call.attribute("training_mode", 0) or any(call.node.output[1:]):
        raise ExactnessContractError(
            "in training mode it mixes the samples of a batch. Export in evaluation mode."
        )
    x, epsilon = call.x, _epsilon(call)
    weight, bias, mean, variance = (value.reshaped((value.size,)) for value in call.operands[1:])
    if call.attribute("spatial", 1) and x.rank > 1:
        ref = x.squeezed(x.rank - 1)
        dim = ref.ndim + 1 - x.rank
        return nd.batch_norm(ref, mean, variance, weight, bias, eps=epsilon, dim=dim)
    rows = x.reshaped((x.shape[0], prod(x.shape[1:])))
    return reshaped(nd.batch_norm(rows, mean, variance, weight, bias, eps=epsilon, dim=1), x.shape)


@converts("LayerNormalization")
def layer_norm(call: Call) -> Ref:
    x, epsilon = call.x, _epsilon(call)
    shape = x.shape[from_end(call.attribute("axis", -1), x.rank) :]
    ref, affine = x.with_axes(len(shape)), call.operands[1:]
    if all(value.shape == shape and not value.is_variable for value in affine):
        weight, *bias = (value.with_axes(len(shape)) for value in affine)
        return nd.layer_norm(ref, shape, weight, bias[0] if bias else None, epsilon)
    scaled = nd.layer_norm(ref, shape, eps=epsilon) * affine[0].squeezed(0)
    return scaled + affine[1].squeezed(0) if affine[1:] else scaled


@converts("RMSNormalization")
def rms_norm(call: Call) -> Ref:
    axis = from_end(call.attribute("axis", -1), call.x.rank)
    ref = call.x.with_axes(-axis)
    return nd.rms_norm(ref, ref.shape[axis:], eps=_epsilon(call)) * call.operand(1).squeezed(0)


@converts("InstanceNormalization", "GroupNormalization")
def group_norm(call: Call) -> Ref:
    x = call.x
    groups = call.attribute("num_groups", x.shape[1])
    if groups < 1 or x.shape[1] % groups:
        raise FormatError(f"{x.shape[1]} channels do not form {groups} groups")
    scale, bias = (value.reshaped((value.size,)) for value in call.operands[1:3])
    # Before opset 21 GroupNormalization has one scale for each group, not for each channel.
    parts = x.reshaped(call.ref_shape((x.shape[0], len(scale), prod(x.shape[1:]) // len(scale))))
    normal = nd.group_norm(parts, groups, scale, bias, _epsilon(call), dim=-2)
    return reshaped(normal, call.ref_shape(x.shape))
