"""How far a solver's tolerance, let through the big-Ms, can move the optimum that it reports."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.lp.tolerances import FEASIBILITY, Gap

UNRELIABLE = "the big-Ms are so large beside the gap that the solver's own bound is not relied on"

_FINEST_TRUSTED = 1e-8
"""Below this tolerance, a solver's own rounding becomes the larger risk."""


@dataclass(frozen=True)
class Leakage:
    """The `effect` of the largest big-M on the objective, and the change that would matter."""

    effect: float
    resolution: float

    @classmethod
    def at(cls, effect: float, value: float, gap: Gap) -> "Leakage":
        """For an optimum near `value`. No gap is taken to be finer than the default one."""
        return cls(effect, max(gap.at(value), Gap().at(value)))

    @property
    def is_severe(self) -> bool:
        """Whether it matters at every tolerance that a solver can be trusted with."""
        return self.effect * _FINEST_TRUSTED > self.resolution

    @property
    def tolerance(self) -> float:
        """What to ask of a solver. If nothing is fine enough, it is best left at its default."""
        if self.is_severe or not self.effect:
            return FEASIBILITY
        return float(np.clip(self.resolution / self.effect / 2, _FINEST_TRUSTED, FEASIBILITY))

    def matters_at(self, tolerance: float) -> bool:
        return self.effect * max(tolerance, _FINEST_TRUSTED) > self.resolution

    def widened(self, bound: float, tolerance: float) -> float:
        """What is kept of an upper bound that a solver found at this tolerance."""
        if not self.matters_at(tolerance):
            return bound
        return bound + self.effect * FEASIBILITY if bound > -np.inf else np.inf
