"""Optimised slopes and multipliers on a folded network: alpha-CROWN and beta-CROWN.

They are sought in float32, where any error costs only tightness. One float64 pass then gives
the bound.
"""

from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.backward import BackwardPass, Lines
from ncet_dsl.bounding.folded.network import FoldedNetwork, as_single
from ncet_dsl.bounding.multiplier_steps import MultiplierSteps, initial_mix
from ncet_dsl.numerics.deadline import Deadline


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The free choices in a bound. Any values in their ranges give a valid one."""

    alpha: Array
    """`(units, batch)` lower slopes, in `[0, 1]`."""
    beta: Array
    """`(units, batch)` multipliers of the split constraints, not negative."""
    mix: Array
    """`(width, batch)` logarithms of the weights that combine a case's rows."""

    def copy(self) -> "Multipliers":
        return Multipliers(self.alpha.copy(), self.beta.copy(), self.mix.copy())


@dataclass(frozen=True, eq=False)
class Subproblems:
    """A batch of upper bounds to find, one for each of `cases`."""

    network: FoldedNetwork
    cases: Cases
    """Over the rows of the whole network: all in one layer, or all among the last rows."""
    lines: Lines
    signs: Array | None = None
    """`(units, batch)`: 1 or -1 where `z` is constrained to that sign, and otherwise 0."""
    centre: Array | None = None
    radius: Array | None = None
    """With `centre`, a box of `t` for each, in place of the network's input set."""
    direction: float = 1.0
    """-1 bounds the negated rows."""

    def initial(self) -> Multipliers:
        """CROWN's slopes, and rows weighted to the same size."""
        alpha = as_single(
            np.broadcast_to(self.lines.below, (len(self.lines.below), len(self.cases)))
        )
        return Multipliers(alpha, np.zeros_like(alpha), as_single(self.first_mix()))

    def first_mix(self) -> Array:
        network = self.network
        if self.cases.width == 1:
            return np.zeros(self.cases.rows.shape)
        return initial_mix(self.cases, network.row_sizes[self.cases.rows - network.units])

    def backward(self, multipliers: Multipliers) -> BackwardPass:
        """The linear bound that the multipliers give."""
        network, lines, dtype = self.network, self.lines, self.network.weights.dtype
        rows, columns = self.cases.rows, network.inputs + len(lines.below)
        if len(rows) == 1:
            shares = np.full(rows.shape, self.direction, dtype)
            picked = network.weights[rows[0], :columns]
            coefficients = np.multiply(picked.T, self.direction, order="C")
        else:
            shares = self.cases.multipliers(multipliers.mix.astype(dtype))
            spread = np.zeros((len(network.weights) - network.units, rows.shape[1]), dtype)
            for own, share in zip(rows - network.units, shares, strict=True):
                spread[own, np.arange(len(own))] += share
            coefficients = network.weights[network.units :].T @ spread
        below = np.where(lines.intercept > 0, multipliers.alpha, lines.above)
        shifts = None if self.signs is None else multipliers.beta * self.signs
        bound = BackwardPass(network, coefficients, replace(lines, below=below), shifts)
        bound.offset += (shares * network.offset[rows]).sum(axis=0)
        if dtype == np.float64:
            bound.offset += (np.abs(shares) * network.noise[rows]).sum(axis=0)
        return bound

    def maximum(self, bound: BackwardPass) -> Array:
        """The largest value of a linear bound. An overflow gives infinity."""
        if self.centre is not None and self.radius is not None:
            top = (bound.slopes * self.centre + np.abs(bound.slopes) * self.radius).sum(axis=0)
        else:
            top = np.abs(bound.slopes).sum(axis=0)
            if self.network.region is not None:
                top = np.fmin(top, self.network.region.maximum(bound.slopes))
        return np.asarray(bound.offset + top)

    def maximizer(self, bound: BackwardPass) -> Array:
        """The `t` at which a linear bound is largest."""
        if self.centre is not None and self.radius is not None:
            return np.asarray(self.centre + np.sign(bound.slopes) * self.radius)
        if self.network.region is not None:
            return self.network.region.maximizer(bound.slopes)
        return np.asarray(np.sign(bound.slopes))

    def single(self) -> "Subproblems":
        """The same in float32."""
        lines = Lines(*map(as_single, (self.lines.below, self.lines.above, self.lines.intercept)))
        signs, centre, radius = (
            None if x is None else as_single(x) for x in (self.signs, self.centre, self.radius)
        )
        return Subproblems(
            self.network.single, self.cases, lines, signs, centre, radius, self.direction
        )


@dataclass(frozen=True, eq=False)
class Descent:
    """The best multipliers met, and an estimate of the relaxation's optimal `z` and `t`."""

    multipliers: Multipliers
    z: Array
    t: Array


def descend(problems: Subproblems, start: Multipliers, steps: int, deadline: Deadline) -> Descent:
    """Lower the bounds by projected Adam."""
    problems, current, best = problems.single(), start.copy(), start.copy()
    least = np.full(len(problems.cases), np.inf, np.float32)
    moves = MultiplierSteps(problems.cases, problems.first_mix())
    work = tuning.PASS_WORK + len(least) * problems.network.pass_work(len(start.alpha))
    for step in range(steps):
        bound = problems.backward(current)
        value = problems.maximum(bound)
        better = value < least
        least = np.where(better, value, least)
        for kept, new in zip(vars(best).values(), vars(current).values(), strict=True):
            np.copyto(kept, new, where=better)
        t = problems.maximizer(bound)
        z, h = bound.follow(t)
        if step == 0:
            sum_z, sum_t = z.copy(), t.copy()
            pulls = np.abs(bound.on_units)
            pulls += pulls.sum(axis=0) / max(len(pulls), 1)
        else:
            sum_z += z
            sum_t += t
        deadline.charge(work)
        if step == steps - 1 or deadline.expired:
            break
        moves.move_alpha(current.alpha, np.minimum(bound.on_units, 0) * z)
        if problems.signs is not None:
            moves.move_beta(current.beta, problems.signs * z, pulls)
        if problems.cases.width > 1:
            moves.move_mix(current.mix, _rows_at(problems, t, h))
        moves.slow_down()
    return Descent(best, sum_z / (step + 1), sum_t / (step + 1))


def _rows_at(problems: Subproblems, t: Array, h: Array) -> Array:
    network = problems.network
    rows = network.weights[network.units :] @ np.vstack([t, h])
    rows += network.offset[network.units :, None]
    return np.take_along_axis(rows, problems.cases.rows - network.units, axis=0)
