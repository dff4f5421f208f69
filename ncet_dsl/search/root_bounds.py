"""CROWN and alpha-CROWN on the whole input set of a problem."""

from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, SlotBounds
from ncet_dsl.bounding import tuning as bounding_tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.folding import fold
from ncet_dsl.bounding.folded.forward_folding import ForwardFolding, folds_forwards
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.intervals import finite_or
from ncet_dsl.bounding.program.alpha_crown import Effort
from ncet_dsl.bounding.program.enclosure import LinearBound
from ncet_dsl.bounding.program.intersection import single_elements
from ncet_dsl.bounding.program.propagation import enclose, upper_bounds
from ncet_dsl.bounding.program.refinement import refined
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.program import Program
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.clipping import padded
from ncet_dsl.search.problem import Problem

_TINY = float(np.finfo(np.float64).smallest_subnormal)


class RootBounds:
    """The bounds of a program's slots over one input set, which many problems can share.

    With `outputs`, a large program is tightened only where those elements of its output read it.
    """

    def __init__(
        self,
        program: Program,
        region: Region,
        deadline: Deadline,
        outputs: IndexArray | None = None,
    ) -> None:
        self._program, self._region, self._is_optimised = program, region, False
        self._forward: ForwardFolding | None = None
        start = deadline.now
        is_large = sum(step.size for step in program.steps) > tuning.LEAST_FORWARD_SIZE
        self._enclose = partial(enclose, program, region, outputs=outputs if is_large else None)
        if (
            is_large
            and not program.inexact_slots
            and folds_forwards(program, intervals := enclose(program, region, "ibp"))
        ):
            self._forward = ForwardFolding(program, intervals, deadline)
            self._enclosure = enclose(program, region, "ibp", known=self._forward.bounds)
        else:
            self._enclosure = self._enclose(deadline=deadline, mixed=bool(program.inexact_slots))
        self._seconds = deadline.now - start

    def fold(self, problem: Problem, deadline: Deadline) -> FoldedNetwork | None:
        """The problem as a folded network, if it has one that fits."""
        rows, cases = problem.row_step, problem.cases
        network = self._forward and self._forward.network(rows, cases, deadline)
        return network or fold(self._program, self._region, self.slots, rows, cases, deadline)

    @property
    def slots(self) -> SlotBounds:
        intervals = map(self._enclosure.interval, range(len(self._program.steps)))
        return [(lower[0], upper[0]) for lower, upper in intervals]

    def can_optimise(self, deadline: Deadline) -> bool:
        """Whether the slots are yet to be optimised, and there is time for enough steps."""
        return not self._is_optimised and self._steps(deadline) >= tuning.LEAST_HIDDEN_STEPS

    def optimise(self, deadline: Deadline) -> None:
        """Tighten the slots with optimised slopes, unless that has been done."""
        if self._is_optimised:
            return
        known, self._is_optimised = self._enclosure.bounds, True
        self._enclosure = self._enclose(
            "alpha-crown", known=known, iterations=self._steps(deadline), deadline=deadline
        )

    def _steps(self, deadline: Deadline) -> int:
        """Few enough to reach the last layer in time. One costs the first bounds twice over."""
        most, left = bounding_tuning.HIDDEN_STEPS, deadline.seconds_left
        return most if 2 * most * self._seconds <= left else int(left / (2 * self._seconds))

    def is_dear(self, problem: Problem) -> bool:
        """Whether CROWN on all of its rows takes long."""
        return self._enclosure.plan.is_dear(len(problem.offset))

    def short_limits(self, problem: Problem) -> Array:
        """An upper bound of each case, from a pass through the last nonlinear layer alone."""
        plan = self._enclosure.plan.reaching(1)
        stop = plan.stops[plan.output]
        return self._limits(problem, upper_bounds(self._enclosure, problem.on_outputs, stop=stop))

    def limits(self, problem: Problem, deadline: Deadline = NEVER) -> Array:
        """The same by CROWN."""
        linear = upper_bounds(self._enclosure, problem.on_outputs, deadline=deadline)
        return self._limits(problem, linear)

    def optimised_limits(self, problem: Problem, threshold: float, until: Deadline) -> Array:
        """The same with slopes optimised until then, or until the cases are below a threshold."""
        steps, target = bounding_tuning.OUTPUT_STEPS, threshold - problem.offset
        linear = upper_bounds(
            self._enclosure, problem.on_outputs, iterations=steps, target=target, deadline=until
        )
        return self._limits(problem, linear)

    def _limits(self, problem: Problem, linear: LinearBound) -> Array:
        direct = np.fmin(linear.upper, single_elements(self._enclosure, problem.on_outputs))
        return case_limits(problem, linear, direct, 0)

    def floor(self, problem: Problem) -> float:
        """A lower bound of the objective that holds wherever it is defined."""
        rows = np.unique(problem.cases.rows[~problem.cases.is_constraint])
        return -float(
            self.limits(replace(problem.negated(), cases=Cases.of_single_rows(rows))).max()
        )

    def output_bounds(self, deadline: Deadline) -> Interval:
        """The bounds of the flat output, by CROWN."""
        lower, upper = refined(self._enclosure, self._program.output, None, Effort(0, deadline))
        return lower[0], upper[0]


class SharedRoots:
    """Makes root bounds. With `keep`, problems of one program over one set share them."""

    def __init__(self, *, keep: bool = False) -> None:
        self._keep = keep
        self._first: tuple[Program, RootBounds] | None = None

    def of(self, problem: Problem, deadline: Deadline) -> RootBounds:
        if self._first is not None and self._first[0] is problem.program:
            return self._first[1]
        read = np.flatnonzero(problem.on_outputs.any(axis=0))
        outputs = read if 0 < len(read) < problem.program.output_size and not self._keep else None
        root = RootBounds(problem.program, problem.region, deadline, outputs)
        if self._keep and self._first is None:
            self._first = problem.program, root
        return root


def case_limits(problem: Problem, linear: LinearBound, direct: Array, box: int) -> Array:
    """An upper bound of each case, from linear and constant ones of its rows' terms in outputs."""
    count = len(problem.offset)
    # Rounding a sum never changes its sign, so a tie can be told from a violation.
    total = direct[box, :count] + problem.offset
    rows = np.where(problem.strict & (total == 0), -_TINY, np.nextafter(total, np.inf))
    if problem.on_inputs is not None:
        slopes = linear.slopes[box, :count] + problem.on_inputs
        offsets = linear.offset[box, :count] + problem.offset
        offsets = padded(problem.lower[:, None], problem.upper[:, None], slopes.T, offsets)
        joint = np.nextafter(problem.region.maximum(slopes[None])[0] + offsets, np.inf)
        rows = np.where(problem.on_inputs.any(axis=1), finite_or(joint, np.inf), rows)
    return problem.cases.limits(rows)
