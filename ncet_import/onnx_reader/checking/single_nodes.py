"""Nodes on which onnxruntime and the ONNX specification disagree, found by running each alone.

The graph follows the specification. Where onnxruntime does not, a proof about the graph would not
hold for the model as most people run it, so the model is refused.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ncet_dsl.errors import FormatError, GraphCaptureError, NCETError
from ncet_import.onnx_reader.checking.runtime import IR_VERSION, Runtime, by_specification
from ncet_import.onnx_reader.conversion.assembly import assembled
from ncet_import.onnx_reader.conversion.walk import Conversion
from ncet_import.onnx_reader.model.inputs import read_inputs
from ncet_import.onnx_reader.model.simplification import STANDARD_DOMAINS
from ncet_import.onnx_reader.model.tensors import FLOAT32, PRECISIONS
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.refusals import node_label

# The disagreements are about which elements are read, and dwarf rounding.
_TOLERANCE = 1e-3


def refuse_known_disagreements(calls: Iterable[Call]) -> None:
    """Check the kinds of node that are known for it, since later layers can hide a difference."""
    for call in _distinct(calls):
        if advice := _advice(call):
            _compare(call, advice)


def refuse_any_disagreement(calls: Sequence[Call]) -> None:
    """Check every node, to find out why the whole model failed the self-check."""
    for call in _distinct(calls):
        _compare(call, "")
    if saturating := next(filter(_can_saturate, calls), None):
        raise GraphCaptureError(
            "the imported graph differs from the model in onnxruntime. The likely cause is "
            f"{node_label(saturating.node)}: it multiplies uint8 by large int8 weights, and on "
            "x86 without VNNI onnxruntime saturates those sums, unlike the specification. "
            "Quantise with reduce_range=True, with one type for both, or in QDQ form."
        )


def _can_saturate(call: Call) -> bool:
    """Whether two neighbouring products can overflow the 16 bits that they are added in."""
    if call.node.op_type not in ("QLinearConv", "QLinearMatMul", "QGemm") or call.problem:
        return False
    types, weight = onnx.TensorProto, call.operand(3)
    is_mixed = (call.x.element, weight.element) == (types.UINT8, types.INT8)
    return is_mixed and (weight.is_variable or np.abs(weight.array.astype(int)).max() > 64)


def _distinct(calls: Iterable[Call]) -> Iterator[Call]:
    """The standard nodes that compute on an input, and those of a loop only once."""
    seen = set()
    for call in calls:
        variables = [value for value in call.operands if value.is_variable]
        key = (*call.node.output, *(value.shape for value in variables))
        is_plain = call.node.domain in STANDARD_DOMAINS and call.problem is None
        has_operands = len(call.inputs) == len(call.node.input)
        is_real = all(value.element in PRECISIONS for value in variables)
        if variables and is_real and is_plain and has_operands and key not in seen:
            seen.add(key)
            yield call


def _advice(call: Call) -> str:
    if call.op_type in ("Resize", "Upsample"):
        return (
            "This is known for scales that leave the shape as it is, which onnxruntime ignores. "
            "Give the node sizes in place of scales."
        )
    if str(call.attribute("auto_pad")).startswith("SAME"):
        return (
            f"This is known for auto_pad={call.attribute('auto_pad')} with dilations, or with a "
            "stride larger than the kernel. Write the padding out with pads."
        )
    if call.attribute("ceil_mode") or call.attribute("output_shape"):
        return "Write the padding out with pads, without ceil_mode or output_shape."
    return ""


def _compare(call: Call, advice: str) -> None:
    try:
        model, feeds = _alone(call)
        conversion = Conversion(model, read_inputs(model.graph, None, {}), "the node")
        graph = assembled(conversion, {"result": conversion.named("result")})
        with np.errstate(all="ignore"):
            ours = graph.run(feeds)["result"]
    except NCETError:
        return  # it makes no sense without its neighbours
    try:
        (theirs,) = Runtime(model, conversion.values)(feeds)
    except FormatError as error:
        if not (advice and str(call.attribute("auto_pad")).startswith("SAME")):
            return
        reason = str(error).rpartition("Status Message: ")[2].strip().rstrip(".")
        found = f"onnxruntime cannot run it ({reason:.200}), though the specification defines it"
    else:
        if not (found := _difference(theirs, ours)):
            return
        specified = None
        with suppress(FormatError):
            (specified,) = by_specification(model, feeds)
        if specified is not None and not _difference(theirs, specified):
            raise GraphCaptureError(
                f"the imported graph differs from the model, first at {call.node.output[0]!r}: "
                f"{node_label(call.node)} was converted wrongly. Please report this as a fault."
            ) from None
        if not advice and (specified is None or _difference(specified, ours)):
            return
    raise GraphCaptureError(
        f"onnxruntime and the ONNX specification disagree on {node_label(call.node)}, so the model "
        f"has no single meaning: {found}. {advice or 'Write it with other operators.'}"
    ) from None


def _alone(call: Call) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The node as a float32 model of its own, and random inputs for that."""
    node, feeds, stored = call.with_numbered_names(), {}, []
    node.output[0] = "result"
    random = np.random.default_rng(0)
    for name, value in zip(node.input, call.inputs, strict=True):
        if value is not None and value.is_variable:
            feeds[name] = random.standard_normal(value.shape).astype(np.float32)
        elif value is not None:
            array = value.array.astype(np.float32) if value.element in PRECISIONS else value.array
            stored.append(onnx.numpy_helper.from_array(array, name))
    describe = onnx.helper.make_tensor_value_info
    inputs = [describe(name, FLOAT32, array.shape) for name, array in feeds.items()]
    graph = onnx.helper.make_graph([node], "node", inputs, [onnx.ValueInfoProto(name="result")])
    graph.initializer.extend(stored)
    opsets = [onnx.helper.make_opsetid("", call.opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds


def _difference(theirs: NDArray[Any], ours: NDArray[Any]) -> str:
    if theirs.shape != ours.shape:
        return f"onnxruntime gives shape {theirs.shape} and the specification {ours.shape}"
    finite = np.isfinite(theirs) & np.isfinite(ours)
    theirs, ours = (np.where(finite, array, 0).astype(np.float64) for array in (theirs, ours))
    worst = np.unravel_index(np.abs(theirs - ours).argmax(), ours.shape)
    if abs(theirs[worst] - ours[worst]) <= _TOLERANCE * max(np.abs(theirs).max(), 1.0):
        return ""
    return (
        f"on a random operand, onnxruntime gives {theirs[worst]:.6g} and the specification "
        f"{ours[worst]:.6g} at index {tuple(map(int, worst))}"
    )
