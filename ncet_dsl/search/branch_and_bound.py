"""The one loop of branch and bound."""

from typing import Protocol

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.bounders.bounder import Bounder, D
from ncet_dsl.search.frontier import Frontier


class Target(Protocol):
    """What the loop needs of an incumbent."""

    @property
    def threshold(self) -> float: ...

    @property
    def satisfied(self) -> bool: ...

    def offer(self, points: Array) -> None: ...


class FixedThreshold:
    """The target of a search that only lowers bounds, and has no use for points."""

    satisfied = False

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def offer(self, points: Array) -> None:
        pass


def branch_and_bound(
    bounder: Bounder[D], frontier: Frontier[D], target: Target, turn: Deadline, deadline: Deadline
) -> None:
    """Bound and split batches until none is open, the target is satisfied, or the turn is over.

    Only `deadline` cuts a batch short. After an exception, the frontier may have lost domains.
    """
    while len(frontier) and not target.satisfied and not turn.expired:
        taken = frontier.pop(bounder.batch)
        if not len(domains := taken.take(~(taken.bound < target.threshold))):
            continue
        bounded = bounder.bound(domains, target.threshold, deadline)
        divisible = bounded.scores.max(axis=0, initial=-np.inf) > -np.inf
        parents, scores = bounded.domains, bounded.scores
        if not divisible.all():
            frontier.give_up(parents.take(~divisible))
            parents, scores = parents.take(divisible), scores[:, divisible]
        frontier.push(bounder.rule.children(bounder, parents, scores))
        target.offer(bounded.candidates)
