"""How far a solver's tolerance, let through the big-Ms, can move the optimum that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.milp.effects import largest_effect
from ncet_dsl.solving.copies import Copy, Replayed
from ncet_dsl.solving.results import Gap
from ncet_dsl.solving.solvers.outer import OuterProgram
from ncet_dsl.solving.solvers.task import FEASIBILITY, RELATIVE_GAP, Task

UNRELIABLE = "the big-Ms are so large beside the gap that the solver's own bound is not relied on"

_FINEST_TRUSTED = 1e-8
"""Below this tolerance, a solver's own rounding becomes the larger risk."""


@dataclass(frozen=True)
class Leakage:
    """The `effect` of the largest big-M on the objective, and the change that would matter."""

    effect: float
    resolution: float

    @classmethod
    def at(cls, effect: float, value: float, gap: Gap) -> "Leakage":
        """For an optimum near `value`. No gap is taken to be finer than the default one."""
        return cls(effect, max(gap.at(value), Gap().at(value)))

    @property
    def is_severe(self) -> bool:
        """Whether it matters at every tolerance that a solver can be trusted with."""
        return self.effect * _FINEST_TRUSTED > self.resolution

    @property
    def tolerance(self) -> float:
        """What to ask of a solver. If nothing is fine enough, it is best left at its default."""
        if self.is_severe or not self.effect:
            return FEASIBILITY
        return float(np.clip(self.resolution / self.effect / 2, _FINEST_TRUSTED, FEASIBILITY))

    def matters_at(self, tolerance: float) -> bool:
        return self.effect * max(tolerance, _FINEST_TRUSTED) > self.resolution

    def widened(self, bound: float, tolerance: float) -> float:
        """What is kept of an upper bound that a solver found at this tolerance."""
        if not self.matters_at(tolerance):
            return bound
        return bound + self.effect * FEASIBILITY if bound > -np.inf else np.inf


def leakage_of(
    task: Task, copies: Sequence[Copy], best: Replayed | None, gap: Gap, deadline: float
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
    local = OuterProgram(task.with_fixed(whole, best.point[whole]), best.point, deadline)
    local.bound(0, -np.inf)
    forces = np.abs(task.objective) if local.point is None else local.forces()
    leakage = Leakage.at(max(_effect(copy, forces) for copy in bent), best.value, gap)
    if leakage.effect and local.point is not None:
        return leakage
    in_outputs = _effect_on_outputs(bent) * leakage.resolution / RELATIVE_GAP
    return Leakage(max(leakage.effect, in_outputs), leakage.resolution)


def _effect_on_outputs(copies: Sequence[Copy]) -> float:
    return max(largest_effect(c.wiring.encoder, np.ones(c.program.output_size)) for c in copies)


def _effect(copy: Copy, forces: Array) -> float:
    """The inputs count too: where a network is flat, no force acts on its outputs."""
    model, slots = copy.wiring.model, range(len(copy.program.input_names))
    inputs = np.concatenate([copy.wiring.ports[slot].columns for slot in slots])
    through_inputs = forces[copy.columns[inputs]] * (model.upper - model.lower)[inputs]
    through_outputs = largest_effect(copy.wiring.encoder, copy.output_weights(forces))
    return float(through_inputs.max(initial=through_outputs))
