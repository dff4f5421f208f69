"""Sound bounds of a network's values, and of linear functions of its outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import Field

from ncet_dsl.api.arithmetic import program_in
from ncet_dsl.api.devices import Device, on_device
from ncet_dsl.api.value_bounds import ValueBounds
from ncet_dsl.arrays import Array, ArrayLike, as_array
from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.bounding.program.alpha_crown import Effort
from ncet_dsl.bounding.program.intersection import METHODS, IntersectedBounds
from ncet_dsl.bounding.program.memory import check_fits, share_out
from ncet_dsl.bounding.program.plan import plan_of
from ncet_dsl.bounding.program.propagation import Propagation
from ncet_dsl.bounding.regions import Region
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.float32.enclosing import Arithmetic
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.options import Seconds, checked
from ncet_dsl.primitives.program import Program
from ncet_dsl.properties.input_sets import InputSet, read_region

Method: TypeAlias = Literal["ibp", "crown", "alpha-crown", "lp"]
Bytes: TypeAlias = Annotated[float, Field(gt=0)]

MEMORY_LIMIT = 4e9


@dataclass(frozen=True, eq=False)
class LinearBounds:
    """`lower_slopes @ x + lower_offset <= C @ y <= upper_slopes @ x + upper_offset`.

    Here `x` is the inputs and `y` the outputs, flattened and joined. Both sides are evaluated
    over the reals, and hold for every `x` of the input set.

    Attributes:
        lower_slopes: `(rows, elements of x)`, after a leading axis if there are many boxes.
        lower_offset: `(rows,)`, likewise.
        upper_slopes: As `lower_slopes`.
        upper_offset: As `lower_offset`.
        bounds: The extremes of the two sides over the input set.
    """

    lower_slopes: Array
    lower_offset: Array
    upper_slopes: Array
    upper_offset: Array
    bounds: Bounds


@checked
@on_device
def propagate_bounds(
    graph: Graph,
    input_bounds: InputSet,
    method: Method = "crown",
    *,
    time_limit: Seconds | None = None,
    memory_limit: Bytes = MEMORY_LIMIT,
    arithmetic: Arithmetic = "real",
    device: Device = None,
) -> Mapping[str, Bounds]:
    """Bounds of every named value that hold for all inputs of a set, rounding included.

    Args:
        graph: The network.
        input_bounds: A box in any of its forms, a `Ball` for each input, or a `Polytope`.
        method: "ibp", "crown", "alpha-crown" or "lp". None is looser than one before it.
        time_limit: Seconds after which tightening stops. The bounds stay sound.
        memory_limit: Bytes of working memory. Work is done in chunks that fit.
        arithmetic: "float32" covers every float32 execution of the graph, by any method but "lp".
        device: A GPU for the large backward passes, such as "cuda".

    Returns:
        A read-only mapping from each value's and each output's name. A hidden value is tightened
        in full when it is first read.

    Raises:
        InvalidBoundsError: The input set is wrong, or an operand leaves its operator's domain.
        ResourceLimitError: The smallest chunk does not fit in `memory_limit`.
    """
    region, _ = read_region(graph, input_bounds, many=False)
    program, time_limit = program_in(arithmetic, graph, region, method, time_limit, memory_limit)
    held = 2 * (1 + (*METHODS, "lp").index(method)) * plan_of(program).sizes[-1]
    ((_, methods),) = _bounds_by_chunk(
        program, region, method, None, time_limit, memory_limit, held
    )
    if method == "lp":
        from ncet_dsl.api.lp_bounds import tighten_values

        tighten_values(methods, {program.slots[name] for name in program.output_names})
    warn_of_float_faults(graph, region, deadline=Deadline.after(time_limit))

    def with_every_value() -> IntersectedBounds:
        whole = lower(graph, every_value=True)
        ((_, found),) = _bounds_by_chunk(
            whole, region, method, None, time_limit, memory_limit, held
        )
        return found

    return ValueBounds(methods, np.inf if time_limit is None else time_limit, with_every_value)


@checked
@on_device
def output_bounds(
    graph: Graph,
    input_bounds: InputSet,
    C: ArrayLike = None,
    method: Method = "crown",
    *,
    intermediate: Propagation | None = None,
    time_limit: Seconds | None = None,
    memory_limit: Bytes = MEMORY_LIMIT,
    arithmetic: Arithmetic = "real",
    device: Device = None,
) -> Bounds:
    """Bounds of `C @ y`, where `y` is the outputs, flattened and joined.

    They are tighter than what follows from bounds of `y`, as terms cancel.

    Args:
        graph: The network.
        input_bounds: As for `propagate_bounds`. A leading axis gives many boxes or balls.
        C: One row, `(rows, elements of y)`, or `(boxes, rows, elements of y)`. By default, `y`.
        method: "ibp", "crown", "alpha-crown" or "lp".
        intermediate: A cheaper method for the hidden values, such as "ibp".
        time_limit: Seconds after which tightening stops. The bounds stay sound.
        memory_limit: Bytes of working memory. Work is done in chunks that fit.
        arithmetic: "float32" covers every float32 execution of the graph, by any method but "lp".
        device: A GPU for the large backward passes, such as "cuda".

    Returns:
        Bounds of shape `(rows,)`, or `(boxes, rows)` for many boxes. One row has no axis.
    """
    region, batch = read_region(graph, input_bounds, many=True)
    program, time_limit = program_in(arithmetic, graph, region, method, time_limit, memory_limit)
    rows, shape = _read_rows(program, C, batch, memory_limit)
    ends = np.empty((len(region.lower), 2, rows.shape[1] // 2))
    held = ends.size + rows.size
    for boxes, methods in _bounds_by_chunk(
        program, region, method, intermediate, time_limit, memory_limit, held
    ):
        own = rows[boxes] if len(rows) > 1 else rows
        ends[boxes] = methods.upper(own).reshape(ends[boxes].shape)
        if method == "lp" and ends.size:
            from ncet_dsl.api.lp_bounds import tighten_rows

            below, above = ends[boxes.start]
            low, high = tighten_rows(methods, own[0, len(above) :], (-below, above))
            ends[boxes.start] = -low, high
    warn_of_float_faults(graph, region, deadline=Deadline.after(time_limit))
    return Bounds(0.0 - ends[:, 0].reshape(shape), ends[:, 1].reshape(shape))


@checked
@on_device
def linear_bounds(
    graph: Graph,
    input_bounds: InputSet,
    C: ArrayLike = None,
    method: Literal["crown", "alpha-crown"] = "crown",
    *,
    intermediate: Propagation | None = None,
    time_limit: Seconds | None = None,
    memory_limit: Bytes = MEMORY_LIMIT,
    arithmetic: Arithmetic = "real",
    device: Device = None,
) -> LinearBounds:
    """Linear functions of the inputs that lie below and above `C @ y` over the input set.

    The arguments are those of `output_bounds`. The method is "crown" or "alpha-crown".
    """
    region, batch = read_region(graph, input_bounds, many=True)
    program, time_limit = program_in(arithmetic, graph, region, method, time_limit, memory_limit)
    rows, shape = _read_rows(program, C, batch, memory_limit)
    layout = (len(region.lower), rows.shape[1])
    held = rows.size + 3 * layout[0] * layout[1] * (program.input_size + 2)
    chunks = _bounds_by_chunk(program, region, method, intermediate, time_limit, memory_limit, held)
    slopes, (offsets, ends) = np.empty((*layout, program.input_size)), np.empty((2, *layout))
    for boxes, methods in chunks:
        found = methods.linear(rows[boxes] if len(rows) > 1 else rows)
        slopes[boxes], offsets[boxes], ends[boxes] = found.slopes, found.offset, found.upper
    warn_of_float_faults(graph, region, deadline=Deadline.after(time_limit))
    lost = ~np.isfinite(slopes).all(axis=2) | np.isinf(offsets)
    slopes[lost], offsets[lost] = 0.0, np.inf

    def sides(array: Array) -> tuple[Array, Array]:
        below, above = (half.reshape(shape + array.shape[2:]) for half in np.split(array, 2, 1))
        return 0.0 - below, above

    (lower_slopes, upper_slopes), (lower_offset, upper_offset) = sides(slopes), sides(offsets)
    return LinearBounds(
        lower_slopes, lower_offset, upper_slopes, upper_offset, Bounds(*sides(ends))
    )


def _read_rows(
    program: Program, given: ArrayLike, batch: tuple[int, ...], memory_limit: float
) -> tuple[Array, tuple[int, ...]]:
    """The negated rows and then the rows, for each box or for all, and the result's shape."""
    size = program.output_size
    if given is None:
        check_fits(3 * size * size, memory_limit)
    rows = np.eye(size) if given is None else as_array(given, "C")
    if rows.shape[-1:] != (size,) or rows.shape[:-2] not in ((), batch):
        per_box = f", or {(*batch, 'rows', size)}".replace("'", "") if batch else ""
        raise ShapeError(
            f"C has shape {rows.shape}, but the outputs have {size} elements: "
            f"it must be ({size},) or (rows, {size}){per_box}"
        )
    if not np.isfinite(rows).all():
        raise ArgumentError("C must be finite")
    shape = batch + rows.shape[-2:-1]
    rows = rows.reshape((1,) * (3 - rows.ndim) + rows.shape)
    return np.concatenate([-rows, rows], axis=1), shape


def _bounds_by_chunk(
    program: Program,
    region: Region,
    method: Method,
    intermediate: Propagation | None,
    time_limit: float | None,
    memory_limit: float,
    held: int,
) -> Iterator[tuple[slice, IntersectedBounds]]:
    """The bounds of each chunk of boxes, made when it is reached. Memory is checked at once."""
    top: Propagation = "alpha-crown" if method == "lp" else method
    size, memory = share_out(plan_of(program), memory_limit, top, held)
    size, count = 1 if method == "lp" else size, len(region.lower)
    effort = Effort(0, Deadline.after(time_limit), memory)

    def bounded(start: int) -> tuple[slice, IntersectedBounds]:
        part = region if count <= size else region.take(np.arange(start, min(start + size, count)))
        return slice(start, start + size), IntersectedBounds(
            program, part, top, intermediate or top, effort
        )

    return map(bounded, range(0, count, size))
