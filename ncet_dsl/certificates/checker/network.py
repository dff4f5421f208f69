"""A network on a box, as layers of ReLUs, and the one rule by which anything is bounded.

The variables are the number 1, the inputs that are not fixed, and the outputs `h = max(z, 0)` of
the units: the ReLUs that are not shown to keep one sign. All are scaled into `[-1, 1]`. A domain
gives each variable an interval, which for a unit is that of its argument `z`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.certificates.checker.arithmetic import power_above, sum_up, up, with_entries
from ncet_dsl.certificates.checker.forms import Factor, Forms

_CHUNK_ENTRIES, _LEAST_CHUNK = 1 << 16, 128
"""Rows are bounded in chunks that stay in the cache, but are large enough for BLAS."""
_NEGLIGIBLE, _TIE = 2.0**-200, 1 + 2.0**-20


@dataclass(frozen=True, eq=False)
class Layer:
    """Some units: their variables, and their arguments as forms of earlier variables."""

    variables: slice
    arguments: Forms
    factor: Factor


@dataclass(frozen=True, eq=False)
class Hints:
    """How to choose the multipliers, as `(rows, variables)` arrays. Any values are sound.

    Attributes:
        slopes: Of the line below each unit that has both signs in the domain.
        shifts: Added to each unit's multiplier. They are the multipliers of the splits.
    """

    slopes: Array
    shifts: Array | None = None


class Network:
    """Grows by a layer with each call of `relu`.

    Attributes:
        inputs: The flat input, `centre + radius * t` for the input variables `t`.
        lower: With `upper`, the domain that holds on the whole box.
        tick: Called between pieces of work. It may raise an error to stop them.
    """

    def __init__(self, lower: Array, upper: Array, tick: Callable[[], None] = lambda: None) -> None:
        self.tick = tick
        self.centre = np.clip(lower / 2 + upper / 2, lower, upper)
        reach = up(np.maximum(upper - self.centre, self.centre - lower))
        self.radius = np.where(lower < upper, reach, 0.0)
        free = np.flatnonzero(self.radius)
        self.first_unit = 1 + len(free)
        rows = np.concatenate([np.arange(len(lower)), free])
        columns = np.concatenate([np.zeros(len(lower), dtype=int), 1 + np.arange(len(free))])
        values = np.concatenate([self.centre, self.radius[free]])
        self.inputs = Forms.exact(csr_array((values, (rows, columns))))
        self.lower, self.upper = np.append(1.0, -np.ones(len(free))), np.ones(self.first_unit)
        self.layers: list[Layer] = []

    @property
    def width(self) -> int:
        """The number of variables."""
        return len(self.lower)

    def chunks(self, count: int) -> list[slice]:
        size = max(_LEAST_CHUNK, _CHUNK_ENTRIES // self.width)
        return [slice(first, first + size) for first in range(0, count, size)]

    def bound(self, rows: Forms, lower: Array, upper: Array, hints: Hints) -> Array:
        """An upper bound of each row, in its own `(rows, variables)` domain.

        This is weak duality. For any multiplier `m`, adding `m * (argument - z)` changes nothing,
        as a unit's `z` is its argument. Once that is done for every unit, what is left is a sum
        of functions of one variable each, and each is at most its maximum on its interval.
        """
        pulls, parts, errors = rows.widened(lower.shape[1]).toarray(), [], [rows.slack]
        for layer in reversed(self.layers):
            own = layer.variables
            if own.start >= rows.width:
                continue
            pull, low, high = pulls[:, own], lower[:, own], upper[:, own]
            multipliers = _multipliers(pull, low, high, hints, own)
            # pull * max(z, 0) - m * z is straight on each side of 0, so it peaks at 0 or an end.
            left, right = -multipliers, pull - multipliers
            ends = np.maximum(*(z * np.where(z > 0, right, left) for z in (low, high)))
            parts.append(sum_up(np.where((low < 0) & (high > 0), np.maximum(ends, 0), ends)))
            added, error = layer.factor.times(multipliers)
            pulls[:, : added.shape[1]] += added
            errors.append(error)
        pull, low, high = (part[:, : self.first_unit] for part in (pulls, lower, upper))
        parts.append(sum_up(np.maximum(pull * low, pull * high)))
        # An addition to `pulls` loses 2**-53 of the sizes, of which the errors hold 2**-48.
        parts.append(sum_up(np.column_stack(errors)) * (1 + len(errors) / 16))
        return sum_up(np.column_stack(parts))

    def default_slopes(self) -> Array:
        """CROWN's lines below the units, on the whole box."""
        return np.asarray(self.upper > -self.lower * _TIE, dtype=np.float64)

    def box_bound(self, rows: Forms) -> Array:
        """An upper bound of each row on the whole box, by CROWN."""
        found, hints = np.empty(len(rows)), Hints(self.default_slopes()[None])
        for chunk in self.chunks(len(rows)):
            self.tick()
            own = rows.take(np.arange(len(rows))[chunk])
            found[chunk] = self.bound(own, self.lower[None], self.upper[None], hints)
        return found

    def interval_bound(self, rows: Forms) -> Array:
        """An upper bound of each row on the whole box, from the range of each variable."""
        matrix, ends = rows.coefficients, np.stack([self.lower, self.upper])
        ends[:, self.first_unit :] = np.maximum(ends[:, self.first_unit :], 0)
        terms = np.maximum(*(matrix.data * end[matrix.indices] for end in ends))
        return up(sum_up(with_entries(matrix, terms)) + rows.error)

    def relu(self, arguments: Forms) -> Forms:
        """`max(arguments, 0)`. Those that may have either sign become a new layer of units."""
        count, both = len(arguments), Forms.stack([arguments, negated(arguments)])
        tops = self.interval_bound(both).reshape(2, count)
        # A side that is passed by little more than the error is not worth a unit.
        small, nearer = 4 * arguments.slack + _NEGLIGIBLE, tops.argmin(axis=0)
        for sides in (nearer, 1 - nearer) if self.layers else ():
            rows = np.flatnonzero((tops > small).all(axis=0))
            found = self.box_bound(both.take(sides[rows] * count + rows))
            tops[sides[rows], rows] = np.minimum(tops[sides[rows], rows], found)
        is_off, is_on = tops <= small
        units = np.flatnonzero(~is_off & ~is_on)
        outputs = self._add_layer(arguments.take(units), -tops[1, units], tops[0, units])
        chosen = np.where(is_off, count, np.arange(count))
        chosen[units] = count + 1 + np.arange(len(units))
        result = Forms.stack([arguments, Forms.constant(0.0), outputs]).take(chosen)
        passed = np.where(is_off, tops[0], np.where(is_on, tops[1], 0.0))
        return Forms(result.coefficients, up(result.error + np.maximum(passed, 0)))

    def _add_layer(self, arguments: Forms, lower: Array, upper: Array) -> Forms:
        if not len(arguments):
            return arguments
        scales, own = power_above(np.maximum(-lower, upper)), np.arange(len(arguments))
        scaled = arguments.mapped(scattered(1 / scales, own, len(own)))
        variables = slice(self.width, self.width + len(own))
        self.layers.append(Layer(variables, scaled, Factor(scaled, np.ones((1, len(own))))))
        self.lower = np.append(self.lower, -up(-lower / scales))
        self.upper = np.append(self.upper, up(upper / scales))
        return Forms.exact(scattered(scales, variables.start + own, self.width))


def _multipliers(pull: Array, low: Array, high: Array, hints: Hints, own: slice) -> Array:
    """The choice of CROWN: the chord above a unit that is pulled up, and else the line below."""
    low, high = np.minimum(low, 0), np.maximum(high, 0)
    chord = high / np.where(high > low, high - low, 1.0)
    is_below = (pull < 0) & ((low < 0) & (high > 0))
    multipliers = pull * np.where(is_below, hints.slopes[:, own], chord)
    return multipliers if hints.shifts is None else multipliers + hints.shifts[:, own]


def negated(forms: Forms) -> Forms:
    return Forms(-forms.coefficients, forms.error)


def scattered(weights: Array, columns: IndexArray, width: int) -> csr_array:
    """The matrix with `weights[i]` in `columns[i]` of row `i`. A negative column is left out."""
    weights, columns = np.broadcast_arrays(weights, columns)
    if columns.ndim == 1:
        weights, columns = weights[:, None], columns[:, None]
    kept = (columns >= 0) & (weights != 0)
    starts = np.append(0, np.cumsum(kept.sum(axis=1)))
    values = weights[kept].astype(np.float64)
    matrix = csr_array((values, columns[kept], starts), shape=(len(columns), width))
    matrix.sum_duplicates()
    return matrix
