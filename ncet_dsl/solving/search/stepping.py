"""A search whose plan runs one piece at a time, so that its caller keeps the clock."""

from abc import ABC, abstractmethod
from collections.abc import Generator

import numpy as np

from ncet_dsl.solving.search.methods import failure


class SteppedSearch(ABC):
    """Runs a plan, and turns any exception in it into an obstacle."""

    def __init__(self) -> None:
        self.stage = self.obstacle = ""
        self._deadline = np.inf
        self._steps = self._plan()

    @abstractmethod
    def _plan(self) -> Generator[str, None, None]:
        """Do the work, and yield the name of each piece when it is done."""

    def step(self, deadline: float) -> None:
        """Do the next piece of work."""
        self._deadline = deadline
        try:
            with np.errstate(all="ignore"):  # an overflow gives a bound that proves nothing
                self.stage = next(self._steps)
        except Exception as error:
            self.obstacle = failure(error)
