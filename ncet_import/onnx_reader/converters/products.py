"""Matrix products."""

import ncet_dsl as nd
from ncet_dsl.dsl.functions import contraction
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError
from ncet_dsl.shapes import rules
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value


@converts("MatMul")
def matmul(call: Call) -> Value:
    left, right = call.x, call.operand(1)
    shape = rules.matmul(left.shape, right.shape)
    columns = right.squeezed(2)
    # Against a single matrix, a single row needs no axis of its own.
    rows = left.squeezed(1 if columns.ndim <= 2 else 2)
    return call.reshaped(nd.matmul(rows, columns), shape)


@converts("Gemm")
def gemm(call: Call) -> Ref:
    left, right, addend = call.x, call.operand(1), call.optional(2)
    if right.rank != 2 or (left.rank != 2 and call.opset < 29):
        raise FormatError(f"it takes matrices, not shapes {left.shape} and {right.shape}")
    alpha, beta = call.attribute("alpha", 1.0), call.attribute("beta", 1.0)
    swapped = call.attribute("transA", 0) and left.rank > 1
    rows = nd.transpose(left.with_axes(2), -1, -2) if swapped else left.squeezed(1)
    weight = right.with_axes(2)
    transposed = call.attribute("transB", 0)
    bias = None if addend is None or beta == 0 else _scaled(addend.squeezed(1), beta)
    if transposed and alpha == 1:
        if bias is not None and bias.shape == weight.shape[:1]:
            return nd.linear(rows, weight, bias)
        product = nd.linear(rows, weight)
    else:
        product = _scaled(nd.matmul(rows, weight.T if transposed else weight), alpha)
    return product if bias is None else product + bias


def _scaled(ref: Ref, factor: float) -> Ref:
    return ref if factor == 1 else ref * factor


@converts("Einsum")
def einsum(call: Call) -> Value:
    operands = call.operands
    ranks = [value.rank for value in operands]
    labels, result = contraction.einsum_labels(call.attribute("equation"), ranks)
    refs = [value.squeezed(0) for value in operands]
    # Leading axes of size 1 are left out of the contraction, and put back into its shape.
    held = [names[len(names) - ref.ndim :] for names, ref in zip(labels, refs, strict=True)]
    sizes = dict.fromkeys(result, 1)
    for names, value in zip(labels, operands, strict=True):
        for name, size in zip(names, value.shape, strict=True):
            sizes[name] = max(size, sizes.get(name, 1))
    shape = [sizes[name] for name in result]
    check_size(shape, "the result")
    kept = [name for name in result if any(name in names for names in held)]
    return call.reshaped(contraction.contract(refs, held, kept), shape)
