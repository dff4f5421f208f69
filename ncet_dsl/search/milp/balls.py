"""The balls of an input set as columns, rows and cones of an encoder's model."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import eye_array, hstack

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.regions import BallRegion
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.numerics.rounding import roundoff


class BallRows:
    """The steps from a ball's centre, in units of its radius, get columns.

    Attributes:
        rows: They tie the steps to the input, and limit their length.
        cone: The columns of the cone, for a round ball and a solver that takes one.
    """

    def __init__(self, encoder: Encoder, span: slice, ball: BallRegion, reach: float) -> None:
        """`reach` is the length that a step may have: 1, or slightly more."""
        self._encoder, self._span, self._reach = encoder, span, reach
        self._centre, self._radius = ball.centre[0], float(ball.radius[0])
        self.cone: IndexArray | None = None
        if ball.norm == 1:
            up, down = (self._columns(0.0, sign) for sign in (1.0, -1.0))
            steps = Form.of_columns(up) - Form.of_columns(down)
            self.rows = [self._limited(np.append(up, down), np.ones((1, 2 * len(up))))]
        else:
            self._round_steps = self._columns(-reach, 1.0)
            steps, self.rows = Form.of_columns(self._round_steps), []
        one, own = eye_array(len(steps)), np.arange(encoder.program.input_size)[span]
        link = Rows.of(hstack([one, -self._radius * one]), self._centre, self._centre)
        self.rows.append(encoder.rows_on(Form.join([encoder.input[own], steps]), link))

    def add_cone(self) -> None:
        """State a round ball exactly."""
        reach = self._reach
        head = self._encoder.builder.columns("radius", np.arange(1), 0.0, reach, lambda *_: reach)
        self.cone = np.append(head, self._round_steps)

    def add_tangents(self, points: Sequence[Array]) -> None:
        """Enclose a round ball in the planes that touch it nearest to some flat inputs."""
        steps = [self._step(point) for point in points]
        if normals := [step / np.linalg.norm(step) for step in steps if step.any()]:
            shortened = np.array(normals) * (1 - roundoff(len(self._centre)))
            self.rows.append(self._limited(self._round_steps, shortened))

    def _step(self, point: Array) -> Array:
        return np.asarray((point[self._span] - self._centre) / self._radius)

    def _columns(self, lower: float, sign: float) -> IndexArray:
        count = len(self._encoder.program.input_names)

        def steps_at(values: list[Array], columns: Array) -> Array:
            return np.maximum(sign * self._step(np.concatenate(values[:count])), lower)

        elements = np.arange(len(self._centre))
        return self._encoder.builder.columns("step", elements, lower, self._reach, steps_at)

    def _limited(self, columns: IndexArray, weights: Array) -> Rows:
        return self._encoder.rows_on(Form.of_columns(columns), Rows.of(weights, upper=self._reach))
