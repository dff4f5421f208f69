"""A graph as one flat list of assignments, with the layers and parameters that they use."""

import re
from dataclasses import dataclass
from math import prod

from ncet_dsl.errors import NCETError
from ncet_dsl.export.python_source.known_layers import is_loaded, known_layers
from ncet_dsl.export.python_source.literals import Literals, number, numbers
from ncet_dsl.export.python_source.names import is_plain, path_of, string
from ncet_dsl.export.python_source.node_scopes import node_scopes
from ncet_dsl.export.python_source.operators import Application, spelt
from ncet_dsl.export.python_source.syntax import Expr, Member, Path, Value, call, suffixed
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import OPERATORS, Constant, Parameter
from ncet_dsl.ops.rearrange import Rearrangement, Reshape
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.source import located

_LONGEST_REPEATED = 4
"""A computation on weights that takes more statements is written once for each run of a scope."""


@dataclass(frozen=True)
class Statement:
    """`targets = expr`, in a scope.

    Attributes:
        variable: The name that the user gave the value, if any.
        is_floating: Whether it only prepares a layer's operand, and so may stand in an outer scope.
    """

    targets: tuple[Value, ...]
    expr: Expr
    scope: Path
    variable: str | None = None
    is_floating: bool = False


class FlatCode:
    """The statements that compute a graph's outputs.

    Attributes:
        members: The constructor of each layer and parameter.
        shapes: The shape of each value and parameter.
        outputs: The expression for each output.
    """

    def __init__(self, graph: Graph, literals: Literals) -> None:
        self._graph, self._literals = graph, literals
        self.statements: list[Statement] = []
        self.members: dict[Member, Expr] = {}
        self.shapes: dict[Expr, Shape] = {Value(n): s for n, s in graph.input_shapes.items()}
        nodes = _needed_nodes(graph)
        self._layers = known_layers(graph, nodes)
        self._order = {node.name: position for position, node in enumerate(nodes)}
        self._from_weights: set[str] = set()
        for node in nodes:
            if isinstance(node.operator, Parameter) or self._from_weights & {*node.operands}:
                self._from_weights.add(node.name)
        self._declare_members({node.name for node in nodes})
        self._written: dict[str, Expr] = {}
        computed = [node for node in nodes if node.operands and graph.depends_on_input(node.name)]
        scopes = node_scopes(computed, {name: path for name, (path, _) in self._layers.items()})
        for node in computed:
            self._write(node, Value(node.name), scopes[node.name])
        self.outputs = [self._output(graph.node(name)) for name in graph.outputs]

    def _declare_members(self, used: set[str]) -> None:
        layers, store = dict(self._layers.values()), self._graph.parameters
        for name, value in store.items():
            path = path_of(name)
            if not is_loaded(name) and name not in used:
                continue
            if path[:-1] in layers and is_loaded(name):
                self.members[Member(path[:-1])] = layers[path[:-1]]
                continue
            kind = "nd.Buffer" if name in store.buffers else "nd.Parameter"
            self.members[Member(path, True)] = call(kind, numbers(value.shape, "size"))
            self.shapes[Member(path, True)] = value.shape

    def _write(self, node: Node, target: Value, scope: Path) -> None:
        if self.statements and self.statements[-1].scope != scope:
            self._written.clear()
        try:
            expr = self._expression(node, scope)
        except NCETError as error:
            message = f"{node.name!r} ({node.operator.kind}): {error}"
            raise type(error)(located(message, node.source)) from None
        variable = _chosen_name(node) if self._graph.depends_on_input(node.name) else None
        if variable:
            expr = suffixed(expr, ".named({})", string(variable))
        is_move = isinstance(node.operator, Rearrangement | Reshape) and not variable
        is_floating = is_move and Member(scope) in self.members
        self.statements.append(Statement((target,), expr, scope, variable, is_floating))
        self.shapes[target] = node.shape

    def _expression(self, node: Node, scope: Path) -> Expr:
        operands = [self._graph.node(name) for name in node.operands]
        if node.name in self._layers:
            return call(Member(self._layers[node.name][0]), self._ref(operands[0], scope))
        if slopes := _channel_slopes(self._graph, node):
            return call("nd.prelu", *(self._operand(x, scope) for x in (operands[0], slopes)))
        exprs = [self._operand(operand, scope) for operand in operands]
        is_ref = [isinstance(expr, Value | Member) for expr in exprs]
        shapes, kinds = [x.shape for x in operands], [x.operator.kind for x in operands]
        return spelt(
            Application(node.operator, exprs, shapes, kinds, is_ref, node.shape, self._literals)
        )

    def _operand(self, node: Node, scope: Path) -> Expr:
        """A value, a parameter or a literal. A constant is computed in the scope that needs it."""
        if self._graph.depends_on_input(node.name):
            return Value(node.name)
        if isinstance(node.operator, Parameter):
            return Member(path_of(node.name), True)
        if self._is_literal(node):
            value = self._graph.constants[node.name]
            return (
                self._literals.array(value, "constant")
                if value.ndim
                else number(value.item(), "value")
            )
        if node.name in self._written:
            return self._written[node.name]
        chain = self._unwritten_chain(node)
        for link in chain:
            target = Value(f"{link.name}\n{len(self.statements)}")
            self._write(link, target, scope)
            self._written[link.name] = target
        if len(chain) <= _LONGEST_REPEATED:
            for link in chain:
                del self._written[link.name]
        return target

    def _unwritten_chain(self, root: Node) -> list[Node]:
        """The constant nodes that take a statement, from the first that `root` needs to itself."""
        found, pending = {root.name: root}, [root]
        while pending:
            for node in map(self._graph.node, pending.pop().operands):
                is_known = node.name in found or node.name in self._written
                if node.operands and not is_known and not self._is_literal(node):
                    found[node.name] = node
                    pending.append(node)
        return sorted(found.values(), key=lambda node: self._order[node.name])

    def _is_literal(self, node: Node) -> bool:
        """Whether it is plain numbers, and no more of them than it is computed from."""
        if node.name in self._from_weights:
            return False
        given = sum(prod(self._graph.node(name).shape) for name in node.operands)
        return isinstance(node.operator, Constant) or prod(node.shape) <= given

    def _ref(self, node: Node, scope: Path) -> Expr:
        """Like `_operand`, but never a plain number or array."""
        expr = self._operand(node, scope)
        return expr if isinstance(expr, Value | Member) else call("nd.identity", expr)

    def _output(self, node: Node) -> Expr:
        self._written.clear()
        return self._ref(node, ())


def _needed_nodes(graph: Graph) -> list[Node]:
    needed = {*graph.outputs.values()}
    for node in reversed(graph.nodes):
        if node.name in needed:
            needed.update(node.operands)
    return [node for node in graph.nodes if node.name in needed]


def _channel_slopes(graph: Graph, node: Node) -> Node | None:
    """For a PReLU, the slopes as the function `prelu` took them, before it reshaped them."""
    if node.operator.kind != "prelu":
        return None
    slopes = graph.node(node.operands[1])
    is_per_channel = len(slopes.shape) == len(node.shape) and prod(slopes.shape[1:]) == 1
    if isinstance(slopes.operator, Reshape) and is_per_channel:
        given = graph.node(slopes.operands[0])
        return given if len(given.shape) <= 1 else None
    return None


def _chosen_name(node: Node) -> str | None:
    """The name that Python code gave the node with `named`."""
    name = node.name.removeprefix(f"{node.scope}.")
    is_automatic = re.sub(r"(_\d+)*$", "", name) in OPERATORS
    is_from_python = node.source is not None and node.source.line > 0
    return name if is_plain(name) and is_from_python and not is_automatic else None
