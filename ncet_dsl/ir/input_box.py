"""The one reader of the input bounds that users give."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from pydantic import SkipValidation

from ncet_dsl.arrays import Array, ArrayLike, BoolArray, flattened
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import InvalidBoundsError, suggestion
from ncet_dsl.ir.graph import Graph
from ncet_dsl.shapes.dims import Shape

OneInput: TypeAlias = Bounds | tuple[ArrayLike, ArrayLike]
# As an option it is left to the functions below, whose errors name the input.
InputBounds: TypeAlias = SkipValidation[OneInput | Sequence[OneInput] | Mapping[str, OneInput]]
"""A `Bounds` or `(lower, upper)`, a list of these in input order, or a mapping by input name."""


def by_input(names: tuple[str, ...], given: Any) -> dict[str, Any]:
    """The entry of `given` for each input, whichever form it has."""
    if isinstance(given, Mapping):
        for name in given:
            if name not in names:
                raise InvalidBoundsError(
                    f"bounds were given for {name!r}, which is not among the inputs {names}."
                    + suggestion(str(name), names)
                )
        entries = dict(given)
    elif _lists_inputs(given, len(names)):
        if len(given) > len(names):
            raise InvalidBoundsError(f"{len(given)} bounds were given for the inputs {names}")
        entries = dict(zip(names, given, strict=False))
    else:
        entries = {names[0]: given}
    if missing := [name for name in names if entries.get(name) is None]:
        raise InvalidBoundsError(
            f"bounds are missing for the inputs {missing}: give a list in input order, or a "
            "mapping by name"
        )
    return {name: entries[name] for name in names}


def _lists_inputs(given: Any, count: int) -> bool:
    if isinstance(given, tuple):
        return any(isinstance(entry, Bounds) for entry in given) or (
            count > 1 and _all_pairs(given)
        )
    return isinstance(given, list)


def _all_pairs(entries: tuple[Any, ...]) -> bool:
    return all(isinstance(entry, tuple) and len(entry) == 2 for entry in entries)


def input_bounds(name: str, shape: Shape, given: Any, *, finite: bool = True) -> Bounds:
    """The checked bounds of one input, in its shape."""
    if not isinstance(given, Bounds | tuple) or (isinstance(given, tuple) and len(given) != 2):
        raise InvalidBoundsError(
            f"the bounds of input {name!r} must be a Bounds or a (lower, upper) tuple, "
            f"not {type(given).__name__}"
        )
    try:
        box = given if isinstance(given, Bounds) else Bounds(*given)
    except InvalidBoundsError as error:
        raise InvalidBoundsError(f"input {name!r}: {error}") from None
    # Ranks must agree: a (3,) bound on a (3, 3, 3) image could be meant for any of its axes.
    fits = len(box.shape) == len(shape) and all(
        size in (1, wanted) for size, wanted in zip(box.shape, shape, strict=True)
    )
    if box.shape and not fits:
        raise InvalidBoundsError(
            f"the bounds of input {name!r} have shape {box.shape}, but it has {shape}"
        )
    box = Bounds(np.broadcast_to(box.lower, shape), np.broadcast_to(box.upper, shape))
    _refuse(name, box, np.isnan(box.lower) | np.isnan(box.upper), "are NaN")
    _refuse(name, box, box.lower > box.upper, "are crossed (lower above upper)")
    if finite:
        _refuse(name, box, np.isinf(box.lower) | np.isinf(box.upper), "are infinite")
    return box


def check_domain(graph: Graph, name: str, box: Bounds) -> None:
    """Refuse a box that is wider than the one that the graph was pruned for."""
    if name in graph.domain:
        low, high = graph.domain[name]
        outside = (box.lower < low) | (box.upper > high)
        _refuse(name, box, outside, "leave the box that the graph was pruned for")


def _refuse(name: str, box: Bounds, wrong: BoolArray, problem: str) -> None:
    if wrong.any():
        index = tuple(int(i) for i in np.argwhere(wrong)[0])
        raise InvalidBoundsError(
            f"the bounds of input {name!r} {problem} at index {index}: "
            f"[{box.lower[index]}, {box.upper[index]}]"
        )


def input_box(graph: Graph, given: InputBounds) -> dict[str, Bounds]:
    """Finite, ordered bounds for each input of `graph`, in input order."""
    boxes = {}
    for name, entry in by_input(graph.input_names, given).items():
        boxes[name] = input_bounds(name, graph.node(name).shape, entry)
        check_domain(graph, name, boxes[name])
    return boxes


def flat_box(boxes: Mapping[str, Bounds]) -> tuple[Array, Array]:
    """The lower and upper ends of the flat input."""
    return (
        flattened(box.lower for box in boxes.values()),
        flattened(box.upper for box in boxes.values()),
    )


def unflattened_box(graph: Graph, lower: Array, upper: Array) -> list[Bounds]:
    """The bounds of each input, from those of the flat input."""
    shapes = graph.input_shapes.values()
    cuts = np.cumsum([prod(shape) for shape in shapes])[:-1]
    ends = zip(np.split(lower, cuts), np.split(upper, cuts), shapes, strict=True)
    return [Bounds(low.reshape(shape), high.reshape(shape)) for low, high, shape in ends]
