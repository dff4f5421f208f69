"""The user's expressions as a network's inputs: reading them, and the box that they stay in."""

# mypy: allow-untyped-calls

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Interval, as_array
from ncet_dsl.bounding.regions import ProductRegion, Region
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, InvalidBoundsError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import by_input, check_domain, input_bounds
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.milp.cvxpy.arguments import read_constraints, read_expressions, read_names
from ncet_dsl.milp.cvxpy.outer_set import OuterSet, outer_set, outer_sets
from ncet_dsl.milp.cvxpy.variables import flat, shaped
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.shapes.dims import Shape

_EVERYWHERE = Bounds(-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Embedding:
    """The expressions and constraints that the user gave for a graph's inputs."""

    graph: Graph
    expressions: dict[str, cp.Expression]
    constraints: list[cp.Constraint]
    leading: Shape = ()
    """`(copies,)` if some expressions have a row for each of several copies of the graph."""
    balls: Mapping[str, Region] = field(default_factory=dict)
    """The balls that some of the constraints state, by input, with a row for each copy."""

    @classmethod
    def read(cls, graph: Graph, inputs: Any, constraints: Any) -> "Embedding":
        """Check the `inputs` and `input_constraints` of a public call."""
        expressions, leading = read_expressions(graph, inputs)
        if (constraints := read_constraints(constraints)) and not expressions:
            raise ArgumentError(
                "input_constraints need inputs=: pass the CVXPY expressions that they constrain"
            )
        return cls(graph, expressions, constraints, leading)

    def with_variable(
        self, name: str, *, boolean: bool = False, integer: bool = False
    ) -> "Embedding":
        """The embedding with a new variable for an input, equal to any expression that it had."""
        given = self.expressions.get(name)
        shape = self.leading + self.graph.input_shapes[name] if given is None else given.shape
        held = shape if len(shape) <= 2 else (prod(shape),)  # CVXPY warns of more axes
        variable = shaped(cp.Variable(held, name=name, boolean=boolean, integer=integer), shape)
        links = [] if given is None else [flat(variable) == flat(given)]
        expressions = self.expressions | {name: variable}
        return replace(self, expressions=expressions, constraints=self.constraints + links)

    def with_integers(
        self, binary: str | Collection[str], integer: str | Collection[str]
    ) -> "Embedding":
        """The embedding with the inputs that `binary_inputs` and `integer_inputs` name made so."""
        embedding, names = self, self.graph.input_names
        kinds = dict.fromkeys(read_names("integer_inputs", names, integer), "integer")
        kinds |= dict.fromkeys(read_names("binary_inputs", names, binary), "boolean")
        for name, kind in kinds.items():
            given = self.expressions.get(name)
            if not (isinstance(given, cp.Variable) and given.attributes[kind] is True):
                embedding = embedding.with_variable(name, **{kind: True})
        return embedding

    @cached_property
    def copies(self) -> list["Embedding"]:
        """One embedding for each row. An expression without the leading axis feeds them all."""
        if not self.leading:
            return [self]
        rows: list[dict[str, cp.Expression]] = [{} for _ in range(*self.leading)]
        for name, given in self.expressions.items():
            shape = self.graph.input_shapes[name]
            table = None if given.shape == shape else shaped(given, (len(rows), prod(shape)))
            for number, row in enumerate(rows):
                row[name] = given if table is None else shaped(table[number], shape)
        return [Embedding(self.graph, row, self.constraints) for row in rows]

    @property
    def has_integers(self) -> bool:
        """Whether an integer variable feeds any input."""
        variables = [v for expression in self.expressions.values() for v in expression.variables()]
        return any(v.attributes["boolean"] or v.attributes["integer"] for v in variables)

    @property
    def parameters(self) -> list[cp.Parameter]:
        """The parameters that the inputs or their constraints depend on."""
        parts: list[cp.Expression | cp.Constraint] = [*self.expressions.values(), *self.constraints]
        return [parameter for part in parts for parameter in _parameters(part)]

    def outer_regions(self, given: Any, deadline: Deadline = NEVER) -> list[OuterSet]:
        """For each copy, a finite region that holds its inputs whatever the parameters' values."""
        lasting = [[s for s in copy.spans() if not _parameters(s[1])] for copy in self.copies]
        constraints = [c for c in self.constraints if not _parameters(c)]
        try:
            regions = outer_sets(self._given_boxes(given), lasting, constraints, deadline)
        except ProvenInfeasibleError:
            raise InvalidBoundsError(
                f"the bounds and input_constraints of {list(self.expressions)} leave no input"
            ) from None
        program = lower(self.graph)
        for region in dict.fromkeys(regions):
            low, high = (program.unflatten(end, program.input_names) for end in region.box)
            for name in program.input_names:
                self._check_bounded(name, Bounds(low[name], high[name]))
        return [self._with_balls(region, row) for row, region in enumerate(regions)]

    def _with_balls(self, region: OuterSet, row: int) -> OuterSet:
        if not self.balls:
            return region
        program, parts = lower(self.graph), []
        for name in program.input_names:
            ends = [end[None, program.span(name, program.input_names)] for end in region.box]
            ball = self.balls.get(name)
            parts.append(
                Region(*ends) if ball is None else ball.take(np.array([row])).within(*ends)
            )
        return replace(region, balls=ProductRegion.of(parts))

    def check_parameters(self, box: Interval) -> None:
        """Refuse parameter values that leave no input within the outer box."""
        values = {parameter.name(): parameter.value for parameter in self.parameters}
        if unset := [name for name, value in values.items() if value is None]:
            raise ArgumentError(f"the parameters {unset} have no value")
        try:
            if values:
                outer_set(box, self.spans(), self.constraints)
        except ProvenInfeasibleError:
            shown = ", ".join(f"{name} = {_brief(value)}" for name, value in values.items())
            raise InvalidBoundsError(
                f"with {shown}, the inputs {list(self.expressions)} are outside the box that the "
                f"network was encoded for, from {_brief(box[0])} to {_brief(box[1])}. Call "
                "form_milp again with a box that holds them."
            ) from None

    def spans(self) -> list[tuple[slice, cp.Expression]]:
        """Each expression, with its place in the flat input."""
        program = lower(self.graph)
        return [(program.span(n, program.input_names), e) for n, e in self.expressions.items()]

    def _given_boxes(self, given: Any) -> list[Interval]:
        names = self.graph.input_names
        if isinstance(given, list) and len(given) <= len(names):
            given = dict(zip(names, given, strict=False))
        if given is None or isinstance(given, Mapping):
            stated = {name: box for name, box in (given or {}).items() if box is not None}
            given = dict.fromkeys(self.expressions, _EVERYWHERE) | stated
        boxes = [self._box_of(name, entry) for name, entry in by_input(names, given).items()]
        lower, upper = (np.hstack(ends) for ends in zip(*boxes, strict=True))
        return list(zip(lower, upper, strict=True))

    def _box_of(self, name: str, entry: Any) -> Interval:
        """The `(copies, size)` ends of one input's box, which may have a row for each copy."""
        shape = self.graph.input_shapes[name]
        ends = entry if isinstance(entry, Bounds | tuple) and self.leading else ()
        has_rows = any(as_array(end, f"a bound of {name!r}").ndim > len(shape) for end in ends)
        own = self.leading + shape if has_rows else shape
        box = input_bounds(name, own, entry, finite=name not in self.expressions)
        table = len(self.copies), prod(shape)
        lower, upper = (np.broadcast_to(end.reshape(-1, table[1]), table) for end in box)
        return lower, upper

    def _check_bounded(self, name: str, box: Bounds) -> None:
        unbounded = np.isinf(box.lower) | np.isinf(box.upper)
        if unbounded.any():
            index = tuple(int(i) for i in np.argwhere(unbounded)[0])
            why = " Whatever holds a Parameter may change, so it bounds nothing."
            raise InvalidBoundsError(
                f"input {name!r} is unbounded at index {index}: "
                f"[{box.lower[index]}, {box.upper[index]}]. Give it finite bounds, or linear "
                f"input_constraints that bound it.{why if self.parameters else ''}"
            )
        check_domain(self.graph, name, box)


def _parameters(part: cp.Expression | cp.Constraint) -> list[cp.Parameter]:
    """Those of the part itself, and those in the bounds of its variables."""
    ends = [end for variable in part.variables() for end in variable.bounds or ()]
    inside = [p for end in ends if isinstance(end, cp.Expression) for p in end.parameters()]
    return [*part.parameters(), *inside]


def _brief(value: Any) -> str:
    return np.array2string(np.asarray(value), threshold=8, precision=6)
