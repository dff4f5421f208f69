"""Finding nodes by what they are."""

import re
from collections.abc import Callable, Sequence

from ncet_dsl import ops
from ncet_dsl.errors import ArgumentError, suggestion
from ncet_dsl.graph.topology import listed
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.options import checked


@checked
def find(
    graph: Graph,
    *,
    name: str | None = None,
    operator: str | Sequence[str] | None = None,
    regex: str | None = None,
    scope: str | None = None,
    where: Callable[[Node], bool] | None = None,
) -> tuple[str, ...]:
    """The names of the nodes that meet every given test, in the graph's order.

    Args:
        graph: The graph.
        name: A node's or an output's name.
        operator: One kind or several, such as `"relu"`.
        regex: A regular expression that is found in the name.
        scope: A scope that the node is in, at any depth.
        where: Any test of a `Node`.
    """
    tests: list[Callable[[Node], object]] = [] if where is None else [where]
    if name is not None:
        tests.append(lambda node: node.name == graph.outputs.get(name, name))
    if operator is not None:
        kinds, known = listed(operator), ops.registry()
        if unknown := [kind for kind in kinds if kind not in known]:
            raise ArgumentError(f"{unknown[0]!r} is no operator.{suggestion(unknown[0], known)}")
        tests.append(lambda node: node.operator.kind in kinds)
    if regex is not None:
        try:
            compiled = re.compile(regex)
        except re.error as error:
            raise ArgumentError(f"{regex!r} is not a regular expression: {error}") from None
        tests.append(lambda node: compiled.search(node.name))
    if scope:
        tests.append(lambda node: f"{node.scope}.".startswith(f"{scope}."))
    return tuple(node.name for node in graph.nodes if all(test(node) for test in tests))
