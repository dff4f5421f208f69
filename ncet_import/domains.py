"""Tests for NaN and infinity, which importers take as passed."""

from collections.abc import Container

from ncet_dsl import Builder, Node, Ref
from ncet_dsl.errors import ExactnessContractError

_PARTIAL = frozenset({"log", "sqrt", "reciprocal", "pow", "div"})
_STAND_INS = ("refused", "input")


def unguarded_test(
    builder: Builder, tested: Ref, kept: Container[str]
) -> ExactnessContractError | None:
    """The error if `tested` can fail to be real without any of the `kept` nodes failing too.

    Bounds refuse a box that leaves the domain of a node, but only of one that is in the graph.
    """
    graph = builder.build({tested.name: tested})

    def is_partial(node: Node) -> bool:
        kind = node.operator.kind
        return kind in _STAND_INS or (
            kind in _PARTIAL and graph.depends_on_input(node.operands[-1])
        )

    if not any(is_partial(node) and node.name not in kept for node in graph.nodes):
        return None
    return ExactnessContractError(
        "it tests whether a root, logarithm or quotient is defined, and the answer jumps at the "
        "edge of its domain. Remove the test, and keep the inputs within the domain."
    )
