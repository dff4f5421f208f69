"""A search tree that the calling process and some workers explore together."""

import copy
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import Hardware, using
from ncet_dsl.records import current_record
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounder, D
from ncet_dsl.search.branch_and_bound import Target, branch_and_bound
from ncet_dsl.search.frontier import Frontier
from ncet_dsl.search.problem import Problem
from ncet_dsl.search.workers.parts import Part, Progress, Tools
from ncet_dsl.search.workers.pool import Shared


class SharedTree(Frontier[D]):
    """A frontier from which another thread lends parts. A part is open until its result is in.

    Attributes:
        idle: How many workers are waiting for a part.
        seconds: How long its turns have taken.
    """

    def __init__(
        self, bounder: Bounder[D], frontier: Frontier[D], target: Target, problem: Problem | None
    ) -> None:
        self._bounder, self._frontier, self._target = bounder, frontier, target
        self.tools: Shared[Tools[D]] = Shared((copy.copy(bounder), problem))
        self._changes, self._lent, self.idle = threading.Condition(), set[Part[D]](), 0
        self._threshold, self._lends, self._is_packed = target.threshold, True, False
        self._is_done = False
        self._fault: BaseException | None = None
        self._results, self.seconds = deque[Progress[D]](), 0.0

    @property
    def is_open(self) -> bool:
        """Whether it may yet have parts to lend."""
        return self._lends and not self._is_done

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        """Work beside the workers until nothing is open or the turn is over. Theirs goes on."""
        start, before = deadline.now, self.seconds
        while True:
            self.seconds = before + deadline.now - start
            # Pickled here, because this thread adds to the bounder's caches as it works.
            self._is_packed = self._is_packed or bool(self.idle and self.tools.pickled)
            with self._changes:
                self._changes.wait_for(self._has_news, min(turn.seconds_left, tuning.PART_SECONDS))
                self._check_whole()
                self._is_done = not (len(self._frontier) or self._lent)
            self._take_results()
            if self._is_done or turn.expired or self._target.satisfied:
                return
            soon = turn.within(tuning.SHORT_PART_SECONDS)
            with using(Hardware()) if self._lent else nullcontext():  # the other cores are taken
                branch_and_bound(self._bounder, self, self._target, soon, deadline)

    @contextmanager
    def at_rest(self) -> Iterator[list[D]]:
        """The domains that are lent. Within the block, neither they nor the frontier change."""
        with self._changes:
            self._check_whole()
            self._take_results()
            yield [part.domains for part in self._lent]

    @contextmanager
    def _dealing(self) -> Iterator[None]:
        """Move domains in or out. A failure may lose some, so the tree's own thread must know."""
        with self._changes:
            try:
                yield
            except BaseException as error:
                self._fault, self._lends = error, False
                self._changes.notify()
                raise

    def _check_whole(self) -> None:
        if self._fault is not None:
            raise self._fault

    def _has_news(self) -> bool:
        return bool(self._fault or len(self._frontier) or self._results or not self._lent)

    def _take_results(self) -> None:
        while self._results:
            result = self._results.popleft()
            current_record().domains += result.bounded
            if result.point is not None:
                self._target.offer(result.point[None])
        self._threshold = self._target.threshold

    def __len__(self) -> int:
        with self._changes:
            return len(self._frontier)

    def push(self, domains: D) -> None:
        with self._changes:
            self._frontier.push(domains)

    def pop(self, count: int) -> D:
        with self._changes:
            self._check_whole()
            return self._share(count) if self.idle and self._lends else self._frontier.pop(count)

    def give_up(self, domains: D) -> None:
        with self._changes:
            self._frontier.give_up(domains)

    def _share(self, most: int) -> D:
        """Remove the first domains, but no more than an even share with the idle workers."""
        count = min(most, -(-len(self._frontier) // (self.idle + 1)))
        taken = self._frontier.pop(count)
        if len(taken) > count:
            self._frontier.push(taken.take(np.arange(count, len(taken))))
        return taken.take(np.arange(count))

    def lend(self) -> Part[D] | None:
        """A part for an idle worker. The last domain stays, since the caller may count on it."""
        with self._dealing():
            if len(self._frontier) < 2 or not (self._lends and self._is_packed):
                return None
            batch = self._bounder.batch
            domains = self._share(min(tuning.BATCHES_PER_PART * batch, len(self._frontier) - 1))
            seconds = tuning.PART_SECONDS if len(domains) >= batch else tuning.SHORT_PART_SECONDS
            self._lent.add(part := Part(domains, self._threshold, seconds))
            return part

    def take_back(self, part: Part[D], result: object) -> None:
        """Take in a worker's result. For any other, the part is open as it was."""
        with self._dealing():
            if part not in self._lent:
                return
            if isinstance(result, Progress):
                self._frontier.push(result.left)
                self._frontier.give_up(result.given_up)
                self._results.append(result)
            else:
                self._frontier.push(part.domains)
                self._lends &= not isinstance(result, Exception)
            self._lent.remove(part)
            self._changes.notify()

    def recall(self) -> None:
        """Lend no more, and reopen the parts that are out."""
        with self._changes:
            self._check_whole()
            self._lends = False
            for part in list(self._lent):
                self.take_back(part, None)
