"""Which values of a graph are whole multiples of a power of two, as in a binarised network.

Such a value can sit exactly on a jump, which rounding in its bounds would then leave open for
ever. Knowing its spacing, a step moves the jump halfway to the next multiple. Only powers of two
count, because float64 arithmetic then stays on the multiples just as real arithmetic does.

Operators are known here by their kinds, since their classes lie in a higher part of the package.
"""

import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node

_FINEST, _COARSEST = 2.0**-24, 2.0**24
"""A finer spacing is of no use beside the rounding of bounds."""

_WHOLE = ("sign", "floor", "ceil", "round", "compare")
_PRODUCTS = ("mul", "matmul", "linear", "conv", "conv_transpose")
_SUMS_AND_CHOICES = (
    *("add", "sub", "neg", "sum", "abs", "relu", "maximum", "minimum", "amax", "amin"),
    *("clamp_between", "max_pool", "adaptive_max_pool", "where"),
    *("identity", "reshape", "permute", "expand", "concat", "slice", "take"),
)


def find_spacings(graph: Graph) -> dict[str, float]:
    """For the input-dependent values that have one: a power of two that divides every element."""
    found: dict[str, float] = {}
    for node in graph.nodes:
        is_step = node.operator.kind in _WHOLE
        if graph.depends_on_input(node.name) and (is_step or found.keys() & node.operands):
            spacing = 1.0 if is_step else _spacing_of(graph, node, found)
            if spacing >= _FINEST:
                found[node.name] = min(spacing, _COARSEST)
    return found


def _spacing_of(graph: Graph, node: Node, found: dict[str, float]) -> float:
    operator, kind = node.operator.attributes, node.operator.kind
    spacings = [
        found.get(name, 0.0) if graph.depends_on_input(name) else _divisor(graph.constants[name])
        for name in node.operands
    ]
    if kind in _SUMS_AND_CHOICES:
        return min(spacings)
    if kind in _PRODUCTS:
        return min([spacings[0] * spacings[1], *spacings[2:]])
    if kind == "choose":
        return min(spacings[1:])
    if kind == "sparse_linear":
        return spacings[0] * _divisor(operator["values"])
    if kind in ("clamp", "pad"):
        ends = [operator.get(name) or 0.0 for name in ("low", "high", "value")]
        return min(spacings[0], _divisor(ends))
    if kind == "div" and not graph.depends_on_input(node.operands[1]):
        sizes = np.abs(graph.constants[node.operands[1]])
        return spacings[0] / sizes.max() if (np.frexp(sizes)[0] == 0.5).all() else 0.0
    return 0.0


def _divisor(constant: ArrayLike) -> float:
    """The largest power of two in range that divides all the numbers, or 0 if there is none."""
    multiples = np.abs(np.asarray(constant, dtype=np.float64)) / _FINEST
    if not ((multiples < 2.0**62) & (multiples == np.floor(multiples))).all():
        return 0.0
    bits = int(np.bitwise_or.reduce(multiples.astype(np.int64), axis=None))
    return (bits & -bits) * _FINEST if bits else _COARSEST
