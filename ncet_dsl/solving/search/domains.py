"""The open parts of a branch-and-bound search, and the loop that works through them."""

import heapq
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.solving.search.goal import Incumbent

MEMORY_BYTES = 1 << 28
"""Past this, the deepest domains go first, which stops the frontier from growing."""


@dataclass(frozen=True, eq=False)
class Domains:
    """A batch of parts of the box. The last axis of every array is the batch."""

    bound: Array
    """A proven limit on the goal in each."""
    state: Mapping[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.bound)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.state.values())

    def take(self, members: IndexArray | BoolArray) -> "Domains":
        """A copy of some of the domains."""
        chosen = np.flatnonzero(members) if members.dtype == bool else members
        state = {name: array.take(chosen, axis=-1) for name, array in self.state.items()}
        return Domains(self.bound[chosen], state)

    @staticmethod
    def join(parts: Sequence["Domains"]) -> "Domains":
        """Several batches as one."""
        state = {
            name: np.concatenate([part.state[name] for part in parts], axis=-1)
            for name in parts[0].state
        }
        return Domains(np.concatenate([part.bound for part in parts]), state)


@dataclass(frozen=True, eq=False)
class Expansion:
    """What is left of a batch after bounding and splitting it."""

    children: Domains
    candidates: Array
    """Flat inputs that are worth trying."""
    stuck: float
    """The highest bound among open domains that cannot be split."""


class Brancher(ABC):
    """A way to bound and split domains. It has no state, so workers can share it."""

    batch: int

    @abstractmethod
    def root(self) -> Domains:
        """The whole box."""

    @abstractmethod
    def expand(self, domains: Domains, threshold: float, deadline: float) -> Expansion:
        """Cover every point of `domains` at which the goal may reach `threshold`."""


class Frontier:
    """The open domains, the most promising first.

    Attributes:
        stuck: The highest bound among domains that were given up.
        expanded: How many domains have been bounded.
    """

    def __init__(self, domains: Domains, batch: int, *, memory: int = MEMORY_BYTES) -> None:
        self.stuck, self.expanded = -np.inf, 0
        self._chunk, self._memory = max(1, batch // 2), memory
        self._heap: list[tuple[float, int, Domains]] = []
        self._stack: list[Domains] = []
        self._count = self._bytes = 0
        self._order = itertools.count()
        self.push(domains)

    def __len__(self) -> int:
        return self._count

    @property
    def bound(self) -> float:
        """A limit on the goal in all that is open or was given up."""
        tops = [-entry[0] for entry in self._heap[:1]] + [d.bound.max() for d in self._stack]
        return float(max([self.stuck, *tops]))

    def push(self, domains: Domains) -> None:
        """Add open domains."""
        order = np.argsort(domains.bound)
        for first in range(0, len(order), self._chunk):
            chunk = domains.take(order[first : first + self._chunk])
            if self._bytes < self._memory:
                heapq.heappush(self._heap, (-chunk.bound[-1], -next(self._order), chunk))
                self._bytes += chunk.nbytes
            else:
                self._stack.append(chunk)
        self._count += len(domains)

    def pop(self, count: int) -> Domains:
        """Remove about `count` domains. There must be one."""
        parts: list[Domains] = []
        while self._count and count > 0:
            if self._stack:
                parts.append(self._stack.pop())
            else:
                parts.append(heapq.heappop(self._heap)[2])
                self._bytes -= parts[-1].nbytes
            count -= len(parts[-1])
            self._count -= len(parts[-1])
        return Domains.join(parts)


def explore(
    brancher: Brancher, frontier: Frontier, incumbent: Incumbent, until: float, deadline: float
) -> None:
    """Expand batches until none is open, the incumbent is satisfied, or `until` has passed.

    Only `deadline` cuts a batch short. After an exception, the frontier may have lost domains.
    """
    while len(frontier) and not incumbent.satisfied and time.monotonic() < until:
        taken = frontier.pop(brancher.batch)
        domains = taken.take(~(taken.bound < incumbent.threshold))
        if not len(domains):
            continue
        expansion = brancher.expand(domains, incumbent.threshold, deadline)
        frontier.stuck = max(frontier.stuck, expansion.stuck)
        frontier.push(expansion.children)
        frontier.expanded += len(domains)
        incumbent.offer(expansion.candidates)
