"""Whether stable units are substituted into later rows, or get columns of their own."""

from collections import Counter
from typing import assert_never

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray, SlotBounds
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.sparse import with_entries
from ncet_dsl.milp import tuning
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import (
    Affine,
    Bilinear,
    Max,
    Piecewise,
    Rowwise,
    Smooth,
    Source,
    Staircase,
    Step,
)

_LARGEST_ERROR = 2.0**-30
"""Units whose relative rounding has grown past this get columns, which start afresh."""


class Substitution:
    """Counts the nonzeros of both choices on a sample of the rows that later steps will add."""

    def __init__(self, program: Program, bounds: SlotBounds) -> None:
        needed = [
            np.flatnonzero(step.unstable(*(bounds[operand] for operand in step.operands)))
            if isinstance(step, Piecewise | Max)
            else np.arange(0)
            for step in program.steps
        ]
        needed[program.output] = np.arange(program.output_size)
        counts = np.array([len(units) for units in needed])
        picks = np.linspace(0, counts.sum() - 1, min(tuning.SAMPLED_ROWS, counts.sum())).astype(
            np.intp
        )
        self._rows_per_sample = counts.sum() / max(len(picks), 1)
        uses = Counter(operand for step in program.steps for operand in step.operands)
        self.streams = {k for k, n in uses.items() if n > 1 and len(program.steps[k].operands) > 1}
        """Sums that several steps read, as in a residual network. Their forms grow with depth."""
        self._readers: dict[int, csr_array] = {}
        starts = np.cumsum(counts) - counts
        pending: dict[int, Array] = {}
        for slot in range(len(program.steps) - 1, -1, -1):
            step = program.steps[slot]
            reads = pending.pop(slot, np.zeros((len(picks), step.size)))
            if not isinstance(step, Affine) or slot in self.streams:
                self._readers[slot] = csr_array(reads)
            reads[:, needed[slot]] = 0.0
            own = np.flatnonzero((picks >= starts[slot]) & (picks < starts[slot] + counts[slot]))
            reads[own, needed[slot][picks[own] - starts[slot]]] = 1.0
            for operand, part in zip(step.operands, _read_by(step, reads, bounds), strict=True):
                pending[operand] = np.minimum(pending.get(operand, 0.0) + (part > 0), 1.0)

    def needs_columns(self, slot: int, units: IndexArray, form: Form, magnitude: Array) -> bool:
        """Whether these stable units of `slot`, equal to `form`, should get columns."""
        if (
            form.matrix.nnz > tuning.LARGEST_FORM
            or form.error.max() > _LARGEST_ERROR * magnitude.max()
        ):
            return True
        readers = self._readers[slot][:, units]
        substituted = (readers @ with_entries(form.matrix, np.ones(form.matrix.nnz))).nnz
        saved = self._rows_per_sample * (substituted - readers.nnz)
        return bool(saved > form.matrix.nnz + tuning.ROW_COST * len(units))


def _read_by(step: Step, reads: Array, bounds: SlotBounds) -> list[Array]:
    """Positive at the operands' elements that each sampled row reads through the step."""
    spread = [np.zeros((len(reads), len(bounds[k][0]))) for k in step.operands]
    match step:
        case Affine():
            return [linear.absolute.apply_transposed(reads) for linear in step.maps]
        case Piecewise():
            return [reads * step.curve.steepest_slope(*bounds[step.operands[0]])]
        case Max():
            group, member = np.nonzero(step.contenders(*bounds[step.operands[0]]))
            np.add.at(spread[0].T, step.groups[group, member], reads.T[group])
            return spread
        case Source() | Staircase() | Smooth() | Bilinear() | Rowwise():
            return spread  # these get columns of their own
        case _:
            assert_never(step)
