"""Optimised slopes and multipliers on a folded network: alpha-CROWN and beta-CROWN.

They are sought in float32, where any error costs only tightness. One float64 pass then gives
the bound.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.backward import BackwardPass, Lines
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.multiplier_steps import MultiplierSteps, initial_mix
from ncet_dsl.numerics.backends import (
    DOUBLE,
    SINGLE,
    Backend,
    alike,
    backend_of,
    namespace,
    on_host,
)
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import current_hardware


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The free choices in a bound. Any values in their ranges give a valid one."""

    alpha: Array
    """`(units, batch)` lower slopes, in `[0, 1]`."""
    beta: Array
    """`(units, batch)` multipliers of the split constraints, not negative."""
    mix: Array
    """`(width, batch)` logarithms of the weights that combine a case's rows."""

    def on(self, backend: Backend) -> "Multipliers":
        """The same in the place of a backend, in float32. The mix stays in NumPy."""
        return Multipliers(
            backend.single.array(self.alpha), backend.single.array(self.beta), self.mix
        )

    def where(self, chosen: BoolArray, other: "Multipliers") -> "Multipliers":
        """A copy of these in the chosen members of the batch, and of the other's elsewhere."""
        xp = namespace(chosen)
        return Multipliers(
            xp.where(chosen, self.alpha, other.alpha),
            xp.where(chosen, self.beta, other.beta),
            np.where(on_host(chosen), self.mix, other.mix) if len(self.mix) > 1 else self.mix,
        )


@dataclass(frozen=True, eq=False)
class Subproblems:
    """A batch of upper bounds to find, one for each of `cases`. Results lie where `lines` do."""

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

    @cached_property
    def backend(self) -> Backend:
        return backend_of(self.lines.above)

    @property
    def work(self) -> float:
        """About how many operations a backward and a forward pass take."""
        return len(self.cases) * self.network.pass_work(len(self.lines.above))

    def on(self, backend: Backend) -> "Subproblems":
        signs, centre, radius = (
            None if x is None else backend.array(x) for x in (self.signs, self.centre, self.radius)
        )
        lines = self.lines.on(backend)
        return Subproblems(self.network, self.cases, lines, signs, centre, radius, self.direction)

    def placed(self) -> "Subproblems":
        """The same on the device, if there is one and it pays."""
        return self.on(current_hardware().backend(self.work))

    def initial(self) -> Multipliers:
        """CROWN's slopes, and rows weighted to the same size."""
        single, shape = self.backend.single, (len(self.lines.below), len(self.cases))
        alpha = single.zeros(*shape) + single.array(self.lines.below)
        return Multipliers(alpha, single.zeros(*shape), SINGLE.array(self.first_mix()))

    def first_mix(self) -> Array:
        network = self.network
        if self.cases.width == 1:
            return np.zeros(self.cases.rows.shape)
        return initial_mix(self.cases, network.row_sizes[self.cases.rows - network.units])

    def backward(self, multipliers: Multipliers) -> BackwardPass:
        """The linear bound that the multipliers give."""
        network, lines, backend = self.network, self.lines, self.backend
        rows, columns = self.cases.rows, network.inputs + len(lines.below)
        weights, xp = backend.constant(network.weights), backend.xp
        if len(rows) == 1:
            shares = np.full(rows.shape, self.direction)
            coefficients = backend.empty(columns, rows.shape[1])
            picked = weights[backend.moved(rows[0]), :columns]
            xp.multiply(picked.T, self.direction, out=coefficients)
        else:
            shares = self.cases.multipliers(DOUBLE.array(multipliers.mix))
            spread = np.zeros((len(weights) - network.units, rows.shape[1]))
            for own, share in zip(rows - network.units, shares, strict=True):
                spread[own, np.arange(len(own))] += share
            coefficients = weights[network.units :].T @ backend.array(spread)
        below = xp.where(lines.intercept > 0, multipliers.alpha, lines.above)
        shifts = None if self.signs is None else multipliers.beta * self.signs
        bound = BackwardPass(network, coefficients, replace(lines, below=below), shifts)
        bound.offset += backend.array((shares * network.offset[rows]).sum(axis=0))
        if not backend.is_single:
            bound.offset += backend.array((np.abs(shares) * network.noise[rows]).sum(axis=0))
        return bound

    def maximum(self, bound: BackwardPass) -> Array:
        """The largest value of a linear bound. An overflow gives infinity."""
        if self.centre is not None and self.radius is not None:
            top = (bound.slopes * self.centre + abs(bound.slopes) * self.radius).sum(axis=0)
        else:
            top = abs(bound.slopes).sum(axis=0)
            if (region := self.network.region) is not None:
                within = self.backend.array(region.maximum(on_host(bound.slopes)))
                top = self.backend.xp.fmin(top, within)
        return cast(Array, bound.offset + top)

    def maximizer(self, bound: BackwardPass) -> Array:
        """The `t` at which a linear bound is largest."""
        if self.centre is None and (region := self.network.region) is not None:
            return self.backend.array(region.maximizer(on_host(bound.slopes)))
        signs: Array = self.backend.xp.sign(bound.slopes)
        if self.centre is None or self.radius is None:
            return signs
        return self.centre + signs * self.radius


@dataclass(frozen=True, eq=False)
class Descent:
    """The best multipliers met, and an estimate of the relaxation's optimal `z` and `t`."""

    multipliers: Multipliers
    z: Array
    t: Array


def descend(problems: Subproblems, start: Multipliers, steps: int, deadline: Deadline) -> Descent:
    """Lower the bounds by projected Adam."""
    problems, best = problems.on(single := problems.backend.single), start.on(single)
    current = Multipliers(1.0 * best.alpha, 1.0 * best.beta, best.mix.copy())
    xp, least = single.xp, single.zeros(len(problems.cases)) + np.inf
    moves = MultiplierSteps(problems.cases, problems.first_mix())
    for step in range(steps):
        bound = problems.backward(current)
        value = problems.maximum(bound)
        better = value < least
        least, best = xp.where(better, value, least), current.where(better, best)
        t = problems.maximizer(bound)
        z, h = bound.follow(t)
        if step == 0:
            sum_z, sum_t = 1.0 * z, 1.0 * t
            pulls = abs(bound.on_units)
            pulls += pulls.sum(axis=0) / max(len(pulls), 1)
        else:
            sum_z += z
            sum_t += t
        deadline.charge(tuning.PASS_WORK + problems.work)
        if step == steps - 1 or deadline.expired:
            break
        moves.move_alpha(current.alpha, bound.on_units.clip(None, 0) * z)
        if problems.signs is not None:
            moves.move_beta(current.beta, problems.signs * z, pulls)
        if problems.cases.width > 1:
            moves.move_mix(current.mix, _rows_at(problems, t, h))
        moves.slow_down()
    return Descent(best, sum_z / (step + 1), sum_t / (step + 1))


def _rows_at(problems: Subproblems, t: Array, h: Array) -> Array:
    network = problems.network
    rows = on_host(alike(network.weights, t)[network.units :] @ namespace(t).vstack([t, h]))
    rows += network.offset[network.units :, None]
    return np.take_along_axis(rows, problems.cases.rows - network.units, axis=0)
