"""`solve`: the user's own CVXPY problem, with networks in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp

from ncet_dsl.api.recorded import recorded
from ncet_dsl.embedded.master.files import write_problem
from ncet_dsl.embedded.solving import solve_embedded
from ncet_dsl.errors import ArgumentError
from ncet_dsl.files import FilePath
from ncet_dsl.hashing import digest
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, RELATIVE_GAP, Gap
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding, bindings_of
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.options import Count, Seconds, Tolerance, checked
from ncet_dsl.properties.hashes import network_hash
from ncet_dsl.records import current_record
from ncet_dsl.search.progress import progress_line
from ncet_dsl.search.results import RelativeGap, Result


@checked
@recorded
def solve(
    problem: cp.Problem,
    *encodings: MILPEncoding | Sequence[MILPEncoding],
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    solver: str | None = None,
    progress: bool | None = None,
    threads: Count = 1,
    verbose: bool = False,
    solver_options: Mapping[str, Any] | None = None,
    write: FilePath | None = None,
) -> Result:
    """Solve a CVXPY problem that holds encoded networks, and fill its variables.

    Every point is replayed through the graphs, so the answer is about the networks themselves, even
    for a `form_relaxation`. Your constraints get the dual values of the problem with its integers
    fixed. Ctrl-C gives the best so far. Without a point, every value is None.

    Args:
        problem: A linear, quadratic or second-order cone problem. It may have integers of its own.
            Values that its variables hold are the start, and the answer is never worse than a
            feasible start.
        *encodings: The problem's encodings, one by one or in a list. Any that is left out is still
            replayed, but is not shown in the result.
        time_limit: Seconds for the whole call. It may be `math.inf`.
        relative_gap: With `absolute_gap`, how near the bound must be for "optimal".
        absolute_gap: The larger of the two distances counts.
        solver: "highs", "scip" or "gurobi", in either case. By default HiGHS takes linear problems
            and SCIP the others.
        progress: Whether to show a line of progress; by default on a terminal, after a second.
        threads: How many threads HiGHS or Gurobi may use.
        verbose: Whether the solver prints its log of the whole problem.
        solver_options: The solver's own options, by its names for them.
        write: A path that ends in `.mps` or `.lp`. The whole problem is written there first, at its
            parameters' current values.

    Returns:
        The result, in the problem's own sense and with the objective's constant. With several
        encodings, the names in `inputs` and `outputs` end in their position, as in `"x[0]"`. An
        encoding with a copy for each row has that axis in its values too.

    Raises:
        InvalidBoundsError: A parameter's value puts an input outside the box that was encoded.
    """
    deadline = Deadline.after(time_limit)
    start, listed = deadline.now, _listed(problem, encodings)
    hashes = [network_hash(encoding.graph) for encoding in listed]
    current_record().network_hash = digest(*hashes) if len(hashes) > 1 else hashes[0]
    if write is not None:
        write_problem(problem, write)
    sign = 1.0 if isinstance(problem.objective, cp.Maximize) else -1.0
    with progress_line("solve", sign, progress) as report:
        settings = Settings(
            deadline,
            report=report,
            threads=threads,
            verbose=verbose,
            options=dict(solver_options or {}),
        )
        result = solve_embedded(problem, listed, Gap(relative_gap, absolute_gap), solver, settings)
    return replace(result, seconds=deadline.now - start)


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
