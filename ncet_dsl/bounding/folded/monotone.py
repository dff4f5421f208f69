"""Fixing the inputs in which the objective is monotone.

If it never falls as an input rises, whichever ReLUs are on, its maximum is attained with that
input at its upper end. Fixing it narrows every unit, more units become stable, and more inputs turn
out to be monotone. On an image classifier a few rounds often leave a tenth of the problem.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.folded.derivatives import DerivativeBounds
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.folded.tightening import tighten
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.rounding import roundoff

_NEGLIGIBLE = 1e-10


def on_best_face(network: FoldedNetwork, deadline: Deadline) -> FoldedNetwork:
    """The network on a face of its box where its only row attains its maximum.

    It is the same object if no input can be fixed.
    """
    loss = 0.0
    while network.units and network.region is None and not deadline.expired:
        derivatives = DerivativeBounds(network, deadline)
        low, high = derivatives.ends[:, : network.inputs]
        # A derivative that reaches zero exactly has a bound just past it, by the rounding.
        against = np.maximum(np.minimum(-low, high), 0)
        sides = np.where(low + high >= 0, 1.0, -1.0) * (against <= _NEGLIGIBLE * (high - low))
        if not (sides.any() and np.isfinite(derivatives.ends).all()):
            break
        # It is the stored weights that are monotone. The true value is off theirs at both points.
        loss += 2 * derivatives.drift + 3 * against[sides != 0].sum()
        network, before = tighten(_on_face(network, sides), 1, deadline), network
        if (
            network.inputs > tuning.FIXING_PROGRESS * before.inputs
            and network.units == before.units
        ):
            break
    if not loss:
        return network
    # Added any sooner, the loss would count as drift, and triple with every round.
    return replace(network, error=np.append(network.error[:-1], network.error[-1] + loss))


def _on_face(network: FoldedNetwork, sides: Array) -> FoldedNetwork:
    fixed, on_inputs = sides != 0, network.weights[:, : network.inputs]
    moved = np.flatnonzero(network.radius)[fixed]
    centre, radius = network.centre.copy(), network.radius.copy()
    # The radius was rounded up, so the box's true end lies this much short of 1.
    short = np.zeros(len(sides))
    short[fixed] = roundoff(0) * (np.abs(centre[moved]) / radius[moved] + 2)
    centre[moved] += sides[fixed] * radius[moved]
    radius[moved] = 0.0
    error = network.noise + np.abs(on_inputs) @ short
    kept = np.concatenate([np.flatnonzero(~fixed), network.inputs + np.arange(network.units)])
    face = replace(
        network,
        centre=centre,
        radius=radius,
        weights=network.weights.take(kept, axis=1),
        offset=network.offset + on_inputs @ sides,
        error=error,
    )
    return _first_layer_bounded(face)


def _first_layer_bounded(network: FoldedNetwork) -> FoldedNetwork:
    """When all of the first layer turns stable, the next one takes its place."""
    if not network.units:
        return network
    first, lower, upper = network.layers[0], network.lower.copy(), network.upper.copy()
    reach = np.abs(network.weights[first]).sum(axis=1) + network.noise[first]
    lower[first] = np.fmax(lower[first], network.offset[first] - reach)
    upper[first] = np.fmin(upper[first], network.offset[first] + reach)
    smaller = replace(network, lower=lower, upper=upper).simplified()
    return smaller if len(smaller.layers) == len(network.layers) else _first_layer_bounded(smaller)
