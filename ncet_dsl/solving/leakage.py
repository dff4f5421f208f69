"""The leakage of a problem with networks in it, for `lp.trust` to judge."""

from collections.abc import Sequence

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.outer_approximation import OuterApproximation
from ncet_dsl.lp.tolerances import RELATIVE_GAP, Gap
from ncet_dsl.lp.trust import Leakage
from ncet_dsl.milp.encode.effects import largest_effect
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.solving.copies import Copy, Replayed


def leakage_of(
    task: SparseModel, copies: Sequence[Copy], best: Replayed | None, gap: Gap, deadline: Deadline
) -> Leakage:
    """The leakage of a problem with networks in it.

    Networks may reach the objective only through the user's constraints, so their weights in it are
    taken from the duals at the best point. Without those, the outputs' own units are the measure.
    """
    bent = [copy for copy in copies if len(copy.binaries)]
    if not bent:
        return Leakage(0.0, np.inf)
    if best is None:
        return Leakage(_effect_on_outputs(bent), RELATIVE_GAP)
    (whole,) = np.nonzero(task.integer)
    local = OuterApproximation(task.with_fixed(whole, best.point[whole]), best.point, deadline)
    local.bound(0, -np.inf)
    forces = np.abs(task.objective) if local.point is None else local.forces()
    leakage = Leakage.at(max(_effect(copy, forces) for copy in bent), best.value, gap)
    if leakage.effect and local.point is not None:
        return leakage
    in_outputs = _effect_on_outputs(bent) * leakage.resolution / RELATIVE_GAP
    return Leakage(max(leakage.effect, in_outputs), leakage.resolution)


def _effect_on_outputs(copies: Sequence[Copy]) -> float:
    return max(largest_effect(c.binding.encoder, np.ones(c.program.output_size)) for c in copies)


def _effect(copy: Copy, forces: Array) -> float:
    """The inputs count too: where a network is flat, no force acts on its outputs."""
    model, slots = copy.binding.model, range(len(copy.program.input_names))
    inputs = np.concatenate([copy.binding.ports[slot].columns for slot in slots])
    through_inputs = forces[copy.columns[inputs]] * (model.upper - model.lower)[inputs]
    through_outputs = largest_effect(copy.binding.encoder, copy.output_weights(forces))
    return float(through_inputs.max(initial=through_outputs))
