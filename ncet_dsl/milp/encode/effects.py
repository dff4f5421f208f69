"""How much of an objective hangs on one binary."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.milp.encode.encoder import Encoder
from ncet_dsl.milp.encode.scaling import weighted_gains


def largest_effect(encoder: Encoder, weights: Array) -> float:
    """An estimate of the largest big-M, in units of the flat output times `weights`.

    A binary that is off by a solver's tolerance lets that share of it through.
    """
    if not encoder.builder.binary.any():
        return 0.0
    effects, gains = [0.0], weighted_gains(encoder.program, encoder.bounds, weights)
    for slot, switches in encoder.switches.items():
        lower, upper = encoder.bounds[encoder.program.steps[slot].operands[0]]
        effects.append(((upper - lower) * gains[slot])[switches.units].max())
    for slot, selectors in encoder.selectors.items():
        effects.append(selectors.big_m * gains[slot][selectors.groups].max())
    effects += [(big_m * gains[slot]).max() for slot, big_m in encoder.products.items()]
    return float(np.nan_to_num(np.max(effects), nan=np.inf))
