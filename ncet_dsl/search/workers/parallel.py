"""Branch and bound with the domains dealt out to workers."""

import copy
from dataclasses import dataclass
from typing import Generic

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.records import Record, current_record, recording
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounder, D
from ncet_dsl.search.branch_and_bound import branch_and_bound
from ncet_dsl.search.frontier import BestFirst
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.problem import Problem
from ncet_dsl.search.workers.pool import Shared, Workers


@dataclass(frozen=True, eq=False)
class _Part(Generic[D]):
    domains: D
    threshold: float
    seconds: float
    """A duration, because machines do not share a clock."""


@dataclass(frozen=True, eq=False)
class _Progress(Generic[D]):
    left: D
    stuck: float
    point: Array
    bounded: int


class _WorkerIncumbent(Incumbent):
    """Keeps the best point for the parent to judge. The threshold is the parent's."""

    def __init__(self, problem: Problem, threshold: float) -> None:
        super().__init__(problem)
        self._threshold = threshold

    @property
    def threshold(self) -> float:
        return self._threshold


class ParallelBranchAndBound(Generic[D]):
    """Explores one frontier on workers. A part leaves it for good only when its result is in."""

    def __init__(self, pool: Workers, bounder: Bounder[D], incumbent: Incumbent) -> None:
        self._pool, self._bounder, self._incumbent = pool, bounder, incumbent
        self._shared = Shared((bounder, incumbent.problem))
        self._modules = (__name__, type(bounder).__module__)
        self._failed = False

    def run(self, frontier: BestFirst[D], turn: Deadline, deadline: Deadline) -> None:
        """Hand out parts until the turn is over. Those not back by `deadline` stay open."""
        while len(frontier) and not self._incumbent.satisfied and not turn.expired:
            ready = self._pool.ready(self._modules) and not self._failed
            if ready and len(frontier) >= self._pool.count:
                self._deal(frontier, turn, deadline)
            else:
                soon = deadline.within(tuning.SHORT_PART_SECONDS)
                branch_and_bound(self._bounder, frontier, self._incumbent, soon, deadline)

    def _deal(self, frontier: BestFirst[D], turn: Deadline, deadline: Deadline) -> None:
        pool, limit = self._pool, deadline.within(turn.seconds_left + tuning.OVERDUE_SECONDS)
        try:
            while not self._incumbent.satisfied and not limit.expired:
                while len(pool) < pool.count and len(frontier) and not self._failed:
                    if turn.expired:
                        break
                    pool.submit(_work, self._shared, self._next_part(frontier, turn.seconds_left))
                if not len(pool):
                    return
                for part, result in pool.collect(limit.seconds_left):
                    self._take_back(frontier, part, result)
        finally:
            for part in pool.abandon():
                frontier.push(part.domains)

    def _next_part(self, frontier: BestFirst[D], seconds: float) -> _Part[D]:
        idle, batch = self._pool.count - len(self._pool), self._bounder.batch
        share = min(-(-len(frontier) // idle), tuning.BATCHES_PER_PART * batch)
        taken = frontier.pop(share)
        frontier.push(taken.take(np.arange(share, len(taken))))
        length = tuning.PART_SECONDS if share >= batch else tuning.SHORT_PART_SECONDS
        return _Part(taken.take(np.arange(share)), self._incumbent.threshold, min(length, seconds))

    def _take_back(self, frontier: BestFirst[D], part: _Part[D], result: object) -> None:
        if not isinstance(result, _Progress):
            frontier.push(part.domains)
            self._failed = True
            return
        frontier.push(result.left)
        current_record().domains += result.bounded
        frontier.stuck = max(frontier.stuck, result.stuck)
        self._incumbent.offer(result.point[None])


def _work(shared: tuple[Bounder[D], Problem], part: _Part[D]) -> _Progress[D]:
    # Threads of one worker share the value, and a bounder may hold a solver.
    bounder, incumbent = copy.copy(shared[0]), _WorkerIncumbent(shared[1], part.threshold)
    frontier = BestFirst(part.domains, bounder.batch, tuning.WORKER_FRONTIER_BYTES)
    with np.errstate(all="ignore"), recording(Record()) as record:
        branch_and_bound(bounder, frontier, incumbent, Deadline.after(part.seconds), NEVER)
    left = frontier.pop(len(frontier)) if len(frontier) else part.domains.take(np.arange(0))
    return _Progress(left, frontier.stuck, incumbent.point, record.domains)
