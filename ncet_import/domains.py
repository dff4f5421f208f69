"""Tests for NaN and infinity, which importers take as passed."""

from collections.abc import Container

from ncet_dsl import Builder, Node, Ref
from ncet_dsl.errors import ExactnessContractError

_CAN_FAIL = frozenset(
    """
    log sqrt reciprocal pow div exp square mul matmul linear sparse_linear conv conv_transpose
    batch_norm
    """.split()  # noqa: SIM905
)
"""These have a domain, or can overflow on inputs of an ordinary size, as a large weight does."""
_STAND_INS = ("refused", "input")


def unguarded_test(
    builder: Builder, tested: Ref, kept: Container[str]
) -> ExactnessContractError | None:
    """The error if `tested` can fail to be real without any of the `kept` nodes failing too.

    Bounds refuse a box that leaves the domain of a node, and warn of one on which it overflows,
    but only for a node that is in the graph.
    """
    graph = builder.build({tested.name: tested})

    def can_fail(node: Node) -> bool:
        kind = node.operator.kind
        return kind in _STAND_INS or (kind in _CAN_FAIL and graph.depends_on_input(node.name))

    if not any(can_fail(node) and node.name not in kept for node in graph.nodes):
        return None
    return ExactnessContractError(
        "it tests whether a value that no output needs is finite, and the answer jumps where that "
        "value overflows or reaches the edge of its domain. Remove the test, and keep the inputs "
        "within the domain."
    )
