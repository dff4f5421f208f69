"""Branch and bound on the user's integers, for a master with one copy that reads them.

A big-M holds for every value of those integers, so the MILP's relaxation hardly sees the network.
Here the integers are branched on first. At each of their values the network is bounded and encoded
afresh, which leaves few units unstable. Every bound is proven from an LP's duals.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.embedded.master.cones import Cones
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.embedded.master.propagation import BoundPropagation
from ncet_dsl.embedded.master.whole_model import BoundedCopy, WholeModel
from ncet_dsl.lp.branch_and_bound import LpBranchAndBound
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.numerics.deadline import NEVER, Deadline


class IntegerBranching:
    """The search for a linear master's maximum, which can be resumed."""

    def __init__(self, master: Master, start: Array, gap: float) -> None:
        """It ends when its bound is within `gap` of the best value, such as that of `start`."""
        self._model, (self._copy,), self._gap, self._deadline = (
            master.boxed,
            master.copies,
            gap,
            NEVER,
        )
        self._best = self._model.value(start)
        """A value that seems to be reached. It only says when to stop."""
        self._search = LpBranchAndBound(
            self._model, None, lambda _: None, self._enough, self._leaf_bound
        )

    @property
    def bound(self) -> float:
        return max(self._search.bound, self._best)

    @property
    def is_over(self) -> bool:
        return self._search.is_over

    def advance(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._search.advance(deadline)

    def _enough(self) -> float:
        return self._best + self._gap

    def _offer(self, point: Array) -> None:
        self._best = max(self._best, self._model.value(point[: self._model.width]))

    def _leaf_bound(self, integers: Array) -> float:
        """A bound at these values of the integers, from a model for what they leave of the box."""
        enough, copy = self._enough(), self._copy
        model = self._model.with_fixed(np.flatnonzero(self._model.integer), integers)
        better = model.with_rows(Rows.of(model.objective[None], lower=enough))
        implied = BoundPropagation(better, Cones.none(model.width))
        implied.run(self._deadline)
        low, high = copy.input_box((implied.lower, implied.upper))
        bounds = slot_bounds(copy.program, low, high, deadline=self._deadline)
        least, most = copy.output_limits(bounds, model.width)
        if np.any(np.maximum(least - implied.upper, implied.lower - most) > FEASIBILITY):
            return enough
        whole = WholeModel(
            replace(model, lower=implied.lower, upper=implied.upper), [BoundedCopy(copy, bounds)]
        )
        search = LpBranchAndBound(whole.model, None, self._offer, self._enough)
        search.advance(self._deadline)
        return max(search.bound, enough)
