"""What `form_milp` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import ArrayLike, IndexArray
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import suggestion
from ncet_dsl.files import FilePath
from ncet_dsl.ir.graph import Graph
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.milp.cvxpy.files import Column, write_encoding
from ncet_dsl.milp.cvxpy.summary import EncodingStats, Summary, count, summarise
from ncet_dsl.options import checked
from ncet_dsl.shapes.dims import Shape


class EncodedTensor:
    """One named value of an encoded network."""

    def __init__(self, binding: CvxpyBinding, name: str) -> None:
        self._binding, self._name = binding, name

    @property
    def shape(self) -> Shape:
        """The per-sample shape."""
        return self._binding.encoder.program.shapes[self._name]

    @cached_property
    def expression(self) -> cp.Expression:
        """The value, affine in the encoding's variables. It needs no further constraint."""
        return self._binding.expression(self._name)

    @cached_property
    def bounds(self) -> Bounds:
        """Proven bounds, for inputs that meet the box and the input constraints."""
        encoder = self._binding.encoder
        if self._name not in encoder.program.slots:
            return Bounds(*[encoder.program.constants[self._name]] * 2)
        ends = encoder.bounds[encoder.program.slots[self._name]]
        return Bounds(*(end.reshape(self.shape) for end in ends))

    def __repr__(self) -> str:
        return f"<EncodedTensor {self._name!r} {self.shape}>"


@dataclass(frozen=True, eq=False)
class ReLUBinaries:
    """The binaries of an activation. Each is 1 to the right of its kink.

    Attributes:
        variable: A boolean vector.
        flat_indices: The C-order position of each binary's unit. A unit with several kinks within
            its bounds appears once for each, from left to right.
        original_tensor_shape: The activation's shape.
    """

    variable: cp.Variable
    flat_indices: IndexArray
    original_tensor_shape: Shape


@dataclass(frozen=True, eq=False)
class MaxPoolBinaries:
    """The binaries of a pool, maximum or minimum. Each is 1 if its candidate is the result.

    Attributes:
        variable: A boolean vector.
        output_indices: For each binary, a row with the index of its element of the result.
        input_indices: For each binary, a row with the index of its candidate in the operand. With
            two operands the row is the operand's number, then the index in the result.
    """

    variable: cp.Variable
    output_indices: IndexArray
    input_indices: IndexArray


@dataclass(eq=False, repr=False)
class MILPEncoding:
    """A network as CVXPY constraints. Make one with `form_milp`.

    Attributes:
        constraints: Everything that the problem needs, the input constraints included. The box is
            in the bounds of the variables that these mention.
        inputs: The expression of each input, by name.
        outputs: The expression of each output, in order.
        values: Every named value of the graph, with its expression and bounds.
        binaries: The binaries of each node that has any.
        graph: The network.
        stats: The model's size.
        exact: Whether the feasible inputs and outputs are just those of the network.
    """

    constraints: list[cp.Constraint]
    inputs: dict[str, cp.Expression]
    outputs: list[cp.Expression]
    values: Mapping[str, EncodedTensor]
    binaries: dict[str, ReLUBinaries | MaxPoolBinaries]
    graph: Graph
    stats: EncodingStats
    exact: bool
    _binding: CvxpyBinding = field(kw_only=True)

    @property
    def output_bounds(self) -> list[Bounds]:
        """Proven bounds of each output, in order: the box for a copy that reads them."""
        return [self.values[name].bounds for name in self._binding.encoder.program.output_names]

    def summary(self) -> Summary:
        """A table of the layers that bend: their stable units, binaries and largest big-M."""
        return summarise(self._binding.encoder, self.stats, exact=self.exact)

    @checked
    def write(
        self,
        path: FilePath,
        *,
        objective: ArrayLike = None,
        sense: Literal["minimize", "maximize"] = "minimize",
    ) -> dict[str, Column]:
        """Save the model as MPS or LP, by the suffix of `path`.

        Args:
            path: A name that ends in `.mps` or `.lp`.
            objective: Weights on the flattened outputs. Without them the objective is zero.
            sense: The direction of the objective.

        Returns:
            For each column's name in the file, the tensor and element that it belongs to.
        """
        return write_encoding(self._binding, path, objective, maximize=sense == "maximize")

    def __repr__(self) -> str:
        stats = self.stats
        return (
            f"<MILPEncoding, {'exact' if self.exact else 'NOT exact'}: {stats.binary_variables} "
            f"binary and {stats.continuous_variables} continuous variables, "
            f"{stats.nonzeros} nonzeros>"
        )


class _Values(dict[str, EncodedTensor]):
    def __missing__(self, name: str) -> EncodedTensor:
        raise KeyError(f"the graph has no value named {name!r}.{suggestion(str(name), self)}")


def binding_of(encoding: MILPEncoding) -> CvxpyBinding:
    """What the library's own solving needs of an encoding."""
    return encoding._binding


def encoding_of(binding: CvxpyBinding) -> MILPEncoding:
    """The public face of a binding."""
    graph, program = binding.embedding.graph, binding.encoder.program
    values = _Values({name: EncodedTensor(binding, name) for name in program.shapes})
    return MILPEncoding(
        constraints=list(binding.constraints),
        inputs={name: values[name].expression for name in graph.input_names},
        outputs=[values[name].expression for name in graph.output_names],
        values=values,
        binaries=dict(_binaries(binding)),
        graph=graph,
        stats=count(binding.encoder, binding.model, len(binding.constraints)),
        exact=binding.exact,
        _binding=binding,
    )


def _binaries(binding: CvxpyBinding) -> Iterator[tuple[str, ReLUBinaries | MaxPoolBinaries]]:
    encoder, graph, seen = binding.encoder, binding.embedding.graph, set()
    for slot, (variable, elements) in binding.binaries.items():
        node = graph.node(encoder.program.origins[slot].name)
        name = f"{node.name}:{slot}" if node.name in seen else node.name
        seen.add(name)
        step = encoder.program.steps[slot]
        shape = node.shape if np.prod(node.shape) == step.size else (step.size,)
        if slot not in encoder.selectors:
            yield name, ReLUBinaries(variable, elements, shape)
            continue
        size = encoder.program.steps[step.operands[0]].size
        shapes = graph.node(node.operands[0]).shape, (len(node.operands), *shape), (size,)
        source = next(s for s in shapes[len(node.operands) > 1 :] if np.prod(s) == size)
        members = encoder.selectors[slot].members
        yield name, MaxPoolBinaries(variable, _indices(elements, shape), _indices(members, source))


def _indices(positions: IndexArray, shape: Shape) -> IndexArray:
    if not shape:
        return np.empty((len(positions), 0), dtype=np.intp)
    return np.column_stack(np.unravel_index(positions, shape))
