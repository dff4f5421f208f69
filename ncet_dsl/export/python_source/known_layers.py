"""Finding the nodes that a ready-made layer gives, with the weights that it would name."""

from collections import defaultdict
from typing import Any

from ncet_dsl.export.python_source.literals import number, numbers, option
from ncet_dsl.export.python_source.names import path_of
from ncet_dsl.export.python_source.syntax import Call, Code, Path, call
from ncet_dsl.export.python_source.windows import convolution_options, each_axis
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node

_WEIGHT_AND_BIAS = ("weight", "bias")
_WEIGHT_NAMES = {
    "linear": _WEIGHT_AND_BIAS,
    "conv": _WEIGHT_AND_BIAS,
    "conv_transpose": _WEIGHT_AND_BIAS,
    "prelu": ("weight",),
    "layer_norm": _WEIGHT_AND_BIAS,
    "batch_norm": ("running_mean", "running_var", *_WEIGHT_AND_BIAS),
}


def known_layers(graph: Graph, nodes: list[Node]) -> dict[str, tuple[Path, Call]]:
    """The path and constructor of the layer, for each node that is a call of one.

    Every use of a layer's weights must be such a call, and no other weight may lie under its path.
    """
    uses: defaultdict[Path, list[tuple[str, Call | None]]] = defaultdict(list)
    for node in nodes:
        constructor = _constructor(graph, node) if graph.depends_on_input(node.name) else None
        for position, name in enumerate(node.operands):
            if name in graph.parameters:
                uses[path_of(name)[:-1]].append((node.name, constructor if position else None))
    for name in graph.outputs.values():
        if name in graph.parameters:
            uses[path_of(name)[:-1]].append((name, None))
    under: defaultdict[Path, set[str]] = defaultdict(set)
    for name in filter(is_loaded, graph.parameters):
        for depth in range(1, len(path := path_of(name))):
            under[path[:depth]].add(name)
    found: dict[str, tuple[Path, Call]] = {}
    for path, calls in uses.items():
        first, constructor = calls[0]
        is_uniform = all(other == constructor for _, other in calls)
        if constructor and is_uniform and under[path] == set(graph.node(first).operands[1:]):
            found |= {name: (path, constructor) for name, _ in calls}
    return found


def is_loaded(name: str) -> bool:
    """False for BatchNorm's count of batches, which `load_weights` ignores."""
    return path_of(name)[-1] != "num_batches_tracked"


def _constructor(graph: Graph, node: Node) -> Call | None:
    op: Any = node.operator
    weights = node.operands[1:]
    if op.kind not in _WEIGHT_NAMES or not weights or not set(weights) <= graph.parameters.keys():
        return None
    path = path_of(weights[0])[:-1]
    expected = [(*path, name) for name in _WEIGHT_NAMES[op.kind][: len(weights)]]
    if not path or list(map(path_of, weights)) != expected:
        return None
    shape, bias = graph.node(weights[0]).shape, option("bias", Code(str(len(weights) > 1)), True)
    if op.kind == "linear" and len(shape) == 2:
        return call(
            "Linear", number(shape[1], "in_features"), number(shape[0], "out_features"), bias
        )
    if op.kind == "batch_norm" and op.dim == 0:
        eps = option("eps", number(op.eps, "eps"), 1e-5)
        momentum = option("momentum", Code(repr(getattr(op, "momentum", 0.1))), 0.1)
        return call("BatchNorm", number(shape[0], "channels"), eps, momentum)
    if op.kind == "prelu" and len(shape) == len(node.shape) == 1:
        return call("PReLU", number(shape[0], "features"))
    if op.kind == "layer_norm":
        sizes = number(shape[0], "features") if len(shape) == 1 else numbers(shape, "features")
        return call("LayerNorm", sizes, option("eps", number(op.eps, "eps"), 1e-5), bias)
    if op.kind.startswith("conv") and op.rank <= 3:
        name, channels = "Conv", (shape[1] * op.groups, shape[0])
        if op.kind == "conv_transpose":
            name, channels = "ConvTranspose", channels[::-1]
        sizes_in, sizes_out = (
            number(channels[0], "in_channels"),
            number(channels[1], "out_channels"),
        )
        kernel, options = each_axis(shape[2:], "kernel_size"), convolution_options(op)
        return call(f"{name}{op.rank}d", sizes_in, sizes_out, kernel, *options, bias)
    return None
