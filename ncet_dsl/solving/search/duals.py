"""Optimised slopes and multipliers on a folded network: alpha-CROWN and beta-CROWN.

They are sought in float32, where any error costs only tightness. One float64 pass then gives
the bound.
"""

import time
from dataclasses import dataclass, replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.folded import FoldedNetwork, as_single
from ncet_dsl.solving.search.relaxation import Backward, Lines

_ALPHA_RATE, _BETA_RATE, _SCALE_RATE, _MIX_RATE, _DECAY = 0.2, 0.2, 0.3, 0.5, 0.93


@dataclass(frozen=True, eq=False)
class Duals:
    """The free choices in a bound. Any values in their ranges give a valid one."""

    alpha: Array
    """`(units, batch)` lower slopes, in `[0, 1]`."""
    beta: Array
    """`(units, batch)` multipliers of the split constraints, not negative."""
    mix: Array
    """`(width, batch)` logarithms of the weights that combine a case's rows."""


@dataclass(frozen=True, eq=False)
class Subproblems:
    """A batch of upper bounds to find, each on the least of some rows of the network."""

    network: FoldedNetwork
    rows: IndexArray
    """`(width, batch)`, all in one layer or all in the goal."""
    lines: Lines
    signs: Array | None = None
    """`(units, batch)`: 1 or -1 where `z` is constrained to that sign, and otherwise 0."""
    centre: Array | None = None
    radius: Array | None = None
    direction: float = 1.0
    """-1 bounds the negated rows."""

    def initial(self) -> Duals:
        """CROWN's slopes, and rows weighted to the same size."""
        shape = (len(self.lines.below), self.rows.shape[1])
        alpha = as_single(np.broadcast_to(self.lines.below, shape))
        mix = as_single(np.zeros(self.rows.shape))
        if len(self.rows) > 1:
            sizes = np.abs(self.network.weights[self.network.units :]).sum(axis=1) + 1e-30
            mix -= np.log(sizes)[self.rows - self.network.units]
        return Duals(alpha, np.zeros_like(alpha), mix)

    def backward(self, duals: Duals) -> Backward:
        """The linear bound that `duals` give."""
        network, lines, dtype = self.network, self.lines, self.network.weights.dtype
        columns = network.inputs + len(lines.below)
        shares = self.direction * _softmax(duals.mix.astype(dtype))
        if len(self.rows) == 1:
            picked = network.weights[self.rows[0], :columns]
            coefficients = np.multiply(picked.T, self.direction, order="C")
        else:
            spread = np.zeros((len(network.weights) - network.units, self.rows.shape[1]), dtype)
            for rows, share in zip(self.rows - network.units, shares, strict=True):
                spread[rows, np.arange(len(rows))] += share
            coefficients = network.weights[network.units :].T @ spread
        below = np.where(lines.intercept > 0, duals.alpha, lines.above)
        shifts = None if self.signs is None else duals.beta * self.signs
        bound = Backward(network, coefficients, replace(lines, below=below), shifts)
        bound.offset += (shares * network.offset[self.rows]).sum(axis=0)
        if dtype == np.float64:
            bound.offset += (np.abs(shares) * network.noise[self.rows]).sum(axis=0)
        return bound

    def corner(self, bound: Backward) -> Array:
        """The `t` that maximises the linear bound."""
        if self.centre is None or self.radius is None:
            return np.asarray(np.sign(bound.slopes))
        return np.asarray(self.centre + np.sign(bound.slopes) * self.radius)

    def single(self) -> "Subproblems":
        """The same in float32."""
        lines = (self.lines.below, self.lines.above, self.lines.intercept)
        signs, centre, radius = (
            None if x is None else as_single(x) for x in (self.signs, self.centre, self.radius)
        )
        single = Lines(*map(as_single, lines))
        return Subproblems(
            self.network.single, self.rows, single, signs, centre, radius, self.direction
        )


@dataclass(frozen=True, eq=False)
class Descent:
    """The best duals met, and an estimate of the relaxation's optimal `z` and `t`."""

    duals: Duals
    z: Array
    t: Array


def descend(problems: Subproblems, start: Duals, steps: int, deadline: float) -> Descent:
    """Lower the bounds by projected Adam."""
    problems = problems.single()
    duals, best = (Duals(start.alpha.copy(), start.beta.copy(), start.mix.copy()) for _ in "ab")
    least = np.full(problems.rows.shape[1], np.inf, np.float32)
    alpha, beta, scale, mix = _Adam(), _Adam(), _Adam(), _Adam()
    for step in range(steps):
        bound = problems.backward(duals)
        value = bound.maximum(problems.centre, problems.radius)
        better = value < least
        least = np.where(better, value, least)
        for kept, new in zip(vars(best).values(), vars(duals).values(), strict=True):
            np.copyto(kept, new, where=better)
        t = problems.corner(bound)
        z, h = bound.follow(t)
        if step == 0:
            sum_z, sum_t = z.copy(), t.copy()
            pulls = np.abs(bound.on_units)
            pulls += pulls.sum(axis=0) / max(len(pulls), 1)
        else:
            sum_z += z
            sum_t += t
        if step == steps - 1 or time.monotonic() >= deadline:
            break
        rate = _DECAY**step
        move = alpha.step(np.minimum(bound.on_units, 0) * z, _ALPHA_RATE * rate)
        np.clip(duals.alpha - move, 0, 1, out=duals.alpha)
        if problems.signs is not None:
            # To prove a domain empty, its multipliers must be able to grow geometrically.
            slack = problems.signs * z
            move = beta.step(slack, _BETA_RATE * rate) * (pulls + duals.beta)
            growth = np.exp(-scale.step((slack * duals.beta).sum(axis=0), _SCALE_RATE * rate))
            np.maximum(duals.beta * growth - move, 0, out=duals.beta)
        if len(problems.rows) > 1:
            duals.mix[...] -= mix.step(_mix_gradient(problems, duals, t, h), _MIX_RATE * rate)
    return Descent(best, sum_z / (step + 1), sum_t / (step + 1))


def _mix_gradient(problems: Subproblems, duals: Duals, t: Array, h: Array) -> Array:
    network = problems.network
    goal = network.weights[network.units :] @ np.vstack([t, h])
    goal += network.offset[network.units :, None]
    rows = np.take_along_axis(goal, problems.rows - network.units, axis=0)
    return np.asarray(rows - (_softmax(duals.mix) * rows).sum(axis=0))


def _softmax(logarithms: Array) -> Array:
    weights = np.exp(logarithms - logarithms.max(axis=0))
    return np.asarray(weights / weights.sum(axis=0))


class _Adam:
    """The latest gradient counts extra, which damps the swings about a kink."""

    _MEAN, _SQUARE, _LATEST = 0.7, 0.95, 2.0

    def __init__(self) -> None:
        self.count = 0

    def step(self, gradient: Array, rate: float) -> Array:
        """The move to subtract. The sums are kept unnormalised, which saves passes."""
        if self.count:
            self.mean *= self._MEAN
            self.mean += gradient
            self.square *= self._SQUARE
            self.square += np.square(gradient)
        else:
            self.mean: Array = gradient.copy()
            self.square: Array = np.square(gradient) + 1e-30
        self.count += 1
        mean_terms = (1 - self._MEAN**self.count) / (1 - self._MEAN)
        square_terms = (1 - self._SQUARE**self.count) / (1 - self._SQUARE)
        move = self._LATEST * gradient
        move += self.mean
        move /= np.sqrt(self.square)
        move *= rate * square_terms**0.5 / mean_terms
        return np.asarray(move)
