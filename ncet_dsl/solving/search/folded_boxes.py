"""Input splitting on a folded network."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.domains import Domains
from ncet_dsl.solving.search.duals import Subproblems, descend
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.input_splitting import InputSplitting, PairBounds, shares
from ncet_dsl.solving.search.unit_bounds import LayerBlocks, UnitBounds

_BATCH_ELEMENTS = 1 << 16
_MOST_ELEMENTS = 1 << 22
"""For the bounds of all the rows in a batch together."""
_STEPS, _STEPS_TO_MIX_ROWS = 6, 14
_SLOPE_WEIGHT = 0.05


class FoldedBoxes(InputSplitting):
    """Boxes inherit their units' bounds, and only the units still undecided are bounded anew."""

    def __init__(self, network: FoldedNetwork, bounds: Array) -> None:
        super().__init__(-np.ones(network.inputs), np.ones(network.inputs), bounds)
        self.network, self._blocks = network, LayerBlocks(network)
        columns = network.weights.shape[1] + 1
        fastest = int(np.clip(_BATCH_ELEMENTS // (columns * len(bounds) ** 0.5), 8, 512))
        self.batch = max(1, min(fastest, _MOST_ELEMENTS // (columns * network.cases.size)))

    def root(self) -> Domains:
        root, network = super().root(), self.network
        units = {"floor": network.lower[:, None], "ceiling": network.upper[:, None]}
        return Domains(root.bound, {**root.state, **units})

    def candidates(self, coordinates: Array) -> Array:
        return self.network.best_points(coordinates)

    def bound_pairs(
        self, domains: Domains, cases: IndexArray, boxes: IndexArray, deadline: float
    ) -> PairBounds:
        network, units = self.network, UnitBounds(self._blocks, domains, deadline)
        rows = network.units + network.cases[cases].T
        centre, radius = units.centre.take(boxes, axis=1), units.radius.take(boxes, axis=1)
        problems = Subproblems(network, rows, units.lines.take(boxes), None, centre, radius)
        steps = _STEPS if len(rows) == 1 else _STEPS_TO_MIX_ROWS
        descent = descend(problems, problems.initial(), steps, deadline)
        mixed = problems.backward(descent.duals)
        separate = (replace(problems, rows=row[None]) for row in rows)
        linear = [*(row.backward(row.initial()) for row in separate), mixed]

        firsts = np.flatnonzero(np.diff(boxes, prepend=-1))
        pulls = np.add.reduceat(np.abs(mixed.on_units), firsts, axis=1)
        steepness = np.add.reduceat(np.abs(mixed.slopes), firsts, axis=1) * units.radius
        blame = shares(units.blame(pulls * units.lines.intercept))
        return PairBounds(
            slopes=np.stack([bound.slopes for bound in linear], axis=1),
            offsets=np.stack([bound.offset for bound in linear]),
            looseness=blame + _SLOPE_WEIGHT * shares(steepness) + 1e-3 * shares(units.radius),
            guesses=descent.t,
            state={"floor": units.floor, "ceiling": units.ceiling},
        )
