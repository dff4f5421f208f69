"""Two MILPs for one maximisation: of the folded network, which is compact, or of the program."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array

from ncet_dsl.arrays import Array, SlotBounds
from ncet_dsl.bounding.folded.derivatives import DerivativeBounds
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.folded.tightening import tighten
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.tolerances import FEASIBILITY, SHORTEST_BIG_M
from ncet_dsl.milp.encode.convexity import drop_needless_binaries
from ncet_dsl.milp.encode.effects import largest_effect
from ncet_dsl.milp.encode.encoder import encode
from ncet_dsl.milp.tighten.by_lp import tighten as tighten_by_lp
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.steps import Max
from ncet_dsl.search.incumbent import Maximum

_TIGHTENING_SHARE = 0.2
_CUTOFF_ROOM = 10
"""The cutoff is this many gaps below the incumbent, which so stays well inside the model."""


@dataclass(frozen=True, eq=False)
class Posed:
    """A task whose maximum is no less than the goal's, a point of it, and the way back.

    `effect` is that of its largest big-M on the objective.
    """

    task: SparseModel
    start: Array
    input_at: Callable[[Array], Array]
    effect: float


class Formulation(Protocol):
    def posed(self, until: Deadline) -> Posed:
        """The task for a try that ends at `until`."""


def models(best: Maximum, slots: SlotBounds, face: FoldedNetwork | None) -> list[Formulation]:
    """The models to try, in order. `face` is a part of the box where the maximum is attained."""
    # A model built for the inputs above a cutoff may misjudge those below it.
    general: list[Formulation] = [_Encoded(best, slots, face, cut_off=c) for c in (True, False)]
    steps = best.problem.program.steps
    # Folding turns a pool into a tournament, whose relaxation is weaker than the encoder's.
    if face is None or any(isinstance(step, Max) and step.groups.shape[1] > 4 for step in steps):
        return general
    # Folded units are scaled to their ranges, and not to what a solver's tolerance in them does.
    gain = np.abs(DerivativeBounds(face, NEVER.within(0.0)).ends).max(initial=0.0)
    is_benign = gain * FEASIBILITY <= 10 * best.gap.at(best.value)
    return [_Folded(best, face), *general] if is_benign else general


class _Folded:
    """The columns are the coordinates, each unit's parts above and below zero, and its switch."""

    def __init__(self, best: Maximum, network: FoldedNetwork) -> None:
        self._best, self._network = best, network

    def posed(self, until: Deadline) -> Posed:
        soon = until.share(_TIGHTENING_SHARE)
        network = self._network = tighten(self._network, 16, soon)
        inputs, units = network.inputs, network.units
        derivatives = DerivativeBounds(network, soon)
        # Where the goal never rises with a unit, the objective presses it onto its curve.
        switched = derivatives.ends[1, inputs:] > 0
        above, below = np.maximum([network.upper, -network.lower], SHORTEST_BIG_M)
        one = eye_array(units, format="csr")
        some, count = one[switched], int(switched.sum())
        weights = csr_array(network.weights[:-1])
        blocks: Any = [
            [-weights[:, :inputs], one - weights[:, inputs:], -one, None],
            [None, some, None, diags_array(-above[switched], shape=(count, count))],
            [None, None, some, diags_array(below[switched], shape=(count, count))],
        ]
        task = SparseModel(
            rows=Rows.of(
                block_array(blocks, format="csr"),
                np.concatenate([network.offset[:-1], np.full(2 * count, -np.inf)]),
                np.concatenate([network.offset[:-1], np.zeros(count), below[switched]]),
            ),
            lower=np.concatenate([-np.ones(inputs), np.zeros(2 * units + count)]),
            upper=np.concatenate([np.ones(inputs), above, below, np.ones(count)]),
            integer=np.arange(inputs + 2 * units + count) >= inputs + 2 * units,
            objective=np.concatenate([network.weights[-1], np.zeros(units + count)]),
            constant=network.offset[-1] + derivatives.drift,
        )
        t = network.coordinates(self._best.point)
        z = network.rows_at(t[:, None])[:units, 0]
        start = np.concatenate([t, np.maximum(z, 0), np.maximum(-z, 0), z[switched] > 0])
        effects = (above + below) * np.abs(derivatives.ends[:, inputs:]).max(axis=0)
        effect = float(effects[switched].max(initial=0.0))
        return Posed(task, start, lambda v: network.points(v[:inputs, None])[0], effect)


class _Encoded:
    """The encoder scales each unit by its effect, and refuses what no solver can take."""

    def __init__(
        self, best: Maximum, slots: SlotBounds, face: FoldedNetwork | None, *, cut_off: bool
    ) -> None:
        self._best, self._slots, self._face, self._cut_off = best, slots, face, cut_off
        self._tries, self._loss = 0, 0.0

    def posed(self, until: Deadline) -> Posed:
        best, goal, (c,) = self._best, self._best.problem, self._best.problem.on_outputs
        if not self._tries:
            self._narrow_to_face(until.share(0.5))
        slots = self._tightened(until)
        self._tries += 1
        encoder = encode(goal.program, slots)
        drop_needless_binaries(encoder, c)
        model, form = encoder.model(), encoder.objective(c)
        costs = np.bincount(form.matrix.indices, form.matrix.data, model.width).astype(np.float64)
        constant = float(form.offset[0] + form.error[0] + goal.offset[0] + self._loss)
        task = replace(model, objective=costs, constant=constant)
        box = np.hstack(slots[: len(goal.program.input_names)])
        start = encoder.columns_at(np.clip(best.point, *box))
        return Posed(task, start, encoder.input_at, largest_effect(encoder, c))

    def _narrow_to_face(self, deadline: Deadline) -> None:
        best, goal, face = self._best, self._best.problem, self._face
        if face is None or face.inputs == np.count_nonzero(goal.lower < goal.upper):
            return
        if (loss := float(face.noise[-1])) < best.gap.at(best.value) / 100:
            fixed = np.clip(face.centre, goal.lower, goal.upper)
            lower, upper = np.where(face.radius > 0, [goal.lower, goal.upper], fixed)
            self._slots = slot_bounds(
                goal.program, lower, upper, "crown", known=self._slots, deadline=deadline
            )
            self._loss = loss

    def _tightened(self, until: Deadline) -> SlotBounds:
        """Bounds that hold wherever the incumbent can be beaten."""
        best, goal = self._best, self._best.problem
        soon = until.share(_TIGHTENING_SHARE)
        self._slots = tighten_by_lp(goal.program, self._slots, deadline=soon) or self._slots
        if not (self._tries and self._cut_off):
            return self._slots
        least = best.value - _CUTOFF_ROOM * best.gap.at(best.value) - goal.offset
        cutoff, soon = (
            Rows.of(goal.on_outputs, lower=least),
            until.share(_TIGHTENING_SHARE),
        )
        under = tighten_by_lp(goal.program, self._slots, on_output=cutoff, deadline=soon)
        return under or self._slots
