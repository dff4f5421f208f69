"""Following single elements back through a graph, whatever shapes they pass through.

Operators are known here by their kinds, since their classes lie in a higher part of the package.
"""

from collections.abc import Hashable
from fractions import Fraction
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.ir.graph import Graph

_IN_PLACE, _MOVING = ("identity", "reshape"), ("permute", "expand", "slice", "take")


class Elements(NamedTuple):
    """Some elements of a named value, by their flat positions, in an array of any shape."""

    name: str
    positions: IndexArray

    def at(self, index: Any) -> "Elements":
        """Some of these elements."""
        return Elements(self.name, self.positions[index])

    def equals(self, other: "Elements") -> bool:
        """Whether both are the same elements in the same order, after broadcasting."""
        return self.name == other.name and bool((self.positions == other.positions).all())

    def permutes(self, other: "Elements") -> bool:
        """Whether both have the same elements in each row, in any order."""
        return self.name == other.name and np.array_equal(
            np.sort(self.positions), np.sort(other.positions)
        )


class Tracer:
    """Gives elements under the name of the first node that computes them."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._first: dict[str, str] = {}
        seen: dict[Hashable, str] = {}
        for node in graph.nodes:
            key: Hashable = node.name
            # A formula may compute one value twice, as in `exp(x) / exp(x).sum()`.
            if node.operands and type(node.operator).__module__.startswith("ncet_dsl."):
                key = node.operator, *(self._first[name] for name in node.operands)
            elif node.name in graph.constants and prod(node.shape) == 1:
                key = node.shape, graph.constants[node.name].item()
            self._first[node.name] = seen.setdefault(key, node.name)

    def operator(self, elements: Elements) -> Any:
        """The operator that computes the elements."""
        return self._graph.node(elements.name).operator

    def kind(self, elements: Elements) -> str:
        """The kind of that operator, or "constant" for all that depends on no input."""
        varies = self._graph.depends_on_input(elements.name)
        return str(self.operator(elements).kind) if varies else "constant"

    def operands(self, elements: Elements) -> list[Elements]:
        """What an elementwise operator read for each of the elements."""
        node = self._graph.node(elements.name)
        spread = (np.broadcast_to(self._numbered(name), node.shape) for name in node.operands)
        return [
            self._traced(name, numbers.ravel()[elements.positions])
            for name, numbers in zip(node.operands, spread, strict=True)
        ]

    def terms(self, elements: Elements) -> Elements:
        """What a sum or a mean read for each of the elements, along one more axis."""
        (name,) = self._graph.node(elements.name).operands
        members = self.operator(elements).members(self._graph.node(name).shape)
        return self._traced(name, members[elements.positions])

    def factors(self, elements: Elements) -> tuple[Elements, Elements]:
        """The two vectors whose inner product a matrix product took for each of the elements."""
        names = self._graph.node(elements.name).operands
        left, right = map(self._numbered, names)
        columns = right[None] if right.ndim == 1 else right.swapaxes(-1, -2)
        stack = np.broadcast_shapes(left.shape[:-2], columns.shape[:-2])
        rows, columns = (
            np.broadcast_to(m, stack + m.shape[-2:]) for m in (np.atleast_2d(left), columns)
        )
        *place, row, column = np.unravel_index(
            elements.positions, (*stack, rows.shape[-2], columns.shape[-2])
        )
        return self._traced(names[0], rows[*place, row]), self._traced(
            names[1], columns[*place, column]
        )

    def rows_around(self, elements: Elements) -> Elements:
        """What an operator along one axis read for each of the elements, along one more axis."""
        node = self._graph.node(elements.name)
        rows = np.moveaxis(self._numbered(node.name), self.operator(elements).dim, -1)
        rows = rows.reshape(-1, rows.shape[-1])
        row_of = np.argsort(rows.ravel())[elements.positions] // rows.shape[1]
        return self._traced(node.operands[0], rows[row_of])

    def values(self, elements: Elements) -> Array:
        """The values of constant elements."""
        return self._graph.constants[elements.name].ravel()[elements.positions]

    def number(self, elements: Elements) -> Fraction | None:
        """The one finite value of all the elements, if they have one."""
        if self.kind(elements) != "constant":
            return None
        values = self.values(elements).ravel()
        is_uniform = np.isfinite(values[0]) and (values == values[0]).all()
        return Fraction(values[0]) if is_uniform else None

    def split(self, elements: Elements, kind: str) -> tuple[Elements, Elements] | None:
        """For a binary operator of this kind with one constant operand: the other, and that one."""
        if self.kind(elements) != kind:
            return None
        left, right = self.operands(elements)
        if self.kind(right) == "constant":
            return left, right
        commutes = kind in ("add", "mul", "maximum")
        return (right, left) if commutes and self.kind(left) == "constant" else None

    def _numbered(self, name: str) -> IndexArray:
        shape = self._graph.node(name).shape
        return np.arange(prod(shape)).reshape(shape)

    def _traced(self, name: str, positions: IndexArray) -> Elements:
        """The elements before any operators that only moved them."""
        while (node := self._graph.node(name)).operator.kind in (*_IN_PLACE, *_MOVING):
            (name,) = node.operands
            if node.operator.kind in _MOVING:
                positions = node.operator.evaluate(self._numbered(name)[None]).ravel()[positions]
        return Elements(self._first[name], positions)
