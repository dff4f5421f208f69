"""Bounds tightened by linear programs over the relaxed model, layer by layer.

    tighten(program, bounds)                        # the units that decide binaries and big-Ms
    tighten(program, bounds, whole=slots)           # and every element of these slots
    tighten(program, bounds, on_output=Rows.of(c[None], lower=incumbent))    # under a cutoff

The result is None only when the extra rows are proven to leave no input. Under `on_output` the
bounds hold just for inputs that meet those rows, so a model built on them needs the rows too.
"""

from collections.abc import Collection
from typing import assert_never

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, Interval, SlotBounds
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.ranges import LpBudget, tighten_form
from ncet_dsl.lp.session import LpSession, ProvenInfeasibleError
from ncet_dsl.lp.sparse import row_sums
from ncet_dsl.milp import tuning
from ncet_dsl.milp.encode.encoder import Encoder, StepRelaxer, relax_to_box
from ncet_dsl.milp.encode.size import encoding_cost
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.maps import Sparse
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


def tighten(
    program: Program,
    bounds: SlotBounds,
    *,
    whole: Collection[int] = (),
    on_input: SparseModel | None = None,
    on_output: Rows | None = None,
    deadline: Deadline = NEVER,
    budget: LpBudget | None = None,
    relax_step: StepRelaxer = relax_to_box,
) -> list[Interval] | None:
    """Bounds for each slot that are no looser than the given, proven ones.

    Args:
        program: Any program. Steps with no exact model are relaxed by `relax_step`.
        bounds: The flat `(lower, upper)` of each slot.
        whole: Slots to tighten in every element besides. Not with `on_output`.
        on_input: Rows on the flat input, which is the model's first columns.
        on_output: Rows on the flat output, whose matrix may go on to the flat input.
        deadline: When to stop. A step that is too large to encode by then is not begun.
        budget: How much work the LPs may take; by default any.
        relax_step: See `Encoder`.
    """
    lp, budget = LpSession(deadline), budget or LpBudget()
    tightener = _Tightener(Encoder(program, bounds, relax_step=relax_step), lp, budget, on_input)
    try:
        if on_output is None:
            tightener.while_encoding(whole)
        else:
            tightener.under(on_output)
    except ProvenInfeasibleError:
        return None
    return tightener.encoder.bounds


def deciding_elements(step: Step, operand: Interval) -> BoolArray:
    """The elements of an operand whose bounds decide a step's binaries or big-Ms."""
    size = len(operand[0])
    match step:
        case Source() | Affine():
            return np.zeros(size, dtype=np.bool_)
        case Piecewise():
            return step.unstable(operand)
        case Max():
            kept = step.contenders(*operand)
            kept &= kept.sum(axis=1, keepdims=True) > 1
            return np.asarray(np.bincount(step.groups[kept], minlength=size) > 0)
        case Staircase() | Smooth() | Bilinear() | Rowwise():
            return np.ones(size, dtype=np.bool_)
        case _:
            assert_never(step)


class _Tightener:
    def __init__(
        self, encoder: Encoder, lp: LpSession, budget: LpBudget, region: SparseModel | None
    ):
        self.encoder, self.steps = encoder, encoder.program.steps
        self.lp, self.budget = lp, budget
        self._blocks_sent, self._constrained = 0, region is not None
        for _ in encoder.program.input_names:
            encoder.encode_next()
        self._extra = [] if region is None else [self._region_rows(region)]

    def _region_rows(self, region: SparseModel) -> Rows:
        flat, builder = self.encoder.input, self.encoder.builder
        others = np.arange(len(flat), region.width)
        columns = len(builder.lower) + np.arange(len(others))
        builder.columns("region", others, region.lower[others], region.upper[others], lambda *_: 0)
        # The user's variables may be unbounded, so their terms stay as they are, without rounding.
        rows = region.rows
        own = Form.of_columns(columns).matrix
        terms = builder.mapped(Sparse(csr_array(rows.matrix[:, : len(flat)])), flat)
        terms += Form(rows.matrix[:, len(flat) :] @ own, np.zeros(len(rows)), rows.error)
        return rows.over(terms)

    @property
    def spent(self) -> bool:
        return self.budget.is_spent(self.lp)

    def _encodes_next(self) -> bool:
        """Encode one more step, unless there is no time for it and for LPs after it."""
        cost = encoding_cost(self.steps[len(self.encoder.forms)])
        if self.spent or not self.lp.deadline.affords(2 * cost):
            return False
        self.encoder.encode_next()
        self.lp.deadline.charge(cost)
        return True

    def while_encoding(self, whole: Collection[int]) -> None:
        """Tighten each step's operands just before the step is encoded with them."""
        for slot in range(len(self.encoder.forms), len(self.steps)):
            self._tighten_operands(self.steps[slot])
            if not self._encodes_next():
                return
            self._narrow(slot, *self._interval(slot))
            if slot in whole and not self._copies_bounds(slot):
                self._tighten_slot(slot, np.ones(self.steps[slot].size, dtype=np.bool_))

    def under(self, rows: Rows) -> None:
        """Tighten on the whole model, with rows on its output."""
        encoder = self.encoder
        while len(encoder.forms) < len(self.steps):
            if not self._encodes_next():
                return
        self._extra.append(encoder.rows_on(encoder.output_and_input, rows))
        self._constrained = True
        self._send()
        self.lp.maximum(Form.constant(np.zeros(1)), 0, 1.0)
        for slot, step in enumerate(self.steps):
            if isinstance(step, Source) and step.size <= tuning.FEW_INPUTS_UNDER_CUTOFF:
                self._tighten_slot(slot, np.ones(step.size, dtype=np.bool_))
            else:
                self._tighten_operands(step)

    def _copies_bounds(self, slot: int) -> bool:
        """Bound a step from its operand's bounds where an LP could do no better."""
        step, bounds = self.steps[slot], self.encoder.bounds
        if isinstance(step, Piecewise) and step.curve.is_relu:
            self._narrow(slot, *(np.maximum(end, 0.0) for end in bounds[step.operands[0]]))
            return True
        return False

    def _tighten_operands(self, step: Step) -> None:
        is_relu = isinstance(step, Piecewise) and step.curve.is_relu
        for slot in step.operands:
            wanted = deciding_elements(step, self.encoder.bounds[slot])
            if isinstance(step, Max) and slot in self.encoder.switches:
                wanted[self.encoder.switches[slot].units] = False  # their operands had their turn
            self._tighten_slot(slot, wanted, until_signed=is_relu)

    def _interval(self, slot: int) -> Interval:
        builder = self.encoder.builder
        return self.encoder.forms[slot].interval(builder.lower, builder.upper)

    def _narrow(self, slot: int, lower: Array, upper: Array) -> None:
        known = self.encoder.bounds[slot]
        lower, upper = np.fmax(known[0], lower), np.fmin(known[1], upper)
        if np.any(lower > upper):
            raise ProvenInfeasibleError
        self.encoder.bounds[slot] = lower, upper

    def _send(self) -> None:
        builder = self.encoder.builder
        rows = [block.rows for block in builder.row_blocks[self._blocks_sent :]] + self._extra
        if rows or len(builder.lower) > len(self.lp.lower):
            self.lp.extend(builder.lower, builder.upper, rows)
        self._blocks_sent, self._extra = len(builder.row_blocks), []

    def _may_gain(self, slot: int) -> BoolArray:
        """Over a plain box, intervals are already exact for what is affine in the input."""
        matrix = self.encoder.forms[slot].matrix
        inner = (matrix.indices >= self.encoder.program.input_size) | self._constrained
        return row_sums(matrix, inner.astype(np.float64)) > 0

    def _tighten_slot(self, slot: int, wanted: BoolArray, *, until_signed: bool = False) -> None:
        """Solve up to two LPs for each wanted element."""
        if not wanted.any() or self.spent:
            return
        units = np.flatnonzero(wanted & self._may_gain(slot))
        if not len(units):
            return
        self._send()
        lower, upper = (end.copy() for end in self.encoder.bounds[slot])
        ends = tighten_form(
            self.lp,
            self.encoder.forms[slot][units],
            (lower[units], upper[units]),
            until_signed=until_signed,
            budget=self.budget,
        )
        lower[units], upper[units] = ends
        self._narrow(slot, lower, upper)
