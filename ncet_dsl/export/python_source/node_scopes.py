"""The scope that each node's statement is written in."""

import re
from collections import defaultdict
from collections.abc import Mapping

from ncet_dsl.export.python_source.names import path_of
from ncet_dsl.export.python_source.syntax import Path
from ncet_dsl.ir.node import Node
from ncet_dsl.ops.piecewise import Activation
from ncet_dsl.ops.smooth import SmoothOperator

_REPEATED_PREFIX = re.compile(r"(?<![^.])([^.]+(?:\.\d+)*)\.(?=\1\.\d)")
"""Exporters of ONNX call the scope `layer1.0` `layer1.layer1.0`."""


def node_scopes(nodes: list[Node], layers: Mapping[str, Path]) -> dict[str, Path]:
    """The scope of each of the computed nodes, given the paths of those that are layers."""
    if not any(node.scope for node in nodes):
        return _from_layer_paths(nodes, layers)
    scopes = {node.name: path_of(_REPEATED_PREFIX.sub("", node.scope)) for node in nodes}
    # Only its owner can call a layer.
    return scopes | {name: _common(scopes[name], path[:-1]) for name, path in layers.items()}


def _from_layer_paths(nodes: list[Node], layers: Mapping[str, Path]) -> dict[str, Path]:
    """A guess for a graph without scopes: activations and joins belong to the layer before them."""
    following: dict[str, Path] = {}
    owner: Path = ()
    for node in reversed(nodes):
        following[node.name] = owner = layers[node.name][:-1] if node.name in layers else owner
    scopes: dict[str, Path] = {}
    known_in: defaultdict[str, list[Path]] = defaultdict(list)
    scope: Path = ()
    for node in nodes:
        operands = [name for name in node.operands if name in known_in]
        if node.name in layers:
            scope = layers[node.name][:-1]
        elif len(operands) < 2 and not isinstance(node.operator, Activation | SmoothOperator):
            scope = _common(scope, following[node.name])
        else:  # the innermost scope that has made or used each operand
            for name in operands:
                scope = max((_common(scope, other) for other in known_in[name]), key=len)
        scopes[node.name] = scope
        for name in (node.name, *operands):
            known_in[name].append(scope)
    return scopes


def _common(first: Path, second: Path) -> Path:
    while first != second[: len(first)]:
        first = first[:-1]
    return first
