"""A table of a graph's sizes and costs."""

import time
from dataclasses import astuple, dataclass
from math import prod

import numpy as np
from tabulate import tabulate

from ncet_dsl.arrays import Array
from ncet_dsl.ir.execution import interpret
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.listing import printable
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Constant, Parameter
from ncet_dsl.ops.affine import Linear, MatMul
from ncet_dsl.ops.convolution import Conv, ConvTranspose
from ncet_dsl.ops.pooling import AvgPool, MaxPool
from ncet_dsl.ops.rearrange import Identity, Rearrangement, Reshape
from ncet_dsl.ops.sparse import SparseLinear
from ncet_dsl.options import checked

_REPEATS = 5


@dataclass(frozen=True)
class Row:
    """One input-dependent node, with the elements of the parameters and literals that it reads.

    A multiplication with its addition is one operation.
    """

    name: str
    operator: str
    shape: tuple[int, ...]
    parameters: int
    literals: int
    operations: int
    seconds: float | None


@dataclass(frozen=True, repr=False)
class Summary:
    """The rows, and the totals. A shared parameter counts once in the total."""

    rows: tuple[Row, ...]
    parameters: int
    literals: int
    operations: int

    def _table(self, style: str) -> str:
        times = [row.seconds for row in self.rows if row.seconds is not None]
        total = ("total", "", "", self.parameters, self.literals, self.operations, sum(times))
        cells = [
            [printable(name), kind, str(shape), *(f"{count:,}" for count in counts)]
            + ([f"{1e3 * seconds:.3f}"] if times else [])
            for name, kind, shape, *counts, seconds in (*map(astuple, self.rows), total)
        ]
        headers = ["value", "operator", "shape", "parameters", "literals", "operations"]
        headers += ["ms"] if times else []
        alignment = (["left"] * 3 + ["right"] * 4)[: len(headers)]
        return tabulate(cells, headers, style, disable_numparse=True, colalign=alignment)

    def __repr__(self) -> str:
        return self._table("simple")

    def _repr_html_(self) -> str:
        return self._table("html")


def _operations(graph: Graph, node: Node) -> int:
    operator, size = node.operator, prod(node.shape)
    shapes = [graph.node(operand).shape for operand in node.operands]
    if not shapes or isinstance(operator, Identity | Reshape | Rearrangement):
        return 0
    if isinstance(operator, Linear | MatMul):
        return size * shapes[0][-1]
    if isinstance(operator, SparseLinear):
        return size // operator.height * len(operator.values)
    if isinstance(operator, Conv | ConvTranspose):
        return (size if isinstance(operator, Conv) else prod(shapes[0])) * prod(shapes[1][1:])
    if isinstance(operator, MaxPool | AvgPool):
        return size * prod(operator.kernel)
    return max(size, prod(shapes[0]))


def _stored(graph: Graph, names: frozenset[str]) -> tuple[int, int]:
    """The elements of the named leaves that are parameters, and of those that are literals."""
    parameters = sum(graph.parameters[name].size for name in names if name in graph.parameters)
    return parameters, sum(prod(graph.node(name).shape) for name in names) - parameters


def _sparse_entries(node: Node) -> int:
    return len(node.operator.values) if isinstance(node.operator, SparseLinear) else 0


def _seconds(graph: Graph) -> dict[str, float]:
    times = dict.fromkeys(graph.input_names, 0.0)

    def timed(node: Node, *operands: Array) -> Array:
        start = time.perf_counter()
        value: Array = node.operator.evaluate(*operands)
        times[node.name] = min(times.get(node.name, np.inf), time.perf_counter() - start)
        return value

    given = {name: value[None] for name, value in graph.constants.items()}
    given |= {name: np.ones((1, *shape)) for name, shape in graph.input_shapes.items()}
    with np.errstate(all="ignore"):
        for _ in range(_REPEATS):
            interpret(graph.nodes, given, timed, ())
    return times


@checked
def summary(graph: Graph, *, measure: bool = False) -> Summary:
    """A table of each node's shape, parameters and operations on one sample.

    Args:
        graph: The graph.
        measure: Also time each node, as the best of five runs on one sample.
    """
    seconds = _seconds(graph) if measure else {}
    sources: dict[str, frozenset[str]] = {}
    rows = []
    for node in graph.nodes:
        own = frozenset([node.name] if isinstance(node.operator, Parameter | Constant) else [])
        weights = own.union(*(sources.get(operand, ()) for operand in node.operands))
        if not graph.depends_on_input(node.name):
            sources[node.name] = weights
            continue
        parameters, literals = _stored(graph, weights)
        costs = literals + _sparse_entries(node), _operations(graph, node), seconds.get(node.name)
        rows.append(Row(node.name, node.operator.kind, node.shape, parameters, *costs))
    parameters = sum(value.size for value in graph.parameters.values())
    _, literals = _stored(graph, frozenset().union(*sources.values()))
    literals += sum(map(_sparse_entries, graph.nodes))
    return Summary(tuple(rows), parameters, literals, sum(row.operations for row in rows))
