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
from ncet_dsl.search.workers.dealer import Dealer
from ncet_dsl.search.workers.shared_tree import SharedTree

INPUT_SPLITTING, UNIT_BRANCHING = "input splitting", "relu branching"


class Branching(Method, Generic[D]):
    """One search tree. Its bounder is made at the first turn."""

    def __init__(
        self,
        name: str,
        make_bounder: Callable[[], Bounder[D]],
        incumbent: Incumbent,
        dealer: Dealer | None,
    ) -> None:
        super().__init__(name, 1.0)
        self._make_bounder, self._incumbent, self._dealer = make_bounder, incumbent, dealer
        self._frontier: BestFirst[D] | None = None
        self._shared: SharedTree[D] | None = None

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        incumbent = self._incumbent
        if self._frontier is None:
            self._bounder = bounder = self._make_bounder()
            self._frontier = BestFirst(bounder.root(), bounder.batch, tuning.FRONTIER_BYTES)
        frontier = self._frontier
        alone = tuning.SECONDS_BEFORE_WORKERS + self._bounder.seconds_to_share
        if self._dealer is None or self.spent < alone:
            branch_and_bound(self._bounder, frontier, incumbent, turn, deadline)
            self._conclude(frontier, [])
            return
        if self._shared is None:
            self._shared = SharedTree(self._bounder, frontier, incumbent, incumbent.problem)
        self._dealer.serve(self._shared)
        self._shared.run(turn, deadline)
        with self._shared.at_rest() as lent:
            self._conclude(frontier, lent)

    def _conclude(self, frontier: BestFirst[D], lent: list[D]) -> None:
        """Only a turn that ends counts: an exception may have lost the domains under way."""
        self.bound = max([frontier.bound, *(float(domains.bound.max()) for domains in lent)])
        self.level = self._incumbent.threshold
        if not (len(frontier) or lent):
            self.obstacle = "some parts are too near a tie to decide, and cannot be split further"
