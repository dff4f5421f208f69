"""Reading the arguments of `form_milp` that say what feeds a network."""

from collections.abc import Collection, Mapping
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import as_array
from ncet_dsl.errors import ArgumentError, ShapeError, suggestion
from ncet_dsl.ir.graph import Graph
from ncet_dsl.milp.cvxpy.variables import shaped
from ncet_dsl.shapes.dims import Shape


def read_expressions(graph: Graph, inputs: Any) -> tuple[dict[str, cp.Expression], Shape]:
    """The expression of each input that has one, and their leading axis: `(copies,)` or `()`."""
    shapes = graph.input_shapes
    expressions = {
        name: _expression(name, shapes[name], given)
        for name, given in _by_name(graph.input_names, inputs).items()
    }
    counts = {name: e.shape[0] for name, e in expressions.items() if e.shape != shapes[name]}
    if len(set(counts.values())) > 1:
        raise ShapeError(f"the inputs have different numbers of rows, one for each copy: {counts}")
    return expressions, tuple(set(counts.values()))


def read_constraints(given: Any) -> list[cp.Constraint]:
    """`input_constraints` as a list of its own."""
    if not isinstance(given, list | tuple):
        given = [] if given is None else [given]
    for constraint in given:
        if not isinstance(constraint, cp.Constraint):
            raise ArgumentError(
                f"input_constraints must be CVXPY constraints, not {type(constraint).__name__}"
            )
    return list(given)


def read_names(option: str, names: tuple[str, ...], given: str | Collection[str]) -> list[str]:
    """An option that names some of the inputs."""
    listed = [given] if isinstance(given, str) else list(given)
    for name in listed:
        if name not in names:
            hint = suggestion(str(name), names)
            raise ArgumentError(f"{option} names {name!r}, which is not among {names}.{hint}")
    return listed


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
    read_names("inputs", names, given)
    return {name: given[name] for name in names if given.get(name) is not None}


def _expression(name: str, shape: Shape, given: Any) -> cp.Expression:
    if not isinstance(given, cp.Expression):
        value = as_array(given, f"input {name!r}")
        if not np.isfinite(value).all():
            raise ArgumentError(f"input {name!r} is given a value that is not finite")
        given = cp.Constant(value.copy())
    if not given.is_affine() or given.is_complex():
        raise ArgumentError(f"input {name!r} must be a real affine expression, and {given} is not")
    if given.shape == shape or given.size == prod(shape) == 1:
        return shaped(given, shape)
    if not given.ndim or given.shape[1:] != shape:
        raise ShapeError(
            f"input {name!r} has shape {shape}, but its expression has {given.shape}. For many "
            "copies, put one more axis in front."
        )
    return shaped(given, given.shape)
