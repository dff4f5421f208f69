"""Sequential convex programming through the true networks, with a trust region.

Each step solves the master problem with every network replaced by its tangent plane. The step's
free variables are then run through the networks, and kept if the objective, less a penalty on
broken constraints, has risen. The user's integers keep their values.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, hstack

from ncet_dsl.arrays import Array
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.subproblems import solve_subproblem
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import FEASIBILITY

_BROKEN = FEASIBILITY / 20


class LocalSearch:
    """Climbs from a start to a nearby local optimum, and offers it to the incumbent."""

    def __init__(self, incumbent: Incumbent) -> None:
        self._incumbent, self._space = incumbent, incumbent.space
        self._master = master = incumbent.master
        self._inputs = np.concatenate([copy.inputs.columns for copy in master.copies])
        self._ranges = np.maximum((master.box[1] - master.box[0])[self._inputs], FEASIBILITY)
        self._read = [np.flatnonzero(master.is_read[c.outputs.columns]) for c in master.copies]
        self._random = np.random.default_rng(0)

    @property
    def applies(self) -> bool:
        """Whether the networks have tangents that are worth computing."""
        sizes = [sum(step.size for step in copy.program.steps) for copy in self._master.copies]
        slopes = sum(size * len(read) for size, read in zip(sizes, self._read, strict=True))
        return not self._master.has_hidden_columns and slopes <= tuning.MOST_SLOPES

    def centre(self) -> Array:
        """The middle of each column's range, or else the value nearest to zero."""
        lower, upper = self._master.box
        is_finite = np.isfinite(lower) & np.isfinite(upper)
        middle = (np.where(is_finite, lower, 0.0) + np.where(is_finite, upper, 0.0)) / 2
        return np.asarray(np.where(is_finite, middle, np.clip(0.0, lower, upper)))

    def sample(self, near: Array, reach: float) -> Array:
        """The best of some random points, within a share `reach` of the ranges around a point."""
        master = self._master
        lower, upper = master.box
        (varied,) = np.nonzero(
            self._space.feeds_networks & ~master.model.integer & (upper - lower < np.inf)
        )
        size = master.model.width + max(
            step.size for c in master.copies for step in c.program.steps
        )
        points = np.tile(
            near, (int(np.clip(tuning.MOST_SAMPLED_NUMBERS // size, 1, tuning.SAMPLES)), 1)
        )
        steps = reach * (upper - lower)[varied]
        ends = np.clip([near[varied] - steps, near[varied] + steps], lower[varied], upper[varied])
        points[:, varied] = self._random.uniform(ends[0], ends[1], (len(points), len(varied)))
        points = self._space.completed(points)
        with np.errstate(all="ignore"):
            merits = [master.model.value(point) - self._violation(point) for point in points]
        return np.asarray(points[np.argmax(np.nan_to_num(merits, nan=-np.inf))])

    def climb(
        self, start: Array, settings: Settings, radius: float = tuning.FIRST_RADIUS
    ) -> Array | None:
        """Search from a start, and give the best point on the way that seemed feasible."""
        model, penalty = self._master.model, tuning.FIRST_PENALTY
        point, best = self._space.completed(start[None])[0], None
        last_gain = 0
        for number in range(tuning.MOST_STEPS if np.isfinite(point).all() else 0):
            value, violation = model.value(point), self._violation(point)
            if violation <= _BROKEN and (best is None or value > model.value(best)):
                if best is None or value > model.value(best) + self._incumbent.gap.at(value) / 100:
                    last_gain = number
                best = point
            if best is not None and number - last_gain > tuning.IDLE_STEPS and violation <= _BROKEN:
                break
            step = solve_subproblem(self._subproblem(point, radius), settings)
            if step is None:
                break
            step = step[: model.width]
            gain, mended = model.value(step) - value, violation - self._violation(step)
            if mended > _BROKEN / 2:
                # Mending a constraint must be worth more than it costs in the objective.
                penalty = max(penalty, -1.5 * gain / mended)
            elif gain <= self._incumbent.gap.at(value) / 100:
                break
            trial = self._space.completed(step[None])[0]
            with np.errstate(all="ignore"):
                actual = model.value(trial) - value + penalty * (violation - self._violation(trial))
            taken = np.abs((step - point)[self._inputs] / self._ranges).max()
            quality = actual / max(gain + penalty * mended, 1e-300)
            if quality > 0:
                point = trial
            if not quality > 0.25:
                radius = min(radius, taken) / (2 if quality > 0 else 4)
            elif quality > 0.75:
                radius = min(max(radius, 2 * taken), 1.0)
            if radius < tuning.LEAST_RADIUS:
                break
        return self._finish(point, best)

    def _finish(self, last: Array, best: Array | None) -> Array | None:
        model, incumbent = self._master.model, self._incumbent
        points = [] if best is None else [best]
        if np.isfinite(last).all() and last is not best and self._violation(last) <= FEASIBILITY:
            points.append(last)
        for point in points:
            if incumbent.is_improved_by(model.value(point)):
                incumbent.offer(point)
        return max(points, key=model.value, default=None)

    def _excess(self, point: Array) -> Array:
        """How far each limit is broken: positive above its upper end, and negative below."""
        limits = self._space.limits
        values = limits.matrix @ point
        return np.asarray(values - np.clip(values, limits.lower, limits.upper))

    def _violation(self, point: Array) -> float:
        outside = np.maximum(self._master.cones.excess(point), 0.0)
        excesses = np.append(np.abs(self._excess(point)), outside)
        return float(excesses[~(excesses <= _BROKEN / 10)].sum())

    def _subproblem(self, point: Array, radius: float) -> SparseModel:
        """The master on the tangents. A limit that the point breaks may stay broken, at a cost."""
        master, limits, excess = self._master, self._space.limits, self._excess(point)
        model, (broken,) = master.model, np.nonzero(np.abs(excess) > _BROKEN / 10)
        lower, upper = np.full(model.width, -np.inf), np.full(model.width, np.inf)
        lower[self._inputs] = point[self._inputs] - radius * self._ranges
        upper[self._inputs] = point[self._inputs] + radius * self._ranges
        held = model.integer | (model.lower == model.upper)
        lower[held] = upper[held] = point[held]
        pairs = zip(master.copies, self._read, strict=True)
        tangents = Form.join([copy.tangent(point, read) for copy, read in pairs])
        entries = -np.sign(excess[broken]), (broken, np.arange(len(broken)))
        slacks = csr_array(entries, shape=(len(limits), len(broken)))
        parts = [
            self._space.definitions,
            replace(limits, matrix=csr_array(hstack([limits.matrix, slacks], format="csr"))),
            Rows.of(tangents.matrix, -tangents.offset, -tangents.offset),
        ]
        wider = replace(model, lower=lower, upper=upper).relaxed()
        wider = wider.with_columns(np.zeros(len(broken)), np.abs(excess[broken]))
        costs = np.append(model.objective, np.full(len(broken), -tuning.SLACK_COST))
        return replace(wider, rows=Rows.join(parts, wider.width), objective=costs)
