"""Branch and bound that rests on no tolerance, for models where a solver's would matter.

A solver takes a binary within its tolerance of 0 or 1 for whole, and may then drop a node that
holds the optimum. Here a node is dropped only on a bound derived from an LP's duals. That is much
slower than a solver, so it is kept for the models that need it.
"""

import heapq
from collections.abc import Callable
from itertools import count

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.outer_approximation import OuterApproximation
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.numerics.deadline import NEVER, Deadline

LP_BRANCHING = "lp branching"

_ROUNDS, _LEAF_ROUNDS = 3, 60


class LpBranchAndBound:
    """The search, which can be resumed. `bound` holds at every moment."""

    def __init__(
        self,
        model: SparseModel,
        near: Array | None,
        offer: Callable[[Array], object],
        enough: Callable[[], float],
        leaf_bound: Callable[[Array], float] = lambda integers: np.inf,
    ) -> None:
        """Promising points go to `offer`. A bound of `enough()` needs no more work.

        `leaf_bound` may know more than the model does about given values of all its integers.
        """
        self._leaf_bound = leaf_bound
        self._offer, self._enough, self._order = offer, enough, count()
        self._outer = OuterApproximation(model, near, NEVER)
        (self._whole,) = np.nonzero(model.integer)
        self._big_m = 1 + np.ravel(abs(model.rows.matrix[:, self._whole]).sum(axis=0))
        lower, upper = np.ceil(model.lower[self._whole]), np.floor(model.upper[self._whole])
        self._open = [(-np.inf, next(self._order), lower, upper)]
        self._settled = -np.inf

    @property
    def bound(self) -> float:
        return max(self._settled, -self._open[0][0]) if self._open else self._settled

    @property
    def is_over(self) -> bool:
        """Whether more work would gain nothing."""
        return not self._open or -self._open[0][0] <= self._enough()

    def advance(self, deadline: Deadline) -> None:
        """Work on the nodes with the highest bounds."""
        self._outer.lp.deadline = deadline
        while not self.is_over and not deadline.expired:
            inherited, _, lower, upper = self._open[0]
            bound = self._bound_of(lower, upper, -inherited)
            if self._outer.lp.is_out_of_time and bound > self._enough():
                return
            if bound <= self._enough() or (lower == upper).all():
                self._settled = max(self._settled, bound)
                heapq.heappop(self._open)
            else:
                # The newest of equal nodes goes first, which soon reaches a point.
                left, right = ((-bound, -next(self._order), *h) for h in self._halves(lower, upper))
                heapq.heapreplace(self._open, left)
                heapq.heappush(self._open, right)

    def _bound_of(self, lower: Array, upper: Array, inherited: float) -> float:
        outer = self._outer
        outer.lp.set_bounds(self._whole, lower, upper)
        bound = min(inherited, outer.bound(_ROUNDS, self._enough()))
        is_leaf = bool((lower == upper).all())
        if bound > self._enough() and (is_leaf or outer.point is None):
            outer.lp.forget_basis()
            bound = min(bound, outer.bound(_LEAF_ROUNDS if is_leaf else _ROUNDS, self._enough()))
        if bound > self._enough() and outer.point is not None:
            values = outer.point[self._whole]
            if is_leaf or np.abs(values - np.round(values)).max() <= FEASIBILITY:
                self._offer(outer.point)
        return min(bound, self._leaf_bound(lower)) if is_leaf and bound > self._enough() else bound

    def _halves(self, lower: Array, upper: Array) -> list[tuple[Array, Array]]:
        point = self._outer.point
        values = np.clip(0.0 if point is None else point[self._whole], lower, upper)
        leaks = np.abs(values - np.round(values)) * self._big_m
        chosen = np.arange(len(lower)) == np.where(lower < upper, leaks, -1.0).argmax()
        cut = np.minimum(np.floor(values), upper - 1)
        return [(lower, np.where(chosen, cut, upper)), (np.where(chosen, cut + 1, lower), upper)]
