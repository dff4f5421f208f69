"""One step of descent on the free choices in a bound, for a program or a folded network.

Arrays have the batch as their last axis, and are changed in place. The mix of rows is small, and
stays in NumPy wherever the others are.
"""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.numerics.adam import Adam
from ncet_dsl.numerics.backends import namespace


def initial_mix(cases: Cases, sizes: Array) -> Array:
    """Logarithms that weight rows of these `(width, cases)` sizes about equally."""
    return np.asarray(-np.log(sizes + 1e-30) - tuning.CONSTRAINT_HANDICAP * cases.is_constraint)


class MultiplierSteps:
    """The state of projected Adam on the slopes, the split multipliers and the mix of rows."""

    def __init__(self, cases: Cases, first_mix: Array) -> None:
        self._cases, self._first_mix, self._rate = cases, first_mix, 1.0
        self._alphas: dict[int, Adam] = {}
        self._beta, self._growth, self._mix = (Adam(*tuning.MULTIPLIER_ADAM) for _ in range(3))

    def move_alpha(self, alpha: Array, gradient: Array, slot: int = 0) -> None:
        """Move the slopes of one step, or all of them, which stay between 0 and 1."""
        adam = self._alphas.setdefault(slot, Adam(*tuning.MULTIPLIER_ADAM))
        moved = alpha - adam.step(gradient, tuning.ALPHA_RATE * self._rate)
        namespace(alpha).clip(moved, 0, 1, out=alpha)

    def move_beta(self, beta: Array, slack: Array, sizes: Array) -> None:
        """Move the multipliers of constraints that have this `slack`. `sizes` are typical ones."""
        xp = namespace(beta)
        move = self._beta.step(slack, tuning.BETA_RATE * self._rate) * (sizes + beta)
        # To prove a domain empty, its multipliers must be able to grow geometrically.
        total = (slack * beta).sum(axis=0)
        growth = xp.exp(-self._growth.step(total, tuning.BETA_GROWTH_RATE * self._rate))
        xp.clip(beta * growth - move, 0, None, out=beta)

    def move_mix(self, mix: Array, rows: Array) -> None:
        """Move weight to the rows that are lowest where the bound is attained."""
        cases = self._cases
        gradient = cases.descent_direction(cases.multipliers(mix), rows)
        mix -= self._mix.step(gradient, tuning.MIX_RATE * self._rate)
        if cases.has_constraints:
            np.clip(mix, *(self._first_mix + end for end in tuning.MIX_RANGE), out=mix)

    def slow_down(self) -> None:
        """End a step. Later ones are shorter."""
        self._rate *= tuning.RATE_DECAY
