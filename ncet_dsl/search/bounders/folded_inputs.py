"""Input splitting on a folded network."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, shares
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.box_bounds import BoxUnitBounds, LayerBlocks
from ncet_dsl.bounding.folded.multipliers import Subproblems, descend
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.backends import SINGLE, on_host
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import current_hardware
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.clipping import LinearRows
from ncet_dsl.search.bounders.input_splitting import InputSplitting, PairBounds
from ncet_dsl.search.domains import BoxDomains


class FoldedInputBounder(InputSplitting):
    """Only the units that are still unstable in a box are bounded anew."""

    def __init__(self, network: FoldedNetwork, limits: Array) -> None:
        self._network, self._blocks = network, LayerBlocks(network)
        columns, ones = network.weights.shape[1] + 1, np.ones(network.inputs)
        fastest = np.clip(tuning.BATCH_ELEMENTS // (columns * len(limits) ** 0.5), *tuning.BOXES)
        fitting = tuning.MOST_BATCH_ELEMENTS // (columns * network.cases.rows.size)
        batch = max(1, min(int(fastest) * current_hardware().speed, fitting))
        super().__init__((-ones, ones), (network.lower, network.upper), limits, batch)
        self.seconds_to_share = tuning.SECONDS_PER_SENT_BYTE * network.weights.nbytes
        if network.units > tuning.THREADED_UNITS and current_hardware().threads > 1:
            self.seconds_to_share = np.inf

    def candidates(self, coordinates: Array) -> Array:
        return self._network.best_points(coordinates)

    def tangents(self, coordinates: Array) -> tuple[Array, Array] | None:
        region = self._network.region
        return None if region is None else region.tangents(coordinates)

    def bound_pairs(
        self, domains: BoxDomains, cases: IndexArray, boxes: IndexArray, deadline: Deadline
    ) -> PairBounds:
        inherited = domains.hidden_lower, domains.hidden_upper
        units = BoxUnitBounds(self._blocks, (domains.lower, domains.upper), inherited, deadline)
        own = self._network.case_rows(cases)
        centre, radius = units.centre.take(boxes, axis=1), units.radius.take(boxes, axis=1)
        lines = units.lines.take(boxes)
        problems = Subproblems(self._network, own, lines, None, centre, radius).placed()
        steps = tuning.BOX_STEPS if own.width == 1 else tuning.BOX_STEPS_TO_MIX_ROWS
        descent = descend(problems, problems.initial(), steps, deadline)
        mixed = problems.backward(descent.multipliers)
        separate = (replace(problems, cases=Cases.of_single_rows(row)) for row in own.rows)
        linear = [*(row.backward(row.initial()) for row in separate), mixed]

        firsts = np.flatnonzero(np.diff(boxes, prepend=-1))
        pulls = np.add.reduceat(on_host(abs(mixed.on_units)), firsts, axis=1)
        steepness = np.add.reduceat(on_host(abs(mixed.slopes)), firsts, axis=1) * units.radius
        parts = units.blame(pulls * units.lines.intercept), steepness, units.radius
        rows = LinearRows(
            np.stack([on_host(bound.slopes) for bound in linear], axis=1),
            np.stack([on_host(bound.offset) for bound in linear]),
            np.vstack([own.is_constraint, np.zeros(len(own), dtype=bool)]),
        )
        looseness = np.tensordot(tuning.FOLDED_BLAME, [shares(part) for part in parts], 1)
        hidden = units.floor, units.ceiling
        multipliers = descent.multipliers.on(SINGLE)
        return PairBounds(rows, True, looseness, on_host(descent.t), hidden, multipliers)
