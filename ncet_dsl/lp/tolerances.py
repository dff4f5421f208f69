"""The tolerances of solvers, and the gap within which a value counts as optimal."""

from dataclasses import dataclass
from math import inf

from ncet_dsl.options import Default

RELATIVE_GAP: float = Default(1e-4)
ABSOLUTE_GAP: float = Default(1e-6)
FEASIBILITY = 1e-6
"""How far the solvers let a row, a bound or an integer be off."""
LP_FEASIBILITY = FEASIBILITY / 10
"""How far the simplex method lets a row or a bound be off."""
MOST_DIGITS = 14
"""A whole number with more binary digits would be lost in solvers' tolerances."""
SHORTEST_BIG_M = 2.0**-13
"""A shorter big-M is stretched to this, which keeps it clear of solvers' tolerances."""


@dataclass(frozen=True)
class Gap:
    """How near a bound must be to a value for the value to count as optimal."""

    relative: float = RELATIVE_GAP
    absolute: float = ABSOLUTE_GAP

    def at(self, value: float) -> float:
        """The distance allowed at `value`."""
        return max(self.relative * abs(value), self.absolute)

    def default_at(self, value: float) -> str | None:
        """The name of the option that sets the distance at `value`, if it has its default."""
        is_relative = self.relative * abs(value) > self.absolute
        name, option = (
            ("relative_gap", self.relative) if is_relative else ("absolute_gap", self.absolute)
        )
        return name if isinstance(option, Default) else None

    def is_closed(self, value: float, bound: float) -> bool:
        """Whether an upper `bound` proves `value` optimal."""
        return abs(value) < inf and bound - value <= self.at(value)


def contradicts(value: float, bound: float) -> bool:
    """Whether an attained `value` is above a solver's upper `bound` by more than its tolerances."""
    return value - bound > max(1e-6 * abs(value), ABSOLUTE_GAP)
