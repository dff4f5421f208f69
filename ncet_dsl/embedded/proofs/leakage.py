"""How far a solver's tolerance, let through the big-Ms, can move the optimum that it reports."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.whole_model import BoundedCopy, WholeModel
from ncet_dsl.embedded.points.activation_patterns import on_pattern
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.lp.outer_approximation import OuterApproximation
from ncet_dsl.lp.trust import Leakage
from ncet_dsl.milp.encode.effects import largest_effect
from ncet_dsl.numerics.deadline import Deadline


def leakage_of(
    whole: WholeModel, incumbent: Incumbent, resolution: float, deadline: Deadline
) -> Leakage:
    """The leakage of a problem with networks in it, beside the objective's `resolution`.

    Networks may reach the objective only through the user's constraints, so their weights in it are
    taken from the duals at the best point. Without those, the outputs' scales are the measure.
    """
    bent = [network for network in whole.networks if network.model.integer.any()]
    if not bent:
        return Leakage(0.0, np.inf)
    if incumbent.point is None:
        return Leakage.short_of(_effect_on_outputs(bent), np.inf)
    fixed = on_pattern(whole, incumbent.point, free_integers=False)
    local = OuterApproximation(fixed, whole.lifted(incumbent.point), deadline)
    local.bound(0, -np.inf)
    forces = np.abs(fixed.objective) if local.point is None else local.forces()
    ranges = whole.model.upper - whole.model.lower
    leakage = Leakage(max(_effect(network, forces, ranges) for network in bent), resolution)
    is_priced = leakage.effect and local.point is not None
    return leakage if is_priced else leakage.with_constraints(_effect_on_outputs(bent))


def _effect_on_outputs(networks: list[BoundedCopy]) -> float:
    return max(_through_outputs(n, np.ones(len(n.copy.outputs))) for n in networks)


def _effect(network: BoundedCopy, forces: Array, ranges: Array) -> float:
    """The inputs count too: where a network is flat, no force acts on its outputs."""
    inputs, outputs = network.copy.inputs.columns, network.copy.outputs.columns
    through_inputs = forces[inputs] * ranges[inputs]
    return float(through_inputs.max(initial=_through_outputs(network, forces[outputs])))


def _through_outputs(network: BoundedCopy, forces: Array) -> float:
    copy = network.copy
    weights = np.zeros(copy.program.output_size)
    weights[copy.shown] = forces / copy.outputs.scale
    return largest_effect(network.encoder, weights)
