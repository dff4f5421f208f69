"""The user's own rows and columns, rescaled to the units in which the networks are measured.

A solver meets a row to within 1e-6. That is all of `x <= 4e-6` when `x` feeds `1e6 * relu(x)`.
Every factor is a power of two, so the task stays exactly the same.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import entry_rows
from ncet_dsl.milp.encode.scaling import power_of_two
from ncet_dsl.solving.compilation import Compiled
from ncet_dsl.solving.copies import Copy

_SMALL = 2.0**-7
"""A solver's tolerance is over 1e-4 of anything smaller."""
_LARGEST = 2.0**24
"""No side of a row is scaled past this, where its rounding would near the tolerance."""
_LINKS = 4


def conditioned(compiled: Compiled, copies: Sequence[Copy]) -> Compiled:
    """The problem with no row, and no column of the user's, that is small beside the tolerance."""
    task = compiled.task
    own = ~task.integer
    for columns in (*(copy.columns for copy in copies), *task.cones):
        own[columns] = False
    sizes = np.where(own, task.upper - task.lower, 1.0)
    for copy in copies:
        for port in copy.binding.ports.values():
            sizes[copy.columns[port.columns]] = np.minimum(port.resolution / port.scale, 1.0)
    sizes[task.lower == task.upper] = 0.0
    for _ in range(_LINKS):
        sizes = np.where(own, np.minimum(sizes, _implied_sizes(task, sizes)), sizes)
    finest = np.abs(np.clip(0.0, task.lower, task.upper)) / _LARGEST
    units = np.where(own & (sizes > 0), _if_small(np.maximum(sizes, finest)), 1.0)
    largest, _, _ = _largest_terms(task.rows.matrix, sizes)
    side = (
        np.nan_to_num(np.abs([task.rows.lower, task.rows.upper]), posinf=0).max(axis=0) / _LARGEST
    )
    factors = 1 / _if_small(np.where(largest > 0, np.maximum(largest, side), 0.0))
    if (units == 1).all() and (factors == 1).all():
        return compiled
    stretch = diags_array(units)
    scaled = replace(
        task,
        rows=Rows.of(
            diags_array(factors) @ task.rows.matrix @ stretch,
            task.rows.lower * factors,
            task.rows.upper * factors,
        ),
        lower=task.lower / units,
        upper=task.upper / units,
        objective=task.objective * units,
        curvature=None if task.curvature is None else csr_array(stretch @ task.curvature @ stretch),
    )
    return replace(compiled, task=scaled, units=units, fine_rows=np.flatnonzero(factors > 1))


def _if_small(sizes: Array) -> Array:
    return np.where(sizes < _SMALL, power_of_two(sizes), 1.0)


def _implied_sizes(task: SparseModel, sizes: Array) -> Array:
    """In an equation, the largest term can vary only about as much as the next."""
    (equal,) = np.nonzero(task.rows.lower == task.rows.upper)
    matrix = csr_array(task.rows.matrix[equal])
    _, entry, runner_up = _largest_terms(matrix, sizes)
    tied, implied = runner_up > 0, np.full(len(sizes), np.inf)
    change = np.maximum(runner_up, np.abs(task.rows.upper[equal]) / _LARGEST)[tied]
    np.minimum.at(implied, matrix.indices[entry[tied]], change / np.abs(matrix.data[entry[tied]]))
    return implied


def _largest_terms(matrix: csr_array, sizes: Array) -> tuple[Array, IndexArray, Array]:
    """For each row: its largest term, the position of that entry, and the next largest term."""
    rows, count = entry_rows(matrix), matrix.shape[0]
    terms = np.abs(matrix.data) * np.where(matrix.data == 0, 0.0, sizes[matrix.indices])
    largest, runner_up, entry = np.zeros(count), np.zeros(count), np.zeros(count, dtype=np.intp)
    np.maximum.at(largest, rows, terms)
    (tops,) = np.nonzero(terms == largest[rows])
    entry[rows[tops]] = tops
    terms[entry[rows[tops]]] = 0.0
    np.maximum.at(runner_up, rows, terms)
    return largest, entry, runner_up
