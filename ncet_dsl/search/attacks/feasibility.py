"""Moving points onto the constraints of a case, by Gauss-Newton steps."""

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.search import tuning
from ncet_dsl.search.problem import Problem


def restored(
    problem: Problem, points: Array, cases: IndexArray, room: float, *, inputs_only: bool = False
) -> Array:
    """Points near the given ones that are likely to meet the constraints, each of its own case.

    Args:
        problem: The constraints, and the set that the points stay in.
        points: `(batch, inputs)`.
        cases: The case of each point.
        room: Inequalities are met with this much to spare, relative to their terms.
        inputs_only: Leave out the constraints on outputs, so that the program need not run.
    """
    own = problem.cases.take(cases)
    applies = np.zeros((len(problem.offset), len(points)), dtype=bool)
    applies[own.rows, np.arange(len(points))] = own.is_constraint
    if inputs_only:
        applies &= ~problem.on_outputs.any(axis=1, keepdims=True)
    active, free = np.zeros_like(applies), np.tile(problem.radius, (len(points), 1))
    for _ in range(tuning.REPAIR_STEPS if applies.any() else 0):
        values = None if inputs_only else problem.program.run(points)
        outputs = np.zeros((len(points), problem.program.output_size))
        outputs = outputs if values is None else values[problem.program.output]
        spare = room * problem.term_sizes(points, outputs) * ~problem.is_equality[:, None]
        shortfall = 2 * spare - problem.rows_at(points, outputs)
        if not (broken := applies & (shortfall > spare)).any():
            break
        # A row that was repaired stays at its limit, or the next step would break it again.
        active |= broken
        rows = _most_urgent(active, broken)
        jacobian = _jacobian(problem, values, rows, len(points)) * active[rows].T[:, :, None]
        wanted = np.where(active & broken.any(axis=0), shortfall, 0.0)[rows].T
        moved = points + free * _least_squares(jacobian * free[:, None], wanted)
        free *= (problem.lower <= moved) & (moved <= problem.upper)
        points = problem.region.project(np.where(np.isfinite(moved), moved, points), room)
    return points


def _most_urgent(active: BoolArray, broken: BoolArray) -> IndexArray:
    urgency = active.sum(axis=1) + broken.sum(axis=1)
    return np.argsort(-urgency)[: min(np.count_nonzero(urgency), tuning.REPAIRED_ROWS)]


def _jacobian(problem: Problem, values: list[Array] | None, rows: IndexArray, count: int) -> Array:
    """`(batch, rows, inputs)`. Only the rows that read outputs cost a backward pass."""
    jacobian = np.zeros((count, len(rows), len(problem.lower)))
    if problem.on_inputs is not None:
        jacobian += problem.on_inputs[rows]
    for place, weights in enumerate(problem.on_outputs[rows]):
        if values is not None and weights.any():
            jacobian[:, place] += problem.program.gradient(values, np.tile(weights, (count, 1)))
    return jacobian


def _least_squares(jacobian: Array, wanted: Array) -> Array:
    """The shortest steps that change the rows as wanted. The ridge copes with dependent rows."""
    lengths = np.linalg.norm(jacobian, axis=2)
    scale = np.where((lengths > 0) & np.isfinite(lengths + wanted), 1 / lengths, 0.0)
    rows = np.nan_to_num(jacobian) * scale[:, :, None]
    gram = rows @ rows.swapaxes(1, 2) + 1e-10 * np.eye(rows.shape[1])
    weights = np.linalg.solve(gram, np.nan_to_num(wanted * scale)[:, :, None])
    return np.asarray((rows * weights).sum(axis=1))
