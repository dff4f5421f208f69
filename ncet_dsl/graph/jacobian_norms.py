"""The operator norm of a graph's Jacobian, as the largest maximum of some other graphs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions import arithmetic
from ncet_dsl.dsl.functions.derivatives import jacobian, jvp, vjp
from ncet_dsl.dsl.functions.rearrange import concat, reshape
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ops.steps import Compare, KinkSlope

_DUAL = {1.0: inf, 2.0: 2.0, inf: 1.0}
_MOST_PASSES = 100
"""A whole Jacobian that takes more copies of the network would use up the time for the search."""


@dataclass(frozen=True)
class JacobianNorm:
    """The norm from `norm` on the flat input to `output_norm` on the flat output, over a box.

    It is the largest length of `J v`, or of its transpose times `v`, over the vectors `v` of a unit
    ball. Those fall into `count` cases: single axes where the ball's corners lie on them, and else
    the faces of a cube. In the 2-norm, graphs give the square of a length.
    """

    graph: Graph
    box: Interval
    norm: float
    output_norm: float

    @property
    def _sizes(self) -> tuple[int, int]:
        shapes = self.graph.input_shapes, self.graph.output_shapes
        inputs, outputs = (sum(map(prod, named.values())) for named in shapes)
        return inputs, outputs

    @property
    def _is_transposed(self) -> bool:
        """Whether `v` lies among the outputs: the side whose ball is simpler, or else smaller."""
        inputs, outputs = self._sizes
        # A ball of the 1-norm, or in one dimension, needs no search.
        return (_DUAL[self.output_norm] if outputs > 1 else 1, outputs) <= (
            self.norm if inputs > 1 else 1,
            inputs,
        )

    @property
    def count(self) -> int:
        """The number of cases. One face of a cube holds each corner or its negative."""
        return 1 if self._ball == inf else self._dimension

    @property
    def _dimension(self) -> int:
        return self._sizes[self._is_transposed]

    @property
    def _ball(self) -> float:
        own = _DUAL[self.output_norm] if self._is_transposed else self.norm
        return own if self._dimension > 1 else 1.0

    @property
    def _length_norm(self) -> float:
        return _DUAL[self.norm] if self._is_transposed else self.output_norm

    def length(self, value: float) -> float:
        """The length that a value of one of the graphs stands for, rounded up."""
        return float(np.nextafter(max(value, 0.0) ** 0.5, inf)) if self._length_norm == 2 else value

    def limits(self) -> Graph | None:
        """A graph of the flat input whose outputs are no smaller than each case, or than all.

        It is None if the Jacobian is too large.
        """
        if min(self._sizes) > _MOST_PASSES:
            return None

        def lengths(y: Ref, x: Ref, b: Builder) -> Ref:
            images = jacobian(y, x) if self._is_transposed else jacobian(y, x).T
            if self._ball == 1:
                return self._measured(images)
            if self._ball == 2 and self._length_norm == 2:  # the Frobenius norm
                return arithmetic.sum(images**2)
            return self._measured(arithmetic.sum(abs(images), 0))

        return self._built(lengths)

    def case(self, number: int) -> tuple[Graph, list[Interval]]:
        """A graph with one output, and the box over which its maximum is that case."""
        axis = np.eye(1, self._dimension, number)[0]
        if self._ball == 1:
            return self._built(partial(self._image_length, lambda b: axis)), [self.box]
        face = 2 * axis - 1, np.ones(self._dimension)
        return self._built(partial(self._image_length, self._direction)), [self.box, face]

    def _direction(self, b: Builder) -> Ref:
        v = b.input("direction", (self._dimension,))
        return v / arithmetic.sum(v**2) ** 0.5 if self._ball == 2 else v

    def _image_length(
        self, vector: Callable[[Builder], Ref | Array], y: Ref, x: Ref, b: Builder
    ) -> Ref:
        return self._measured((vjp if self._is_transposed else jvp)(y, x, vector(b)))

    def _measured(self, vectors: Ref) -> Ref:
        if self._length_norm == inf:
            return abs(vectors).amax(-1)
        return arithmetic.sum(abs(vectors) if self._length_norm == 1 else vectors**2, -1)

    def _built(self, result: Callable[[Ref, Ref, Builder], Ref]) -> Graph:
        b, shapes = Builder(), self.graph.input_shapes.values()
        x = b.input("x", (self._sizes[0],))
        ends = np.cumsum([prod(shape) for shape in shapes]).tolist()
        parts = [reshape(x[end - prod(s) : end], s) for end, s in zip(ends, shapes, strict=True)]
        with b.scope("network"):
            outputs = replace(self.graph, domain={})(*parts)
        flat = [reshape(y, (-1,)) for y in ([outputs] if isinstance(outputs, Ref) else outputs)]
        graph = b.build(length=result(concat(flat) if len(flat) > 1 else flat[0], x, b))
        # Along any line, the chain rule holds almost everywhere with either slope at each kink.
        # So the slopes between those two are not needed, and a search has fewer cases.
        nodes = [
            replace(node, operator=Compare("ge" if node.operator.at_kink == 1 else "gt"))
            if isinstance(node.operator, KinkSlope)
            else node
            for node in graph.nodes
        ]
        return replace(graph, nodes=tuple(nodes))
