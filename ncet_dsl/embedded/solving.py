"""One `solve`, from the user's CVXPY problem to the result and the variables' values."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.driver import Driver
from ncet_dsl.embedded.infeasibility import cause_of_infeasibility
from ncet_dsl.embedded.master.compilation import forget, record
from ncet_dsl.embedded.master.duals import row_duals
from ncet_dsl.embedded.master.reduced_space import ReducedSpace
from ncet_dsl.embedded.master.user_problem import UserMaster, without_networks
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.user_start import read_start, values_of
from ncet_dsl.lp.solvers.choice import chosen_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, RELATIVE_GAP, Gap
from ncet_dsl.milp.cvxpy.binding import bindings_in
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding, bindings_of, leading_axis
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.tolerances import warn_if_coarse
from ncet_dsl.search.results import INTERRUPTED, Result, judged, negated

_ROUNDING = 1e-12
_CVXPY_STATUS = {
    "optimal": cp.OPTIMAL,
    "feasible": cp.USER_LIMIT,
    "unknown": cp.USER_LIMIT,
    "infeasible": cp.INFEASIBLE,
    "unbounded": cp.UNBOUNDED,
}


@dataclass
class _Memory:
    """What is kept of a problem between solves. CVXPY keeps its compilation with `master`."""

    master: cp.Problem
    last_answer: dict[int, Array] = field(default_factory=dict)


_MEMORIES: WeakKeyDictionary[cp.Problem, _Memory] = WeakKeyDictionary()


def solve_embedded(
    problem: cp.Problem,
    shown: Sequence[MILPEncoding],
    gap: Gap,
    solver: str | None,
    settings: Settings,
) -> Result:
    """Solve a problem, and leave the answer in it. The result has the values of `shown`."""
    began = settings.deadline.now
    # A network that the caller left out must be replayed too.
    bindings = list(
        dict.fromkeys([*(b for e in shown for b in bindings_of(e)), *bindings_in(problem)])
    )
    if problem not in _MEMORIES:
        _MEMORIES[problem] = _Memory(without_networks(problem, bindings))
    memory, values = _MEMORIES[problem], values_of(problem)
    # Whoever names a solver or its options wants that solver to do the work.
    may_branch = solver is None and not settings.options
    forget(problem)
    try:
        master = UserMaster(memory.master, bindings, settings.deadline.share(tuning.BOUNDS_SHARE))
        settings = replace(settings, solver=chosen_solver(solver, linear=master.model.is_linear))
        start, rank = read_start(master, values, memory.last_answer)
        result = _Solve(master, rank, gap, settings, began, may_branch=may_branch).result(
            start, shown
        )
    except KeyboardInterrupt:
        result = Result("unknown", None, np.inf, reason=INTERRUPTED)
    except Exception:
        forget(problem)
        raise
    if result.value is None:
        forget(problem)
    record(problem, _CVXPY_STATUS[result.status])
    memory.last_answer = values_of(problem)
    return result if isinstance(problem.objective, cp.Maximize) else negated(result)


class _Solve:
    def __init__(
        self,
        master: UserMaster,
        rank: Array,
        gap: Gap,
        settings: Settings,
        began: float,
        *,
        may_branch: bool,
    ) -> None:
        self._master, self._rank, self._gap = master, rank, gap
        unit = master.scaling.objective_unit
        aim, report = _scaled(gap, master), settings.report or (lambda *_: None)
        self._incumbent = incumbent = Incumbent(
            ReducedSpace(master, rank), aim, lambda value, bound: report(unit * value, unit * bound)
        )
        self._settings = replace(settings, report=lambda _, bound: incumbent.report(bound))
        # Writing the answer out takes about as long as reading the problem in did.
        deadline = settings.deadline
        reserve = min(deadline.now - began, tuning.MOST_RESERVED * deadline.seconds_left)
        working = replace(self._settings, deadline=Deadline(deadline.at - reserve))
        self._driver = Driver(incumbent, working, _scaled(Gap(), master), may_branch=may_branch)

    def result(self, start: Array, shown: Sequence[MILPEncoding]) -> Result:
        """The answer, as that of a maximisation."""
        incumbent, driver, unit = self._incumbent, self._driver, self._master.scaling.objective_unit
        if self._master.has_conflict:
            self._check_parameters()
        driver.run(start)
        late = Deadline(self._settings.deadline.at + tuning.LATE_SECONDS)
        late = late.within(0.0) if driver.reason == INTERRUPTED else late
        bound, method = unit * incumbent.bound, incumbent.method or self._settings.solver
        if driver.is_unbounded:
            return Result("unbounded", None, np.inf, method=method)
        if incumbent.point is not None:
            inputs, outputs = self._fill(incumbent.point, shown, late)
            value = unit * incumbent.value
            found = Result("feasible", value, bound, inputs, outputs, method, driver.reason)
            if incumbent.is_settled:
                found = replace(found, reason="the gap is finer than the objective's rounding")
            if option := self._gap.default_at(value):
                seen = value - unit * np.array([0.0, self._master.scaling.objective_range])
                warn_if_coarse(option, self._gap.at(value), seen, "the objective")
            return judged(found, self._gap)
        if bound > -np.inf:
            return Result("unknown", None, bound, method=method, reason=driver.reason)
        self._check_parameters()
        cause = cause_of_infeasibility(
            self._master, self._rank, replace(self._settings, deadline=late)
        )
        return Result("infeasible", None, bound, method=method, reason=cause)

    def _check_parameters(self) -> None:
        for copy in self._master.copies:
            if not self._settings.deadline.expired:
                copy.binding.embedding.check_parameters(copy.binding.box)

    def _fill(
        self, point: Array, shown: Sequence[MILPEncoding], deadline: Deadline
    ) -> tuple[dict[str, Array], dict[str, Array]]:
        master = self._master
        flat_inputs = {copy.binding: copy.input_at(point) for copy in master.copies}
        for binding, flat_input in flat_inputs.items():
            for variable, value in binding.assignment(flat_input).items():
                variable.save_value(value)
        links = sum(len(binding.exact_links()) for binding in flat_inputs)
        if len(master.compiled.problem.constraints) > links + 1 and not deadline.expired:
            with suppress(KeyboardInterrupt):
                if (duals := row_duals(master, point, deadline)) is not None:
                    master.set_duals(point, duals)
        master.objective_at(point)
        inputs, outputs = dict[str, Array](), dict[str, Array]()
        for position, encoding in enumerate(shown):
            suffix, bindings = f"[{position}]" if len(shown) > 1 else "", bindings_of(encoding)
            rows = np.reshape([flat_inputs[b] for b in bindings], (*leading_axis(encoding), -1))
            given = bindings[0].encoder.program.unflatten(rows, encoding.graph.input_names)
            inputs |= {name + suffix: value for name, value in given.items()}
            results = encoding.graph.run(given)
            outputs |= {name + suffix: value for name, value in results.items()}
        return inputs, outputs


def _scaled(gap: Gap, master: UserMaster) -> Gap:
    """The gap to work for, in scaled units.

    A default gap is meant for an objective of about 1. It is made finer for one that varies less,
    or far less than its constant, since units and shifts must not move the answer.
    """
    reach, constant = master.scaling.objective_range, abs(master.model.constant)
    relative, absolute = gap.relative, gap.absolute / master.scaling.objective_unit
    if gap.relative == RELATIVE_GAP and constant > reach > 0:
        relative *= reach / constant
    if gap.absolute == ABSOLUTE_GAP and reach > 0:
        absolute = min(absolute, ABSOLUTE_GAP * reach)
    return Gap(relative, max(absolute, _ROUNDING * min(reach, 1.0), _ROUNDING / 100 * constant))
