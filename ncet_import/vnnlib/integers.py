"""Unsafe regions in which some inputs are whole numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ncet_dsl.arrays import BoolArray
from ncet_dsl.properties.formulas import MAX_NUMBERS, is_empty
from ncet_dsl.properties.unsafe import Conjunction, UnsafeRegion

MAX_ENUMERATED = 1024


def tightened(regions: Sequence[UnsafeRegion], is_integer: BoolArray) -> tuple[UnsafeRegion, ...]:
    """The regions with whole limits on these inputs, without those that this leaves empty."""
    whole = (
        replace(
            region,
            lower=np.where(is_integer, np.ceil(region.lower) + 0.0, region.lower),
            upper=np.where(is_integer, np.floor(region.upper) + 0.0, region.upper),
        )
        for region in regions
    )
    return tuple(region for region in whole if not is_empty(region))


def are_few(regions: Sequence[UnsafeRegion], is_integer: BoolArray) -> bool:
    """Whether each choice of the whole numbers can have a region of its own."""
    with np.errstate(over="ignore"):
        count = sum(np.prod((r.upper - r.lower + 1)[is_integer]) for r in regions)
        fits = 2 * count * len(is_integer) <= MAX_NUMBERS
    return bool(fits and count <= max(MAX_ENUMERATED, len(regions)))


def enumerated(regions: Sequence[UnsafeRegion], is_integer: BoolArray) -> Iterator[UnsafeRegion]:
    """A region for each choice of the whole numbers."""
    for region in regions:
        varies = np.flatnonzero(is_integer & (region.lower < region.upper))
        for choice in product(*(range(int(region.upper[i] - region.lower[i]) + 1) for i in varies)):
            lower, upper = region.lower.copy(), region.upper.copy()
            lower[varies] = upper[varies] = region.lower[varies] + choice
            yield replace(region, lower=lower, upper=upper)


def on_rounded_inputs(region: UnsafeRegion, is_integer: BoolArray) -> UnsafeRegion:
    """The region of a graph that rounds these inputs, and gives them as its last outputs."""

    def moved(part: Conjunction) -> Conjunction:
        if part.on_inputs is None:
            unread = np.zeros((len(part.limit), np.count_nonzero(is_integer)))
            return replace(part, on_outputs=np.hstack([part.on_outputs, unread]))
        on_outputs = np.hstack([part.on_outputs, part.on_inputs[:, is_integer]])
        return replace(part, on_inputs=part.on_inputs * ~is_integer, on_outputs=on_outputs)

    return replace(region, conjunctions=tuple(map(moved, region.conjunctions)))
