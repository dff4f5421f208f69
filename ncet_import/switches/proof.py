"""What the proofs of continuity share."""

from collections.abc import Mapping
from typing import Any

from ncet_dsl import Graph, Node, Ref
from ncet_dsl.arrays import Array

ROUNDING = 2.0**-49
ARITHMETIC = ("add", "sub", "neg", "mul", "div")


class UnprovenError(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise UnprovenError


class Proof:
    def __init__(
        self, graph: Graph, root: Node, jumping: set[str], refs: Mapping[str, Ref], rounding: float
    ) -> None:
        self.rounding = rounding
        self.graph, self.root, self.jumping, self.refs = graph, root, jumping, refs
        self.constants: set[str] = set()

    def constant(self, name: str) -> Array:
        self.constants.add(name)
        return self.graph.constants[name]

    def ref(self, name: str) -> Ref:
        require(name in self.refs and name not in self.jumping)
        return self.refs[name]


def cancels(total: Any, rounding: float, *terms: Any) -> Any:
    return abs(total) <= rounding * sum(map(abs, terms))
