"""A part of a search tree, and what a worker does with it."""

import copy
from dataclasses import dataclass
from typing import Generic, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.hardware import keep_freed_memory
from ncet_dsl.records import Record, recording
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounder, D
from ncet_dsl.search.branch_and_bound import FixedThreshold, branch_and_bound
from ncet_dsl.search.frontier import BestFirst
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.problem import Problem

Tools: TypeAlias = tuple[Bounder[D], Problem | None]
"""What all the parts of a tree share: its bounder, and its problem if points are wanted."""


@dataclass(frozen=True, eq=False)
class Part(Generic[D]):
    domains: D
    threshold: float
    seconds: float
    """A duration, because machines do not share a clock."""


@dataclass(frozen=True, eq=False)
class Progress(Generic[D]):
    """The domains that are `left` and `given_up` cover all that may reach the threshold."""

    left: D
    given_up: D
    point: Array | None
    bounded: int


class _WorkerIncumbent(Incumbent):
    """Keeps the best point for the parent to judge. The threshold is the parent's."""

    def __init__(self, problem: Problem, threshold: float) -> None:
        super().__init__(problem)
        self._threshold = threshold

    @property
    def threshold(self) -> float:
        return self._threshold


class _WorkerFrontier(BestFirst[D]):
    def __init__(self, domains: D, batch: int) -> None:
        super().__init__(domains, batch, tuning.WORKER_FRONTIER_BYTES)
        self.given_up = [domains.take(np.arange(0))]

    def give_up(self, domains: D) -> None:
        self.given_up.append(domains)


def work_on(tools: Tools[D], part: Part[D]) -> Progress[D]:
    """Branch and bound on a part for its time."""
    keep_freed_memory()
    # Threads of one worker share the tools, and a bounder may hold a solver.
    bounder, problem = copy.copy(tools[0]), tools[1]
    best = None if problem is None else _WorkerIncumbent(problem, part.threshold)
    frontier, target = _WorkerFrontier(part.domains, bounder.batch), FixedThreshold(part.threshold)
    with np.errstate(all="ignore"), recording(Record()) as record:
        branch_and_bound(bounder, frontier, best or target, Deadline.after(part.seconds), NEVER)
    left = frontier.pop(len(frontier)) if len(frontier) else frontier.given_up[0]
    point = None if best is None else best.point
    return Progress(left, left.join(frontier.given_up), point, record.domains)
