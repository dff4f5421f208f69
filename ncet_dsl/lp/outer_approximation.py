"""An LP that encloses a model: its own rows, and tangents to its quadratic part and its cones."""

import numpy as np
from scipy.sparse import csr_array, hstack

from ncet_dsl.arrays import Array
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.session import LpSession, ProvenInfeasibleError
from ncet_dsl.lp.sparse import widened
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff

_TOLERANCE = 1e-10


class OuterApproximation:
    """Its columns are the model's, then one for each separate term of the quadratic part."""

    def __init__(
        self,
        model: SparseModel,
        near: Array | None,
        deadline: Deadline,
        *,
        tolerance: float = _TOLERANCE,
    ) -> None:
        """The first tangents are at and around the point `near`."""
        self._model, width = model, len(model.lower)
        self._terms, self._tolerance = model.curvature_blocks(), tolerance
        count = self._terms.shape[0]
        self.lp = LpSession(deadline, tolerance=tolerance)
        self.lp.extend(
            np.append(model.lower, np.zeros(count)),
            np.append(model.upper, np.full(count, np.inf)),
            [model.rows],
        )
        costs = csr_array(np.append(model.objective, -np.ones(count))[None])
        self._objective = Form(costs, np.array([model.constant]), np.zeros(1))
        near = np.zeros(width) if near is None else near
        for step in () if model.is_linear else (0.0, -1.0, 1.0):
            self._add(self._tangents(near + step * (1 + np.abs(near))))

    @property
    def point(self) -> Array | None:
        """The model's columns at the last optimum."""
        return None if self.lp.last.point is None else self.lp.last.point[: len(self._model.lower)]

    def bound(self, rounds: int, enough: float) -> float:
        """A proven bound, after up to so many rounds of tangents or once it is down to `enough`."""
        try:
            bound = self.lp.maximum(self._objective, 0, 1.0)
            for _ in range(0 if self._model.is_linear else rounds):
                if bound <= enough or self.lp.last.point is None or self.lp.is_out_of_time:
                    break
                point = self.lp.last.point
                rows = self._tangents(point[: self._model.width])
                (violated,) = np.nonzero(rows.matrix @ point - rows.upper > 10 * self._tolerance)
                if not len(violated):
                    break
                self._add(rows[violated])
                bound = min(bound, self.lp.maximum(self._objective, 0, 1.0))
        except ProvenInfeasibleError:
            return -np.inf
        return bound

    def cut_off(self, value: float) -> None:
        """Keep only the points whose objective is at least `value`."""
        self._add(Rows.of(self._objective.matrix, lower=value - self._model.constant))

    def forces(self) -> Array:
        """What a unit change of each column does to the objective, were nothing to balance it."""
        through_rows = abs(self.lp.rows.matrix).T @ np.abs(self.lp.last.duals)
        costs = np.abs(self._model.objective)
        return np.asarray(np.maximum(costs, (costs + through_rows[: len(costs)]) / 2))

    def _add(self, rows: Rows) -> None:
        self.lp.extend(self.lp.lower, self.lp.upper, [rows])

    def _tangents(self, point: Array) -> Rows:
        model, parts = self._model, []
        if model.curvature is not None:
            slopes = csr_array(self._terms.multiply(model.curvature @ point))
            matrix = csr_array(hstack([slopes, -csr_array(np.eye(slopes.shape[0]))], format="csr"))
            heights = slopes @ point / 2
            parts.append(Rows.of(matrix, upper=heights + roundoff(len(point)) * np.abs(heights)))
        for cone in model.cones:
            length = np.linalg.norm(point[cone[1:]]) * (1 + roundoff(len(cone))) or 1.0
            entries = np.append(-1.0, point[cone[1:]] / length), cone, [0, len(cone)]
            parts.append(Rows.of(widened(csr_array(entries), len(point)), upper=0.0))
        return Rows.join(parts, len(self.lp.lower))
