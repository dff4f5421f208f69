"""The box of a pruned graph, kept in an ONNX model's metadata."""

import json
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import FormatError
from ncet_dsl.ir.graph import Graph

_KEY = "ncet_dsl.domain"


def write_domain(model: ModelProto, graph: Graph) -> None:
    """Note the box, if the graph has one, as JSON: input name to flat lower and upper ends."""
    if graph.domain:
        ends = {name: [end.ravel().tolist() for end in box] for name, box in graph.domain.items()}
        model.metadata_props.add(key=_KEY, value=json.dumps(ends))


def with_domain(graph: Graph, model: ModelProto) -> Graph:
    """The graph that was read from `model`, limited to the box noted there."""
    noted = [entry.value for entry in model.metadata_props if entry.key == _KEY]
    if not noted:
        return graph
    try:
        domain = {
            name: Bounds(*np.array(ends, dtype=np.float64).reshape(2, *graph.input_shapes[name]))
            for name, ends in json.loads(noted[0]).items()
        }
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        domain = {}
    if not domain or not all((box.lower <= box.upper).all() for box in domain.values()):
        raise FormatError(f"the model's metadata {_KEY!r} is not a box on its inputs")
    return replace(graph, domain=domain)
