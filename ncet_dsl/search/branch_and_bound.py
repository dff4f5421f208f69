"""The one loop of branch and bound."""

from typing import Protocol

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.records import current_record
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
        taken, start = frontier.pop(bounder.batch), deadline.now
        due = np.flatnonzero(~(taken.bound < target.threshold))
        if len(due) * bounder.seconds_per_domain > deadline.seconds_left:
            count = 1 + int(deadline.seconds_left / bounder.seconds_per_domain)
            frontier.push(taken.take(due[count:]))
            due = due[:count]
        if not len(due):
            continue
        bounded = bounder.bound(taken.take(due), target.threshold, deadline)
        bounder.seconds_per_domain = (deadline.now - start) / len(due)
        current_record().domains += len(due)
        divisible = bounded.scores.max(axis=0, initial=-np.inf) > -np.inf
        parents, scores = bounded.domains, bounded.scores
        if not divisible.all():
            frontier.give_up(parents.take(~divisible))
            parents, scores = parents.take(divisible), scores[:, divisible]
        frontier.push(bounder.rule.children(bounder, parents, scores))
        target.offer(bounded.candidates)
