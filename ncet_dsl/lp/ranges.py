"""Proven ranges of affine forms over an LP, for as long as finding them pays."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Interval
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.session import LpSession

_NO_GAIN = 1e-7
"""An end that a solution comes this near, as a share of the range, needs no LP of its own."""


@dataclass
class LpBudget:
    """How many operations a session may spend on ranges.

    Attributes:
        most: The limit in all.
        per_gain: What is allowed at first, and again for each whole range that is cut off.
        gain: The shares of their ranges that the bounds found so far have cut off, summed.
    """

    most: float = np.inf
    per_gain: float = np.inf
    gain: float = 0.0

    def is_spent(self, lp: LpSession) -> bool:
        """Whether the session has run out of work or time."""
        return lp.work >= min(self.most, self.per_gain * (1 + self.gain)) or lp.is_out_of_time


def tighten_form(
    lp: LpSession,
    form: Form,
    bounds: Interval,
    *,
    until_signed: bool = False,
    budget: LpBudget | None = None,
) -> Interval:
    """Tighter bounds of a form's elements; with `until_signed`, only while they span zero."""
    budget = budget or LpBudget()
    # Row 0 is minus the lower bounds, so that both rows are upper bounds.
    ends = np.array([-bounds[0], bounds[1]])
    width = ends.sum(axis=0)
    near = _NO_GAIN * np.where(np.isfinite(width), width, 0.0)
    open_ends = np.tile(np.diff(form.matrix.indptr) > 0, (2, 1))
    nearer = ends.argmin(axis=0)
    for sides in (nearer, 1 - nearer):
        for element, side in enumerate(sides):
            if budget.is_spent(lp):
                break
            if not open_ends[side, element] or (until_signed and ends[:, element].min() <= 0):
                continue
            found = lp.maximum(form, element, 2.0 * side - 1)
            if found < ends[side, element]:
                if 0 < width[element] < np.inf:
                    budget.gain += (ends[side, element] - found) / width[element]
                ends[side, element] = found
            if lp.last.point is not None:
                # An end that some solution already reaches cannot be improved.
                value = form.at(lp.last.point)
                open_ends &= np.array([-value, value]) < ends - near
    return -ends[0], ends[1]
