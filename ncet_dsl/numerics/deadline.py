"""When work must stop, by the wall clock or by a count of the work done."""

import time
from dataclasses import dataclass
from math import inf

OPERATIONS_PER_SECOND = 1e10
"""About what one core does in matrix products. It turns counts of work into seconds."""
_SECONDS_PER_CHECK = 1e-4
"""What the work between two looks at a counted clock is taken to cost, besides its charges."""


class Clock:
    """The wall clock, in seconds."""

    def now(self) -> float:
        return time.monotonic()

    def advance(self, seconds: float) -> None:
        """Count work that has been done. Real time passes by itself."""


class WorkClock(Clock):
    """A clock that moves only with counted work, so that a run can be repeated exactly."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def now(self) -> float:
        return self._seconds

    def advance(self, seconds: float) -> None:
        self._seconds += seconds


WALL_CLOCK = Clock()


@dataclass(frozen=True)
class Deadline:
    """A time on a clock. The default is never."""

    at: float = inf
    clock: Clock = WALL_CLOCK

    @classmethod
    def after(cls, seconds: float | None, *, counted: bool = False) -> "Deadline":
        """So many seconds from now, or never for None. `counted` starts a new `WorkClock`."""
        clock = WorkClock() if counted else WALL_CLOCK
        return cls(inf if seconds is None else clock.now() + seconds, clock)

    @property
    def is_counted(self) -> bool:
        """Whether time is a count of work, so that nothing may depend on the wall clock."""
        return isinstance(self.clock, WorkClock)

    @property
    def now(self) -> float:
        """The clock's reading, for measuring how long something takes."""
        return self.clock.now()

    @property
    def seconds_left(self) -> float:
        """Zero once it has passed, and infinite for never."""
        return max(self.at - self.clock.now(), 0.0)

    @property
    def expired(self) -> bool:
        """Whether it has passed. Asking moves a counted clock, so that every loop ends."""
        self.clock.advance(_SECONDS_PER_CHECK)
        return self.clock.now() >= self.at

    def within(self, seconds: float) -> "Deadline":
        """So many seconds from now, or this deadline if that is sooner."""
        return Deadline(min(self.at, self.clock.now() + seconds), self.clock)

    def share(self, share: float) -> "Deadline":
        """The time at which a share of what is left will have passed."""
        return self.within(share * self.seconds_left if share else 0.0)

    def charge(self, operations: float) -> None:
        """Count so many multiplications as done."""
        self.clock.advance(operations / OPERATIONS_PER_SECOND)

    def affords(self, operations: float) -> bool:
        """Whether so many multiplications are likely to end in time."""
        return operations / OPERATIONS_PER_SECOND <= self.seconds_left


NEVER = Deadline()
