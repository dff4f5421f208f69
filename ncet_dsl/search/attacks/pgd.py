"""Projected gradient ascent from many starts at once, on the program or on a smoothed copy."""

from abc import abstractmethod

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.backward import BackwardPass, Lines
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.adam import Adam
from ncet_dsl.numerics.backends import SINGLE
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.attacks.feasibility import restored
from ncet_dsl.search.incumbent import Incumbent
from ncet_dsl.search.method import Method
from ncet_dsl.search.problem import Problem

ATTACK = "attack"


class GradientAttack(Method):
    """The loop of ascent, in which each point climbs on one case."""

    def __init__(self, incumbent: Incumbent, share: float) -> None:
        super().__init__(ATTACK, share)
        self._incumbent, self._random = incumbent, np.random.default_rng(0)

    @abstractmethod
    def _gradient(self, points: Array, cases: IndexArray, progress: float) -> Array | None:
        """Score the points, and give the direction to climb in. None ends the ascent."""

    @abstractmethod
    def _moved(self, points: Array, cases: IndexArray, gradient: Array, move: Array) -> Array:
        """The points after Adam's move, in the input set."""

    def _ascend(
        self, points: Array, cases: IndexArray, rates: Array, memory: float, deadline: Deadline
    ) -> None:
        adam = Adam(memory, memory)
        for step, rate in enumerate(rates):
            gradient = self._gradient(points, cases, step / len(rates))
            if gradient is None or step == len(rates) - 1 or deadline.expired:
                return
            points = self._moved(points, cases, gradient, adam.step(gradient, rate))

    def _pulls(self, rows: Array, cases: Cases) -> Array:
        """Each point pulls on the rows of its case as far as they fall short, or on its least."""
        members, pulls = np.arange(len(cases)), np.zeros_like(rows)
        if cases.width == 1:
            pulls[cases.rows, members] = 1
            return pulls
        own = rows[cases.rows, members]
        shortfalls = np.fmax(cases.levels(self._incumbent.threshold) - own, 0)
        objective = np.where(cases.is_constraint, np.inf, own)
        is_least = objective == objective.min(axis=0)
        pulls[cases.rows, members] = np.where(shortfalls.any(axis=0), shortfalls, is_least)
        return pulls


class PgdAttack(GradientAttack):
    """Multi-start PGD on the program. Later rounds use more starts and steps.

    Attributes:
        problem: The cases to attack. It may be narrowed to those that are still open.
    """

    def __init__(self, incumbent: Incumbent, share: float) -> None:
        super().__init__(incumbent, share)
        self.problem: Problem = incumbent.problem
        self._rounds, self._was_satisfied = 0, False

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        if self._rounds:
            self.polish(deadline)
        size, growth = self.problem.size, min(self._rounds, tuning.PGD_DOUBLINGS)
        count = int(np.clip(tuning.ATTACK_ELEMENTS // size, *tuning.PGD_STARTS)) << growth
        starts, cases = self._starts(max(1, min(count, tuning.MOST_ATTACK_ELEMENTS // size)))
        first, last = tuning.PGD_RATES
        rates = np.geomspace(first, last / (1 + growth**2), tuning.PGD_STEPS * (1 + 2 * growth) + 1)
        self._climb(starts, cases, rates, deadline)
        self._rounds += 1

    def polish(self, deadline: Deadline) -> None:
        """Climb from the incumbent, in steps that shrink until they no longer matter."""
        start = self._incumbent.point[None]
        first, last = tuning.DEEPENING_RATES if self._incumbent.satisfied else tuning.POLISH_RATES
        steps = tuning.POLISH_STEPS * (1 + 2 * np.clip(self._rounds - 1, 0, 6))
        self._climb(
            start, self._merits(start).argmax(axis=0), np.geomspace(first, last, steps), deadline
        )

    def _climb(self, points: Array, cases: IndexArray, rates: Array, deadline: Deadline) -> None:
        self._was_satisfied, self._latest = self._incumbent.satisfied, points
        # A long memory follows a ridge, and a short one turns quickly.
        self._ascend(points, cases, rates, len(rates) / (len(rates) + 10), deadline)
        deadline.charge(len(rates) * (tuning.ATTACK_STEP_WORK + len(points) * self.problem.work))
        if self.problem.cases.has_constraints:
            self._incumbent.offer(self._latest)

    def _merits(self, points: Array) -> Array:
        return self.problem.cases.values(
            self.problem.evaluate(points), penalty=tuning.REPAIR_PENALTY
        )

    def _starts(self, count: int) -> tuple[Array, IndexArray]:
        """Random points and corners, shared among the cases with the most promising first."""
        problem = self.problem
        shares = self._random.random((count, len(problem.lower)))
        shares[1::2] = np.clip(3 * shares[1::2] - 1, 0, 1)
        if not self._rounds:
            shares[0] = 0.5
        points = problem.lower * (1 - shares) + problem.upper * shares
        points = problem.region.project(points, self._incumbent.resolution)
        merits = self._merits(points)
        turns = np.arange(count) + (self._random.integers(len(merits)) if self._rounds > 1 else 0)
        cases = np.argsort(-merits.max(axis=1))[turns % len(merits)]
        return self._feasible(points, cases), cases

    def _gradient(self, points: Array, cases: IndexArray, progress: float) -> Array | None:
        problem, self._latest = self.problem, points
        values = problem.program.run(points)
        rows = problem.rows_at(points, values[problem.program.output])
        self._incumbent.consider(points, problem.scores(points, rows))
        if self._incumbent.satisfied != self._was_satisfied:
            return None
        pulls = self._pulls(rows, problem.cases.take(cases))
        return np.asarray(np.nan_to_num(problem.gradient(values, pulls.T) * problem.radius))

    def _moved(self, points: Array, cases: IndexArray, gradient: Array, move: Array) -> Array:
        problem, rate = self.problem, np.abs(move).max(axis=1, keepdims=True, initial=0.0)
        # Adam scales each element alone, and so comes to rest short of the peak on a slanted edge.
        if not problem.region.is_box:
            slopes = np.nan_to_num(gradient / problem.radius, posinf=0.0, neginf=0.0)
            step = np.minimum(rate, 1.0) * (problem.region.maximizer(slopes[None])[0] - points)
        elif problem.has_input_constraints:
            typical = np.sqrt(np.square(gradient).mean(axis=1, keepdims=True)) + 1e-300
            step = rate * gradient / typical * problem.radius
        else:
            step = move * problem.radius
        return self._feasible(
            problem.region.project(points + step, self._incumbent.resolution), cases
        )

    def _feasible(self, points: Array, cases: IndexArray) -> Array:
        if not self.problem.has_input_constraints:
            return points
        return restored(self.problem, points, cases, self._incumbent.resolution, inputs_only=True)


class SmoothedAttack(GradientAttack):
    """PGD on a folded network whose kinks are rounded off at first, and sharpen as it goes.

    Where most ReLUs are off, the true gradient says nothing of the steep peaks beyond them.
    """

    def __init__(self, network: FoldedNetwork, incumbent: Incumbent, share: float) -> None:
        super().__init__(incumbent, share)
        self._network = network
        width = max(network.weights.shape[1] + 1, network.cases.rows.size)
        self._count = int(np.clip(tuning.ATTACK_ELEMENTS // width, *tuning.SMOOTHED_STARTS))

    @property
    def turn_seconds(self) -> float:
        return tuning.SMOOTHED_TURN_SECONDS

    def run(self, turn: Deadline, deadline: Deadline) -> None:
        network, random, count = self._network, self._random, self._count
        cases = random.integers(len(network.cases), size=count)
        starts = SINGLE.array(random.uniform(-1, 1, (network.inputs, count)))
        self._widths = SINGLE.array(random.choice(np.geomspace(*tuning.SMOOTHING_WIDTHS), count))
        self._best, self._heights = starts.copy(), np.full(count, -np.inf)
        rates = np.geomspace(*tuning.SMOOTHED_RATES, tuning.SMOOTHED_STEPS)
        self._ascend(starts, cases, rates, tuning.SMOOTHED_MEMORY, deadline)
        deadline.charge(
            len(rates) * (tuning.ATTACK_STEP_WORK + count * network.pass_work(network.units))
        )
        self._incumbent.offer(network.points(self._best[:, np.argsort(-self._heights)[:2]]))

    def _gradient(self, points: Array, cases: IndexArray, progress: float) -> Array | None:
        network = self._network
        z = network.rows_at(points)
        units, rows = z[: network.units], z[network.units :]
        scores = network.cases.values(rows, penalty=tuning.REPAIR_PENALTY).max(axis=0)
        np.copyto(self._best, points, where=scores > self._heights)
        self._heights = np.fmax(self._heights, scores)
        if self._heights.max() > self._incumbent.threshold:
            return None
        widths = self._widths * tuning.SMOOTHING_LEFT**progress
        slopes = 0.5 + 0.5 * units / (np.abs(units) + widths)
        pulls = SINGLE.array(self._pulls(rows, network.cases.take(cases)))
        coefficients = SINGLE.constant(network.weights)[network.units :].T @ pulls
        return BackwardPass(
            network, coefficients, Lines(slopes, slopes, np.zeros_like(slopes))
        ).slopes

    def _moved(self, points: Array, cases: IndexArray, gradient: Array, move: Array) -> Array:
        return np.asarray(np.clip(points + move, -1, 1))
