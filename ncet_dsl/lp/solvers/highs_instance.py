"""Sparse models in highspy."""

import highspy
import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel


def new_highs() -> highspy.Highs:
    """An empty, silent solver."""
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    return highs


def run_on_one_thread(highs: highspy.Highs) -> None:
    """Solve, and leave no thread pool behind: it would fail the next solve with other `threads`."""
    highs.setOptionValue("threads", 1)
    highs.resetGlobalScheduler(True)
    try:
        highs.run()
    finally:
        highs.resetGlobalScheduler(True)


def add_columns(highs: highspy.Highs, lower: Array, upper: Array) -> None:
    """Append continuous columns with no cost."""
    highs.addVars(len(lower), lower, upper)


def add_rows(highs: highspy.Highs, rows: Rows) -> bool:
    """Append rows, and tell whether HiGHS took them."""
    matrix = rows.matrix
    starts, columns = matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32)
    status = highs.addRows(
        len(rows), rows.lower, rows.upper, matrix.nnz, starts, columns, matrix.data
    )
    return bool(status != highspy.HighsStatus.kError)


def to_highs(model: SparseModel) -> highspy.Highs:
    """A silent solver that holds the model, with no objective."""
    highs = new_highs()
    add_columns(highs, model.lower, model.upper)
    if not add_rows(highs, model.rows):
        raise ExactnessContractError("HiGHS refused the model: a coefficient is 1e15 or more")
    binaries = np.flatnonzero(model.integer).astype(np.int32)
    highs.changeColsIntegrality(len(binaries), binaries, np.ones(len(binaries), dtype=np.uint8))
    return highs
