"""The user's expressions as a network's inputs: reading them, and the box that they stay in."""

# mypy: allow-untyped-calls

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Interval, as_array
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, InvalidBoundsError, ShapeError, suggestion
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import by_input, check_domain, flat_box, input_bounds
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.milp.cvxpy.input_polytope import InputPolytope, input_polytope
from ncet_dsl.milp.cvxpy.variables import shaped
from ncet_dsl.numerics.deadline import NEVER, Deadline

_EVERYWHERE = Bounds(-np.inf, np.inf)


@dataclass(frozen=True, eq=False)
class Embedding:
    """The expressions and constraints that the user gave for a graph's inputs."""

    graph: Graph
    expressions: dict[str, cp.Expression]
    constraints: list[cp.Constraint]

    @classmethod
    def read(cls, graph: Graph, inputs: Any, constraints: Any) -> "Embedding":
        """Check the `inputs` and `input_constraints` of a public call."""
        expressions = {
            name: _expression(name, graph.input_shapes[name], given)
            for name, given in _by_name(graph.input_names, inputs).items()
        }
        if not isinstance(constraints, list | tuple):
            constraints = [] if constraints is None else [constraints]
        for constraint in constraints:
            if not isinstance(constraint, cp.Constraint):
                raise ArgumentError(
                    f"input_constraints must be CVXPY constraints, not {type(constraint).__name__}"
                )
        if constraints and not expressions:
            raise ArgumentError(
                "input_constraints need inputs=: pass the CVXPY expressions that they constrain"
            )
        return cls(graph, expressions, list(constraints))

    @property
    def parameters(self) -> list[cp.Parameter]:
        """The parameters that the inputs or their constraints depend on."""
        parts: list[cp.Expression | cp.Constraint] = [*self.expressions.values(), *self.constraints]
        return [parameter for part in parts for parameter in _parameters(part)]

    def outer_region(self, given: Any, deadline: Deadline = NEVER) -> InputPolytope:
        """The finite region that holds the inputs whatever values the parameters take."""
        lasting = [(span, e) for span, e in self.spans() if not _parameters(e)]
        constraints = [c for c in self.constraints if not _parameters(c)]
        try:
            region = input_polytope(self._given_box(given), lasting, constraints, deadline)
        except ProvenInfeasibleError:
            raise InvalidBoundsError(
                f"the bounds and input_constraints of {list(self.expressions)} leave no input"
            ) from None
        program = lower(self.graph)
        low, high = (program.unflatten(end, program.input_names) for end in region.box)
        for name in program.input_names:
            self._check_bounded(name, Bounds(low[name], high[name]))
        return region

    def check_parameters(self, box: Interval) -> None:
        """Refuse parameter values that leave no input within the outer box."""
        values = {parameter.name(): parameter.value for parameter in self.parameters}
        if unset := [name for name, value in values.items() if value is None]:
            raise ArgumentError(f"the parameters {unset} have no value")
        try:
            if values:
                input_polytope(box, self.spans(), self.constraints)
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

    def _given_box(self, given: Any) -> Interval:
        names = self.graph.input_names
        if isinstance(given, list) and len(given) <= len(names):
            given = dict(zip(names, given, strict=False))
        if given is None or isinstance(given, Mapping):
            stated = {name: box for name, box in (given or {}).items() if box is not None}
            given = dict.fromkeys(self.expressions, _EVERYWHERE) | stated
        shapes = self.graph.input_shapes
        return flat_box(
            {
                name: input_bounds(name, shapes[name], box, finite=name not in self.expressions)
                for name, box in by_input(names, given).items()
            }
        )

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


def _by_name(names: tuple[str, ...], given: Any) -> dict[str, Any]:
    if isinstance(given, list | tuple):
        if len(given) != len(names):
            raise ArgumentError(
                f"inputs has {len(given)} entries for the inputs {names}. Give one expression for "
                "each input; cp.hstack joins several into one."
            )
        given = dict(zip(names, given, strict=True))
    elif not isinstance(given, Mapping):
        if given is not None and len(names) > 1:
            raise ArgumentError(f"inputs must be a list or a mapping, for the inputs {names}")
        given = {names[0]: given}
    for name in given:
        if name not in names:
            hint = suggestion(str(name), names)
            raise ArgumentError(f"inputs names {name!r}, which is not among {names}.{hint}")
    return {name: given[name] for name in names if given.get(name) is not None}


def _expression(name: str, shape: tuple[int, ...], given: Any) -> cp.Expression:
    if not isinstance(given, cp.Expression):
        value = as_array(given, f"input {name!r}")
        if not np.isfinite(value).all():
            raise ArgumentError(f"input {name!r} is given a value that is not finite")
        given = cp.Constant(value.copy())
    if not given.is_affine() or given.is_complex():
        raise ArgumentError(f"input {name!r} must be a real affine expression, and {given} is not")
    if given.shape != shape and not given.size == prod(shape) == 1:
        raise ShapeError(f"input {name!r} has shape {shape}, but its expression has {given.shape}")
    return shaped(given, shape)
