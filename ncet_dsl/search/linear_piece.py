"""The LP of one case where the network is linear. It only suggests points and multipliers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.session import LpSession
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning

Cuts: TypeAlias = Callable[[Array, Array], Array]
"""From a point and a direction, rows over `[x, 1]` that are not negative on the input set."""

_PENALTY = 1e6
"""The price of breaking the constraints. It keeps the LP feasible, so it has multipliers."""
_MET = 1e-9


@dataclass(frozen=True, eq=False)
class PieceOptimum:
    """The best point, and a multiplier for each row. Those of the objective rows add up to one."""

    point: Array
    multipliers: Array


def maximize_piece(
    rows: Array, is_constraint: BoolArray, box: Interval, cuts: Cuts | None, deadline: Deadline
) -> PieceOptimum | None:
    """Maximise the least objective row where no constraint row is negative.

    The rows are over `[x, 1]`. `cuts` describes an input set that is smaller than the box.
    """
    centre, radius = box[0] / 2 + box[1] / 2, box[1] / 2 - box[0] / 2

    def scaled(rows: Array) -> tuple[Array, Array, Array]:
        slopes, offsets = rows[:, :-1] * radius, rows[:, :-1] @ centre + rows[:, -1]
        return slopes, offsets, np.abs(slopes).sum(axis=1)

    slopes, offsets, spreads = scaled(rows)
    if not np.isfinite(offsets + spreads).all():
        return None
    offsets[~is_constraint] -= offsets[~is_constraint].min()
    scale = spreads[~is_constraint].max() or 1.0
    scales = np.where(is_constraint, np.maximum(spreads, np.abs(offsets)) + 1e-300, scale)
    kept = np.flatnonzero(~is_constraint | (offsets < spreads))
    lp, ones = LpSession(deadline, tolerance=_MET, prescaled=True), np.ones(len(centre))
    first = _lp_rows(slopes[kept], offsets[kept], scales[kept], is_constraint[kept])
    lp.extend(np.append(-ones, [-np.inf, 0.0]), np.append(ones, [np.inf, np.inf]), [first])
    optimum = None
    for _ in range(tuning.CUTTING_ROUNDS):
        solution = lp.maximize(np.append(0 * ones, [1.0, -1.0]), prove=False)
        if solution.point is None:
            break
        multipliers = np.zeros(len(rows))
        multipliers[kept] = np.maximum(-solution.duals[: len(kept)], 0) * scale / scales[kept]
        multipliers /= multipliers[~is_constraint].sum() or 1.0
        optimum = PieceOptimum(centre + radius * solution.point[:-2], multipliers)
        if cuts is None:
            break
        more, limits, sizes = scaled(cuts(optimum.point, multipliers @ rows[:, :-1]))
        if not (more @ solution.point[:-2] + limits < -_MET * sizes).any():
            break
        lp.extend(lp.lower, lp.upper, [_lp_rows(more, limits, sizes + 1e-300, sizes >= 0)])
    return optimum


def _lp_rows(slopes: Array, offsets: Array, scales: Array, is_constraint: BoolArray) -> Rows:
    """Over the scaled inputs, the objective, and the price paid for broken constraints."""
    table = np.column_stack(
        [slopes / scales[:, None], is_constraint - 1.0, is_constraint / _PENALTY]
    )
    return Rows.of(table, lower=-offsets / scales)
