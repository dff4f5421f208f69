"""Linear bounds on a folded network: one backward pass, and the point that attains its bound."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.folded.network import FoldedNetwork


@dataclass(frozen=True, eq=False)
class Lines:
    """`below * z <= max(z, 0) <= above * z + intercept`, as `(units, batch)` arrays."""

    below: Array
    above: Array
    intercept: Array

    @classmethod
    def between(cls, lower: Array, upper: Array) -> "Lines":
        """The chord above each unit, and below it whichever side leaves the less area."""
        low, high = np.minimum(lower, 0), np.maximum(upper, 0)
        # On the interval [0, 0] any slope will do.
        above = high / np.where(high > low, high - low, 1)
        return cls((above > 0.5).astype(above.dtype), above, -low * above)

    def take(self, columns: IndexArray) -> "Lines":
        """The lines of some members of the batch."""
        return Lines(*(x.take(columns, axis=1) for x in (self.below, self.above, self.intercept)))


class BackwardPass:
    """`coefficients . [t, h] <= slopes . t + offset`, for `h` the outputs of the first layers.

    `shifts` are multipliers on constraints `shifts * z >= 0`. The pass works in place on
    `coefficients`, and is a proof only in float64.
    """

    def __init__(
        self,
        network: FoldedNetwork,
        coefficients: Array,
        lines: Lines,
        shifts: Array | None = None,
    ) -> None:
        inputs, weights = network.inputs, network.weights
        top = len(coefficients) - inputs
        self.network, self.layers = network, [k for k in network.layers if k.stop <= top]
        self.slopes, self.on_units = coefficients[:inputs], coefficients[inputs:]
        self.multipliers = multipliers = np.empty_like(self.on_units)
        self.offset = np.zeros(coefficients.shape[1], coefficients.dtype)
        self._chosen: list[tuple[Array, Array]] = []
        for layer in reversed(self.layers):
            pull = self.on_units[layer]
            if layer.stop < top:
                pull += weights[layer.stop : top, inputs:][:, layer].T @ multipliers[layer.stop :]
            raised = (pull > 0).astype(pull.dtype)
            slope = lines.above[layer] - lines.below[layer]
            slope *= raised
            slope += lines.below[layer]
            lift = np.multiply(raised, lines.intercept[layer], out=raised)
            self._chosen.append((slope, lift))
            np.multiply(pull, slope, out=multipliers[layer])
            if shifts is not None:
                multipliers[layer] += shifts[layer]
            self.offset += np.einsum("ij,ij->j", pull, lift)
        if top:
            self.slopes += network.on_inputs.apply_transposed(multipliers)
            self.offset += network.offset[:top] @ multipliers
            if coefficients.dtype == np.float64:
                self.offset += network.noise[:top] @ np.abs(multipliers)

    def follow(self, t: Array) -> tuple[Array, Array]:
        """`z` and `h` when each unit keeps to its chosen line: the bound's derivatives."""
        network, inputs = self.network, self.network.inputs
        z = network.on_inputs.apply(t, len(self.on_units))
        z += network.offset[: len(z), None]
        h = np.empty_like(z)
        for layer, (slope, lift) in zip(self.layers, reversed(self._chosen), strict=True):
            if layer.start:
                z[layer] += network.weights[layer, inputs : inputs + layer.start] @ h[: layer.start]
            np.add(slope * z[layer], lift, out=h[layer])
        return z, h
