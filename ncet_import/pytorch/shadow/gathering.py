"""Plain operators for a choice of elements: reshapes, slices and joins where they are enough."""

from collections.abc import Callable
from itertools import pairwise
from math import prod

import numpy as np

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.arrays import BoolArray, IndexArray
from ncet_dsl.dsl.functions.layout import permuted, reshaped

Select = Callable[[int, IndexArray], Ref]
"""Gives the elements of a numbered source at flat positions, in the shape of the positions."""


def assembled(
    sources: IndexArray, positions: IndexArray, select: Select, extent: Callable[[int], range]
) -> Ref:
    """The value whose elements come from `sources`, at `positions` within each one's `extent`."""
    if (sources == sources.flat[0]).all():
        return select(int(sources.flat[0]), positions)
    distinct = np.unique(sources)
    for axis in range(sources.ndim):
        slices = np.moveaxis(sources, axis, 0).reshape(sources.shape[axis], -1)
        cuts = np.flatnonzero((slices[1:] != slices[:-1]).any(axis=1)) + 1
        if 0 < len(cuts) <= len(distinct):
            blocks = zip(
                np.split(sources, cuts, axis), np.split(positions, cuts, axis), strict=True
            )
            return nd.concat([assembled(*block, select, extent) for block in blocks], axis)
    if len(distinct) == 2:  # such as scores under a constant mask
        later, earlier = int(distinct[1]), int(distinct[0])
        filled = [_filled(positions, sources == k, extent(k)) for k in (later, earlier)]
        if filled[0] is not None and filled[1] is not None:
            return nd.where(sources == later, select(later, filled[0]), select(earlier, filled[1]))
    pool = [select(int(source), positions[sources == source]) for source in distinct]
    order = np.argsort(np.argsort(sources, axis=None, kind="stable"))
    return nd.take(nd.concat(pool, 0), order.reshape(sources.shape))


def _filled(positions: IndexArray, used: BoolArray, extent: range) -> IndexArray | None:
    """The whole source if its used elements stand in their own places, or its one used element."""
    own = np.arange(extent.start, extent.start + positions.size).reshape(positions.shape)
    if len(extent) == positions.size and (positions == own)[used].all():
        return own
    first = positions[used][0]
    return np.asarray(first) if (positions[used] == first).all() else None


def gathered(x: Ref, positions: IndexArray) -> Ref:
    """The elements of `x` at flat `positions`, in their shape."""
    size = prod(x.shape)
    if positions.size == size and np.array_equal(positions.ravel(), np.arange(size)):
        return reshaped(x, positions.shape)
    if not x.shape:
        return nd.expand(x, positions.shape)
    choices: list[IndexArray] = []
    followed: list[int] = []
    for coordinate in np.unravel_index(positions, x.shape):
        axes = [a for a in range(positions.ndim) if np.diff(coordinate, axis=a).any()]
        if len(axes) > 1 or set(axes) & set(followed):
            return nd.take(x, positions)
        line = tuple(slice(None) if a in axes else 0 for a in range(positions.ndim))
        choices.append(np.asarray(coordinate)[line])
        followed += axes
    for axis, choice in reversed(list(enumerate(choices))):
        x = _chosen(x, axis, choice)
    x = permuted(x, np.argsort(followed).tolist())
    x = reshaped(x, [n if axis in followed else 1 for axis, n in enumerate(positions.shape)])
    return x if x.shape == positions.shape else nd.expand(x, positions.shape)


def _chosen(x: Ref, axis: int, choice: IndexArray) -> Ref:
    if np.array_equal(choice, np.arange(x.shape[axis])):
        return x
    steps = {int(b - a) for a, b in pairwise(np.ravel(choice))}
    if len(steps) == 1 and (step := steps.pop()) > 0:
        return x[(*[slice(None)] * axis, slice(int(choice[0]), int(choice[-1]) + 1, step))]
    return nd.index_select(x, axis, choice)
