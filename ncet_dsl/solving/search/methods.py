"""The methods that take turns once the cheap stages have left a goal open."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ncet_dsl.errors import NCETError
from ncet_dsl.solving.parallel import Workers
from ncet_dsl.solving.search.attack import Attack
from ncet_dsl.solving.search.crew import Crew
from ncet_dsl.solving.search.domains import Brancher, Frontier, explore
from ncet_dsl.solving.search.goal import Goal, Incumbent

_ALONE_SECONDS = 0.1
"""Workers are not woken for a search that ends within this time."""


class Method(ABC):
    """Work that can be done a turn at a time.

    Attributes:
        share: Its claim on the time, relative to the other methods'.
        obstacle: Why it can do no more, once that is so.
    """

    def __init__(self, name: str, share: float) -> None:
        self.name, self.share = name, share
        self.spent = 0.0
        self.obstacle = ""

    @abstractmethod
    def run(self, until: float, deadline: float) -> None:
        """Take a turn, which should end about `until` and must end by `deadline`."""

    @property
    def turn(self) -> float:
        """The seconds that its next turn needs."""
        return float(np.clip(self.spent / 3, 0.05, 2.0))

    @property
    def bound(self) -> float:
        """A proven limit on the goal, wherever it reaches the incumbent's threshold."""
        return np.inf


class Attacking(Method):
    """More rounds of gradient ascent."""

    def __init__(self, attack: Attack, goal: Goal, share: float) -> None:
        super().__init__("attack", share)
        self._attack, self._goal = attack, goal

    def run(self, until: float, deadline: float) -> None:
        self._attack.polish(self._goal, deadline)
        self._attack.run(self._goal, deadline)


class Branching(Method):
    """Branch and bound. The brancher is made at its first turn, by the deadline it is given."""

    def __init__(
        self,
        name: str,
        share: float,
        make: Callable[[float], Brancher],
        incumbent: Incumbent,
        pool: Workers | None,
    ) -> None:
        super().__init__(name, share)
        self._make, self._incumbent, self._pool = make, incumbent, pool
        self.frontier: Frontier | None = None
        self._bound = np.inf

    def run(self, until: float, deadline: float) -> None:
        if self.frontier is None:
            self._brancher = self._make(deadline)
            self.frontier = Frontier(self._brancher.root(), self._brancher.batch)
        if self._crew is None or self.spent < _ALONE_SECONDS:
            explore(self._brancher, self.frontier, self._incumbent, until, deadline)
        else:
            self._crew.explore(self.frontier, until, deadline)
        # Only a turn that ends counts: an exception may have lost the domains under way.
        self._bound = self.frontier.bound
        if not len(self.frontier):
            self.obstacle = "some parts are too near a tie to decide, and cannot be split further"

    @cached_property
    def _crew(self) -> Crew | None:
        if self._pool is None or self._pool.is_local:
            return None
        return Crew(self._pool, self._brancher, self._incumbent)

    @property
    def bound(self) -> float:
        return self._bound


def share_of_time(share: float, deadline: float) -> float:
    """The time at which `share` of what is left until `deadline` will have passed."""
    now = time.monotonic()
    return now + share * (deadline - now)


def failure(error: Exception) -> str:
    """An exception as the reason why a search stopped."""
    return str(error) if isinstance(error, NCETError) else f"{type(error).__name__}: {error}"
