"""From a graph's operators to a program of primitives."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from weakref import WeakKeyDictionary

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, IndexArray
from ncet_dsl.errors import NCETError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.normalizations.matching import Normalization, find_normalizations
from ncet_dsl.ir.normalizations.whole import inner_nodes, lower_whole
from ncet_dsl.ir.operator import Input, check_finite, check_quotient
from ncet_dsl.ir.spacings import find_spacings
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import Diagonal, Gather, Identity, LinearMap, Sparse, rows_of
from ncet_dsl.primitives.piecewise import PiecewiseCurve
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.smooth import SmoothCurve
from ncet_dsl.primitives.staircases import StaircaseCurve
from ncet_dsl.primitives.steps import Affine, Max, Piecewise, Smooth, Source, Staircase, Step
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.source import located


@dataclass(frozen=True, eq=False)
class Operand:
    """An operand during lowering: a slot of the program, or a constant's value.

    `spacing` is a power of two that divides every element of a slot, or 0 if none is known.
    """

    shape: Shape
    slot: int = -1
    value: Array | None = None
    spacing: float = 0.0

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    @property
    def positions(self) -> IndexArray:
        """The flat position of each element, in the operand's shape."""
        return np.arange(self.size).reshape(self.shape)


class Lowering:
    """The program under construction, as an operator's `lower` sees it.

    Attributes:
        shape: The shape of the result of the operator being lowered.
    """

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.shape: Shape = ()
        self._shared: dict[Hashable, int] = {}

    def add(self, step: Step) -> int:
        """Append a step and give its slot."""
        self.steps.append(step)
        return len(self.steps) - 1

    def shared(self, key: Hashable, make: Callable[[], int]) -> int:
        """The slot that `make` gives. It is called only the first time that `key` is seen."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]

    def flat(self, slot: int) -> Operand:
        """The vector in `slot`, as an operand."""
        return Operand((self.steps[slot].size,), slot)

    def copied(self, slot: int) -> tuple[Operand, LinearMap]:
        """The term that is the vector in `slot` itself, for `affine`."""
        return self.flat(slot), Identity(self.steps[slot].size)

    def spread(self, constant: ArrayLike) -> Array:
        """A constant, broadcast to the result's shape and flattened."""
        return np.broadcast_to(np.asarray(constant, dtype=np.float64), self.shape).reshape(-1)

    def scaled(self, operand: Operand, scale: ArrayLike = None) -> tuple[Operand, LinearMap]:
        """The term `scale * operand`, broadcast to the result's shape, for `affine`."""
        if scale is not None:
            check_finite(np.asarray(scale), "a derived coefficient")
        if operand.size == prod(self.shape):
            return operand, Identity(operand.size) if scale is None else Diagonal(
                self.spread(scale)
            )
        sources = np.broadcast_to(operand.positions, self.shape).ravel()
        if scale is None:
            return operand, Gather(sources, operand.size)
        return operand, Sparse(rows_of(self.spread(scale)[:, None], sources[:, None], operand.size))

    def affine(
        self,
        terms: Sequence[tuple[Operand, LinearMap]],
        offset: Array | None = None,
        offset_error: Array | None = None,
    ) -> int:
        """The slot of `sum(map @ operand) + offset`. Constant terms join the offset."""
        variable = [(operand.slot, linear) for operand, linear in terms if operand.value is None]
        constant = [
            (operand.value, linear) for operand, linear in terms if operand.value is not None
        ]
        parts = [linear.apply(value.reshape(1, -1))[0] for value, linear in constant]
        parts += [] if offset is None else [offset]
        if not parts and len(variable) == 1 and isinstance(variable[0][1], Identity):
            return variable[0][0]
        zeros = np.broadcast_to(0.0, len(parts[0]) if parts else variable[0][1].shape[0])
        error = zeros if offset_error is None else offset_error
        # One constant that is only copied is exact; anything more was rounded.
        if len(parts) > 1 or not all(isinstance(m, Identity | Gather) for _, m in constant):
            count = len(parts) + sum(linear.fan_in for _, linear in constant)
            sizes = [m.absolute.apply(np.abs(v).reshape(1, -1))[0] for v, m in constant]
            sizes += [] if offset is None else [np.abs(offset)]
            error = error + roundoff(count) * sum(sizes, zeros)
        total = sum(parts, zeros)
        check_finite(total, "a derived offset")
        slots, maps = tuple(slot for slot, _ in variable), tuple(m for _, m in variable)
        return self.add(Affine(slots, maps, total, error))

    def gather(self, operand: Operand, positions: IndexArray) -> int:
        """The slot of the operand's elements at flat `positions`; -1 gives zero."""
        flat = positions.ravel()
        in_place = np.array_equal(flat, np.arange(operand.size))
        linear = Identity(operand.size) if in_place else Gather(flat, operand.size)
        return self.affine([(operand, linear)])

    def join(self, operands: Sequence[Operand]) -> int:
        """The slot of the operands, flattened and joined."""
        if len(operands) == 1:
            return self.gather(operands[0], operands[0].positions)
        positions = np.arange(sum(operand.size for operand in operands))
        terms = []
        for operand in operands:
            inside = np.where((positions >= 0) & (positions < operand.size), positions, -1)
            terms.append((operand, Gather(inside, operand.size)))
            positions = positions - operand.size
        return self.affine(terms)

    def negate(self, slot: int) -> int:
        """The slot of the negated vector."""
        operand = self.flat(slot)
        return self.affine([(operand, Diagonal(np.full(operand.size, -1.0)))])

    def curve(self, slot: int, curve: PiecewiseCurve | SmoothCurve | StaircaseCurve) -> int:
        """The slot of `curve` applied to each element."""
        if isinstance(curve, SmoothCurve):
            return self.add(Smooth((slot,), self.steps[slot].size, curve))
        if isinstance(curve, StaircaseCurve):
            # Two copies could each take another side of one jump, as `x > 0` and `x <= 0` would.
            staircase = Staircase((slot,), self.steps[slot].size, curve)
            return self.shared((slot, curve.key), lambda: self.add(staircase))
        check_finite(curve.slopes, "a slope")
        check_quotient(curve.slopes[1:-1], np.diff(curve.values, axis=0), "a slope")
        return self.add(Piecewise((slot,), self.steps[slot].size, curve))

    def extreme(self, slot: int, groups: IndexArray, *, largest: bool = True) -> int:
        """The slot of the largest, or smallest, element of each row of positions."""
        if groups.shape[1] == 1:
            return self.gather(self.flat(slot), groups)
        if largest:
            return self.add(Max((slot,), groups))
        return self.negate(self.add(Max((self.negate(slot),), groups)))


_PROGRAMS: WeakKeyDictionary[Graph, dict[bool, Program]] = WeakKeyDictionary()


def lower(graph: Graph, *, every_value: bool = False) -> Program:
    """The program that computes `graph`, made once for each graph.

    A normalisation that the graph spells out becomes one step. The values inside it, such as a
    variance, then get a slot only with `every_value`.
    """
    programs = _PROGRAMS.setdefault(graph, {})
    if every_value not in programs:
        found = find_normalizations(graph)
        inner = inner_nodes(graph, found)
        programs[every_value] = _lower(graph, found, set() if every_value else inner)
        if not inner:
            programs[not every_value] = programs[every_value]
    return programs[every_value]


def _lower(graph: Graph, found: dict[str, Normalization], left_out: set[str]) -> Program:
    target, spacings = Lowering(), find_spacings(graph)
    origins: list[Origin] = []
    slots: dict[str, int] = {}
    inputs = [graph.node(name) for name in graph.input_names]
    outputs = set(graph.outputs.values())
    for node in (*inputs, *(n for n in graph.nodes if not isinstance(n.operator, Input))):
        if node.name in outputs or (
            graph.depends_on_input(node.name) and node.name not in left_out
        ):
            slots[node.name] = _lower_node(
                graph, node, target, slots, spacings, found.get(node.name)
            )
            origin = Origin(node.name, node.operator.kind, node.source)
            origins += [origin] * (len(target.steps) - len(origins))
    slots |= {name: slots[value] for name, value in graph.outputs.items()}
    output = target.join([target.flat(slots[name]) for name in graph.outputs])
    origins += [Origin("outputs", "concat")] * (len(target.steps) - len(origins))
    return Program(
        steps=tuple(target.steps),
        origins=tuple(origins),
        output=output,
        input_names=graph.input_names,
        output_names=graph.output_names,
        slots=slots,
        constants=dict(graph.constants),
        shapes={node.name: node.shape for node in graph.nodes} | graph.output_shapes,
    )


def _lower_node(
    graph: Graph,
    node: Node,
    target: Lowering,
    slots: dict[str, int],
    spacings: dict[str, float],
    whole: Normalization | None,
) -> int:
    def operand(name: str) -> Operand:
        if graph.depends_on_input(name):
            return Operand(graph.node(name).shape, slots[name], spacing=spacings.get(name, 0.0))
        check_finite(graph.constants[name], f"the constant {name!r}")
        return Operand(graph.node(name).shape, value=graph.constants[name])

    target.shape = node.shape
    try:
        if isinstance(node.operator, Input):
            return target.add(Source(prod(node.shape)))
        if not graph.depends_on_input(node.name):
            return target.join([operand(node.name)])
        with np.errstate(all="ignore"):  # what is not finite is refused by name instead
            if whole is not None:
                return lower_whole(target, whole, slots)
            return node.operator.lower(target, *map(operand, node.operands))
    except NCETError as error:
        message = f"{node.name!r} ({node.operator.kind}): {error}"
        raise type(error)(located(message, node.source)) from None
