"""Bounds of an LP that hold whatever the solver did, because they follow from weak duality."""

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.lp.forms import Rows
from ncet_dsl.numerics.rounding import roundoff

_NOISE = 1e-11
"""On a column with no bound, a reduced cost this small beside its terms counts as zero."""


class DualBound:
    """Turns multipliers of some rows into a bound. The rows' limits may change between calls."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._transposed = csr_array(rows.matrix.T)
        self._sizes = abs(self._transposed)
        self._relative_errors = roundoff(np.diff(self._sizes.indptr))

    def maximum(
        self, objective: Array, duals: Array, bounds: Interval, near: Array | None = None
    ) -> float:
        """An upper bound of `objective . v`, from `c . v = (c - A'y) . v + y . Av` for any `y`.

        Args:
            objective: `c`, whose largest entry is about 1.
            duals: `y`.
            bounds: The bounds of the columns `v`.
            near: The optimum, which gives the size of any column that has no bound.
        """
        rows, (lower, upper) = self._rows, bounds
        side = np.where(duals > 0, rows.upper, rows.lower)
        usable = np.isfinite(side) & np.isfinite(duals)
        duals, side = np.where(usable, duals, 0.0), np.where(usable, side, 0.0)
        reduced = objective - self._transposed @ duals
        sizes = np.abs(objective) + self._sizes @ np.abs(duals)
        end = np.where(reduced >= 0, upper, lower)
        reach = np.maximum(-lower, upper)
        if np.isinf(reach).any():
            if np.any(np.isinf(end) & (np.abs(reduced) > _NOISE * np.maximum(sizes, 1e-3))):
                return np.inf
            end = np.where(np.isinf(end), 0.0, end)
            seen = 0.0 if near is None else np.abs(near)
            reach = np.where(np.isinf(reach), np.abs(end) + seen, reach)
        lost = (self._relative_errors * sizes) @ reach
        terms = np.abs(reduced) @ np.abs(end) + np.abs(duals) @ np.abs(side)
        slack = lost + roundoff(len(objective) + len(rows)) * terms + np.abs(duals) @ rows.error
        bound = reduced @ end + duals @ side + 2 * slack
        return float(bound) if np.isfinite(bound) else np.inf
