"""`from_onnx`."""

import os
import warnings
from collections.abc import Mapping, Sequence

import onnx

from ncet_dsl.errors import BroadcastWarning, GraphCaptureError
from ncet_dsl.export.onnx_domain import with_domain
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import Count, checked
from ncet_import.onnx_reader.checking.single_nodes import (
    refuse_any_disagreement,
    refuse_known_disagreements,
)
from ncet_import.onnx_reader.checking.whole_model import check_against_runtime
from ncet_import.onnx_reader.conversion.assembly import assembled
from ncet_import.onnx_reader.conversion.walk import Conversion
from ncet_import.onnx_reader.model.files import read_model
from ncet_import.onnx_reader.model.inputs import BatchAxis, read_inputs
from ncet_import.onnx_reader.model.simplification import simplified
from ncet_import.onnx_reader.nodes.refusals import refuse_failed_nodes


@checked
def from_onnx(
    model: str | os.PathLike[str] | onnx.ModelProto,
    *,
    batch_axis: BatchAxis = "auto",
    input_shapes: Mapping[str, Sequence[Count]] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """Import an ONNX model, and check the result against onnxruntime.

    Args:
        model: The path of an `.onnx` or `.onnx.gz` file, or a `ModelProto`, which is not changed.
        batch_axis: The inputs' batch axis, or None if they have none. By default it is axis 0 of
            each input of rank 2 or more whose size there is 1 or symbolic.
        input_shapes: Per-sample shapes by input name, where the file leaves sizes open.
        outputs: The names of the values to give, in order: outputs of the file, or values inside
            it, such as the logits before a softmax. By default they are the file's floating-point
            outputs, which leaves out a classifier's label.

    Returns:
        A graph with per-sample shapes, whose values and parameters have the file's names.

    Raises:
        FormatError: The file is missing, damaged, of another format or past a limit.
        LoweringError: Some nodes are not implemented or have no faithful form. All are listed.
        GraphCaptureError: The graph differs from the model, as when the model mixes samples or
            onnxruntime departs from the ONNX specification.
    """
    file = os.fspath(model) if isinstance(model, str | os.PathLike) else "the model"
    source = read_model(model)
    plain = simplified(source, outputs)
    model_inputs = read_inputs(plain.graph, batch_axis, input_shapes or {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BroadcastWarning)  # the advice is for code, not files
        conversion = Conversion(plain, model_inputs, file)
        refuse_known_disagreements(conversion.calls)
        results = {output.name: conversion.named(output.name) for output in plain.graph.output}
        refuse_failed_nodes(results.values(), conversion.calls, file)
        graph = assembled(conversion, results)
        try:
            check_against_runtime(graph, plain, conversion)
        except GraphCaptureError:
            refuse_any_disagreement(conversion.calls)
            raise
    return with_domain(graph, source)
