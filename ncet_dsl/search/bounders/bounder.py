"""What branch and bound asks of a way to bound domains, and how scores become splits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.domains import Domains, Split

D = TypeVar("D", bound=Domains)


@dataclass(frozen=True, eq=False)
class Bounded(Generic[D]):
    """What is left open of a batch.

    Attributes:
        domains: They cover every point at which the objective may reach the threshold.
        scores: `(choices, batch)`: how much of each bound a split is likely to remove, or minus
            infinity where there can be none.
        candidates: Flat inputs that are worth trying.
    """

    domains: D
    scores: Array
    candidates: Array


@dataclass(frozen=True)
class BranchingRule:
    """Split each domain on its highest score, and again while the batch is small.

    Attributes:
        fill: Halves are split again for as long as that gives no more than this many.
        remainder: What is left of a score once it has been split on. None if nothing is.
    """

    fill: int = 0
    remainder: float | None = None

    def children(self, bounder: "Bounder[D]", parents: D, scores: Array) -> D:
        """The pieces of domains that each have a score above minus infinity."""
        while len(parents):
            choices = scores.argmax(axis=0)
            chosen, parents = (
                (choices, np.arange(len(choices))),
                parents.divided(bounder.split(parents, choices)),
            )
            if 2 * len(parents) > self.fill:
                break
            scores[chosen] = -np.inf if self.remainder is None else self.remainder * scores[chosen]
            if not (scores.max(axis=0) > -np.inf).all():
                break
            scores = np.hstack([scores, scores])
        return parents


class Bounder(ABC, Generic[D]):
    """Bounds batches of domains, and scores the ways to split them. It can be pickled.

    Attributes:
        batch: How many domains it takes at once.
        seconds_per_domain: What its last batch took, so that the next one can fit the time left.
        seconds_to_share: How much longer than others its tree must last before workers pay.
    """

    batch: int
    rule: BranchingRule
    seconds_per_domain = 0.0
    seconds_to_share = 0.0

    @abstractmethod
    def root(self) -> D:
        """The whole input set."""

    @abstractmethod
    def bound(self, domains: D, threshold: float, deadline: Deadline) -> Bounded[D]:
        """Bound a batch, and drop what cannot reach the threshold."""

    @abstractmethod
    def split(self, domains: D, choices: IndexArray) -> Split:
        """The decision that one row of the scores stands for, in each domain."""
