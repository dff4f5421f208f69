"""Improving the incumbent by LPs, which land on a vertex where gradient steps only circle it."""

from abc import abstractmethod

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.attacks.pgd import ATTACK
from ncet_dsl.search.bounders.lp_help import best_on_piece
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.linear_piece import maximize_piece
from ncet_dsl.search.method import Method

_ON_THE_KINK = 1e-7


class LpLocalSearch(Method):
    """Climbs from each new incumbent and, with less of the time, from other methods' attempts."""

    def __init__(self, incumbent: Incumbent, share: float) -> None:
        super().__init__(ATTACK, share)
        self._incumbent, self._peak = incumbent, np.nan
        self._tried: Array | None = None

    @property
    def is_at_peak(self) -> bool:
        """Whether it has climbed as far as it can from the incumbent."""
        return self._incumbent.value <= self._peak

    @property
    def turn_seconds(self) -> float:
        seconds = tuning.LOCAL_SEARCH_SECONDS + tuning.TURN_GROWTH * self.spent
        return np.inf if self.is_at_peak and self._incumbent.attempt is self._tried else seconds

    @property
    def claim(self) -> float:
        return min(self.share, tuning.RESTARTS_SHARE) if self.is_at_peak else self.share

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        best = self._incumbent
        if self._climb(best.attempt if self.is_at_peak else best.point, turn, deadline):
            self._peak = best.value
        self._tried = best.attempt

    @abstractmethod
    def _climb(self, start: Array, turn: Deadline, deadline: Deadline) -> bool:
        """Whether a peak was reached within the turn."""

    def _is_small(self, gain: float) -> bool:
        best = self._incumbent
        return not gain > np.nan_to_num(best.threshold - best.value, posinf=0.0) / 100


class ActivationPatternSearch(LpLocalSearch):
    """Solves an LP on the incumbent's activation pattern, and then flips the tight ReLUs."""

    def __init__(self, network: FoldedNetwork, incumbent: Incumbent, share: float) -> None:
        super().__init__(incumbent, share)
        self._network = network

    def _climb(self, start: Array, turn: Deadline, deadline: Deadline) -> bool:
        network, best, units = self._network, self._incumbent, self._network.units
        z = network.rows_at(network.coordinates(start)[:, None])
        case = int(network.cases.values(z[units:], penalty=tuning.REPAIR_PENALTY).argmax())
        active, height, first = z[:units, 0] > 0, -np.inf, best.value
        while not best.satisfied and (top := best_on_piece(network, case, active, deadline)):
            best.offer(network.points(top.point[:, None]))
            if height > -np.inf and turn.expired:
                return not best.value > first
            height, before = network.scores(top.point[:, None])[0], height
            kinks = np.abs(network.rows_at(top.point[:, None])[:units, 0]) < _ON_THE_KINK
            if self._is_small(height - before) or not kinks.any():
                break
            active ^= kinks
        return True


class TrustRegionSearch(LpLocalSearch):
    """Solves LPs on the program's gradients, in a box that shrinks when a step fails."""

    def _climb(self, start: Array, turn: Deadline, deadline: Deadline) -> bool:
        best, reach = self._incumbent, tuning.TRUST_REGIONS[0]
        if start is not best.point:  # a step counts only if it improves on the incumbent
            return True
        problem, cuts = (
            best.problem,
            None if best.problem.region.is_box else best.problem.region.cuts,
        )
        while reach > tuning.TRUST_REGIONS[1] and not (best.satisfied or deadline.expired):
            point, before = best.point, best.value
            rows = problem.evaluate(point[None])
            merits = problem.cases.values(rows, penalty=tuning.REPAIR_PENALTY)
            case = problem.cases.take(merits.argmax(axis=0))
            values = problem.program.run(np.tile(point, (case.width, 1)))
            slopes = problem.gradient(values, np.eye(len(rows))[case.rows[:, 0]])
            linear = np.column_stack([slopes, rows[case.rows[:, 0], 0] - slopes @ point])
            step = reach * problem.radius
            box = np.maximum(point - step, problem.lower), np.minimum(point + step, problem.upper)
            if not (top := maximize_piece(linear, case.is_constraint[:, 0], box, cuts, deadline)):
                break
            best.offer(point + np.array([[1.0], [0.3]]) * (top.point - point))
            if self._is_small(best.value - before):
                reach /= 4
            elif turn.expired:
                return False
        return True
