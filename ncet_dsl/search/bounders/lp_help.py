"""Multipliers from LPs, for the domains of a folded network where descent falls short."""

from typing import Any

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.bounding.folded.multipliers import Multipliers
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.session import LpSession
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.linear_piece import PieceOptimum, maximize_piece

_ALONG_A_RAY = 1e4
"""How far to follow the ray that proves a domain empty. Much further and rounding outweighs it."""
_FAR = 100.0
"""Beyond the range of any unit, which is scaled into `[-1, 1]`."""
_NO_WEIGHT = 1e-15


class LpBudget:
    """Allows LPs as they are earned, so that they stay few where they prove little."""

    def __init__(self) -> None:
        self._credit = 0.0

    def allowed(self, domains: int) -> int:
        """How many LPs may be solved, now that so many more domains have been bounded."""
        self._credit += tuning.LPS_PER_DOMAIN * domains
        return max(int(self._credit), 0)

    def spend(self, solved: int, proofs: int | np.integer) -> None:
        """Count some LPs, of which some closed their domain."""
        self._credit += tuning.LPS_PER_PROOF * int(proofs) - solved


def best_on_piece(
    network: FoldedNetwork, case: int, active: BoolArray, deadline: Deadline
) -> PieceOptimum | None:
    """The optimum of a case where just these units are on. The case's rows come first."""
    linear, own = network.linear_piece(active), network.case_rows(np.array([case]))
    sides = linear[: network.units] * np.where(active, 1.0, -1.0)[:, None]
    rows, ones = np.vstack([linear[own.rows[:, 0]], sides]), np.ones(network.inputs)
    is_constraint = np.append(own.is_constraint, np.ones(network.units, dtype=bool))
    cuts = None if network.region is None else network.region.cuts
    return maximize_piece(rows, is_constraint, (-ones, ones), cuts, deadline)


def piece_multipliers(
    network: FoldedNetwork, cases: IndexArray, signs: Array, deadline: Deadline
) -> tuple[Multipliers, Array]:
    """For domains with every unit fixed: multipliers, and the `(inputs, batch)` best points."""
    width = network.cases.width
    found = np.zeros((width + network.units, len(cases)))
    points = np.zeros((network.inputs, len(cases)))
    for leaf, case in enumerate(cases):
        if deadline.expired:
            break
        if optimum := best_on_piece(network, case, signs[:, leaf] > 0, deadline):
            points[:, leaf], found[:, leaf] = optimum.point, optimum.multipliers
    mix = np.log(found[:width] + _NO_WEIGHT)
    return Multipliers(np.zeros(signs.shape), found[width:], mix), points


class TriangleLp:
    """The LP relaxation. Its columns are `t`, each unit's two parts, and the objective."""

    def __init__(self, network: FoldedNetwork) -> None:
        self._network, inputs, units = network, network.inputs, network.units
        self._scales = np.abs(network.weights[units:]).max(axis=1, initial=1e-300)
        is_objective = np.ones(len(self._scales), dtype=bool)
        is_objective[network.cases.rows[network.cases.is_constraint]] = False
        self._scales[is_objective] = self._scale = self._scales[is_objective].max()
        weights, one = csr_array(network.weights[:units]), eye_array(units)
        last = csr_array(network.weights[units:] / self._scales[:, None])
        tops = np.maximum(np.concatenate([network.upper, -network.lower]), 1e-6)
        chords = [diags_array(1 / ends) for ends in tops.reshape(2, -1)]
        blocks: Any = [
            [-weights[:, :inputs], one - weights[:, inputs:], -one, None],
            [None, *chords, None],
            [last[:, :inputs], last[:, inputs:], None, csr_array(-1.0 * is_objective[:, None])],
        ]
        free, offset = np.full(len(self._scales), np.inf), network.offset[:units]
        lower = np.concatenate([offset, np.full(units, -np.inf), -free])
        rows = Rows.of(block_array(blocks), lower, np.concatenate([offset, np.ones(units), free]))
        self._lp = LpSession(prescaled=True)
        self._lp.extend(
            np.concatenate([-np.ones(inputs), np.zeros(2 * units), [-np.inf]]),
            np.concatenate([np.ones(inputs), tops, [np.inf]]),
            [rows],
        )

    def multipliers(
        self, cases: IndexArray, signs: Array, threshold: float, deadline: Deadline
    ) -> Multipliers:
        """The multipliers of some domains, in the form that a backward pass takes."""
        network, units = self._network, self._network.units
        self._lp.deadline = deadline
        pairs = zip(cases, signs.T, strict=True)
        found = np.array([self._solve(case, own, threshold) for case, own in pairs]).T
        own = network.cases.take(cases)
        repeats = (own.rows[:, None] == own.rows[None]).sum(axis=1)
        mix = np.log(np.take_along_axis(found[units:], own.rows, axis=0) / repeats + _NO_WEIGHT)
        on_rows = np.zeros((len(self._scales), len(cases)))
        np.add.at(on_rows, (own.rows, np.arange(len(cases))), own.multipliers(mix))
        pulls = network.weights[:, network.inputs :].T @ np.vstack([found[:units], on_rows])
        alpha = np.clip(np.nan_to_num(found[:units] / pulls), 0, 1)
        return Multipliers(alpha, np.maximum(signs * (found[:units] - pulls * (signs > 0)), 0), mix)

    def _solve(self, case: int, signs: Array, threshold: float) -> Array:
        """What a unit more is worth, of each unit's argument and then of each problem row."""
        network, lp, units = self._network, self._lp, len(signs)
        if lp.is_out_of_time:
            return np.zeros(len(network.weights))
        limits, own = np.full(len(self._scales), -np.inf), network.cases.rows[:, case]
        limits[own] = -network.offset[units + own] / self._scales[own]
        lp.set_row_limits(2 * units + np.arange(len(limits)), limits, np.inf)
        # A backward pass has no multiplier for the far end of a split unit, so nor may the LP.
        lp.set_row_limits(units + np.arange(units), -np.inf, np.where(signs, np.inf, 1.0))
        tops = _FAR * np.concatenate([signs >= 0, signs <= 0])
        lp.set_bounds(network.inputs + np.arange(2 * units), 0.0, tops)
        objective = np.append(np.zeros(len(lp.lower) - 1), 1.0)
        solution = lp.maximize(objective, cutoff=threshold / self._scale - 1e-4, prove=False)
        duals = solution.duals if solution.ray is None else _ALONG_A_RAY * solution.ray
        on_rows = np.maximum(-duals[2 * units :], 0) / self._scales
        on_rows[own[0]] += (solution.ray is not None) / self._scale
        return np.asarray(np.nan_to_num(self._scale * np.append(duals[:units], on_rows)))
