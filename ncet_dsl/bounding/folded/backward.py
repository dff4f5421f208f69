"""Linear bounds on a folded network: one backward pass, and the point that attains its bound."""

from dataclasses import dataclass

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.backends import Backend, backend_of, namespace


@dataclass(frozen=True, eq=False)
class Lines:
    """`below * z <= max(z, 0) <= above * z + intercept`, as `(units, batch)` arrays."""

    below: Array
    above: Array
    intercept: Array

    @classmethod
    def between(cls, lower: Array, upper: Array) -> "Lines":
        """The chord above each unit, and below it whichever side leaves the less area."""
        low, high = lower.clip(None, 0), upper.clip(0)
        # On the interval [0, 0] any slope will do.
        above = high / namespace(high).where(high > low, high - low, 1)
        return cls(backend_of(above).array(above > 0.5), above, -low * above)

    def on(self, backend: Backend) -> "Lines":
        return Lines(*map(backend.array, (self.below, self.above, self.intercept)))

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
        self.backend = backend = backend_of(coefficients)
        xp, inputs, weights = backend.xp, network.inputs, backend.constant(network.weights)
        top = len(coefficients) - inputs
        self.network, self.layers = network, [k for k in network.layers if k.stop <= top]
        self.slopes, self.on_units = coefficients[:inputs], coefficients[inputs:]
        self.multipliers = multipliers = xp.empty_like(self.on_units)
        self.offset = backend.zeros(coefficients.shape[1])
        self._chosen: list[tuple[Array, Array]] = []
        for layer in reversed(self.layers):
            pull = self.on_units[layer]
            if layer.stop < top:
                pull += weights[layer.stop : top, inputs:][:, layer].T @ multipliers[layer.stop :]
            raised = backend.array(pull > 0)
            slope = lines.above[layer] - lines.below[layer]
            slope *= raised
            slope += lines.below[layer]
            lift = xp.multiply(raised, lines.intercept[layer], out=raised)
            self._chosen.append((slope, lift))
            xp.multiply(pull, slope, out=multipliers[layer])
            if shifts is not None:
                multipliers[layer] += shifts[layer]
            self.offset += xp.einsum("ij,ij->j", pull, lift)
        if top:
            self.slopes += network.on_inputs.apply_transposed(multipliers)
            self.offset += backend.constant(network.offset)[:top] @ multipliers
            if not backend.is_single:
                self.offset += backend.constant(network.noise)[:top] @ abs(multipliers)

    def follow(self, t: Array) -> tuple[Array, Array]:
        """`z` and `h` when each unit keeps to its chosen line: the bound's derivatives."""
        network, inputs = self.network, self.network.inputs
        xp, weights = self.backend.xp, self.backend.constant(network.weights)
        z = network.on_inputs.apply(t, len(self.on_units))
        z += self.backend.constant(network.offset)[: len(z), None]
        h = xp.empty_like(z)
        for layer, (slope, lift) in zip(self.layers, reversed(self._chosen), strict=True):
            if layer.start:
                z[layer] += weights[layer, inputs : inputs + layer.start] @ h[: layer.start]
            xp.add(slope * z[layer], lift, out=h[layer])
        return z, h
