"""Rows that strengthen the big-M form of units with one kink.

Split a unit's terms `w . v` into a chosen set and the rest, and let `z` be its binary. Then

    max(w . v + b, 0) <= chosen terms - (1 - z) * their minimum + z * (b + maximum of the rest).

All these rows together describe the convex hull of one unit over a box (Anderson and others,
2020). Choosing only unions of a few fixed groups gives the partition-based form (Tsay and others,
2021), here without its extra columns.
"""

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.session import LpSession
from ncet_dsl.lp.sparse import entry_rows, row_sums, with_entries
from ncet_dsl.milp import tuning
from ncet_dsl.milp.encode.binaries import SingleKinks
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.rounding import roundoff


def add_partition_rows(encoder: Encoder, partitions: int) -> None:
    """Sort each unit's terms by weight into equal groups, and add a row for each union."""
    for slot, hinges in encoder.hinges.items():
        matrix = hinges.distance.matrix
        row, lengths = entry_rows(matrix), np.diff(matrix.indptr)
        rank = np.empty(matrix.nnz, dtype=np.intp)
        rank[np.lexsort((matrix.data, row))] = np.arange(matrix.nnz) - matrix.indptr[row]
        group = rank * partitions // lengths[row]
        for union in range(1, 2**partitions - 1):
            chosen = (union >> group) & 1 == 1
            count = row_sums(matrix, chosen.astype(np.float64))
            proper = np.flatnonzero((count > 0) & (count < lengths))
            _add(encoder, slot, "partition", proper, _row(encoder, hinges, chosen)[proper])


def add_ideal_cuts(encoder: Encoder, objectives: Form, deadline: Deadline = NEVER) -> None:
    """Add the rows that are violated where the LP relaxation maximises each objective."""
    builder, lp, sent = encoder.builder, LpSession(deadline), 0
    for objective in list(range(len(objectives))) * tuning.CUT_ROUNDS:
        lp.extend(builder.lower, builder.upper, [block.rows for block in builder.row_blocks[sent:]])
        sent = len(builder.row_blocks)
        lp.maximum(objectives, objective, 1.0)
        if lp.last.point is None:
            return
        for slot, units, cuts in _separate(encoder, lp.last.point):
            _add(encoder, slot, "cut", units, cuts)


def _add(encoder: Encoder, slot: int, role: str, which: IndexArray, rows: Form) -> None:
    encoder.builder.slot = slot
    encoder.builder.add(role, encoder.hinges[slot].switches.units[which], rows)


def _separate(encoder: Encoder, columns: Array) -> list[tuple[int, IndexArray, Form]]:
    found = []
    for slot, hinges in encoder.hinges.items():
        matrix = hinges.distance.matrix
        least, most = _term_ranges(encoder, hinges)
        on = columns[hinges.switches.columns][entry_rows(matrix)]
        chosen = matrix.data * columns[matrix.indices] < least * (1 - on) + most * on
        rows = _row(encoder, hinges, chosen)
        violated = np.flatnonzero(rows.at(columns) > tuning.LEAST_CUT_VIOLATION)
        found.append((slot, violated, rows[violated]))
    return found


def _term_ranges(encoder: Encoder, hinges: SingleKinks) -> tuple[Array, Array]:
    matrix, builder = hinges.distance.matrix, encoder.builder
    ends = matrix.data * builder.lower[matrix.indices], matrix.data * builder.upper[matrix.indices]
    return np.minimum(*ends), np.maximum(*ends)


def _row(encoder: Encoder, hinges: SingleKinks, chosen: BoolArray) -> Form:
    """The left side minus the right, for one choice of stored entries."""
    distance, matrix = hinges.distance, hinges.distance.matrix
    least, most = _term_ranges(encoder, hinges)
    minimum = row_sums(matrix, least * chosen)
    on_weight = minimum + distance.offset + row_sums(matrix, most * ~chosen)
    error = 3 * roundoff(np.diff(matrix.indptr)) * encoder.builder.magnitude(distance)
    terms = Form(with_entries(matrix, matrix.data * chosen), -minimum, distance.error + error)
    return (
        Form.of_columns(hinges.above) - terms - Form.of_columns(hinges.switches.columns, on_weight)
    )
