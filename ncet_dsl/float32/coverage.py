"""Which nodes have a known float32 error, and how often their constants are rounded."""

from collections.abc import Mapping

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import UnsupportedOperatorError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.normalizations.matching import find_normalizations
from ncet_dsl.ir.operator import OPERATORS, Leaf
from ncet_dsl.numerics.float_formats import FLOAT_FORMATS
from ncet_dsl.source import located

FLOAT32 = FLOAT_FORMATS["float32"]
TINY = 2.0**-126
"""The least normal number. Flushing a subnormal one to zero loses less than this."""
SAFE_LIMIT = FLOAT32.largest / 4
"""Nothing overflows while its bound is below this, with room for the roundings on the way."""

_PRODUCTS = ("linear", "conv", "conv_transpose")
_MEANS = ("mean", "avg_pool", "adaptive_avg_pool")
SCALINGS = {
    **dict.fromkeys(("add", "sub", "sum"), 0),
    **dict.fromkeys(("mul", "matmul", *_PRODUCTS), 1),
    **dict.fromkeys(("div", "sparse_linear"), 2),
    **dict.fromkeys(_MEANS, 6),
    "batch_norm": 12,
}
"""The operators that add and multiply, and the roundings of one term apart from additions."""

EXACT = frozenset(
    {"identity", "reshape", "permute", "expand", "concat", "slice", "take", "pad", "where"}
    | {"neg", "relu", "abs", "amax", "amin", "max_pool", "adaptive_max_pool"}
    | {"maximum", "minimum", "clamp", "clamp_between"}
)
"""The operators that round nothing but their constants."""

_FUNCTIONS = frozenset(
    {"leaky_relu", "prelu", "hardsigmoid", "softmax", "log_softmax"}
    | {"sigmoid", "tanh", "erf", "softplus", "elu", "gelu", "silu", "sin", "cos", "exp", "log"}
    | {"square", "sqrt", "reciprocal", "pow"}
)


def is_float32(values: Array) -> bool:
    """Whether float32 holds these numbers exactly, even where subnormals are flushed."""
    is_normal = (values == 0) | (np.abs(values) >= TINY)
    return bool((is_normal & (FLOAT32.rounded(values) == values)).all())


def constant_roundings(graph: Graph) -> dict[str, int]:
    """For each node, the roundings of the constants that it reads or is. Refuses the uncovered."""
    counts: dict[str, int] = {}
    normalizations = find_normalizations(graph)
    refused = []
    for node in graph.nodes:
        if isinstance(node.operator, Leaf):
            counts[node.name] = 1
            continue
        counts[node.name] = sum(counts[k] for k in node.operands if not graph.depends_on_input(k))
        if graph.depends_on_input(node.name):
            reason = _obstacle(node, graph.constants)
            reason = "it ends a normalisation" if node.name in normalizations else reason
        else:
            counts[node.name] += 0 if node.operator.kind in EXACT else 2
            reason = _constant_obstacle(node, graph.constants)
        if reason:
            refused.append(located(f"{node.name!r} ({node.operator.kind}): {reason}", node.source))
    if refused:
        more = [f"and {len(refused) - 10} more"] * (len(refused) > 10)
        raise UnsupportedOperatorError(
            'arithmetic="float32" has no bound on the rounding of these nodes:\n  '
            + "\n  ".join(refused[:10] + more)
        )
    return counts


def _obstacle(node: Node, constants: Mapping[str, Array]) -> str:
    operator, kind = node.operator, node.operator.kind
    is_known = kind in SCALINGS or kind in EXACT or kind in _FUNCTIONS
    if not is_known or type(operator) is not OPERATORS[kind]:
        return "the operator is not covered"
    if kind == "pow" and (
        operator.attributes["exponent"] % 1 or operator.attributes["exponent"] < 0
    ):
        return "only whole, positive exponents are covered"
    if kind in _PRODUCTS and all(name in constants for name in node.operands[:2]):
        return "it sums constants, which can cancel"
    if kind == "batch_norm":
        variance, eps = constants[node.operands[2]], operator.attributes["eps"]
        is_usual = (variance + eps > TINY / FLOAT32.unit_roundoff) & (variance + eps < SAFE_LIMIT)
        if eps < 0 or not (is_usual & (variance >= 0)).all():
            return "its variance is negative or beyond the range of float32"
    return ""


def _constant_obstacle(node: Node, constants: Mapping[str, Array]) -> str:
    """A computed constant is covered if its error is relative to itself: nothing may cancel."""
    kind, operands = node.operator.kind, [constants[name] for name in node.operands]
    if kind in EXACT:
        return ""
    is_sum = kind == "add" and all((value >= 0).all() for value in operands)
    if not (is_sum or kind in ("mul", "div", "sqrt", "reciprocal")):
        return "it computes a constant in a way that is not covered. Store its result as a weight"
    sizes = np.abs(np.concatenate([v.ravel() for v in (*operands, constants[node.name])]))
    if ((sizes > 0) & (sizes < 4 * TINY) | (sizes > SAFE_LIMIT)).any():
        return "it computes a constant beyond the range of float32"
    return ""
