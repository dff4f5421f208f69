"""What follows from linear upper bounds of a case's rows over boxes.

Boxes are `(inputs, batch)`, slopes `(inputs, rows, batch)` and offsets `(rows, batch)`.
"""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.search import tuning


@dataclass(frozen=True, eq=False)
class LinearRows:
    """Upper bounds of rows that must all reach their level: zero, or else the threshold."""

    slopes: Array
    offsets: Array
    is_constraint: BoolArray

    def extended(self, slopes: Array, offsets: Array, *, is_constraint: bool) -> "LinearRows":
        """With more rows of one kind."""
        return LinearRows(
            np.concatenate([self.slopes, slopes], axis=1),
            np.concatenate([self.offsets, offsets]),
            np.concatenate([self.is_constraint, np.full(offsets.shape, is_constraint)]),
        )


def clip_boxes(
    lower: Array, upper: Array, rows: LinearRows, threshold: float
) -> tuple[Array, Array, Array]:
    """Enclose the points of each box at which every row reaches its level.

    Returns:
        The new ends, and an upper bound of the objective over the points kept. It is below the
        threshold where none is.
    """
    slopes, rounding = rows.slopes, 2 * roundoff(len(lower))
    steepness, rising = np.abs(slopes), slopes > 0
    offsets = padded(lower[:, None], upper[:, None], slopes, rows.offsets)
    levels = np.where(rows.is_constraint, 0.0, threshold - rounding * abs(threshold))
    bound = np.full(lower.shape[1], np.inf)
    for _ in range(1 if len(offsets) == 1 else tuning.CLIPPING_ROUNDS):
        tops = highest(lower[:, None], upper[:, None], slopes, offsets)
        limits = np.where(rows.is_constraint, np.where(tops < 0, -np.inf, np.inf), tops)
        bound = np.fmin(bound, np.fmin.reduce(limits, axis=0))
        room = np.maximum(tops - levels, 0) / steepness * (1 + rounding)
        from_above = np.fmin.reduce(np.where(rising, room, np.inf), axis=1)
        from_below = np.fmin.reduce(np.where(rising, np.inf, room), axis=1)
        lower, upper = np.fmax(lower, upper - from_above), np.fmin(upper, lower + from_below)
        bound[(lower > upper).any(axis=0)] = -np.inf
    return lower, upper, bound


def with_lagrangian(lower: Array, upper: Array, rows: LinearRows, threshold: float) -> LinearRows:
    """With one more objective row: the lowest one, plus the best multiples of the others' slack."""
    levels = np.where(rows.is_constraint, 0.0, np.nan_to_num(threshold, neginf=-1e150))
    centre, radius = lower / 2 + upper / 2, upper / 2 - lower / 2
    spreads = (np.abs(rows.slopes) * radius[:, None]).sum(axis=0)
    slack = rows.offsets - levels + (rows.slopes * centre[:, None]).sum(axis=0)
    members = np.arange(slack.shape[1])
    base = np.where(rows.is_constraint, np.inf, np.nan_to_num(slack + spreads, nan=np.inf)).argmin(
        0
    )
    tightness = np.nan_to_num(slack / spreads, nan=np.inf)
    tightness[base, members] = np.inf
    weights, total = np.zeros(slack.shape), rows.slopes[:, base, members]
    others = np.argsort(tightness, axis=0)[: min(len(slack) - 1, tuning.COMBINED_ROWS)]
    for row in [*others, *others[: len(others) * (len(others) > 1)]]:
        slopes = np.nan_to_num(rows.slopes[:, row, members])
        total = total - weights[row, members] * slopes
        weights[row, members] = _best_multiple(total, slopes, slack[row, members], radius)
        total = total + weights[row, members] * slopes
    # The rows lie above their levels, so the levels' multiples come off again.
    shift = (weights * levels).sum(axis=0)
    weights[base, members] += 1.0
    slopes, offsets = combined(lower, upper, rows.slopes, rows.offsets, weights)
    offsets += roundoff(len(weights)) * np.abs(shift) - shift
    return rows.extended(slopes[:, None], offsets[None], is_constraint=False)


def _best_multiple(base: Array, slopes: Array, slack: Array, radius: Array) -> Array:
    """The `m >= 0` with the least `m * slack + |base + m * slopes| . radius`, which is convex."""
    turns = base * slopes < 0
    kinks, weights = np.where(turns, -base / slopes, 0.0), np.abs(slopes) * radius
    order = np.argsort(kinks, axis=0)
    kinks, passed = (np.take_along_axis(part, order, axis=0) for part in (kinks, weights))
    rising = slack - weights.sum(axis=0) + 2 * passed.cumsum(axis=0) >= 0
    best = kinks[rising.argmax(axis=0), np.arange(len(slack))]
    return np.where((slack < weights.sum(axis=0)) & np.isfinite(best), best, 0.0)


def combined(
    lower: Array, upper: Array, slopes: Array, offsets: Array, weights: Array
) -> tuple[Array, Array]:
    """An upper bound of a weighted sum of rows, for `(rows, batch)` weights of at least zero."""
    slopes, offsets = np.where(weights > 0, slopes, 0.0), np.where(weights > 0, offsets, 0.0)
    reach = np.maximum(-lower, upper)
    sizes = (np.abs(slopes) * reach[:, None]).sum(axis=0) + np.abs(offsets)
    offset = (weights * (offsets + roundoff(len(weights)) * sizes)).sum(axis=0)
    return (weights * slopes).sum(axis=1), offset + UNDERFLOW * (1 + reach.sum(axis=0))


def padded(lower: Array, upper: Array, slopes: Array, offsets: Array) -> Array:
    """Offsets raised by more than the rounding of `highest`, and of any end derived from it."""
    sizes = (np.abs(slopes) * np.maximum(-lower, upper)).sum(axis=0) + np.abs(offsets)
    return np.asarray(offsets + 2 * roundoff(len(slopes)) * sizes)


def highest(lower: Array, upper: Array, slopes: Array, offsets: Array) -> Array:
    """The maxima of linear functions over boxes. The first axis is the inputs."""
    return np.asarray(offsets + np.maximum(slopes * lower, slopes * upper).sum(axis=0))
