"""One float32 execution of a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array
from ncet_dsl.ir.execution import interpret
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Leaf


def run_in_float32(graph: Graph, inputs: Mapping[str, Array]) -> Array:
    """The flat output at a batch of one sample, by NumPy. All NaN if any value overflows."""
    overflows = []

    def apply(node: Node, *operands: NDArray[Any]) -> NDArray[Any]:
        value = np.asarray(node.operator.evaluate(*operands), dtype=np.float32)
        overflows.append(not np.isfinite(value).all())
        return value

    stored = (node.name for node in graph.nodes if isinstance(node.operator, Leaf))
    with np.errstate(all="ignore"):
        given = {
            name: (inputs[name] if name in inputs else graph.constants[name][None]).astype("f4")
            for name in stored
        }
        values = interpret(graph.nodes, given, apply, set(graph.outputs.values()))
    flat = np.concatenate([values[name].ravel() for name in graph.outputs.values()], dtype="f8")
    return flat * np.nan if any(overflows) else flat
