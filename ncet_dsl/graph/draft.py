"""The mutable form of a graph, which edits and passes work on."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, as_array
from ncet_dsl.errors import GraphError, ShapeError, suggestion
from ncet_dsl.graph.topology import ordered, settled
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node, result_shape
from ncet_dsl.ir.operator import Constant, Input, Parameter
from ncet_dsl.ir.parameters import ParameterStore
from ncet_dsl.ir.validation import check_name


class Draft:
    """A graph under change. It need not be valid until `finish`."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: dict[str, Node] = {}
        self.users: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.inputs, self.outputs = list(graph.input_names), dict(graph.outputs)
        self.parameters = dict(graph.parameters)
        self.buffers, self.fixed = set(graph.parameters.buffers), set(graph.parameters.fixed)
        self.domain, self.source_dtype = dict(graph.domain), graph.source_dtype
        self.called_dtype = graph.called_dtype
        self.shapes_are_stale = False
        self._values: dict[str, Array] | None = None
        self._suffixes: Counter[str] = Counter()
        for node in graph.nodes:
            self.put(node)

    def node(self, name: str) -> Node:
        """The node that a value's or an output's name refers to."""
        if self.outputs.get(check_name(name, "a value"), name) not in self.nodes:
            raise GraphError(
                f"the graph has no value named {name!r}.{suggestion(name, self.nodes)}"
            )
        return self.nodes[self.outputs.get(name, name)]

    def is_taken(self, name: str) -> bool:
        return name in self.nodes or name in self.outputs or name in self.parameters

    def claim(self, name: str) -> str:
        """Return `name` if nothing has it."""
        if self.is_taken(check_name(name, "a value")):
            raise GraphError(f"the name {name!r} is taken")
        return name

    def fresh(self, stem: str) -> str:
        """`stem`, with a number after it if that is needed to make it free."""
        name = stem
        while self.is_taken(name):
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        return name

    def put(self, node: Node) -> None:
        """Add a node, or replace the one of its name."""
        if old := self.nodes.get(node.name):
            self.shapes_are_stale |= old.shape != node.shape
            self._unlink(old)
        self.nodes[node.name] = node
        for operand in node.operands:
            self.users[operand][node.name] = None
        if self._values is not None:
            self._refold(node, self._values)

    def drop(self, name: str) -> None:
        """Remove a node, with its parameter or its place among the inputs."""
        node = self.nodes.pop(name)
        self._unlink(node)
        self.parameters.pop(name, None)
        if isinstance(node.operator, Input):
            self.inputs.remove(name)
            self.domain.pop(name, None)

    def _unlink(self, node: Node) -> None:
        for operand in node.operands:
            self.users[operand].pop(node.name, None)

    def is_output(self, name: str) -> bool:
        return name in self.outputs.values()

    def has_one_use(self, name: str) -> bool:
        """Whether a single node needs the value, and no output does."""
        return len(self.users[name]) == 1 and not self.is_output(name)

    def redirect(self, old: str, new: str, users: Iterable[str] | None = None) -> None:
        """Make the outputs and `users`, by default all consumers, take `new` instead of `old`."""
        self.shapes_are_stale |= self.nodes[old].shape != self.nodes[new].shape
        if old != new:
            moving = list(self.users[old] if users is None else users)
            self._move_uses(self._part_from_output(old), new, moving)

    def _move_uses(self, old: str, new: str, users: Iterable[str]) -> None:
        for node in [self.nodes[name] for name in users]:
            self.put(replace(node, operands=tuple(new if k == old else k for k in node.operands)))
        self.outputs = {k: new if value == old else value for k, value in self.outputs.items()}

    def dissolve(self, old: str, new: str) -> None:
        """Replace every use of `old` by `new`, and drop what that leaves unused."""
        old = self._part_from_output(old)
        self.redirect(old, new)
        self.drop_unused([old])

    def _part_from_output(self, name: str) -> str:
        """The node's name, which is a new one if an output shared the old one and so keeps it."""
        if name not in self.outputs:
            return name
        node = self.nodes[name]
        if isinstance(node.operator, Input | Parameter):
            raise GraphError(
                f"output {name!r} has the name of its {node.operator.kind}; rename the output first"
            )
        self._rename_node(name, self.fresh(name))
        return self.outputs[name]

    def rename(self, old: str, new: str) -> None:
        """Rename an output or a node, or both if they share the name and the node is computed."""
        node, is_output = self.node(old), old in self.outputs
        # An output may share the name of its own node, and of nothing else.
        is_partner = self.outputs.get(new, new) == node.name and is_output != (new in self.outputs)
        if not is_partner:
            self.claim(new)
        if old == node.name and not (is_output and isinstance(node.operator, Input | Parameter)):
            self._rename_node(old, new)
        self.outputs = {new if name == old else name: value for name, value in self.outputs.items()}

    def _rename_node(self, old: str, new: str) -> None:
        if old in self.parameters:
            self.store(new, self.parameters[old], old in self.buffers, old in self.fixed)
        if old in self.domain:
            self.domain[new] = self.domain[old]
        if old in self.inputs:
            self.inputs.insert(self.inputs.index(old), new)
        self.put(replace(self.nodes[old], name=new))
        self._move_uses(old, new, self.users[old])
        self.drop(old)

    def store(self, name: str, value: Array, is_buffer: bool, is_fixed: bool) -> None:
        """Add an entry to the parameter store."""
        self.parameters[name] = value
        for names, belongs in ((self.buffers, is_buffer), (self.fixed, is_fixed)):
            (names.add if belongs else names.discard)(name)

    def literal(self, name: str, value: ArrayLike, like: Node) -> str:
        """Put a constant under `name`, with the scope and source of `like`."""
        operator = Constant(as_array(value, f"the value of {name!r}"))
        self.put(
            replace(like, name=name, operator=operator, operands=(), shape=operator.value.shape)
        )
        return name

    def cone(self, names: Iterable[str]) -> list[Node]:
        """The named nodes and all that they are computed from."""
        found: dict[str, Node] = {}
        waiting = list(names)
        while waiting:
            node = self.node(waiting.pop())
            if node.name not in found:
                found[node.name] = node
                waiting.extend(node.operands)
        return list(found.values())

    def value_of(self, name: str) -> Array | None:
        """The value of a node, or None if it depends on an input."""
        if self._values is None:
            values: dict[str, Array] = {}
            for node in ordered(self.nodes):
                self._fold(node, values)
            self._values = values
        return self._values.get(name)

    def _fold(self, node: Node, values: dict[str, Array]) -> None:
        if isinstance(node.operator, Parameter):
            values[node.name] = self.parameters[node.name]
        elif isinstance(node.operator, Constant):
            values[node.name] = node.operator.value
        elif node.operands and all(operand in values for operand in node.operands):
            try:
                result_shape(node.operator, [values[operand].shape for operand in node.operands])
            except ShapeError:  # a later edit may repair it, and `finish` reports it otherwise
                return
            with np.errstate(all="ignore"):
                batch = node.operator.evaluate(*[values[k][None] for k in node.operands])
            values[node.name] = batch[0, ...]

    def _refold(self, node: Node, values: dict[str, Array]) -> None:
        """Keep the folded values current, or forget them if the node's consumers are affected."""
        before = values.pop(node.name, None)
        self._fold(node, values)
        after = values.get(node.name)
        users = self.users[node.name]
        if before is None or after is None:
            is_affected = before is not after and bool(users)
        else:
            is_affected = any(k in values for k in users) and not np.array_equal(before, after)
        if is_affected:
            self._values = None

    def bake(self, names: Iterable[str]) -> None:
        """Note that the present values of these constants are copied into the graph."""
        self.fixed.update(node.name for node in self.cone(names) if node.name in self.parameters)

    def drop_unused(self, names: Iterable[str]) -> None:
        """Drop those of the nodes that nothing uses, and then their operands likewise."""
        waiting, kept = list(names), {*self.inputs, *self.outputs.values()}
        while waiting:
            name = waiting.pop()
            if name in self.nodes and not self.users[name] and name not in kept:
                waiting.extend(self.nodes[name].operands)
                self.drop(name)

    def refresh_shapes(self, names: Iterable[str]) -> None:
        """Bring the shapes up to date: all of them if they fit, and else those of `names`."""
        if self.shapes_are_stale:
            try:
                self.nodes, self.shapes_are_stale = settled(self.nodes), False
            except ShapeError:
                self.nodes |= settled({node.name: node for node in self.cone(names)})

    def finish(self) -> Graph:
        """The validated graph."""
        names = self.parameters.keys()
        store = ParameterStore(self.parameters, self.buffers & names, self.fixed & names)
        nodes = tuple(settled(self.nodes).values())
        return Graph(
            nodes,
            tuple(self.inputs),
            self.outputs,
            store,
            self.source_dtype,
            self.domain,
            self.called_dtype,
        )
