"""The node test cases of the `onnx` package, for every operator that has a converter."""

import re
import warnings
from functools import cache

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import ncet_dsl as nd
import ncet_import as ni
from ncet_import.onnx_reader import importer  # noqa: F401  (fills the table)
from ncet_import.onnx_reader.model.tensors import PRECISIONS
from ncet_import.onnx_reader.nodes.registry import CONVERTERS

# Their cases have no real first operand, or no result that depends on it.
NOT_FUNCTIONS = {"Constant", "Shape", "Size", "IsNaN", "IsInf", "Equal", "Not", "And", "Or", "Xor"}
NOT_FUNCTIONS |= {"DequantizeLinear", "QLinearConv", "QLinearMatMul"}
# The cases that must be refused, by the reason.
REFUSED = {
    "an empty tensor": r"empty|zero_size|allowzero|out_of_bounds",
    "random, or mixes samples": r"training_dropout(?!_zero)|training_mode",
    "a narrow type": r"cast.*_to_(?!FLOAT$|DOUBLE$)|quantizelinear_(e4m3|e5m2|float4)",
    "an infinite constant": r"mod_float_edge_cases",
    "the softmax of nothing": r"fullymasked|nan_robustness|mode3_softmax_precision",
    "not implemented": r"tf_crop|peepholes|scatter.*(mul|mean)|^pow(?!_bcast_scalar)"
    r"|attention.*(past|window|nonpad|padded_kv)",
    "onnxruntime departs from the specification": r"averagepool_1d_dilations_same",
}
# The expected values divide by the padding that ceil_mode adds; onnxruntime and torch do not.
DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@cache
def single_node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases() if len(case.model.graph.node) == 1]


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def is_real(value):
    return value.type.tensor_type.elem_type in PRECISIONS


def frozen(case, data):
    """The model with every input but one stored, and only its first output unless it splits."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    for port, value in zip(model.graph.input, case.data_sets[0][0], strict=True):
        if port.name != data.name:
            model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), port.name))
    if model.graph.node[0].op_type not in ("Split", "RNN", "GRU", "LSTM"):
        del model.graph.output[1:]
    return model


def outcome(case, position):
    inputs, outputs = case.data_sets[0]
    try:
        graph = ni.from_onnx(frozen(case, case.model.graph.input[position]), batch_axis=None)
    except nd.NCETError as error:
        return f"refused: {error}"
    results = graph.run(as_array(inputs[position]).astype(float)).values()
    for ours, theirs in zip(results, map(as_array, outputs), strict=False):
        tolerance = 1e-4 if theirs.dtype.itemsize > 2 else 3e-2
        close = ours.shape == theirs.shape and np.allclose(
            ours, theirs.astype(float), rtol=10 * tolerance, atol=tolerance, equal_nan=True
        )
        if not close:
            return "wrong"
    return "right"


@pytest.mark.parametrize(
    "op_type", sorted(n for n in set(CONVERTERS) - NOT_FUNCTIONS if "::" not in n)
)
def test_node_cases(op_type):
    position, outcomes = int(op_type == "Where"), {}
    for case in single_node_cases():
        graph, name = case.model.graph, case.name.removeprefix("test_")
        if graph.node[0].op_type == op_type and is_real(graph.input[position]) and name != DISPUTED:
            outcomes[name] = outcome(case, position)
    excused = re.compile("|".join(REFUSED.values()))
    assert {
        name: result
        for name, result in outcomes.items()
        if result == "wrong" or (result != "right" and not excused.search(name))
    } == {}
    assert "right" in outcomes.values() or op_type == "Trilu"  # whose cases are all integers
