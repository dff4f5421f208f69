"""What every call that searches sets up: its deadline, its workers and its warnings."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass

from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.errors import ArgumentError
from ncet_dsl.lp.solvers.choice import chosen_solver
from ncet_dsl.numerics.deadline import WALL_CLOCK, Deadline
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.search.entrants import MethodName, SearchOptions
from ncet_dsl.search.workers.pool import Workers


@dataclass(frozen=True)
class Call:
    """One public call that is under way."""

    deadline: Deadline
    options: SearchOptions
    start: float

    def warn_of_float_faults(self, query: Query) -> None:
        boxes = [(region.lower, region.upper) for region in query.regions]
        warn_of_float_faults(query.graph, query.balls or boxes, deadline=self.deadline)

    @property
    def seconds(self) -> float:
        return WALL_CLOCK.now() - self.start


@contextmanager
def searching(
    time_limit: float,
    repeatable: bool,
    workers: int | None = None,
    executor: Executor | None = None,
    method: MethodName = "auto",
    solver: str | None = None,
) -> Iterator[Call]:
    """Start the clock, and keep any workers for the length of the block."""
    start, deadline = WALL_CLOCK.now(), Deadline.after(time_limit, counted=repeatable)
    with Workers(workers, executor) as pool:
        if repeatable and not pool.is_local:
            raise ArgumentError(
                "a repeatable search takes no workers: their results come in any order"
            )
        yield Call(deadline, SearchOptions(method, chosen_solver(solver), pool), start)
