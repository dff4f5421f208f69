"""The open domains of a branch-and-bound search, and the order in which they are taken."""

import heapq
import itertools
from abc import ABC, abstractmethod
from typing import Generic

import numpy as np

from ncet_dsl.search.bounders.bounder import D


class Frontier(ABC, Generic[D]):
    """The open domains. Its length is how many are waiting to be bounded."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def push(self, domains: D) -> None:
        """Add open domains."""

    @abstractmethod
    def pop(self, count: int) -> D:
        """Remove about `count` domains. There must be one."""

    @abstractmethod
    def give_up(self, domains: D) -> None:
        """Keep the bounds of open domains that cannot be split."""


class BestFirst(Frontier[D]):
    """The highest bounds go first. Past `memory` bytes the deepest do, which stops the growth.

    Attributes:
        stuck: The highest bound among the domains that were given up.
    """

    def __init__(self, domains: D, batch: int, memory: int) -> None:
        self.stuck = -np.inf
        self._chunk, self._memory = max(1, batch // 2), memory
        self._heap: list[tuple[float, int, D]] = []
        self._stack: list[D] = []
        self._count = self._bytes = 0
        self._order = itertools.count()
        self.push(domains)

    def __len__(self) -> int:
        return self._count

    @property
    def bound(self) -> float:
        """An upper bound of the objective in all that is open or was given up."""
        tops = [-entry[0] for entry in self._heap[:1]] + [d.bound.max() for d in self._stack]
        return float(max([self.stuck, *tops]))

    def push(self, domains: D) -> None:
        order = np.argsort(domains.bound)
        for first in range(0, len(order), self._chunk):
            chunk = domains.take(order[first : first + self._chunk])
            if self._bytes < self._memory:
                heapq.heappush(self._heap, (-chunk.bound[-1], -next(self._order), chunk))
                self._bytes += chunk.nbytes
            else:
                self._stack.append(chunk)
        self._count += len(domains)

    def pop(self, count: int) -> D:
        parts: list[D] = []
        while self._count and count > 0:
            if self._stack:
                parts.append(self._stack.pop())
            else:
                parts.append(heapq.heappop(self._heap)[2])
                self._bytes -= parts[-1].nbytes
            count -= len(parts[-1])
            self._count -= len(parts[-1])
        return parts[0].join(parts)

    def give_up(self, domains: D) -> None:
        self.stuck = float(domains.bound.max(initial=self.stuck))
