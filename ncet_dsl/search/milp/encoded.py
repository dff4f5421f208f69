"""The encoder's MILP of one case, with its constraints and its input set."""

from dataclasses import replace

import numpy as np
from scipy.sparse import eye_array

from ncet_dsl.arrays import Array, IndexArray, SlotBounds
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.trust import RELATIVE_MARGIN, emptiness_margin
from ncet_dsl.milp import tuning
from ncet_dsl.milp.encode.convexity import drop_needless_binaries
from ncet_dsl.milp.encode.effects import largest_effect
from ncet_dsl.milp.encode.encoder import Encoder, encode
from ncet_dsl.milp.encode.scaling import power_of_two
from ncet_dsl.milp.encode.size import encoding_cost
from ncet_dsl.milp.tighten.by_lp import tighten
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.maps import Sparse
from ncet_dsl.primitives.program import Program
from ncet_dsl.search.milp.balls import BallRows
from ncet_dsl.search.milp.posed import Posed, Request
from ncet_dsl.search.problem import Problem


class SharedBounds:
    """Bounds that hold for all cases. LPs tighten them at each try, until one round has ended.

    Attributes:
        loss: How much higher the objective may be outside the box of these bounds.
    """

    def __init__(self, program: Program, slots: SlotBounds, loss: float = 0.0) -> None:
        self._program, self._slots, self.loss = program, slots, loss
        self._is_done = False

    def tightened(self, deadline: Deadline) -> SlotBounds:
        """The bounds, after more work on them if any is left."""
        if not self._is_done:
            self._slots = tighten(self._program, self._slots, deadline=deadline) or self._slots
            self._is_done = not deadline.expired
        return self._slots


class EncodedFormulation:
    """The encoder scales each unit by its effect, and refuses what no solver can take."""

    def __init__(self, case: Problem, shared: SharedBounds, *, uses_cutoff: bool) -> None:
        self._case, self._shared, self._uses_cutoff = case, shared, uses_cutoff
        self._is_constraint = np.zeros(len(case.offset), dtype=np.bool_)
        self._is_constraint[case.cases.rows[case.cases.is_constraint]] = True
        self._objectives = np.unique(case.cases.rows[~case.cases.is_constraint])
        parts = [case.on_outputs] if case.on_inputs is None else [case.on_outputs, case.on_inputs]
        self._weights = np.hstack(parts)
        self._narrowed: SlotBounds | None = None
        self._level = -np.inf

    def suits(self, resolution: float) -> bool:
        return True

    def pose(self, request: Request, turn: Deadline) -> Posed | None:
        case, slots = self._case, self._tightened(request, turn)
        if slots is None:
            return None
        encoder = encode(case.program, slots)
        turn.charge(sum(map(encoding_cost, case.program.steps)))
        drop_needless_binaries(encoder, case.on_outputs)
        builder, values = encoder.builder, encoder.output_and_input
        weights = np.pad(self._weights, ((0, 0), (0, len(values) - self._weights.shape[1])))
        forms = builder.mapped(Sparse(Rows.of(weights).matrix), values).plus(case.offset)
        forms = forms.plus(0.0, roundoff(0) * np.abs(forms.offset))
        margins = emptiness_margin(forms, builder.upper - builder.lower)
        limited = np.flatnonzero(self._is_constraint)
        floors = -margins[limited] if request.with_margins else -forms.error[limited]
        objective, rows = self._least_of(encoder, forms[self._objectives])
        rows += [_at_least(encoder, forms[limited], floors)] if len(limited) else []
        ball_rows, cones = self._balls(encoder, request)
        model = encoder.model()
        costs = np.bincount(objective.matrix.indices, objective.matrix.data, model.width)
        model = replace(
            model.with_rows(Rows.join(rows + ball_rows, model.width)),
            objective=costs.astype(np.float64),
            constant=float(objective.offset[0] + objective.error[0] + self._shared.loss),
            cones=cones,
        )
        box = np.hstack(slots[: len(case.program.input_names)])
        start = None if request.start is None else encoder.columns_at(np.clip(request.start, *box))
        margin = float(margins[self._objectives].max())
        return Posed(model, start, encoder.input_at, *self._effects(encoder), margin, self._level)

    def _tightened(self, request: Request, turn: Deadline) -> SlotBounds | None:
        """Bounds that hold wherever the constraints are met and the cutoff is reached."""
        slots = self._narrowed or self._shared.tightened(turn.share(tuning.TIGHTENING_SHARE))
        cutoff = request.cutoff - self._shared.loss
        limits = np.where(self._is_constraint, 0.0, -np.inf)
        limits[self._objectives] = np.maximum(limits[self._objectives], cutoff)
        if not (self._uses_cutoff and np.isfinite(limits).any()):
            return slots
        lower = np.nextafter(limits - self._case.offset, -np.inf)
        rows, soon = Rows.of(self._weights, lower=lower), turn.share(tuning.TIGHTENING_SHARE)
        self._level = max(self._level, request.cutoff)
        self._narrowed = tighten(self._case.program, slots, on_output=rows, deadline=soon)
        return self._narrowed

    def _least_of(self, encoder: Encoder, forms: Form) -> tuple[Form, list[Rows]]:
        """The objective. The least of several rows gets a column that none of them is below."""
        if len(forms) == 1:
            return forms, []
        builder = encoder.builder
        low, high = (float(end.min()) for end in forms.interval(builder.lower, builder.upper))
        scale = float(power_of_two(np.array(high - low)))
        scale = max(min(scale, 1.0), scale / 2**13)

        def least_at(values: list[Array], columns: Array) -> float:
            return float(forms.at(columns).min() - high) / scale

        column = builder.columns("least", np.arange(1), 2 * (low - high) / scale, 0.0, least_at)
        least = Form.of_columns(column, scale).plus(high)
        excess = forms - least[np.zeros(len(forms), dtype=np.intp)]
        excess = excess.plus(0.0, roundoff(0) * np.abs(excess.offset))
        return least, [_at_least(encoder, excess, -excess.error)]

    def _balls(
        self, encoder: Encoder, request: Request
    ) -> tuple[list[Rows], tuple[IndexArray, ...]]:
        rows, cones = [], []
        for span, ball in self._case.region.balls():
            own = BallRows(encoder, span, ball, 1 + RELATIVE_MARGIN * request.with_margins)
            if ball.norm == 2 and request.with_cones:
                own.add_cone()
            elif ball.norm == 2:
                own.add_tangents(request.touched)
            rows += own.rows
            cones += [] if own.cone is None else [own.cone]
        return rows, tuple(cones)

    def _effects(self, encoder: Encoder) -> tuple[float, float]:
        """Of the largest big-M: on the objective, and on constraints in their outputs' units."""
        sizes = np.abs(self._case.on_outputs)
        limited = sizes[self._is_constraint & sizes.any(axis=1)]
        effect = largest_effect(encoder, sizes[self._objectives].max(axis=0))
        if not len(limited):
            return effect, 0.0
        shares = limited / limited.max(axis=1, keepdims=True)
        return effect, largest_effect(encoder, shares.max(axis=0))


def _at_least(encoder: Encoder, forms: Form, floors: Array) -> Rows:
    return encoder.rows_on(forms, Rows.of(eye_array(len(forms)), lower=floors))
