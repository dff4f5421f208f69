"""Which nodes of a graph each part of the library cannot take."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Literal, TypeAlias, get_args

import numpy as np

from ncet_dsl.errors import ArgumentError, NCETError, suggestion
from ncet_dsl.export.onnx_operators import onnx_obstacle
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Leaf, check_finite
from ncet_dsl.options import checked
from ncet_dsl.primitives.steps import Bilinear, Source, Step
from ncet_dsl.source import SourceLine
from ncet_dsl.training.intervals import RULES

Target: TypeAlias = Literal[
    "run", "ibp", "crown", "alpha-crown", "lp", "milp", "relaxation", "training", "onnx"
]
TARGETS: tuple[Target, ...] = get_args(Target)


@dataclass(frozen=True)
class Unsupported:
    """A node that a target cannot take.

    Attributes:
        name: The node's name.
        operator: The kind of its operator.
        reason: Why not, and what to do about it.
        source: The user's line that wrote it.
    """

    name: str
    operator: str
    reason: str
    source: SourceLine | None

    def __str__(self) -> str:
        place = f" at {self.source}" if self.source else ""
        return f"{self.name!r} ({self.operator}){place}: {self.reason}"


@checked
def check_support(graph: Graph, target: Target) -> tuple[Unsupported, ...]:
    """The nodes that `target` cannot take, in order. An empty result means that it takes them all.

    No bounds are computed, so this cannot tell whether an operand stays in the domain of `log`.

    Args:
        graph: The network.
        target: `"run"`, a bounds method (`"ibp"`, `"crown"`, `"alpha-crown"`, `"lp"`), `"milp"` for
            `form_milp`, `"relaxation"` for `form_relaxation`, `"training"` for
            `differentiable_bounds`, or `"onnx"` for `to_onnx`.
    """
    if target not in TARGETS:
        hint = suggestion(str(target).lower(), TARGETS)
        raise ArgumentError(f"check_support: the target is one of {TARGETS}, not {target!r}.{hint}")
    obstacle = _OBSTACLES.get(target, _bounds_obstacle)
    return tuple(
        Unsupported(node.name, node.operator.kind, reason, node.source)
        for node in graph.nodes
        if (reason := obstacle(graph, node))
    )


def primitives_of(graph: Graph, node: Node) -> list[Step]:
    """The steps that one node lowers to, whether or not the others can be lowered."""
    if not graph.depends_on_input(node.name):
        if node.name in graph.outputs.values():
            check_finite(graph.constants[node.name], "its value")
        return []
    if isinstance(node.operator, Leaf):
        return []
    target, operands = Lowering(), {}
    for name in dict.fromkeys(node.operands):
        shape = graph.node(name).shape
        if graph.depends_on_input(name):
            operands[name] = Operand(shape, target.add(Source(prod(shape))))
        else:
            check_finite(graph.constants[name], f"the constant {name!r}")
            operands[name] = Operand(shape, value=graph.constants[name])
    target.shape = node.shape
    with np.errstate(all="ignore"):
        node.operator.lower(target, *(operands[name] for name in node.operands))
    return [step for step in target.steps if not isinstance(step, Source)]


def _bounds_obstacle(graph: Graph, node: Node) -> str | None:
    try:
        primitives_of(graph, node)
    except NCETError as error:
        return str(error)
    return None


def _milp_obstacle(graph: Graph, node: Node) -> str | None:
    try:
        steps = primitives_of(graph, node)
    except NCETError as error:
        return str(error)
    if any(isinstance(step, Bilinear) for step in steps):
        return (
            "a product has no exact MILP unless one factor is affine in binary_inputs or "
            "integer_inputs; form_relaxation encloses it"
        )
    if not all(step.has_exact_milp for step in steps):
        return (
            "it jumps or is not piecewise linear: no MILP is exact, but form_relaxation encloses it"
        )
    return None


def _training_obstacle(graph: Graph, node: Node) -> str | None:
    given = isinstance(node.operator, Leaf) or not graph.depends_on_input(node.name)
    if given or node.operator.kind in RULES:
        return None
    return "it has no differentiable interval rule; write it with the built-in operators"


_OBSTACLES: dict[Target, Callable[[Graph, Node], str | None]] = {
    "run": lambda graph, node: None,  # every operator of a valid graph can be evaluated
    "milp": _milp_obstacle,
    "training": _training_obstacle,
    "onnx": onnx_obstacle,
}
