"""Input splitting on a folded network."""

import time

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.domains import Domains
from ncet_dsl.solving.search.duals import Subproblems, descend
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.input_splitting import InputSplitting, PairBounds, shares
from ncet_dsl.solving.search.relaxation import Backward, Lines

_BATCH_ELEMENTS = 1 << 16
_PASS_ELEMENTS = 1 << 17
_STEPS, _STEPS_TO_MIX_ROWS = 4, 10
_SLOPE_WEIGHT = 0.05


class FoldedBoxes(InputSplitting):
    """Boxes inherit their units' bounds, and only the units still undecided are bounded anew."""

    def __init__(self, network: FoldedNetwork, bounds: Array) -> None:
        super().__init__(-np.ones(network.inputs), np.ones(network.inputs), bounds)
        self.network = network
        columns = network.weights.shape[1] + 1
        self.batch = int(np.clip(_BATCH_ELEMENTS // (columns * len(bounds) ** 0.5), 8, 512))

    def root(self) -> Domains:
        root, network = super().root(), self.network
        units = {"floor": network.lower[:, None], "ceiling": network.upper[:, None]}
        return Domains(root.bound, {**root.state, **units})

    def candidates(self, coordinates: Array) -> Array:
        return self.network.best_points(coordinates)

    def bound_pairs(
        self, domains: Domains, cases: IndexArray, boxes: IndexArray, deadline: float
    ) -> PairBounds:
        network, units = self.network, _UnitBounds(self.network, domains, deadline)
        rows = network.units + network.cases[cases].T
        centre, radius = units.centre.take(boxes, axis=1), units.radius.take(boxes, axis=1)
        problems = Subproblems(network, rows, units.lines.take(boxes), None, centre, radius)
        steps = _STEPS if len(rows) == 1 else _STEPS_TO_MIX_ROWS
        descent = descend(problems, problems.initial(), steps, deadline)
        mixed = problems.backward(descent.duals)
        separate = [units.backward(row, boxes, 1.0, network.units) for row in rows]
        linear = [*separate, mixed]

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


class _UnitBounds:
    """CROWN on each pair of a box and a unit that is undecided in it."""

    def __init__(self, network: FoldedNetwork, domains: Domains, deadline: float) -> None:
        self.network = network
        lower, upper = domains.state["lower"], domains.state["upper"]
        # The rounding of these two is within the network's noise.
        self.centre, self.radius = (lower + upper) / 2, (upper - lower) / 2
        self.floor, self.ceiling = domains.state["floor"].copy(), domains.state["ceiling"].copy()
        self.lines = Lines(*(np.empty_like(self.floor) for _ in range(3)))
        self._spreads: list[tuple[IndexArray, IndexArray, Array]] = []
        for layer in network.layers:
            if time.monotonic() < deadline:
                self._bound_layer(layer)
            lines = Lines.between(self.floor[layer], self.ceiling[layer])
            for whole, part in zip(vars(self.lines).values(), vars(lines).values(), strict=True):
                whole[layer] = part

    def backward(self, rows: IndexArray, boxes: IndexArray, sign: float, top: int) -> Backward:
        """Bound `sign` times some rows, which read the first `top` units."""
        network = self.network
        picked = network.weights[rows, : network.inputs + top]
        coefficients = np.multiply(picked.T, sign, order="C")
        linear = Backward(network, coefficients, self.lines, owners=boxes)
        linear.offset += sign * network.offset[rows] + network.noise[rows]
        return linear

    def blame(self, costs: Array) -> Array:
        """Share `(units, boxes)` costs among the coordinates that make each unit vary."""
        total = np.zeros_like(self.radius)
        for units, boxes, spread in self._spreads:
            parts = shares(spread) * costs[units, boxes]
            targets = boxes + total.shape[1] * np.arange(len(total))[:, None]
            total += np.bincount(targets.ravel(), parts.ravel(), total.size).reshape(total.shape)
        return total

    def _bound_layer(self, layer: slice) -> None:
        all_units, all_boxes = np.nonzero((self.floor[layer] < 0) & (self.ceiling[layer] > 0))
        chunk = max(64, _PASS_ELEMENTS // (self.network.inputs + layer.start + 1))
        for first in range(0, len(all_units), chunk):
            units = layer.start + all_units[first : first + chunk]
            boxes = all_boxes[first : first + chunk]
            centre, radius = self.centre.take(boxes, axis=1), self.radius.take(boxes, axis=1)
            spread = np.zeros_like(radius)
            for sign, ends in ((1.0, self.ceiling), (-1.0, self.floor)):
                linear = self.backward(units, boxes, sign, layer.start)
                found = linear.maximum(centre, radius)
                ends[units, boxes] = sign * np.fmin(sign * ends[units, boxes], found)
                spread += np.abs(linear.slopes)
            self._spreads.append((units, boxes, spread * radius))
