"""Where a backward pass over a program runs, and in which precision."""

from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.numerics.backends import DOUBLE, Backend
from ncet_dsl.numerics.hardware import current_hardware

_TORCH_ON_CPU = Backend("cpu", is_single=True)


def proving_backend(enclosure: Enclosure, slot: int, rows: int) -> Backend:
    """For a float64 pass of so many rows from a slot."""
    plan = enclosure.plan
    return current_hardware().backend(rows * plan.work[slot]) if plan.is_portable(slot) else DOUBLE


def descent_backend(enclosure: Enclosure, slot: int, rows: int, job: float) -> Backend:
    """For passes that only look for multipliers, within a `job` of so many operations."""
    plan, proving = enclosure.plan, proving_backend(enclosure, slot, rows)
    if rows * plan.work[slot] < tuning.LEAST_SINGLE_WORK or not plan.is_portable(slot):
        return proving
    lower, upper = enclosure.region.lower, enclosure.region.upper
    if not ((upper - lower) > tuning.LEAST_SINGLE_WIDTH * magnitude(lower, upper).max()).any():
        return proving
    if proving.device is None and plan.convolution_share * job > tuning.LEAST_TORCH_WORK:
        return _TORCH_ON_CPU
    return proving.single
