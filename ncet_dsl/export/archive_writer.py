"""Saving a graph as an archive."""

import json
import zipfile
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.errors import UnsupportedOperatorError
from ncet_dsl.export import manifest
from ncet_dsl.files import FilePath, atomic_writer
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.options import checked

_STORED_AS = {"f": "<f8", "i": "<i8", "u": "<i8", "b": "|b1"}


class _Arrays(list[NDArray[Any]]):
    def put(self, array: NDArray[Any]) -> int:
        self.append(array.astype(_STORED_AS[array.dtype.kind], copy=False))
        return len(self) - 1


def _node_record(node: Node, arrays: _Arrays) -> manifest.NodeRecord:
    attributes = node.operator.attributes
    stored = {k: arrays.put(v) for k, v in attributes.items() if isinstance(v, np.ndarray)}
    plain = {name: value for name, value in attributes.items() if name not in stored}
    try:
        return manifest.NodeRecord(
            name=node.name,
            operator=node.operator.kind,
            attributes=json.loads(json.dumps(plain, allow_nan=False, default=np.generic.item)),
            arrays=stored,
            operands=list(node.operands),
            shape=list(node.shape),
            scope=node.scope,
            source=manifest.SourceRecord(**asdict(node.source)) if node.source else None,
        )
    except (TypeError, ValueError) as error:
        raise UnsupportedOperatorError(
            f"{node.name!r} ({node.operator.kind}) cannot be saved: attributes must be finite "
            f"numbers, strings, tuples of these, or arrays ({error})"
        ) from None


@checked
def save(graph: Graph, path: FilePath) -> None:
    """Write `graph` as an archive, atomically. Weights come back bit for bit.

    The archive holds each node's source file and line of code.
    """
    arrays, store = _Arrays(), graph.parameters
    nodes = [_node_record(node, arrays) for node in graph.nodes]
    parameters = {
        name: manifest.ParameterRecord(
            array=arrays.put(value), buffer=name in store.buffers, fixed=name in store.fixed
        )
        for name, value in store.items()
    }
    domain = {
        name: manifest.BoxRecord(lower=arrays.put(box.lower), upper=arrays.put(box.upper))
        for name, box in graph.domain.items()
    }
    layouts = [{"dtype": array.dtype.str, "shape": list(array.shape)} for array in arrays]
    record = manifest.Manifest(
        format=manifest.FORMAT,
        version=manifest.VERSION,
        arrays=list(map(manifest.ArrayRecord.model_validate, layouts)),
        nodes=nodes,
        inputs=list(graph.input_names),
        outputs=dict(graph.outputs),
        parameters=parameters,
        source_dtype=graph.source_dtype,
        domain=domain,
    )
    with atomic_writer(path) as file, zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal graphs give equal files.
        archive.writestr(zipfile.ZipInfo("manifest.json"), json.dumps(record.model_dump()))
        for position, array in enumerate(arrays):
            archive.writestr(zipfile.ZipInfo(f"arrays/{position}"), array.tobytes())
