"""Learning how much of its score a split on each unit really takes off the bound."""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.search import tuning


class PseudoCosts:
    """The mean of gain over score, for each side of each unit. The mean of all is the prior."""

    def __init__(self, units: int) -> None:
        self._sums, self._counts = np.zeros((2, 2, units))

    def learn(self, units: IndexArray, sides: IndexArray, ratios: Array) -> None:
        """Take in what some splits gained for each unit of their scores."""
        np.add.at(self._sums, (sides, units), np.clip(ratios, 0, tuning.MOST_GAIN_RATIO))
        np.add.at(self._counts, (sides, units), 1)

    def factors(self) -> Array:
        """What to multiply the score of each unit by."""
        prior, weight = (self._sums.sum() + 0.5) / (self._counts.sum() + 1), tuning.PRIOR_SPLITS
        below, above = (self._sums + weight * prior) / (self._counts + weight)
        return np.asarray(np.sqrt(below * above))
