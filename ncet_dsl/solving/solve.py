"""Solving the user's own CVXPY problem, with networks in it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ArgumentError
from ncet_dsl.lp.solvers.choice import chosen_solver
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, RELATIVE_GAP, Gap
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding, bindings_in
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding, bindings_of
from ncet_dsl.milp.cvxpy.retightening import retighten
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.options import Seconds, Tolerance, checked
from ncet_dsl.search.progress import progress_line
from ncet_dsl.search.results import INTERRUPTED, RelativeGap, Result, negated
from ncet_dsl.solving.compilation import Compiled, compile_problem, forget, record
from ncet_dsl.solving.problem_run import ProblemRun

_TIGHTENING_SHARE = 0.3
_CVXPY_STATUS = {
    "optimal": cp.OPTIMAL,
    "feasible": cp.USER_LIMIT,
    "unknown": cp.USER_LIMIT,
    "infeasible": cp.INFEASIBLE,
    "unbounded": cp.UNBOUNDED,
}


@checked
def solve(
    problem: cp.Problem,
    *encodings: MILPEncoding | Sequence[MILPEncoding],
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    solver: str | None = None,
    progress: bool | None = None,
) -> Result:
    """Solve a CVXPY problem that holds encoded networks, and fill its variables.

    The solver is given a start, and its point is replayed through the graphs. Ctrl-C gives the best
    so far. Without a point, every variable's value and `problem.value` are None.

    Args:
        problem: A linear, quadratic or second-order cone problem. It may have integers of its own.
            Values that the networks' inputs already have serve as a first guess.
        *encodings: The problem's encodings, one by one or in a list. Any that is left out is still
            replayed, but is not shown in the result.
        time_limit: Seconds for the whole call. It may be `math.inf`.
        relative_gap: With `absolute_gap`, how near the bound must be for "optimal".
        absolute_gap: The larger of the two distances counts.
        solver: "highs", "scip" or "gurobi", in either case. By default HiGHS takes linear problems
            and SCIP the others.
        progress: Whether to show a line of progress; by default on a terminal, after a second.

    Returns:
        The result, in the problem's own sense and with the objective's constant. With several
        encodings, the names in `inputs` and `outputs` end in their position, as in `"x[0]"`.

    Raises:
        InvalidBoundsError: A parameter's value puts an input outside the box that was encoded.
    """
    start = time.monotonic()
    listed = [b for encoding in _listed(problem, encodings) for b in bindings_of(encoding)]
    # A network that the caller left out must be replayed too.
    bindings = list(dict.fromkeys([*listed, *bindings_in(problem)]))
    guesses = {binding: _guess(binding) for binding in bindings}
    forget(problem)
    try:
        compiled = _tightened(problem, bindings, Deadline(start + _TIGHTENING_SHARE * time_limit))
    except KeyboardInterrupt:
        bound = np.inf if isinstance(problem.objective, cp.Maximize) else -np.inf
        return Result("unknown", None, bound, reason=INTERRUPTED, seconds=time.monotonic() - start)
    with progress_line("solve", compiled.sign, progress) as report:
        settings = Settings(
            deadline=Deadline(start + time_limit),
            solver=chosen_solver(solver, linear=compiled.task.is_linear),
            report=report,
        )
        run = ProblemRun(problem, compiled, bindings, Gap(relative_gap, absolute_gap), settings)
        run.advance(guesses, may_branch=solver is None)
    result = run.result(len(listed))
    if result.value is None:
        forget(problem)
    record(problem, _CVXPY_STATUS[result.status])
    result = replace(result, seconds=time.monotonic() - start)
    return result if compiled.sign > 0 else negated(result)


def _tightened(
    problem: cp.Problem, bindings: Sequence[CvxpyBinding], deadline: Deadline
) -> Compiled:
    implied = retighten(bindings, problem.constraints, deadline=deadline)
    whole = cp.Problem(problem.objective, problem.constraints + implied) if implied else problem
    return compile_problem(whole)


def _listed(problem: object, given: Sequence[Any]) -> list[MILPEncoding]:
    if not isinstance(problem, cp.Problem):
        raise ArgumentError(f"solve: problem must be a cvxpy.Problem, not {type(problem).__name__}")
    listed = [e for entry in given for e in (entry if isinstance(entry, list | tuple) else [entry])]
    if not listed:
        raise ArgumentError("solve: give the problem's encodings too, as in solve(problem, enc)")
    present = {constraint.id for constraint in problem.constraints}
    for position, encoding in enumerate(listed):
        if not isinstance(encoding, MILPEncoding):
            raise ArgumentError(
                f"solve: an encoding must come from form_milp, not be a {type(encoding).__name__}"
            )
        if not all(
            c.id in present for binding in bindings_of(encoding) for c in binding.constraints
        ):
            raise ArgumentError(
                f"solve: the problem lacks constraints of encoding {position}. Add all of "
                "enc.constraints to it."
            )
    return list(dict.fromkeys(listed))


def _guess(binding: CvxpyBinding) -> Array | None:
    """The flat input that the variables hold now, from the user or an earlier solve."""
    names = binding.encoder.program.input_names
    values: list[Any] = [binding.expression(name).value for name in names]
    if any(value is None for value in values):
        return None
    flat = np.concatenate([np.ravel(value) for value in values])
    return np.asarray(np.clip(np.nan_to_num(flat), *binding.box))
