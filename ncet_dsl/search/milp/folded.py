"""The MILP of a folded network, for one objective row over a box. It is the most compact."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import block_array, csr_array, diags_array, eye_array

from ncet_dsl.arrays import IndexArray
from ncet_dsl.bounding.folded.derivatives import DerivativeBounds
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.folded.tightening import tighten
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.tolerances import FEASIBILITY, SHORTEST_BIG_M
from ncet_dsl.lp.trust import emptiness_margin
from ncet_dsl.milp import tuning
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Max
from ncet_dsl.search.milp.posed import Posed, Request


class FoldedFormulation:
    """The columns are the coordinates, each unit's parts above and below zero, and its binary."""

    def __init__(self, program: Program, network: FoldedNetwork, case: IndexArray) -> None:
        self._program, self._whole, self._case = program, network, case

    @cached_property
    def _network(self) -> FoldedNetwork:
        is_alone = len(self._whole.weights) == self._whole.units + 1
        return self._whole if is_alone else self._whole.only(self._case)

    def suits(self, resolution: float) -> bool:
        pools = [step.groups.shape[1] for step in self._program.steps if isinstance(step, Max)]
        if max(pools, default=0) > tuning.WIDEST_FOLDED_POOL:
            return False
        # Folded units are scaled to their ranges, and not to what a tolerance in them does.
        gain = np.abs(DerivativeBounds(self._network, NEVER.within(0.0)).ends).max(initial=0.0)
        return bool(gain * FEASIBILITY <= 10 * resolution)

    def pose(self, request: Request, turn: Deadline) -> Posed:
        soon = turn.share(tuning.TIGHTENING_SHARE)
        network = self._network = tighten(self._network, tuning.FOLDED_SLOPE_STEPS, soon)
        inputs, units = network.inputs, network.units
        derivatives = DerivativeBounds(network, soon)
        # Where the objective never rises with a unit, it presses the unit onto its curve.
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
        model = SparseModel(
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
        start = None
        if request.start is not None:
            t = network.coordinates(request.start)
            z = network.rows_at(t[:, None])[:units, 0]
            start = np.concatenate([t, np.maximum(z, 0), np.maximum(-z, 0), z[switched] > 0])
        effects = (above + below) * np.abs(derivatives.ends[:, inputs:]).max(axis=0)
        effect = float(effects[switched].max(initial=0.0))
        objective = Form(csr_array(model.objective[None]), np.zeros(1), np.zeros(1))
        (margin,) = emptiness_margin(objective, model.upper - model.lower)
        return Posed(
            model, start, lambda v: network.points(v[:inputs, None])[0], effect, margin=margin
        )
