"""Whether two recordings of one model are the same function."""

from collections.abc import Hashable
from hashlib import sha256

import numpy as np

from ncet_dsl import Graph, Node
from ncet_dsl.arrays import Array
from ncet_dsl.ops import piecewise, pooling, steps

Digest = list[Hashable]

_NOT_SMOOTH = (
    *(piecewise.Activation, piecewise.PReLU, piecewise.ClampBetween, steps.Discontinuous),
    *(piecewise.Maximum, piecewise.Minimum, piecewise.AMax, piecewise.AMin),
    *(pooling.MaxPool, pooling.AdaptiveMaxPool),
)
_SCALES = np.array([0.01, 0.3, 1.0, 3.0, 30.0])
_TOLERANCE = 1e-8


def computed_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if graph.depends_on_input(node.name)]


def digest(graph: Graph) -> Digest:
    """What the graph computes, without its names or the way that its constants came about."""
    computed = computed_nodes(graph)
    positions = {node.name: position for position, node in enumerate(computed)}

    def operand(name: str) -> Hashable:
        if name in positions:
            return positions[name]
        return sha256(graph.constants[name].tobytes()).digest()

    lines = [(node.operator, node.shape, *map(operand, node.operands)) for node in computed]
    return [*lines, *map(operand, graph.outputs.values())]


def differ_only_in_form(first: Graph, second: Graph) -> bool:
    """Whether two graphs have the same kinks and jumps, and agree on samples.

    Autograd picks its formulas by the grad mode, such as that of SiLU's slope. Between kinks the
    formulas are analytic, so a difference is all but sure to show in samples.
    """
    kinks = [
        [n for n in computed_nodes(g) if isinstance(n.operator, _NOT_SMOOTH)]
        for g in (first, second)
    ]
    if [n.operator for n in kinks[0]] != [n.operator for n in kinks[1]]:
        return False
    random = np.random.default_rng(0)
    inputs = [
        np.stack([scale * random.uniform(low, 1, shape) for scale in _SCALES for low in (-1, 0)])
        for shape in first.input_shapes.values()
    ]

    def probes(graph: Graph, nodes: list[Node]) -> list[Array]:
        with np.errstate(all="ignore"):
            values = {**graph.constants, **graph.run_all(*inputs)}
        operands = [np.sort(values[name], axis=None) for node in nodes for name in node.operands]
        return [*operands, *(values[name] for name in graph.outputs)]

    ours, theirs = probes(first, kinks[0]), probes(second, kinks[1])
    return len(ours) == len(theirs) and all(
        a.shape == b.shape and np.allclose(a, b, _TOLERANCE, _TOLERANCE * 1e-5, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )
