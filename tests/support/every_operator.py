"""One graph with every operator.

`python -m tests.support.every_operator FOLDER` writes it as an archive, with its outputs. The files
in tests/readers/data were made so, and must stay as they are while their version can be read.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import ncet_dsl as nd
from ncet_dsl.source import SourceLine
from tests.support.operator_table import SHAPE, SPECIMENS

SAMPLE = np.sin(np.arange(np.prod(SHAPE))).reshape(SHAPE)


def every_operator():
    b = nd.Builder()
    x = b.input("x", SHAPE)
    outputs = {f"y{number}": function(x) for number, function in enumerate(SPECIMENS.values())}
    with b.scope("block"):
        outputs["weighted"] = x * b.param("weight", (4,)) + b.param("shift", (), trainable=False)
    outputs["masked"] = nd.scaled_dot_product_attention(x, x, x, is_causal=True)
    graph = b.build(outputs)
    nodes = [replace(node, source=SourceLine("model.py", 1, "y = f(x)")) for node in graph.nodes]
    domain = {"x": nd.Bounds(-np.ones(SHAPE), 1)}
    return replace(graph, nodes=nodes, source_dtype="float32", domain=domain)


def checksums(graph):
    """For each output, a weighted sum of its elements at `SAMPLE`."""
    outputs = graph.run(SAMPLE)
    return {k: float(np.ravel(v) @ np.cos(np.arange(v.size))) for k, v in outputs.items()}


if __name__ == "__main__":
    folder, graph = Path(sys.argv[1]), every_operator()
    nd.save(graph, folder / "version_1.ncet")
    (folder / "version_1.json").write_text(json.dumps(checksums(graph), indent=0) + "\n")
