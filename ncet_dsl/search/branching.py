"""Branch and bound as a method of the portfolio."""

from collections.abc import Callable
from typing import Generic

from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounder, D
from ncet_dsl.search.branch_and_bound import branch_and_bound
from ncet_dsl.search.frontier import BestFirst
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.method import Method
from ncet_dsl.search.workers.parallel import ParallelBranchAndBound
from ncet_dsl.search.workers.pool import Workers

INPUT_SPLITTING, UNIT_BRANCHING = "input splitting", "relu branching"


class Branching(Method, Generic[D]):
    """One search tree. Its bounder is made at the first turn."""

    def __init__(
        self,
        name: str,
        make_bounder: Callable[[], Bounder[D]],
        incumbent: Incumbent,
        pool: Workers | None,
    ) -> None:
        super().__init__(name, 1.0)
        self._make_bounder, self._incumbent, self._pool = make_bounder, incumbent, pool
        self._frontier: BestFirst[D] | None = None
        self._parallel: ParallelBranchAndBound[D] | None = None

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        incumbent, pool = self._incumbent, self._pool
        if self._frontier is None:
            self._bounder = bounder = self._make_bounder()
            self._frontier = BestFirst(bounder.root(), bounder.batch, tuning.FRONTIER_BYTES)
        if pool is None or pool.is_local or self.spent < tuning.SECONDS_BEFORE_WORKERS:
            branch_and_bound(self._bounder, self._frontier, incumbent, turn, deadline)
        else:
            self._parallel = self._parallel or ParallelBranchAndBound(
                pool, self._bounder, incumbent
            )
            self._parallel.run(self._frontier, turn, deadline)
        # Only a turn that ends counts: an exception may have lost the domains under way.
        self.bound, self.level = self._frontier.bound, incumbent.threshold
        if not len(self._frontier):
            self.obstacle = "some parts are too near a tie to decide, and cannot be split further"
