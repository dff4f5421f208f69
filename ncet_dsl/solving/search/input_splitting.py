"""Branch and bound on the input box, many boxes at a time."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.solving.search.clipping import clip_boxes
from ncet_dsl.solving.search.domains import Brancher, Domains, Expansion

_NEARLY_FREE = 32
"""A batch of this many boxes costs little more than a batch of two."""
_NARROWEST = 2.0**-44
"""The share of its first width below which a coordinate is not split."""


@dataclass(frozen=True, eq=False)
class PairBounds:
    """Linear upper bounds on the rows of each open pair of a case and a box."""

    slopes: Array
    """`(inputs, rows, pairs)`."""
    offsets: Array
    """`(rows, pairs)`."""
    looseness: Array
    """`(inputs, boxes)`: each coordinate's share of the blame for the bounds' slack."""
    guesses: Array
    """`(inputs, pairs)`: where each case may be at its largest."""
    state: dict[str, Array] = field(default_factory=dict)
    """What the children of each box inherit."""


class InputSplitting(Brancher):
    """Each domain is a box, with the cases that are still open in it."""

    def __init__(self, lower: Array, upper: Array, bounds: Array) -> None:
        """`bounds` has a limit for each case."""
        self.lower, self.upper, self.bounds = lower[:, None], upper[:, None], bounds

    @abstractmethod
    def bound_pairs(
        self, domains: Domains, cases: IndexArray, boxes: IndexArray, deadline: float
    ) -> PairBounds:
        """Bound the given cases, each in its box."""

    @abstractmethod
    def candidates(self, coordinates: Array) -> Array:
        """The flat inputs that are worth trying among `(inputs, batch)` coordinates."""

    def root(self) -> Domains:
        state = {"lower": self.lower, "upper": self.upper}
        is_open = np.ones((len(self.bounds), 1), dtype=bool)
        return Domains(self.bounds.max(keepdims=True), {**state, "open": is_open})

    def expand(self, domains: Domains, threshold: float, deadline: float) -> Expansion:
        boxes, cases = np.nonzero(domains.state["open"].T)
        linear = self.bound_pairs(domains, cases, boxes, deadline)
        lower, upper = (domains.state[end].take(boxes, axis=1) for end in ("lower", "upper"))
        lower, upper, bound = clip_boxes(lower, upper, linear.slopes, linear.offsets, threshold)
        kept = np.flatnonzero(~(bound < threshold))
        if not len(kept):
            return Expansion(domains.take(kept), self.candidates(lower[:, :0]), -np.inf)
        lower, upper, slopes = lower[:, kept], upper[:, kept], linear.slopes[..., kept]
        corners = np.where(slopes[:, -1] > 0, upper, lower)
        guesses = np.clip(linear.guesses[:, kept], lower, upper)
        candidates = self.candidates(np.hstack([corners, guesses]))

        survivors, firsts = np.unique(boxes[kept], return_index=True)
        is_open = np.zeros_like(domains.state["open"])
        is_open[cases[kept], boxes[kept]] = True
        parents = Domains(domains.bound, {**linear.state, "open": is_open}).take(survivors)
        hull = {
            "lower": np.minimum.reduceat(lower, firsts, axis=1),
            "upper": np.maximum.reduceat(upper, firsts, axis=1),
        }
        limit = np.fmin(parents.bound, np.maximum.reduceat(bound[kept], firsts))
        parents = Domains(limit, {**parents.state, **hull})
        before = (domains.state["upper"] - domains.state["lower"])[:, survivors]
        scores = linear.looseness[:, survivors] * (hull["upper"] - hull["lower"]) / before
        splittable = self._splittable(hull["lower"], hull["upper"])
        divisible = np.asarray(splittable.any(axis=0))
        stuck = float(limit[~divisible].max(initial=-np.inf))
        scores = np.where(splittable, np.nan_to_num(scores), -1)[:, divisible]
        children = _pieces(parents.take(divisible), scores, min(self.batch, _NEARLY_FREE))
        return Expansion(children, candidates, stuck)

    def _splittable(self, lower: Array, upper: Array) -> BoolArray:
        middle = lower / 2 + upper / 2
        wide = upper - lower > _NARROWEST * (self.upper - self.lower)
        return np.asarray(wide & (lower < middle) & (middle < upper))


def shares(weights: Array) -> Array:
    """Each column divided by its sum; a column of zeros stays one."""
    return np.asarray(weights / (weights.sum(axis=0) + 1e-300))


def _pieces(parents: Domains, scores: Array, wanted: int) -> Domains:
    """Halves, and halves of those for as long as that gives no more than `wanted`."""
    children = _halves(parents, scores)
    if not 0 < 2 * len(children) <= wanted:
        return children
    left = scores.copy()
    left[scores.argmax(axis=0), np.arange(len(parents))] /= 2
    return _pieces(children, np.hstack([left, left]), wanted)


def _halves(parents: Domains, scores: Array) -> Domains:
    if not len(parents):
        return parents
    axes, members = scores.argmax(axis=0), np.arange(len(parents))
    children = Domains.join([parents, parents])
    lower, upper = children.state["lower"], children.state["upper"]
    middle = lower[axes, members] / 2 + upper[axes, members] / 2
    upper[axes, members] = lower[axes, members + len(parents)] = middle
    return children
