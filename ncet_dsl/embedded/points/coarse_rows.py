"""A second check of the rows whose tolerance comes from an output with a vast range."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.reduced_space import ReducedSpace
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.tolerances import FEASIBILITY
from ncet_dsl.numerics.rounding import roundoff

_DIRECTIONS = 4
_STEP = 100 * FEASIBILITY
"""In scaled units. A random direction moves a row by much less than the best one does."""


class CoarseRows:
    """Outputs that are vast elsewhere in the box excuse no miss where the network is flat.

    Such a row must be met to the tolerance in the outputs' own units, at the point or next to it.
    """

    def __init__(self, space: ReducedSpace) -> None:
        self._space, model = space, space.master.model
        units = np.zeros(model.width)
        for copy in space.master.copies:
            units[copy.outputs.columns] = np.abs(copy.outputs.scale)
        matrix, zeros = model.rows.matrix, np.zeros(len(model.rows))
        # A row may also read an output through the variables that it defines.
        reads = abs(matrix).maximum(abs(space.reduced(Form(matrix, zeros, zeros)).matrix))
        (coarse,) = np.nonzero(reads @ (1.0 * (units > 1)))
        self._rows = model.rows[coarse]
        self._tolerance = FEASIBILITY * (reads @ ((units > 0) / np.maximum(units, 1.0)))[coarse]

    def are_met_near(self, point: Array) -> bool:
        """Whether each row is met at the point, or after a slight move of the networks' inputs."""
        rows = self._rows
        values, sizes = rows.matrix @ point, abs(rows.matrix) @ np.abs(point)
        allowed = self._tolerance + rows.error + roundoff(len(point)) * sizes
        above, below = values - rows.upper - allowed, rows.lower - values - allowed
        if np.all(np.maximum(above, below) <= 0):
            return True
        changes = rows.matrix @ self._moves(point).T
        falls, rises = np.fmax.reduce([-changes, changes], axis=2, initial=0.0)
        return bool(np.all((above <= falls) & (below <= rises)))

    def _moves(self, point: Array) -> Array:
        """How every column changes with slight moves of the free ones that feed a network."""
        space, model = self._space, self._space.master.model
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_DIRECTIONS, model.width))
        steps = _STEP * signs * (space.feeds_networks & ~model.integer)
        moved = np.clip(point + np.vstack([0 * point, steps, -steps]), model.lower, model.upper)
        completed = np.clip(space.completed(moved), model.lower, model.upper)
        return np.asarray(completed[1:] - completed[0])
