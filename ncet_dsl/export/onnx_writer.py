"""The nodes and tensors of an ONNX graph being written, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.shapes.dims import Shape

BASE_OPSET = 18


@dataclass
class Written:
    """One ONNX node."""

    op_type: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class Writer:
    """Writes one node of `graph` at a time. Values that depend on an input have a batch axis.

    Attributes:
        node: The node being written.
        opset: The lowest opset that has everything written so far.
    """

    def __init__(self, graph: Graph, dtype: str) -> None:
        self.graph, self.dtype = graph, np.dtype(dtype)
        self.node: Node = graph.nodes[0]
        self.opset = BASE_OPSET
        self.nodes: list[Written] = []
        self.tensors: dict[str, NDArray[Any]] = {}
        self._count = 0

    @property
    def operator(self) -> Any:
        return self.node.operator

    @property
    def x(self) -> str:
        """The first operand."""
        return self.operand(0)

    def shape(self, position: int) -> Shape:
        """The per-sample shape of an operand."""
        return self.graph.node(self.node.operands[position]).shape

    def varies(self, position: int) -> bool:
        """Whether an operand depends on an input."""
        return self.graph.depends_on_input(self.node.operands[position])

    def constant(self, position: int) -> NDArray[Any]:
        """The numbers of an operand that depends on no input."""
        return self.graph.constants[self.node.operands[position]]

    def operand(self, position: int) -> str:
        return self.value(self.node.operands[position])

    def value(self, name: str) -> str:
        """The ONNX name of a value, which is stored first if it is a constant."""
        if self.graph.depends_on_input(name):
            return name
        if name in self.graph.outputs:  # that name is for the value with a batch axis
            return self.real(self.graph.constants[name])
        if name not in self.tensors:
            self.tensors[name] = self._real(self.graph.constants[name], name)
        return name

    def aligned(self) -> list[str]:
        """The operands, with the axes that let them broadcast to the result."""
        rank = len(self.node.shape)
        return [self.with_rank(position, rank) for position in range(len(self.node.operands))]

    def with_rank(self, position: int, rank: int) -> str:
        """An operand whose batch axis, if it has one, comes before `rank` others."""
        shape = self.shape(position)
        if not self.varies(position) or len(shape) >= rank:
            return self.operand(position)
        return self.reshape(self.operand(position), (1,) * (rank - len(shape)) + shape)

    def batched(self, name: str) -> str:
        """A value with a batch axis, even if it is a constant."""
        if self.graph.depends_on_input(name):
            return name
        batch = self.add("Shape", self.graph.input_names[0], end=1)
        sizes = self.add("Concat", batch, self.integers(self.graph.node(name).shape), axis=0)
        return self.add("Expand", self.value(name), sizes)

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Write a node, and give the name of its result."""
        self.nodes.append(Written(op_type, inputs, self._fresh(), attributes))
        return self.nodes[-1].output

    def reshape(self, name: str, shape: Shape) -> str:
        return self.add("Reshape", name, self.integers((-1, *shape)))

    def real(self, value: ArrayLike) -> str:
        """Store numbers in the model's precision."""
        return self.store(self._real(value, self.node.name))

    def integers(self, value: Sequence[int] | NDArray[Any]) -> str:
        return self.store(np.asarray(value, np.int64))

    def store(self, array: NDArray[Any]) -> str:
        name = self._fresh()
        self.tensors[name] = array
        return name

    def fits_attribute(self, number: float) -> bool:
        """Whether an attribute, which is float32, holds `number` as well as a tensor would."""
        with np.errstate(over="ignore"):
            return float(np.float32(number)) == float(self._real(number, self.node.name))

    def name_result(self, result: str, name: str) -> None:
        """Make `name` the name of the value `result`."""
        if not self.nodes or self.nodes[-1].output != result or result in self.graph:
            self.add("Identity", result)
        self.nodes[-1].output = name

    def _real(self, value: ArrayLike, owner: str) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(self.dtype)
        if not np.isfinite(array).all():
            advice = ' Export with dtype="float64".' if np.isfinite(value).all() else ""
            raise ExactnessContractError(
                f"{owner!r} holds a number that is not finite in {self.dtype}.{advice}"
            )
        return array

    def _fresh(self) -> str:
        while True:
            self._count += 1
            name = f"{self.node.name}:{self._count}"
            if name not in self.graph:
                return name
