"""Feasibility-based bound tightening: the bounds that rows and cones imply for their columns."""

import numpy as np

from ncet_dsl.arrays import Array, Interval, SlotBounds
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.cones import Cones
from ncet_dsl.embedded.master.copies import Copy
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import entry_rows, row_sums
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff


class BoundPropagation:
    """Bounds on a model's columns, narrowed through its rows.

    Attributes:
        conflict: Whether a bound was passed over because it left no value. Only a solver says
            whether such a problem is infeasible, since the conflict may be within its tolerance.
    """

    def __init__(self, model: SparseModel, cones: Cones) -> None:
        self._model, self._cones, self._matrix = model, cones, model.rows.matrix
        self._rows = entry_rows(self._matrix)
        self._rounding = roundoff(int(np.diff(self._matrix.indptr).max(initial=0)))
        self.lower, self.upper, self.conflict = model.lower.copy(), model.upper.copy(), False

    def narrow(self, lower: Array, upper: Array) -> None:
        """Take these bounds of all columns where they are tighter."""
        whole = self._model.integer
        lower = np.fmax(self.lower, np.where(whole, np.ceil(lower - FEASIBILITY), lower))
        upper = np.fmin(self.upper, np.where(whole, np.floor(upper + FEASIBILITY), upper))
        kept = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
        self.conflict |= not kept.all()
        self.lower[kept], self.upper[kept] = lower[kept], upper[kept]

    def run(self, deadline: Deadline) -> None:
        """Go through the rows and cones until the bounds hardly move."""
        with np.errstate(all="ignore"):
            for _ in range(tuning.PROPAGATION_ROUNDS):
                width, endless = self.upper - self.lower, np.isinf([self.lower, self.upper]).sum()
                self.narrow(*self._through_rows())
                self._through_cones()
                is_narrower = np.any(self.upper - self.lower < tuning.NARROWER * width)
                has_moved = is_narrower or np.isinf([self.lower, self.upper]).sum() < endless
                if not has_moved or deadline.expired:
                    return

    def through_network(self, copy: Copy, bounds: SlotBounds, deadline: Deadline) -> SlotBounds:
        """Bound a copy on what is known of its input, and pass its outputs' bounds on."""
        known = np.hstack(bounds[: len(copy.program.input_names)])
        low, high = np.clip(copy.input_box((self.lower, self.upper)), *known)
        if np.any(high - low < tuning.NARROWER * (known[1] - known[0])) and not deadline.expired:
            narrower = slot_bounds(copy.program, low, high, known=bounds, deadline=deadline)
            bounds = narrower if all(np.all(a <= b) for a, b in narrower) else bounds
        self.narrow(*copy.output_limits(bounds, len(self.lower)))
        if not deadline.expired:
            self.run(deadline)
        return bounds

    def cut_off(self, value: float) -> None:
        """Keep only what a separable objective needs of each column to reach `value`."""
        model = self._model
        bend = np.zeros(model.width) if model.curvature is None else model.curvature.diagonal()
        if model.curvature is not None and model.curvature.count_nonzero() > np.count_nonzero(bend):
            return
        (used,) = np.nonzero((model.objective != 0) | (bend != 0))
        slope, bend = model.objective[used], bend[used]
        lower, upper = np.full(model.width, -np.inf), np.full(model.width, np.inf)
        with np.errstate(all="ignore"):
            peak = slope / (bend + 0.0)
            best = np.clip(peak, self.lower[used], self.upper[used])
            terms = best * (slope - bend * best / 2)
            size = np.abs(terms).sum() + abs(model.constant) + abs(value)
            spare = terms.sum() + model.constant - value + roundoff(len(used)) * size
            reach = np.where(
                bend > 0, np.sqrt((best - peak) ** 2 + 2 * spare / bend), spare / np.abs(slope)
            )
            centre = np.where(bend > 0, peak, best)
            reach += roundoff(0) * (reach + np.abs(centre))
            lower[used], upper[used] = centre - reach, centre + reach
        if spare >= 0:
            self.narrow(lower, upper)

    def _through_rows(self) -> Interval:
        rows, factors, columns = self._model.rows, self._matrix.data, self._matrix.indices
        ends = factors * self.lower[columns], factors * self.upper[columns]
        most, above = self._room(rows.upper, np.minimum(*ends))
        least, below = self._room(-rows.lower, -np.maximum(*ends))
        # A term that is known up to rounding is fixed, or that rounding would pass for its range.
        is_fixed = np.isfinite(most + least) & (most + least <= above + below)
        middle = np.where(np.abs(most - least) <= above + below, 0.0, (most - least) / 2)
        ends = (
            np.where(is_fixed, middle, -least - below) / factors,
            np.where(is_fixed, middle, most + above) / factors,
        )
        lower, upper = np.full(len(self.lower), -np.inf), np.full(len(self.lower), np.inf)
        np.fmax.at(lower, columns, np.minimum(*ends))
        np.fmin.at(upper, columns, np.maximum(*ends))
        return lower, upper

    def _room(self, limits: Array, least: Array) -> tuple[Array, Array]:
        """The most that each term can be when the others are at their `least`, and its rounding."""
        matrix, rows, endless = self._matrix, self._rows, np.isinf(least)
        finite = np.where(endless, 0.0, least)
        is_open = row_sums(matrix, endless.astype(np.float64))[rows] > endless
        room = limits[rows] - (row_sums(matrix, finite)[rows] - finite)
        size = (row_sums(matrix, np.abs(finite)) + np.abs(limits))[rows]
        return np.where(is_open, np.inf, room), self._rounding * size

    def _through_cones(self) -> None:
        cones, reach = self._cones, np.full(len(self.lower), np.inf)
        radius = np.sqrt(self.upper[cones.first] * self.upper[cones.second]) * (1 + self._rounding)
        reach[cones.rest.indices] = cones.to_rest(radius)
        self.narrow(-reach, reach)
