"""Running single nodes on constants, with the reference operators of the `onnx` package."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ncet_dsl.errors import FormatError
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.model.tensors import dtype_of
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.values import Value

# Operators that are deterministic, and whose work is about the size of their operands and result.
FOLDABLE = frozenset(
    """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Cast CastLike Ceil Clip Compress Concat ConstantOfShape Cos Cosh CumSum
    DequantizeLinear Div Equal Erf Exp Expand EyeLike Flatten Floor Gather GatherElements GatherND
    Greater GreaterOrEqual Identity IsInf IsNaN Less LessOrEqual Log Max Mean Min Mod Mul Neg
    NonZero Not OneHot Or Pad Pow QuantizeLinear Range Reciprocal ReduceL1 ReduceL2 ReduceMax
    ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Round ScatterElements ScatterND Sign Sin
    Sinh Slice Split Sqrt Squeeze Sub Sum Tan Tile Transpose Trilu Unsqueeze Where Xor
    """.split()  # noqa: SIM905
)
_SETTING_ELEMENTS = 4096
# The evaluator lacks the earlier versions, which these only extend.
_OLDEST_REFERENCE = {"DequantizeLinear": 19, "QuantizeLinear": 19}
_BOUNDED_BY_OPERANDS = ("NonZero", "Compress")


def inferred(call: Call) -> list[Value]:
    """The types and shapes of the outputs according to ONNX, as values that have no form."""
    node, types, settings = call.with_numbered_names(), {}, {}
    for name, value in zip(node.input, call.inputs, strict=True):
        if value is not None:
            types[name] = onnx.helper.make_tensor_type_proto(value.element, value.shape)
            if not value.is_variable and value.size <= _SETTING_ELEMENTS:
                settings[name] = onnx.numpy_helper.from_array(value.array, name)
    schema = onnx.defs.get_schema(node.op_type, call.opset)
    opsets = [onnx.helper.make_opsetid("", call.opset)]
    found = onnx.shape_inference.infer_node_outputs(schema, node, types, settings, None, opsets)
    return [_described(found.get(name, onnx.TypeProto()).tensor_type) for name in node.output]


def _described(tensor: onnx.TypeProto.Tensor) -> Value:
    dims = tensor.shape.dim
    if not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in dims):
        return Value()
    shape = tuple(dim.dim_value for dim in dims)
    check_size(shape, "the result")
    return Value(shape, tensor.elem_type)


def evaluated(call: Call, arrays: Sequence[NDArray[Any] | None]) -> list[NDArray[Any]]:
    """The outputs of the node on `arrays`, which have the shapes of its operands."""
    from onnx.reference import ReferenceEvaluator

    known = all(value.element for value in inferred(call))
    if not known and call.op_type not in _BOUNDED_BY_OPERANDS:
        raise FormatError("its operands do not give its result a shape")
    node = call.with_numbered_names()
    feeds = {name: array for name, array in zip(node.input, arrays, strict=True) if name}
    if call.op_type == "CumSum":  # runtimes take an axis in a list, and exporters write one
        feeds["in1"] = call.operand(1).array.reshape(())
    opset = max(call.opset, _OLDEST_REFERENCE.get(call.op_type, 0))
    graph = onnx.helper.make_graph(
        [node],
        "node",
        [onnx.ValueInfoProto(name=name) for name in feeds],
        [onnx.ValueInfoProto(name=name) for name in node.output],
    )
    with np.errstate(all="ignore"):
        outputs = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return [np.asarray(output) for output in outputs]


def folded(call: Call) -> list[NDArray[Any]]:
    """The outputs of a node whose operands are constants, computed in the file's own types."""
    arrays = evaluated(call, [None if value is None else value.array for value in call.inputs])
    return [
        array.astype(dtype_of(value.element)) if value.element else array
        for array, value in zip(arrays, inferred(call), strict=True)
    ]
