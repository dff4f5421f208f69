"""The one policy on when a solver's word is taken, for "optimal", "infeasible" and "holds" alike.

- A binary that is off by the solver's tolerance lets that share of its big-M through. `Leakage`
  weighs this against the change that would matter, and so the solver's bound is accepted, sought
  again with a finer tolerance, or proven from LP duals by `LpBranchAndBound`.
- A solver can miss a feasible set that is about as thin as its tolerance. So rows are relaxed by
  `emptiness_margin` before "infeasible" proves a property, and `run_confirmed` has that finding
  repeated without presolve.
- A claim that a known point refutes is discarded: see `run_solver` and `contradicts`.
"""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.sparse import entry_rows
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, FEASIBILITY, RELATIVE_GAP, Gap

UNRELIABLE = "the big-Ms are so large beside the gap that the solver's own bound is not relied on"

_FINEST_TRUSTED = 1e-8
"""Below this tolerance, a solver's own rounding becomes the larger risk."""
_SHARE_OF_ROOM = 0.01
"""A proof that a threshold is never reached must resolve this share of the distance to it."""
RELATIVE_MARGIN = 10 * FEASIBILITY
"""How far a row is relaxed, for its size, before a solver's "infeasible" counts as a proof."""


def emptiness_margin(form: Form, widths: Array) -> Array:
    """That margin for each element of a form, in its own units. `widths` are the columns' ranges.

    A solver rescales rows for itself, so a margin counts only beside a row's largest term.
    """
    rows, terms = entry_rows(form.matrix), np.abs(form.matrix.data) * widths[form.matrix.indices]
    sizes = np.minimum(np.bincount(rows, terms, len(form)), 1.0)
    np.maximum.at(sizes, rows, terms)
    return np.asarray(RELATIVE_MARGIN * sizes + form.error)


@dataclass(frozen=True)
class Leakage:
    """The `effect` of the largest big-M on the objective, and the change that would matter."""

    effect: float
    resolution: float

    @classmethod
    def at(cls, effect: float, value: float, gap: Gap) -> "Leakage":
        """For an optimum near `value`. No gap is taken to be finer than the default one."""
        return cls(effect, max(gap.at(value), Gap().at(value)))

    @classmethod
    def short_of(cls, effect: float, room: float) -> "Leakage":
        """For a proof that a threshold is never reached, which the best point misses by `room`."""
        if room == np.inf:
            return cls(effect, RELATIVE_GAP)
        return cls(effect, max(_SHARE_OF_ROOM * room, ABSOLUTE_GAP))

    def with_constraints(self, effect: float) -> "Leakage":
        """With an effect on constraints too. Their price is unknown, so their own units count."""
        return Leakage(max(self.effect, effect * self.resolution / RELATIVE_GAP), self.resolution)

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
