"""What `form_milp` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import ArrayLike
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, suggestion
from ncet_dsl.files import FilePath
from ncet_dsl.ir.graph import Graph
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.milp.cvxpy.embedding import Embedding
from ncet_dsl.milp.cvxpy.files import Column, write_encoding
from ncet_dsl.milp.cvxpy.node_binaries import MaxPoolBinaries, ReLUBinaries, binaries_by_node
from ncet_dsl.milp.cvxpy.pickling import revive
from ncet_dsl.milp.cvxpy.summary import EncodingStats, Summary, count, summarise
from ncet_dsl.milp.cvxpy.variables import flat, shaped
from ncet_dsl.options import checked
from ncet_dsl.shapes.dims import Shape

if TYPE_CHECKING:
    from ncet_dsl.certificates.format import Certificate


class EncodedTensor:
    """One named value of an encoded network."""

    def __init__(self, bindings: Sequence[CvxpyBinding], leading: Shape, name: str) -> None:
        self._bindings, self._leading, self._name = bindings, leading, name

    @property
    def shape(self) -> Shape:
        """The per-sample shape, after the leading axis if the encoding has one."""
        return self._leading + self._bindings[0].encoder.program.shapes[self._name]

    @cached_property
    def expression(self) -> cp.Expression:
        """The value, affine in the encoding's variables. It needs no further constraint."""
        rows = [binding.expression(self._name) for binding in self._bindings]
        return shaped(cp.hstack([flat(r) for r in rows]), self.shape) if self._leading else rows[0]

    @cached_property
    def bounds(self) -> Bounds:
        """Proven bounds, for inputs that meet the box and the input constraints."""
        program = self._bindings[0].encoder.program
        if self._name not in program.slots and self._name in program.constants:
            return Bounds(*[np.broadcast_to(program.constants[self._name], self.shape)] * 2)
        ends = np.hstack([b.encoder.bounds[program.slot_of(self._name)] for b in self._bindings])
        return Bounds(*(end.reshape(self.shape) for end in ends))

    def __repr__(self) -> str:
        return f"<EncodedTensor {self._name!r} {self.shape}>"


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
        certificate: With `certify`, the proof of the bounds behind the big-Ms. Otherwise None.
    """

    constraints: list[cp.Constraint]
    inputs: dict[str, cp.Expression]
    outputs: list[cp.Expression]
    values: Mapping[str, EncodedTensor]
    binaries: dict[str, ReLUBinaries | MaxPoolBinaries]
    graph: Graph
    stats: EncodingStats
    exact: bool
    certificate: "Certificate | None" = field(default=None, kw_only=True)
    _bindings: tuple[CvxpyBinding, ...] = field(kw_only=True)
    _leading: Shape = field(kw_only=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        revive(self._bindings)

    def __copy__(self) -> "MILPEncoding":
        return replace(self)

    @property
    def output_bounds(self) -> list[Bounds]:
        """Proven bounds of each output, in order: the box for a copy that reads them."""
        return [self.values[name].bounds for name in self.graph.output_names]

    def summary(self) -> Summary:
        """A table of the layers that bend: their stable units, binaries and largest big-M."""
        return summarise(
            [binding.encoder for binding in self._bindings], self.stats, exact=self.exact
        )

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
        if self._leading:
            raise ArgumentError(
                "write takes the encoding of one copy. For many, write the whole problem through "
                "nd.solve."
            )
        return write_encoding(self._bindings[0], path, objective, maximize=sense == "maximize")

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


def bindings_of(encoding: MILPEncoding) -> tuple[CvxpyBinding, ...]:
    """What the library's own solving needs of an encoding: a binding for each copy."""
    return encoding._bindings


def leading_axis(encoding: MILPEncoding) -> Shape:
    """`(copies,)` if the inputs had a row for each copy, and otherwise `()`."""
    return encoding._leading


def encoding_of(embedding: Embedding, bindings: Sequence[CvxpyBinding]) -> MILPEncoding:
    """The public face of the bindings of an embedding's copies."""
    graph, leading, names = embedding.graph, embedding.leading, bindings[0].encoder.program.shapes
    values = _Values({name: EncodedTensor(bindings, leading, name) for name in names})
    # Every copy lists the user's input constraints.
    constraints = list({c.id: c for binding in bindings for c in binding.constraints}.values())
    given = embedding.expressions
    return MILPEncoding(
        constraints=constraints,
        inputs={n: given[n] if n in given else values[n].expression for n in graph.input_names},
        outputs=[values[name].expression for name in graph.output_names],
        values=values,
        binaries=binaries_by_node(bindings, leading),
        graph=graph,
        stats=count([binding.encoder for binding in bindings], len(constraints)),
        exact=all(binding.exact for binding in bindings),
        _bindings=tuple(bindings),
        _leading=leading,
    )
