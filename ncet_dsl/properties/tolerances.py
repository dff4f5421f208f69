"""The warning that a default tolerance is too coarse for the units of a problem."""

import warnings
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ToleranceWarning
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.primitives.program import Program
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.source import user_stack_level

_LARGE_SHARE = 0.05
"""The share of a quantity's range from which a tolerance hides what the user is asking about."""
_SAMPLES = 16


def sampled_outputs(program: Program, low: Array, high: Array) -> Array:
    """The flat outputs at two corners of a box, and at some points near its faces."""
    shares = np.clip(np.random.default_rng(0).uniform(-0.5, 1.5, (_SAMPLES, len(low))), 0, 1)
    shares[:2] = [[0], [1]]
    with np.errstate(all="ignore"):
        return program.run(low * (1 - shares) + high * shares)[program.output]


def warn_of_wide_gap(query: Query, rows: Any, gap: Gap, values: Array, bounds: Array) -> None:
    """Warn once if a default gap has closed a maximum of `rows @ outputs` far from its bound."""
    wide = [k for k, value in enumerate(values) if bounds[k] > value and gap.default_at(value)]
    if not wide:
        return
    region = query.regions[0]
    samples = rows @ sampled_outputs(lower(query.graph), region.lower, region.upper).T
    for k in wide:
        option, seen = gap.default_at(values[k]) or "", np.append(samples[k], values[k])
        if warn_if_coarse(option, bounds[k] - values[k], seen, "the objective"):
            return


def warn_if_coarse(option: str, tolerance: float, values: Array, quantity: str) -> bool:
    """Warn if the tolerance that an option's default allows is large beside the values' range."""
    values = values[np.isfinite(values)]
    spread = np.ptp(values) if len(values) else 0.0
    # A constant varies by its rounding alone, and no tolerance can hide anything in it.
    is_coarse = 1e-12 * np.abs(values).max(initial=0.0) < spread < tolerance / _LARGE_SHARE
    if is_coarse:
        warnings.warn(
            f"the default {option} allows an error of {tolerance:.3g}, but {quantity} varies by "
            f"only about {spread:.3g} over the inputs. Give a smaller {option}.",
            ToleranceWarning,
            stacklevel=user_stack_level(),
        )
    return bool(is_coarse)
