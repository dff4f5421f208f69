"""The origin and unit of every column, and the unit of every row and of the objective.

Solvers meet rows to an absolute tolerance and drop small coefficients, so what they find depends on
units. The networks' inputs and outputs already have a size: the change in them that matters. Sizes
spread from there through the rows, as in "`p` matters when it moves the row as much as `x` does",
and none exceeds its column's range. No step looks at a number except beside another in the same
units, so the scaled problem is the same, up to factors of two, whatever units the user chose.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.embedded.master.cones import Cones
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import entry_rows, row_maxima, row_sums
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.milp.encode.scaling import power_of_two
from ncet_dsl.numerics.rounding import roundoff

_ABOVE_ROUNDING = 2.0**-24
"""No unit is a smaller share of the numbers that it measures, or their rounding would show."""
_WIDEST = 2.0**20
"""The most units that a column's range, or a row's largest coefficient, should come to."""
_COMFORTABLE = 2.0**16
_MOST_COARSENING = 2.0**10
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Scaling:
    """A column of the user's model is `origin + unit * v`, where `v` is the scaled one.

    Attributes:
        row_unit: What each row was divided by.
        tolerance: How far each scaled row may be off at a point that counts as feasible.
        objective_unit: What the objective was divided by.
        objective_range: About how far the scaled objective can move.
    """

    origin: Array
    unit: Array
    row_unit: Array
    tolerance: Array
    objective_unit: float
    objective_range: float

    def scaled(self, model: SparseModel) -> SparseModel:
        """The model in these units."""
        origin, stretch, rows = self.origin, diags_array(self.unit), model.rows
        shift, bend = rows.matrix @ origin, model.curvature
        error = roundoff(int(np.diff(rows.matrix.indptr).max(initial=0))) * (
            abs(rows.matrix) @ np.abs(origin)
        )
        limits = (rows.lower - shift, rows.upper - shift, error) / self.row_unit
        slope = model.objective if bend is None else model.objective - bend @ origin
        return replace(
            model,
            lower=(model.lower - origin) / self.unit,
            upper=(model.upper - origin) / self.unit,
            rows=Rows(csr_array(diags_array(1 / self.row_unit) @ rows.matrix @ stretch), *limits),
            objective=slope * self.unit / self.objective_unit,
            constant=model.value(origin) / self.objective_unit,
            curvature=None
            if bend is None
            else csr_array(stretch @ bend @ stretch / self.objective_unit),
        )


def equilibrate(
    model: SparseModel, cones: Cones, box: Interval, resolution: Array, rigid: BoolArray
) -> Scaling:
    """Choose the units of a model.

    Args:
        model: The user's part of the problem.
        cones: Its cones.
        box: Bounds that its rows imply.
        resolution: The change that matters in the networks' columns, and zero in the others.
        rigid: The columns that keep the unit 1, such as integers.
    """
    with np.errstate(all="ignore"):
        sizes = _Sizes(model, cones, box, rigid)
        origin, width = sizes.origin.copy(), sizes.width
        origin[cones.columns] = 0.0
        fine = sizes.fine(np.clip(width, resolution / _WIDEST, resolution))
        span = sizes.spans(np.where(resolution > 0, np.where(width < np.inf, width, fine), 0.0))
        # A wide range may be real, or a bound that only stands for "large": it counts a little.
        by_range = np.where(width < np.inf, np.minimum(width / _WIDEST, fine * _MOST_COARSENING), 0)
        floors = [fine, span / _COMFORTABLE, by_range, _ABOVE_ROUNDING * np.abs(origin)]
        unit = np.where(rigid, 1.0, power_of_two(np.max(floors, axis=0)))
        _balance_cones(cones, unit, sizes)
        fine[cones.columns] = unit[cones.columns]
        row_unit, tolerance = _row_units(model, origin, fine, unit, rigid)
        moves = np.where(box[0] < box[1], np.where(rigid, np.nan_to_num(width, posinf=1), span), 0)
        terms, reach = _objective_terms(model, origin, unit), _objective_terms(model, origin, moves)
    terms = terms[(terms > 0) & (reach > 0)]
    typical = max(np.median(terms), terms.max() / _WIDEST) if len(terms) else 1.0
    objective_unit = float(power_of_two(np.array(typical)))
    return Scaling(origin, unit, row_unit, tolerance, objective_unit, reach.sum() / objective_unit)


class _Sizes:
    """Spreads sizes from the columns that have one to the rest. Zero stands for "none yet"."""

    def __init__(self, model: SparseModel, cones: Cones, box: Interval, rigid: BoolArray) -> None:
        self._model, self._cones, self._rigid = model, cones, rigid
        self._matrix, self._rows = abs(model.rows.matrix), entry_rows(model.rows.matrix)
        self.origin = np.clip(0.0, *box)
        self.distance = np.abs(self.origin)
        self.is_fixed = box[1] - box[0] <= _ABOVE_ROUNDING**1.5 * self.distance
        self.width = np.where(self.is_fixed, np.inf, box[1] - box[0])
        at = model.rows.matrix @ self.origin
        missing = np.abs(at - np.clip(at, model.rows.lower, model.rows.upper))
        is_real = missing > _ABOVE_ROUNDING**1.5 * (self._matrix @ self.distance)
        self._missing = np.where(is_real & (missing < np.inf), missing, 0.0)
        """What each row lacks at the origin, which its columns have to make up."""

    def fine(self, given: Array) -> Array:
        """The smallest change in each column that matters to one of its rows."""
        sizes = self._spread(given, np.fmin)
        for _ in range(_ROUNDS):
            terms = self._terms(np.where(self._rigid, 1.0, sizes))
            largest = row_maxima(self._matrix, terms)[self._rows]
            is_top = terms == largest
            is_alone = is_top & (row_sums(self._matrix, 1.0 * is_top)[self._rows] == 1)
            second = row_maxima(self._matrix, np.where(is_top, 0.0, terms))[self._rows]
            others = np.where(is_alone, second, largest)
            others = np.where(others > 0, np.maximum(others, self._missing[self._rows]), 0.0)
            sizes = np.where(given > 0, sizes, np.fmin(sizes, self._votes(others, np.fmin)))
        return sizes

    def spans(self, given: Array) -> Array:
        """About how far each column moves. A bound counts only as far as the rows bear it out."""
        needed = self._votes(self._missing[self._rows], np.fmax)
        return np.minimum(np.fmax(self._spread(given, np.fmax), needed), self.width)

    def _terms(self, sizes: Array) -> Array:
        return np.asarray(self._matrix.data * sizes[self._matrix.indices])

    def _votes(self, changes: Array, choose: np.ufunc) -> Array:
        """For each column, the least or greatest step that makes one of its entries' `changes`."""
        votes = np.full(len(self.width), np.nan)
        steps = np.where(changes > 0, changes / self._matrix.data, np.nan)
        choose.at(votes, self._matrix.indices, steps)
        return votes

    def _spread(self, given: Array, choose: np.ufunc) -> Array:
        sizes = np.where(self._rigid, 0.0, given)
        while (missing := (sizes == 0) & ~self._rigid).any():
            largest = row_maxima(self._matrix, self._terms(sizes))
            votes = choose(self._votes(largest[self._rows], choose), self._through_cones(sizes))
            if not np.any(missing & (votes > 0)):
                votes = self._seeds(sizes)
            if not np.any(missing & (votes > 0)):
                votes = np.where(self.distance > 0, self.distance, 1.0)
            sizes = np.where(missing & (votes > 0), np.minimum(votes, self.width), sizes)
        return np.where(self._rigid, 1.0, sizes)

    def _through_cones(self, sizes: Array) -> Array:
        cones, votes = self._cones, np.zeros(len(sizes))
        known = np.where((sizes > 0) | self.is_fixed, np.maximum(sizes, self.distance), 0.0)
        radius, first, second = (
            cones.largest_rest(known * (sizes > 0)),
            *known[[cones.first, cones.second]],
        )
        votes[cones.rest.indices] = cones.to_rest(np.fmax(radius, np.sqrt(first * second)))
        votes[cones.first] = radius
        votes[cones.second] = np.where(cones.is_rotated & (first > 0), radius**2 / first, radius)
        return np.where(votes > 0, votes, np.nan)

    def _seeds(self, sizes: Array) -> Array:
        """Sizes for columns that no row ties to a network."""
        costs = np.abs(self._model.objective)
        by_cost = np.where(costs > 0, (costs * sizes).max() / costs, 0.0)
        steps = np.maximum(
            row_maxima(self._matrix, self._terms(np.where(self._rigid, 1.0, 0.0))), self._missing
        )
        seeds = np.array([by_cost, self._votes(steps[self._rows], np.fmin), self.width])
        return np.asarray(np.fmin.reduce(np.where((seeds > 0) & (seeds < np.inf), seeds, np.nan)))


def _balance_cones(cones: Cones, unit: Array, sizes: _Sizes) -> None:
    """Give each cone units under which it is the same cone."""
    known = np.where(sizes.is_fixed & (sizes.distance > 0), 0.0, unit)
    known = np.maximum(known, sizes.distance)
    radius = power_of_two(cones.largest_rest(known))
    first = np.where(cones.is_rotated, power_of_two(known[cones.first]), radius)
    unit[cones.rest.indices] = cones.to_rest(radius)
    unit[cones.first], unit[cones.second] = first, radius**2 / first


def _row_units(
    model: SparseModel, origin: Array, fine: Array, unit: Array, rigid: BoolArray
) -> tuple[Array, Array]:
    """A row's own scale is its largest term. A big-M on an integer does not count."""
    matrix = abs(model.rows.matrix)
    factors, columns = matrix.data, matrix.indices
    largest = row_maxima(matrix, np.where(rigid[columns], 0.0, factors * fine[columns]))
    least_step = 1 / row_maxima(matrix, np.where(rigid[columns], 1 / factors, 0.0))
    own = np.where(largest > 0, largest, least_step)
    sides = np.nan_to_num(np.abs(model.rows.upper), posinf=0.0)
    own = np.where(own < np.inf, own, np.where(sides > 0, sides, 1.0))
    own = np.maximum(own, _ABOVE_ROUNDING * (matrix @ np.abs(origin)))
    row_unit = power_of_two(np.maximum(own, row_maxima(matrix, factors * unit[columns]) / _WIDEST))
    return row_unit, FEASIBILITY * np.minimum(own / row_unit, 1.0)


def _objective_terms(model: SparseModel, origin: Array, steps: Array) -> Array:
    """How far a step in each column moves the objective."""
    if model.curvature is None:
        return np.asarray(np.abs(model.objective) * steps)
    slope = model.objective - model.curvature @ origin
    return np.asarray(np.abs(slope) * steps + model.curvature.diagonal() * steps**2 / 2)
