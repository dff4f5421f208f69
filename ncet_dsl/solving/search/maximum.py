"""Maximising `c . flat output + constant` over a box, as a goal with an incumbent."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.primitives.program import Program
from ncet_dsl.solving.search.goal import Goal, Incumbent

_GAP_USED = 0.9
"""The rest of the gap absorbs the difference between `value` and its replay through the graph."""


class Maximum(Incumbent):
    """The best point so far. Parts of the box that cannot beat it by the gap are of no interest."""

    def __init__(
        self, program: Program, box: tuple[Array, Array], c: Array, gap: Gap, constant: float = 0.0
    ) -> None:
        one_row, never = np.zeros((1, 1), dtype=np.intp), np.zeros(1, dtype=bool)
        super().__init__(Goal(program, *box, c[None], None, np.array([constant]), one_row, never))
        self.gap = gap

    @property
    def threshold(self) -> float:
        if not np.isfinite(self.value):
            return -np.inf
        return self.value + _GAP_USED * self.gap.at(self.value)
