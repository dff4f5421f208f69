"""Bounds under split constraints over any program: beta-CROWN.

Each variable's two bounds are constraints with a multiplier each. A large batch descends in
float32, and then one float64 pass gives its bounds.
"""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, Interval
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.multiplier_steps import MultiplierSteps
from ncet_dsl.bounding.program.alpha_crown import relaxed_run
from ncet_dsl.bounding.program.branching_variables import BranchingVariables
from ncet_dsl.bounding.program.enclosure import Enclosure, LinearBound, Objective
from ncet_dsl.bounding.program.placement import descent_backend, proving_backend
from ncet_dsl.numerics.backends import DOUBLE, Backend, backend_of, on_host
from ncet_dsl.numerics.deadline import OPERATIONS_PER_SECOND, Deadline
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.steps import Elementwise


@dataclass(frozen=True, eq=False)
class SplitMultipliers:
    """The free choices in the bounds of a batch of domains."""

    alphas: dict[int, Array]
    """For each relaxed step, `(batch, 1, slopes)`."""
    beta: Array
    """`(2 * variables, batch)`: of the lower bounds, and then of the upper ones."""
    mix: Array
    """`(width, batch)` logarithms of the weights that combine a case's rows."""

    def copy(self, backend: Backend = DOUBLE) -> "SplitMultipliers":
        """A copy with its slopes on a backend."""
        alphas = {slot: 1.0 * backend.array(alpha) for slot, alpha in self.alphas.items()}
        return SplitMultipliers(alphas, self.beta.astype(np.float64), self.mix.astype(np.float64))

    def adopt(self, other: "SplitMultipliers", where: BoolArray) -> None:
        """Take the other's values in some of the domains."""
        for slot, alpha in self.alphas.items():
            members = backend_of(alpha).moved(np.flatnonzero(where))
            alpha[members] = other.alphas[slot][members]
        np.copyto(self.beta, other.beta, where=where)
        np.copyto(self.mix, other.mix, where=where)


@dataclass(frozen=True, eq=False)
class SplitDescent:
    """The best bounds met, with their multipliers, and what branching needs to know of them.

    Attributes:
        weights: The mean coefficient that reached each relaxed step, `(batch, 1, size)`.
        points: An estimate of the relaxation's optimum in each slot that those steps read.
        corner: The `(batch, inputs)` point that attains the last bound.
    """

    bound: Array
    multipliers: SplitMultipliers
    weights: dict[int, Array]
    points: dict[int, Array]
    corner: Array


class Lagrangian:
    """One case in each box of an enclosure, whose program's output is the problem's rows."""

    def __init__(
        self, enclosure: Enclosure, variables: BranchingVariables, ends: Interval, cases: Cases
    ) -> None:
        self._enclosure, self._variables, self._cases = enclosure, variables, cases
        self._lower, self._upper = ends

    def bound(self, multipliers: SplitMultipliers, backend: Backend = DOUBLE) -> LinearBound:
        """The linear bound that the multipliers give. Their slopes must be on the backend."""
        enclosure, variables, cases = self._enclosure, self._variables, self._cases
        output, members = enclosure.plan.output, np.arange(len(cases))
        on_rows = np.zeros((len(cases), 1, enclosure.plan.steps[output].size))
        for rows, share in zip(cases.rows, cases.multipliers(multipliers.mix), strict=True):
            on_rows[members, 0, rows] += share
        # Of a variable's two multipliers only the difference is used, so that no sum rounds.
        net = np.subtract(*np.split(multipliers.beta, 2))
        terms = np.where(net == 0, 0.0, net * np.where(net > 0, self._lower, self._upper))
        weights = {output: on_rows}
        for slot, span in variables.spans.items():
            if net[span].any():
                weights[slot] = variables.scatter(net, slot)[:, None]
        shift = roundoff(len(terms)) * np.abs(terms).sum(axis=0) - terms.sum(axis=0)
        objective = Objective(weights, enclosure.objective(weights).offset + shift[:, None])
        return enclosure.backward(objective.on(backend), None, multipliers.alphas)

    def descend(
        self,
        start: SplitMultipliers,
        first_mix: Array,
        steps: int,
        threshold: float,
        deadline: Deadline,
    ) -> SplitDescent:
        """Lower the bounds by projected Adam, until all are below the threshold."""
        enclosure, output = self._enclosure, self._enclosure.plan.output
        least = np.full(len(self._cases), np.inf)
        job = deadline.seconds_left * OPERATIONS_PER_SECOND
        backend = descent_backend(enclosure, output, len(least), job)
        current, best = start.copy(backend), start.copy(backend)
        moves, wanted = MultiplierSteps(self._cases, first_mix), {output, *self._variables.spans}
        weights: dict[int, Array] = {}
        sums: dict[int, Array] = {}
        with backend.own_precision():
            for step in range(steps):
                linear = self.bound(current, backend)
                best.adopt(current, better := linear.upper[:, 0] < least)
                least = np.where(better, linear.upper[:, 0], least)
                points, gradients = relaxed_run(enclosure, linear, current.alphas, wanted=wanted)
                weights = {k: weights.get(k, 0.0) + part for k, part in linear.weights.items()}
                sums = {slot: sums.get(slot, 0.0) + part for slot, part in points.items()}
                deadline.charge(2 * enclosure.pass_work(output, len(least)))
                if step == steps - 1 or (least < threshold).all() or deadline.expired:
                    break
                if step == 0:
                    sizes = np.tile(
                        self._typical_multipliers(_fetched(linear.weights), _fetched(points)),
                        (2, 1),
                    )
                for slot in gradients.keys() & current.alphas.keys():
                    moves.move_alpha(
                        current.alphas[slot], backend.xp.nan_to_num(gradients[slot]), slot
                    )
                z = self._variables.gather(
                    {k: on_host(points[k][:, 0]) for k in wanted}, len(least)
                )
                slack = np.nan_to_num(
                    np.vstack([z - self._lower, self._upper - z]), posinf=0, neginf=0
                )
                moves.move_beta(current.beta, slack, sizes)
                if self._cases.width > 1:
                    rows = np.take_along_axis(
                        on_host(points[output][:, 0]).T, self._cases.rows, axis=0
                    )
                    moves.move_mix(current.mix, np.nan_to_num(rows))
                moves.slow_down()
        if backend.is_single:
            proving = proving_backend(enclosure, output, len(least))
            least = self.bound(best.copy(proving), proving).upper[:, 0]
        weights, means = (_fetched(part, 1 / (step + 1)) for part in (weights, sums))
        corner = enclosure.region.maximizer(DOUBLE.array(linear.slopes))[:, 0]
        return SplitDescent(least, best.copy(), weights, means, corner)

    def _typical_multipliers(self, weights: dict[int, Array], points: dict[int, Array]) -> Array:
        """How much of the bound each variable can move, for each unit of its own range."""
        enclosure, variables = self._enclosure, self._variables
        widths = (variables.root[1] - variables.root[0])[:, None]
        effects = np.zeros(self._lower.shape)
        for operand in variables.operands:
            step, own = enclosure.plan.steps[operand.step], operand.elements
            if operand.step in weights and isinstance(step, Elementwise):
                low, high = variables.root_bounds(operand.step)
                effect = np.abs(weights[operand.step][:, 0, own]) * (high - low)[own]
            elif operand.step in weights:
                low, high = variables.root_bounds(step.operands[operand.position])
                at = [points[slot][:, 0] for slot in step.operands]
                pulled = step.pull_back(weights[operand.step][:, 0], *at)  # type: ignore[union-attr]
                effect = np.abs(pulled[operand.position][:, own]) * (high - low)[own]
            else:
                continue
            effects[variables.numbers(step.operands[operand.position], own)] += effect.T
        effects = np.nan_to_num(effects, posinf=0.0)
        return np.asarray(np.nan_to_num((effects + effects.mean(axis=0)) / widths, posinf=0.0))


def _fetched(arrays: dict[int, Array], scale: float = 1.0) -> dict[int, Array]:
    return {slot: scale * DOUBLE.array(array) for slot, array in arrays.items()}
