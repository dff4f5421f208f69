"""CROWN on each pair of a box and a unit that is undecided in it.

Input splitting spends most of its time here. Unlike elsewhere, a pair is a row of every array, so
that picking its box's lines copies whole rows, and its two ends share them.
"""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval, shares
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.folded.backward import Lines
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.backends import on_host, taken
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import current_hardware, on_threads

_SIDES = np.array([1.0, -1.0])[:, None, None]


class LayerBlocks:
    """A network's weights, cut up for `BoxUnitBounds`.

    Attributes:
        readers: For each layer, its weights in the units from the next to the last that reads it.
        on_inputs: The weights on `t`, and last the offset less the noise.
    """

    def __init__(self, network: FoldedNetwork) -> None:
        self.network, inputs, units = network, network.inputs, network.units
        self.on_inputs = np.column_stack(
            [network.weights[:, :inputs], network.offset - network.noise]
        )[:units]
        self.readers: list[Array] = []
        for layer in network.layers:
            block = network.weights[layer.stop : units, inputs:][:, layer]
            last = np.flatnonzero(block.any(axis=1)).max(initial=-1)
            self.readers.append(block[: last + 1].copy())


class BoxUnitBounds:
    """The `(units, boxes)` ends and lines of the units, within those that the boxes inherit."""

    def __init__(
        self, blocks: LayerBlocks, boxes: Interval, inherited: Interval, deadline: Deadline
    ) -> None:
        self._blocks, network = blocks, blocks.network
        lower, upper = boxes
        # The rounding of these two is within the network's noise.
        self.centre, self.radius = (lower + upper) / 2, (upper - lower) / 2
        self.floor, self.ceiling = inherited[0].copy(), inherited[1].copy()
        self.lines = Lines(*(np.empty_like(self.floor) for _ in range(3)))
        work = self.floor.size * network.pass_work(network.units) / tuning.SPARSE_DOUBT
        self._backend = current_hardware().backend(work)
        self._tables: list[Array] = []
        self._spreads: list[tuple[IndexArray, IndexArray, Array]] = []
        for layer in network.layers:
            self._bound_layer(layer, deadline)
            lines = Lines.between(self.floor[layer], self.ceiling[layer])
            for whole, part in zip(vars(self.lines).values(), vars(lines).values(), strict=True):
                whole[layer] = part
            # A multiplier m owes noise * |m|, and |m| = 2 * max(pull, 0) * above - m.
            owed = lines.intercept + 2 * network.noise[layer, None] * lines.above
            table = np.stack([lines.below, lines.above - lines.below, owed])
            self._tables.append(self._backend.array(table.transpose(0, 2, 1).copy()))

    def blame(self, costs: Array) -> Array:
        """Share `(units, boxes)` costs among the coordinates that make each unit vary."""
        total: Array = np.zeros_like(self.radius)
        for units, boxes, spread in self._spreads:
            parts = shares(spread) * costs[units, boxes]
            targets = boxes + total.shape[1] * np.arange(len(total))[:, None]
            total += np.bincount(targets.ravel(), parts.ravel(), total.size).reshape(total.shape)
        return total

    def _bound_layer(self, layer: slice, deadline: Deadline) -> None:
        units, boxes = np.nonzero((self.floor[layer] < 0) & (self.ceiling[layer] > 0))
        units += layer.start
        slopes = np.zeros((2, len(self.radius), len(units)))
        offsets = np.full((2, len(units)), np.inf)
        chunk = max(64, tuning.BOX_PASS_ELEMENTS // (layer.start + 16))
        chunk *= tuning.DEVICE_PAIRS if self._backend.device else 1

        def bound_chunk(first: int) -> None:
            if not deadline.expired:
                part = slice(first, first + chunk)
                slopes[:, :, part], offsets[:, part] = self._backward(units[part], boxes[part])

        work = layer.start * (layer.start + 50)
        list(on_threads(bound_chunk, range(0, len(units), chunk), min(chunk, len(units)) * work))
        deadline.charge(tuning.PASS_WORK + 8 * len(units) * work)
        spread = np.abs(slopes) * self.radius.take(boxes, axis=1)
        top, bottom = offsets + (slopes * self.centre.take(boxes, axis=1) + spread).sum(axis=1)
        self.ceiling[units, boxes] = np.fmin(self.ceiling[units, boxes], top)
        self.floor[units, boxes] = np.fmax(self.floor[units, boxes], -bottom)
        self._spreads.append((units, boxes, spread.sum(axis=0)))

    def _backward(self, units: IndexArray, boxes: IndexArray) -> tuple[Array, Array]:
        """Linear upper bounds on some units of the next layer, and on their negatives."""
        network, depth, backend = self._blocks.network, len(self._tables), self._backend
        top, inputs, xp = network.starts[depth], network.inputs, backend.xp
        multipliers = backend.empty(2 * len(units), top)
        offsets = backend.array(_SIDES[:, 0] * network.offset[units] + network.noise[units])
        weights, rows, boxes = (
            backend.constant(network.weights),
            *map(backend.moved, (units, boxes)),
        )
        for number in reversed(range(depth)):
            layer, readers = network.layers[number], backend.constant(self._blocks.readers[number])
            between = min(len(readers), top - layer.stop)
            pull = multipliers[:, layer.stop : layer.stop + between] @ readers[:between]
            pull = pull.reshape(2, len(units), -1)
            if top - layer.stop < len(readers):
                own = weights[rows, inputs + layer.start : inputs + layer.stop]
                pull[0] += own
                pull[1] -= own
            below, excess, owed = taken(self._tables[number], boxes, axis=1)
            raised = pull.clip(0)
            offsets += xp.linalg.vecdot(raised, owed)
            raised *= excess
            pull *= below
            xp.add(pull, raised, out=multipliers.reshape(2, -1, top)[:, :, layer])
        linear = on_host(multipliers @ backend.constant(self._blocks.on_inputs)[:top])
        linear = linear.reshape(2, len(units), -1)
        slopes = linear[:, :, :-1] + _SIDES * network.weights[units, :inputs]
        return slopes.transpose(0, 2, 1), on_host(offsets) + linear[:, :, -1]
