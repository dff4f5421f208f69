"""An encoded program joined to CVXPY. `bindings_of(encoding)` gives those of a `MILPEncoding`.

binding.box                      # flat (lower, upper) of the input
binding.own_constraints          # the model's rows, and the links to the user's expressions
binding.assignment(point)        # Variable -> value, for every variable made here, at a flat input
"""

from collections import Counter
from dataclasses import replace

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.milp.cvxpy.embedding import Embedding
from ncet_dsl.milp.cvxpy.outer_set import OuterSet
from ncet_dsl.milp.cvxpy.ports import Link, Port
from ncet_dsl.milp.cvxpy.variables import Variables, flat, note_proven_bounds, shaped
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.numerics.rounding import roundoff

_LOOSEST_OUTPUT = 2.0**20
_MAKER = "_ncet_binding"


class _Maker(list["CvxpyBinding"]):
    """Kept with a variable. A pickled or copied problem leaves the binding behind."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return list, ()


def bindings_in(problem: cp.Problem) -> list["CvxpyBinding"]:
    """The copies of networks whose constraints are all in the problem."""
    present = {constraint.id for constraint in problem.constraints}
    found = [binding for v in problem.variables() for binding in getattr(v, _MAKER, ())]
    return [w for w in found if all(constraint.id in present for constraint in w.constraints)]


class CvxpyBinding:
    """The variables and constraints of one copy of a network."""

    def __init__(
        self, encoder: Encoder, embedding: Embedding, region: OuterSet, *, exact: bool
    ) -> None:
        self.exact = exact
        self.encoder, self.embedding, self.region = encoder, embedding, region
        program = encoder.program
        self.ports = {slot: self._input_port(slot) for slot in range(len(program.input_names))}
        for name in program.output_names:
            if program.slots[name] not in self.ports:
                self.ports[program.slots[name]] = self._output_port(name)
        self.model = self._with_loose_outputs(encoder.model())
        self.variables = Variables(self.model)
        self._ends = {slot: self._declare(port) for slot, port in self.ports.items()}
        self.binaries = self._declare_binaries()
        self.variables.declare_rest()
        self._links = [
            Link(expression, self._ends[program.slots[name]][0], self.ports[program.slots[name]])
            for name, expression in embedding.expressions.items()
        ]
        self.own_constraints = self.variables.constraints(self.model.rows) or self._mention_all()
        self.own_constraints += [row for link in self._links for row in link.constraints]
        self.constraints = [*self.own_constraints, *embedding.constraints]
        self.mark_variables()

    def mark_variables(self) -> None:
        """Let `bindings_in` find this binding from a problem's variables."""
        setattr(next(iter(self.variables.columns)), _MAKER, _Maker([self]))

    def _input_port(self, slot: int) -> Port:
        encoder = self.encoder
        name, block = encoder.program.input_names[slot], encoder.builder.column_blocks[slot]
        return Port(name, block.columns, encoder.forms[slot], self._resolution(slot))

    def _output_port(self, name: str) -> Port:
        # With columns of its own an objective has no constant, which solvers' gaps leave out.
        slot = self.encoder.program.slots[name]
        return Port(name, *self.encoder.visible_columns(slot), self._resolution(slot))

    def _resolution(self, slot: int) -> Array:
        (lower, upper), form = self.encoder.bounds[slot], self.encoder.forms[slot]
        error = form.error + roundoff(0) * np.maximum(-lower, upper)
        return self.encoder.scales.of(slot, np.arange(len(form)), upper - lower, error)

    def _with_loose_outputs(self, model: SparseModel) -> SparseModel:
        """Give outputs bounds that their rows imply, so that presolve drops those nobody reads."""
        lower, upper = model.lower.copy(), model.upper.copy()
        for slot, port in self.ports.items():
            if slot >= len(self.encoder.program.input_names):
                ends = self.encoder.forms[slot].interval(model.lower, model.upper)
                low, high = ((end - port.origin) / port.scale for end in ends)
                modest = np.maximum(-low, high) < _LOOSEST_OUTPUT
                lower[port.columns[modest]], upper[port.columns[modest]] = low[modest], high[modest]
        return replace(model, lower=np.fmin(lower, model.lower), upper=np.fmax(upper, model.upper))

    def _declare(self, port: Port) -> tuple[cp.Variable, cp.Expression]:
        shape = self.encoder.program.shapes[port.name]
        name, held = (port.name, shape) if port.in_own_units else (f"{port.name}.scaled", None)
        variable, builder = self.variables.declare(name, port.columns, held), self.encoder.builder
        note_proven_bounds(variable, (builder.lower[port.columns], builder.upper[port.columns]))
        if port.in_own_units:
            return variable, variable
        return variable, cp.multiply(port.scale, variable) + port.origin

    def _declare_binaries(self) -> dict[int, tuple[cp.Variable, IndexArray]]:
        """For each step with binaries, their variable and the element that each belongs to."""
        found: dict[int, list[IndexArray]] = {}
        for block in self.encoder.builder.column_blocks:
            if self.model.integer[block.columns].all():
                found.setdefault(block.slot, []).append(np.array([block.columns, block.elements]))
        declared, origins = {}, self.encoder.program.origins
        steps = Counter(origins[slot].name for slot in found)
        for slot, blocks in found.items():
            columns, elements = np.hstack(blocks)
            order = np.argsort(elements, kind="stable")
            name = f"{origins[slot].name}.binaries"
            name += f".{slot}" if steps[origins[slot].name] > 1 else ""
            declared[slot] = self.variables.declare(name, columns[order]), elements[order]
        return declared

    def _mention_all(self) -> list[cp.Constraint]:
        """A model with no rows still has to bring its variables into the user's problem."""
        return [flat(v) <= self.model.upper[held] for v, held in self.variables.columns.items()]

    @property
    def port_variables(self) -> list[cp.Variable]:
        """The variables that hold the inputs and the outputs."""
        return [variable for variable, _ in self._ends.values()]

    def exact_links(self) -> list[cp.Constraint]:
        """The links as plain equations, for a caller that scales the problem itself."""
        return [link.equation for link in self._links]

    def expression(self, name: str) -> cp.Expression:
        """The named value, in its shape."""
        program = self.encoder.program
        if name in self.embedding.expressions:
            return self.embedding.expressions[name]
        if name not in program.slots and name in program.constants:
            return cp.Constant(program.constants[name].copy())
        return shaped(self._vector(program.slot_of(name)), program.shapes[name])

    def _vector(self, slot: int) -> cp.Expression:
        if slot in self._ends:
            return self._ends[slot][1]
        return self.variables.expression(self.encoder.forms[slot])

    @property
    def box(self) -> Interval:
        """The flat box that the model was built for."""
        return self.region.box

    def assignment(self, point: Array) -> dict[cp.Variable, Array]:
        """The value of every variable made here, from a forward pass at a flat input."""
        columns = self.encoder.columns_at(point)
        steps = {v: value for link in self._links for v, value in link.steps_at(columns).items()}
        return self.variables.split(columns) | steps
