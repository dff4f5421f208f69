"""An LP that encloses a task: its own rows, and tangents to its quadratic part and its cones."""

import numpy as np
from scipy.sparse import csr_array, hstack
from scipy.sparse.csgraph import connected_components

from ncet_dsl.arrays import Array
from ncet_dsl.milp.model import Form, Rows, rounding, widened
from ncet_dsl.milp.relaxation import EmptyRegionError, Relaxation
from ncet_dsl.solving.solvers.task import Task

_TOLERANCE = 1e-10


class OuterProgram:
    """Its columns are the task's, then one for each separate term of the quadratic part."""

    def __init__(self, task: Task, near: Array | None, deadline: float) -> None:
        """The first tangents are at and around the point `near`."""
        self._task, width = task, len(task.lower)
        self._terms = _terms(task)
        count = self._terms.shape[0]
        self.lp = Relaxation(deadline, tolerance=_TOLERANCE)
        self.lp.extend(
            np.append(task.lower, np.zeros(count)),
            np.append(task.upper, np.full(count, np.inf)),
            [Rows.of(task.matrix, task.row_lower, task.row_upper)],
        )
        costs = csr_array(np.append(task.objective, -np.ones(count))[None])
        self._objective = Form(costs, np.array([task.constant]), np.zeros(1))
        near = np.zeros(width) if near is None else near
        for step in () if task.is_linear else (0.0, -1.0, 1.0):
            self._add(self._tangents(near + step * (1 + np.abs(near))))

    @property
    def point(self) -> Array | None:
        """The task's columns at the last optimum."""
        return None if self.lp.point is None else self.lp.point[: len(self._task.lower)]

    def bound(self, rounds: int, enough: float) -> float:
        """A proven bound, after up to so many rounds of tangents or once it is down to `enough`."""
        try:
            bound = self.lp.maximum(self._objective, 0, 1.0)
            for _ in range(0 if self._task.is_linear else rounds):
                if bound <= enough or self.lp.point is None or self.lp.out_of_time:
                    break
                rows = self._tangents(self.lp.point[: len(self._task.lower)])
                (violated,) = np.nonzero(rows.matrix @ self.lp.point - rows.upper > 10 * _TOLERANCE)
                if not len(violated):
                    break
                self._add(rows[violated])
                bound = min(bound, self.lp.maximum(self._objective, 0, 1.0))
        except EmptyRegionError:
            return -np.inf
        return bound

    def forces(self) -> Array:
        """What a unit change of each column does to the objective, were nothing to balance it."""
        through_rows = abs(self.lp.rows.matrix).T @ np.abs(self.lp.duals)
        costs = np.abs(self._task.objective)
        return np.asarray(np.maximum(costs, (costs + through_rows[: len(costs)]) / 2))

    def _add(self, rows: Rows) -> None:
        self.lp.extend(self.lp.lower, self.lp.upper, [rows])

    def _tangents(self, point: Array) -> Rows:
        task, parts = self._task, []
        if task.curvature is not None:
            slopes = csr_array(self._terms.multiply(task.curvature @ point))
            matrix = csr_array(hstack([slopes, -csr_array(np.eye(slopes.shape[0]))], format="csr"))
            heights = slopes @ point / 2
            parts.append(Rows.of(matrix, upper=heights + rounding(len(point)) * np.abs(heights)))
        for cone in task.cones:
            length = np.linalg.norm(point[cone[1:]]) * (1 + rounding(len(cone))) or 1.0
            entries = np.append(-1.0, point[cone[1:]] / length), cone, [0, len(cone)]
            parts.append(Rows.of(widened(csr_array(entries), len(point)), upper=0.0))
        return Rows.join(parts, len(self.lp.lower))


def _terms(task: Task) -> csr_array:
    """For each set of columns that the quadratic part ties together, a row that marks them."""
    if task.curvature is None:
        return csr_array((0, len(task.lower)))
    (used,) = np.nonzero(task.curvature.diagonal())
    count, labels = connected_components(task.curvature[used][:, used], directed=False)
    return csr_array((np.ones(len(used)), (labels, used)), shape=(count, len(task.lower)))
