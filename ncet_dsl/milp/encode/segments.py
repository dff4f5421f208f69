"""Piecewise-linear enclosures of curves and products, over segments that binaries choose."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, IndexArray
from ncet_dsl.bounding.relaxations import smooth
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.sparse import row_sums, with_entries
from ncet_dsl.milp.encode.builder import ModelBuilder
from ncet_dsl.milp.encode.scaling import power_of_two
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.smooth import SmoothCurve

Reading = Callable[[list[Array]], Array]
"""Gives a vector from the flat value of every slot."""

_FAINT = 2.0**-17
"""A change in a scaled row that is just clear of solvers' tolerances."""
_NOTICEABLE = 2.0**-32
"""A scaled row that may be off by more is widened."""


@dataclass(frozen=True, eq=False)
class Quantity:
    """A vector in the model, with proven bounds and its true value at a point."""

    form: Form
    lower: Array
    upper: Array
    at: Reading

    def __getitem__(self, units: IndexArray) -> "Quantity":
        ends = self.lower[units], self.upper[units]
        return Quantity(self.form[units], *ends, lambda values: self.at(values)[units])


@dataclass(frozen=True, eq=False)
class _Partition:
    """Element `i` is `start + width * progress` of its one `chosen` segment.

    Forms and arrays run over (element, segment) pairs.
    """

    start: Array
    end: Array
    chosen: Form
    progress: Form
    owners: IndexArray
    is_chosen: Reading


def _share(value: Array, lower: Array, upper: Array) -> Array:
    """How far each value is along its interval."""
    return np.clip((value - lower) / np.where(upper > lower, upper - lower, 1.0), 0.0, 1.0)


@dataclass(frozen=True)
class SegmentRelaxation:
    """Adds enclosures with `segments` segments to a model, for a step of `size` elements."""

    builder: ModelBuilder
    segments: int
    size: int
    _partitions: dict[Quantity, _Partition] = field(default_factory=dict)

    def require(self, role: str, form: Form, *, equal: bool = False) -> None:
        """Require `form <= 0`, or `form == 0`, each row scaled by its largest term."""
        matrix = form.matrix
        largest = abs(matrix).max(axis=1).toarray().ravel() if matrix.nnz else np.zeros(len(form))
        scale = np.maximum(np.maximum(largest, 2.0**26 * form.error), 2.0**-400)
        form, room = self._without_faint_terms(form.times(1 / power_of_two(scale)))
        # Solvers take a row at its word, and can find one that is near their tolerance infeasible.
        is_rough, labels = room + form.error > _NOTICEABLE, self._labels(len(form))
        clean = np.flatnonzero(~is_rough)
        rough = np.flatnonzero(is_rough & (np.diff(form.matrix.indptr) > 0))
        self.builder.add(role, labels[clean], form[clean].plus(0.0, room[clean]), equal=equal)
        for sign in (1.0, -1.0) if equal else (1.0,):
            self.builder.add(
                role, labels[rough], form[rough].times(sign).plus(-room[rough] - _FAINT)
            )

    def _without_faint_terms(self, form: Form) -> tuple[Form, Array]:
        """The form with each term that hardly varies at its middle, and how far that can be off."""
        matrix = form.matrix
        lower, upper = self.builder.lower[matrix.indices], self.builder.upper[matrix.indices]
        faint = np.where(np.abs(matrix.data) * (upper - lower) < _FAINT, matrix.data, 0.0)
        kept = with_entries(matrix, matrix.data - faint).copy()
        kept.eliminate_zeros()
        middles = faint * (lower / 2 + upper / 2)
        error = form.error + roundoff(matrix.shape[1]) * row_sums(matrix, np.abs(middles))
        rest = Form(kept, form.offset + row_sums(matrix, middles), error)
        return rest, row_sums(matrix, np.abs(faint) * (upper - lower) / 2)

    def quantity(self, role: str, lower: Array, upper: Array, at: Reading) -> Quantity:
        """New columns for a vector within these bounds."""
        share = self._fractions(role, len(lower), lambda v: _share(at(v), lower, upper))
        error = roundoff(0) * np.maximum(-lower, upper)
        return Quantity(share.times(upper - lower).plus(lower, error), lower, upper, at)

    def curve(self, curve: SmoothCurve, x: Quantity, y: Form) -> None:
        """Keep `y` between the two lines around the curve on the segment that `x` is in."""
        parts = self._partition(x)
        lines = smooth.sandwich(curve, parts.start[None], parts.end[None])
        for sign, side in ((1.0, lines.value), (-1.0, lines.negation)):
            slope, offset = side.slopes.ravel(), side.offset.ravel()
            line = parts.chosen.times(offset + slope * parts.start)
            line = line + parts.progress.times(slope * (parts.end - parts.start))
            self.require("line", y.times(sign) - line.summed(parts.owners, len(y)))

    def curve_of(self, curve: SmoothCurve, x: Quantity) -> Quantity:
        """New columns that enclose the curve's values."""
        lower, upper = smooth.interval(curve, x.lower, x.upper)
        y = self.quantity("curve", lower, upper, lambda v: curve(x.at(v)))
        self.curve(curve, x, y.form)
        return y

    def absolute(self, x: Quantity) -> Form:
        """Enclose `abs(x)`, exactly unless there is one segment."""
        reach, zeros = np.maximum(-x.lower, x.upper), np.zeros(len(x.lower))
        size = self.quantity("absolute", zeros, reach, lambda v: np.abs(x.at(v))).form
        is_up = self.switches("sign", len(reach), lambda v: x.at(v) > 0)
        below, above = 2 * np.maximum(-x.lower, 0.0), 2 * np.maximum(x.upper, 0.0)
        for excess in (
            x.form - size,
            x.form.times(-1.0) - size,
            (size - x.form + is_up.times(below)).plus(-below),
            size + x.form - is_up.times(above),
        ):
            self.require("absolute", excess)
        return size

    def products(self, x: Quantity, left: IndexArray, y: Quantity, right: IndexArray) -> Form:
        """Enclose `x[left] * y[right]` in McCormick's planes on the segment that `x` is in."""
        parts, count = self._partition(x), len(left)
        terms = np.repeat(np.arange(count), self.segments)
        pairs = (left[:, None] * self.segments + np.arange(self.segments)).ravel()
        start, end = parts.start[pairs], parts.end[pairs]
        chosen, progress = parts.chosen[pairs], parts.progress[pairs]
        low, width = y.lower[right], (y.upper - y.lower)[right]

        def share_at(values: list[Array]) -> Array:
            share = _share(y.at(values), y.lower, y.upper)[right]
            return np.asarray(share[terms] * parts.is_chosen(values)[pairs])

        share = self._fractions("share", len(pairs), share_at)
        both = self._fractions(
            "product", len(pairs), lambda v: share_at(v) * _share(x.at(v)[left][terms], start, end)
        )
        whole = share.summed(terms, count).times(width).plus(low)
        self.require("share", whole - y.form[right], equal=True)
        for excess in (both - share, both - progress, share + progress - chosen - both):
            self.require("product", excess)
        rest = (share.times(start) + both.times(end - start)).summed(terms, count)
        size = np.maximum(-x.lower, x.upper)[left] * np.maximum(-y.lower, y.upper)[right]
        return (x.form[left].times(low) + rest.times(width)).plus(0.0, roundoff(8) * size)

    def _partition(self, x: Quantity) -> _Partition:
        if x not in self._partitions:
            self._partitions[x] = self._new_partition(x)
        return self._partitions[x]

    def _new_partition(self, x: Quantity) -> _Partition:
        count, steps = len(x.lower), np.arange(self.segments)
        knots = np.linspace(x.lower, x.upper, self.segments + 1, axis=1)
        start, end = knots[:, :-1].ravel(), knots[:, 1:].ravel()
        owners = np.repeat(np.arange(count), self.segments)

        def is_chosen(values: list[Array]) -> Array:
            passed = (x.at(values)[:, None] > knots[:, 1:-1]).sum(axis=1)
            return np.asarray(passed[:, None] == steps, dtype=np.float64).ravel()

        progress = self._fractions(
            "progress", len(owners), lambda v: is_chosen(v) * _share(x.at(v)[owners], start, end)
        )
        chosen = self._choice(owners, is_chosen)
        self.require("progress", progress - chosen)
        total = (chosen.times(start) + progress.times(end - start)).summed(owners, count)
        self.require("segments", total - x.form, equal=True)
        return _Partition(start, end, chosen, progress, owners, is_chosen)

    def _choice(self, owners: IndexArray, is_chosen: Reading) -> Form:
        if self.segments == 1:
            return Form.constant(np.ones(len(owners)))
        chosen = self.switches("segment", len(owners), is_chosen)
        self.require("one segment", chosen.summed(owners, owners[-1] + 1).plus(-1.0), equal=True)
        return chosen

    def switches(self, role: str, count: int, is_on: Callable[[list[Array]], ArrayLike]) -> Form:
        """New binaries. With one segment there are none, and these range from 0 to 1 instead."""
        if self.segments == 1:
            return self._fractions(role, count, lambda v: np.asarray(is_on(v), dtype=np.float64))
        columns = self.builder.binaries(role, self._labels(count), lambda v, _: is_on(v))
        return Form.of_columns(columns)

    def _fractions(self, role: str, count: int, at: Reading) -> Form:
        elements = self._labels(count)
        return Form.of_columns(self.builder.columns(role, elements, 0, 1, lambda v, _: at(v)))

    def _labels(self, count: int) -> IndexArray:
        """Spread `count` columns or rows evenly over the step's elements, which name them."""
        return np.arange(count) * self.size // count if count else np.arange(0)
