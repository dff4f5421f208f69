"""Branching on the inputs, whichever way the boxes are bounded."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.bounding.folded.multipliers import Multipliers
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounded, Bounder, BranchingRule
from ncet_dsl.search.bounders.clipping import LinearRows, clip_boxes, with_lagrangian
from ncet_dsl.search.domains import BoxDomains, Split

_NARROWEST = 2.0**-44
"""The share of its first width below which rounding outweighs what a split of an input gains."""


@dataclass(frozen=True, eq=False)
class PairBounds:
    """Linear upper bounds on the rows of each open pair of a case and a box.

    Attributes:
        rows: Their last axis runs over the pairs.
        is_mixed: Whether the last row is already the best mix of the others.
        looseness: `(inputs, boxes)`: each input's share of the blame for the bounds' slack.
        guesses: `(inputs, pairs)`: where each case may be at its largest.
        hidden: The bounds of the hidden units in each box, for its children.
        multipliers: Those of the last row, on a folded network.
    """

    rows: LinearRows
    is_mixed: bool
    looseness: Array
    guesses: Array
    hidden: Interval
    multipliers: Multipliers | None = None


class InputSplitting(Bounder[BoxDomains]):
    """Each domain is a box, with the cases that are still open in it.

    Args:
        box: The inputs, in the coordinates that the subclass works in.
        hidden: Proven bounds of the hidden units.
        limits: An upper bound of each case.
        batch: How many boxes to bound at once.
    """

    def __init__(self, box: Interval, hidden: Interval, limits: Array, batch: int) -> None:
        self._lower, self._upper = box[0][:, None], box[1][:, None]
        self._hidden, self._limits, self.batch = hidden, limits, batch
        self.rule = BranchingRule(min(batch, tuning.NEARLY_FREE_BOXES), 0.5)

    @abstractmethod
    def bound_pairs(
        self, domains: BoxDomains, cases: IndexArray, boxes: IndexArray, deadline: Deadline
    ) -> PairBounds:
        """Bound the given cases, each in its box."""

    @abstractmethod
    def tangents(self, coordinates: Array) -> tuple[Array, Array] | None:
        """Cuts that touch the input set near `(inputs, batch)` points. None for a box."""

    @abstractmethod
    def candidates(self, coordinates: Array) -> Array:
        """The flat inputs that are worth trying among `(inputs, batch)` coordinates."""

    def root(self) -> BoxDomains:
        is_open, (low, high) = np.ones((len(self._limits), 1), dtype=bool), self._hidden
        bound = self._limits.max(keepdims=True)
        return BoxDomains(bound, self._lower, self._upper, is_open, low[:, None], high[:, None])

    def split(self, domains: BoxDomains, choices: IndexArray) -> Split:
        members = choices, np.arange(len(domains))
        return Split(choices, domains.lower[members] / 2 + domains.upper[members] / 2)

    def clip(
        self, domains: BoxDomains, linear: PairBounds, threshold: float
    ) -> tuple[Array, Array, Array, LinearRows]:
        """For each open pair: the box that is left, its bound, and the rows that gave them."""
        boxes, _ = np.nonzero(domains.is_open.T)
        lower, upper = domains.lower.take(boxes, axis=1), domains.upper.take(boxes, axis=1)
        rows, cuts = linear.rows, self.tangents(lower / 2 + upper / 2)
        if cuts is not None:
            rows = rows.extended(*cuts, is_constraint=True)
        if len(rows.offsets) > 1 and (rows.is_constraint.any() or not linear.is_mixed):
            rows = with_lagrangian(lower, upper, rows, threshold)
        return *clip_boxes(lower, upper, rows, threshold), rows

    def bound(
        self, domains: BoxDomains, threshold: float, deadline: Deadline
    ) -> Bounded[BoxDomains]:
        boxes, cases = np.nonzero(domains.is_open.T)
        linear = self.bound_pairs(domains, cases, boxes, deadline)
        lower, upper, bound, rows = self.clip(domains, linear, threshold)
        kept = np.flatnonzero(~(bound < threshold) & (bound != -np.inf))
        if not len(kept):
            return Bounded(domains.take(kept), lower[:, :0], self.candidates(lower[:, :0]))
        lower, upper = lower[:, kept], upper[:, kept]
        corners = np.where(rows.slopes[:, -1, kept] > 0, upper, lower)
        guesses = np.clip(linear.guesses[:, kept], lower, upper)

        survivors, firsts = np.unique(boxes[kept], return_index=True)
        is_open = np.zeros_like(domains.is_open)
        is_open[cases[kept], boxes[kept]] = True
        clipped = domains.with_fields(
            survivors,
            np.fmin(domains.bound[survivors], np.maximum.reduceat(bound[kept], firsts)),
            np.minimum.reduceat(lower, firsts, axis=1),
            np.maximum.reduceat(upper, firsts, axis=1),
            is_open[:, survivors],
            *(end.take(survivors, axis=1) for end in linear.hidden),
        )
        left = (clipped.upper - clipped.lower) / (domains.upper - domains.lower)[:, survivors]
        scores = np.nan_to_num(linear.looseness[:, survivors] * left)
        splittable = self._splittable(clipped)
        # A box that has just been clipped to a point has not been bounded as one yet.
        splittable |= self._splittable(domains)[:, survivors] & ~splittable.any(axis=0)
        scores = np.where(splittable, scores, -np.inf)
        return Bounded(clipped, scores, self.candidates(np.hstack([corners, guesses])))

    def _splittable(self, boxes: BoxDomains) -> BoolArray:
        middle = boxes.lower / 2 + boxes.upper / 2
        wide = boxes.upper - boxes.lower > _NARROWEST * (self._upper - self._lower)
        return np.asarray(wide & (boxes.lower < middle) & (middle < boxes.upper))
