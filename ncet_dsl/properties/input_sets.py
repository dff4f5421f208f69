"""The sets of inputs that every call takes, and their checking."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, Interval, as_array, snapshot
from ncet_dsl.bounding.regions import BallRegion, ProductRegion, Region
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import InvalidBoundsError, NCETError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import (
    InputBounds,
    OneInput,
    by_input,
    check_domain,
    flat_box,
    input_bounds,
    input_box,
    unflattened_box,
)
from ncet_dsl.numerics.rounding import sum_rounded_up
from ncet_dsl.properties.conditions import Condition, flat_sizes, formula_of
from ncet_dsl.properties.formulas import is_empty, regions_of
from ncet_dsl.properties.implied_box import implied_box, input_rows, with_implied_box
from ncet_dsl.properties.unsafe import UnsafeRegion
from ncet_dsl.shapes.dims import Shape


@dataclass(frozen=True, eq=False)
class Ball:
    """The values of one input that lie within a distance of a centre.

    Attributes:
        center: The centre, in the input's shape. A leading axis makes many balls.
        radius: The distance: a number, or one for each ball.
        norm: 1, 2 or `math.inf`.
        within: A box that the input also stays in, such as `(0, 1)`. It holds the centre.
    """

    center: ArrayLike
    radius: ArrayLike
    norm: float = 2
    within: OneInput | None = None

    def __post_init__(self) -> None:
        _take_values(self)


@dataclass(frozen=True, eq=False)
class Polytope:
    """The points of a box at which `A @ x <= b`, where `x` is all inputs, flattened and joined.

    Attributes:
        bounds: The box, in any form of input bounds. An end that the rows imply may be infinite.
        A: `(constraints, elements of x)`.
        b: `(constraints,)`.
    """

    bounds: InputBounds
    A: ArrayLike
    b: ArrayLike

    def __post_init__(self) -> None:
        _take_values(self)


def _take_values(given: Ball | Polytope) -> None:
    for name, value in vars(given).items():
        object.__setattr__(given, name, snapshot(value))


InputSet: TypeAlias = (
    InputBounds
    | Ball
    | Polytope
    | Condition
    | Sequence[OneInput | Ball]
    | Mapping[str, OneInput | Ball]
)


def read_region(graph: Graph, given: InputSet, *, many: bool) -> tuple[Region, tuple[int, ...]]:
    """The checked region, and its leading axis: `(count,)` for many sets, and else `()`."""
    if isinstance(given, Condition):
        given = enclosing_polytope(graph, given)
    if isinstance(given, Polytope):
        return _polytope(graph, given), ()
    if isinstance(given, tuple) and any(isinstance(entry, Ball) for entry in given):
        given = list(given)
    entries, shapes = by_input(graph.input_names, given), graph.input_shapes
    leading = {_leading(name, shapes[name], entry) for name, entry in entries.items()} - {()}
    if len(counts := leading - {(1,)} or leading) > 1 and many:
        raise InvalidBoundsError(f"the inputs have different numbers of boxes: {sorted(counts)}")
    batch = counts.pop() if many and counts else ()
    parts = [
        (read_ball if isinstance(entry, Ball) else _box)(graph, name, batch, entry)
        for name, entry in entries.items()
    ]
    return ProductRegion.of(parts), batch


def _leading(name: str, shape: Shape, entry: Any) -> Shape:
    if isinstance(entry, Ball):
        centre, radius = (_numbers(name, part) for part in (entry.center, entry.radius))
        return radius.shape[:1] or centre.shape[: centre.ndim == len(shape) + 1]
    ends = entry if isinstance(entry, Bounds | tuple) else ()
    found = max((_numbers(name, end).shape for end in ends), key=len, default=())
    return found[: len(found) == len(shape) + 1]


def _numbers(name: str, given: ArrayLike) -> Array:
    try:
        return as_array(given, f"each part of the bounds of input {name!r}")
    except NCETError as error:
        raise InvalidBoundsError(str(error)) from None


def _checked(name: str, batch: Shape, shape: Shape, entry: Any, *, finite: bool = True) -> Bounds:
    """Bounds of shape `batch + shape`. Those with no leading axis hold for every box."""
    own = batch if _leading(name, shape, entry) else ()
    box = input_bounds(name, own + shape, entry, finite=finite)
    return box if own == batch else Bounds(*(np.broadcast_to(end, batch + shape) for end in box))


def _box(graph: Graph, name: str, batch: Shape, entry: Any) -> Region:
    shape = graph.node(name).shape
    box = _checked(name, batch, shape, entry)
    check_domain(graph, name, box)
    return Region(*(end.reshape(batch[0] if batch else 1, prod(shape)) for end in box))


def read_ball(graph: Graph, name: str, batch: Shape, ball: Ball) -> Region:
    """The checked ball of one input: as many as `batch` says, or one for `()`."""
    shape, radius = graph.node(name).shape, _numbers(name, ball.radius)
    if not isinstance(ball.norm, int | float) or ball.norm not in (1, 2, np.inf):
        raise InvalidBoundsError(f"input {name!r}: a ball's norm is 1, 2 or inf, not {ball.norm!r}")
    if radius.shape not in ((), batch):
        raise InvalidBoundsError(
            f"input {name!r}: the radius has shape {radius.shape}, but each ball has one radius"
        )
    if not (np.isfinite(radius) & (radius >= 0)).all():
        raise InvalidBoundsError(f"input {name!r}: a radius is negative, infinite or NaN")
    centre = _checked(name, batch, shape, (ball.center, ball.center)).lower
    reach = radius.reshape(radius.shape + (1,) * len(shape))
    lower, upper = 0.0 - sum_rounded_up(-centre, reach), sum_rounded_up(centre, reach)
    if ball.within is not None:
        within = _checked(name, batch, shape, ball.within, finite=False)
        if not within.contains(centre):
            raise InvalidBoundsError(f"input {name!r}: the ball's centre lies outside `within`")
        lower, upper = np.maximum(lower, within.lower), np.minimum(upper, within.upper)
    box = _box(graph, name, batch, (lower, upper))
    if ball.norm == np.inf:
        return box
    radii = np.full(len(box.lower), radius)  # a copy, as hidden values are bounded when read
    return BallRegion(box.lower, box.upper, centre.reshape(box.lower.shape), radii, int(ball.norm))


def _polytope(graph: Graph, polytope: Polytope) -> Region:
    matrix, limits, (lower, upper) = read_polytope(graph, polytope)
    if not len(limits):
        return Region(lower[None], upper[None])
    from ncet_dsl.bounding.polytope import PolytopeRegion  # HiGHS loads only when it is needed

    return PolytopeRegion.cut(lower, upper, matrix, limits)


def read_polytope(graph: Graph, polytope: Polytope) -> tuple[Array, Array, Interval]:
    """The checked `A` and `b`, and a finite box of the flat input that holds the polytope."""
    entries, shapes = by_input(graph.input_names, polytope.bounds), graph.input_shapes
    boxes = {name: input_bounds(name, shapes[name], entries[name], finite=False) for name in shapes}
    lower, upper = flat_box(boxes)
    matrix = np.atleast_2d(as_array(polytope.A, "the polytope's A"))
    limits = np.atleast_1d(as_array(polytope.b, "the polytope's b"))
    if limits.ndim != 1 or matrix.shape != (len(limits), len(lower)):
        raise InvalidBoundsError(
            f"a polytope over {len(lower)} input elements needs A of shape (k, {len(lower)}) and "
            f"b of shape (k,), not {matrix.shape} and {limits.shape}"
        )
    if not (np.isfinite(matrix).all() and np.isfinite(limits).all()):
        raise InvalidBoundsError("the polytope's A and b must be finite")
    if not np.isfinite([lower, upper]).all():
        lower, upper = implied_box(matrix, limits, lower, upper)
    if (lower > upper).any():
        raise InvalidBoundsError("the polytope's constraints leave no point of its box")
    input_box(graph, unflattened_box(graph, lower, upper))
    return matrix.copy(), limits.copy(), (lower, upper)


def regions_within(graph: Graph, condition: Condition) -> list[UnsafeRegion]:
    """The cases of a condition that is an input set, by box. There is at least one."""
    regions = map(with_implied_box, regions_of(formula_of(condition, graph), *flat_sizes(graph)))
    if not (filled := [region for region in regions if not is_empty(region)]):
        raise InvalidBoundsError("no input meets the given condition: its limits are crossed")
    return filled


def enclosing_polytope(graph: Graph, condition: Condition) -> Polytope:
    """A polytope that holds every input that meets a condition.

    Comparisons that read outputs are left out, and alternatives give the box around them all.
    """
    regions = regions_within(graph, condition)
    lower = np.min([region.lower for region in regions], axis=0)
    upper = np.max([region.upper for region in regions], axis=0)
    (part, *others), rows = regions[0].conjunctions, (np.empty((0, len(lower))), np.empty(0))
    if len(regions) == 1 and not others and part.on_inputs is not None:
        rows = input_rows(part)
    return Polytope(unflattened_box(graph, lower, upper), *rows)
