"""What every call that searches sets up: its deadline, its workers and its warnings."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from ncet_dsl.api.devices import Device, chosen_device
from ncet_dsl.bounding.float_faults.warning import warn_of_float_faults
from ncet_dsl.errors import ArgumentError
from ncet_dsl.lp.solvers.choice import chosen_solver
from ncet_dsl.numerics.deadline import WALL_CLOCK, Deadline
from ncet_dsl.numerics.hardware import Hardware, using
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.search.entrants import MethodName, SearchOptions
from ncet_dsl.search.workers.dealer import Dealer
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
    device: Device = None,
) -> Iterator[Call]:
    """Start the clock, and keep any workers for the length of the block."""
    start, deadline = WALL_CLOCK.now(), Deadline.after(time_limit, counted=repeatable)
    threads = workers if workers and executor is None else 1
    has_workers = executor is not None or threads > 1
    hardware = Hardware(threads, chosen_device(device, repeatable, workers, executor))
    if repeatable and has_workers:
        raise ArgumentError("a repeatable search takes no workers: their results come in any order")
    with ExitStack() as resources:
        dealer = None
        if has_workers:
            # The calling process branches too, so it is one of the processes asked for.
            others = threads - 1 if executor is None else workers
            dealer = resources.enter_context(Dealer(Workers(others, executor)))
        resources.enter_context(using(hardware))
        yield Call(deadline, SearchOptions(method, chosen_solver(solver), dealer), start)
