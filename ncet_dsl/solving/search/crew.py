"""Branch and bound with the domains dealt out to workers."""

import copy
import time
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.solving.parallel import Shared, Workers
from ncet_dsl.solving.search.domains import Brancher, Domains, Frontier, explore
from ncet_dsl.solving.search.goal import Incumbent

_TURN_SECONDS, _SHORT_TURN_SECONDS = 0.4, 0.05
_PATIENCE_SECONDS = 5.0
"""How long a part may be overdue before it is taken back."""
_WORKER_BYTES = 1 << 25


@dataclass(frozen=True, eq=False)
class _Part:
    domains: Domains
    seconds: float
    """A duration, because machines do not share a clock."""


@dataclass(frozen=True, eq=False)
class _Progress:
    left: Domains
    stuck: float
    expanded: int
    point: Array


class Crew:
    """Explores one frontier on workers. A part leaves it for good only when its result is in."""

    def __init__(self, pool: Workers, brancher: Brancher, incumbent: Incumbent) -> None:
        self._pool, self._brancher, self._incumbent = pool, brancher, incumbent
        self._shared = Shared((brancher, incumbent))
        self._modules = (__name__, type(brancher).__module__, type(incumbent).__module__)
        self._failed = False

    def explore(self, frontier: Frontier, until: float, deadline: float) -> None:
        """Hand out parts until `until`. Those not back by `deadline` stay open."""
        while len(frontier) and not self._incumbent.satisfied and time.monotonic() < until:
            ready = self._pool.ready(self._modules) and not self._failed
            if ready and len(frontier) >= self._pool.count:
                self._deal(frontier, until, deadline)
            else:
                soon = min(time.monotonic() + _SHORT_TURN_SECONDS, deadline)
                explore(self._brancher, frontier, self._incumbent, soon, deadline)

    def _deal(self, frontier: Frontier, until: float, deadline: float) -> None:
        pool, limit = self._pool, min(deadline, until + _PATIENCE_SECONDS)
        try:
            while not self._incumbent.satisfied and time.monotonic() < limit:
                while len(pool) < pool.count and len(frontier) and not self._failed:
                    if (left := until - time.monotonic()) <= 0:
                        break
                    pool.submit(_work, self._shared, self._next_part(frontier, left))
                if not len(pool):
                    return
                for part, result in pool.collect(max(limit - time.monotonic(), 0)):
                    self._take_back(frontier, part, result)
        finally:
            for part in pool.abandon():
                frontier.push(part.domains)

    def _next_part(self, frontier: Frontier, seconds: float) -> _Part:
        idle = self._pool.count - len(self._pool)
        share = min(-(-len(frontier) // idle), 8 * self._brancher.batch)
        taken = frontier.pop(share)
        frontier.push(taken.take(np.arange(share, len(taken))))
        turn = _TURN_SECONDS if share >= self._brancher.batch else _SHORT_TURN_SECONDS
        return _Part(taken.take(np.arange(share)), min(turn, seconds))

    def _take_back(self, frontier: Frontier, part: _Part, result: object) -> None:
        if not isinstance(result, _Progress):
            frontier.push(part.domains)
            self._failed = True
            return
        frontier.push(result.left)
        frontier.stuck = max(frontier.stuck, result.stuck)
        frontier.expanded += result.expanded
        self._incumbent.offer(result.point[None])


def _work(shared: tuple[Brancher, Incumbent], part: _Part) -> _Progress:
    brancher, incumbent = shared[0], copy.copy(shared[1])
    frontier = Frontier(part.domains, brancher.batch, memory=_WORKER_BYTES)
    with np.errstate(all="ignore"):
        explore(brancher, frontier, incumbent, time.monotonic() + part.seconds, np.inf)
    left = frontier.pop(len(frontier)) if len(frontier) else part.domains.take(np.arange(0))
    return _Progress(left, frontier.stuck, frontier.expanded, incumbent.point)
