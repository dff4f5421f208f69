"""Shape rules that several operators share."""

from math import prod

from ncet_dsl.errors import ShapeError
from ncet_dsl.shapes.dims import Shape, differ, exceeds, indivisible, is_definite

MAX_RANK = 30


def check_shape(shape: Shape) -> Shape:
    """Return `shape` if a value can have it."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"a value has at most {MAX_RANK} axes, not {len(shape)}")
    if any(exceeds(1, size) for size in shape):
        raise ShapeError(f"every size must be at least 1, but the shape is {shape}")
    return shape


def axis_of(dim: int, rank: int) -> int:
    """The non-negative position of axis `dim` among `rank` axes."""
    if not -rank <= dim < rank:
        raise ShapeError(
            f"there is no axis {dim} among {rank} (axes are counted per sample, without a batch)"
        )
    return dim % rank


def axes_of(dims: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """The positions of several distinct axes."""
    axes = tuple(axis_of(dim, rank) for dim in dims)
    if len(set(axes)) != len(axes):
        raise ShapeError(f"the axes {dims} name one axis twice")
    return axes


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    """The common shape under NumPy's broadcasting."""
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    result = []
    for position, sizes in enumerate(zip(*padded, strict=True)):
        grown = [size for size in sizes if not (is_definite(size) and size == 1)] or [1]
        size = next(filter(is_definite, grown), grown[0])
        for other in grown:
            if differ(size, other):
                raise ShapeError(
                    f"sizes {size} and {other} at axis {position - rank} do not broadcast"
                )
        result.append(size)
    return tuple(result)


def matmul(left: Shape, right: Shape) -> Shape:
    """The shape of `left @ right`."""
    if not left or not right:
        raise ShapeError("a scalar has no matrix product; use *")
    inner = right[-2] if len(right) > 1 else right[0]
    if differ(left[-1], inner):
        raise ShapeError(f"the inner sizes {left[-1]} and {inner} differ")
    columns = right[-1:] if len(right) > 1 else ()
    return (*broadcast(left[:-2], right[:-2]), *left[-2:-1], *columns)


def reshape(shape: Shape, target: Shape) -> Shape:
    """`target`, with its one `-1` worked out."""
    free = [axis for axis, size in enumerate(target) if is_definite(size) and size == -1]
    if len(free) > 1:
        raise ShapeError(f"only one size of {target} may be -1")
    count = prod(shape)
    given = prod(check_shape(with_size(target, free[0]) if free else target))
    if not free:
        if differ(count, given):
            raise ShapeError(f"{count} elements do not fill {target}, which holds {given}")
        return target
    if indivisible(count, given):
        raise ShapeError(f"{count} elements do not divide by {given}, so {target} has no -1")
    return with_size(target, free[0], count // given)


def reduce(shape: Shape, dims: tuple[int, ...], keepdim: bool) -> Shape:
    """The shape left by reducing over `dims`."""
    axes = axes_of(dims, len(shape))
    if keepdim:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)
