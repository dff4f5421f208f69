"""How many rows and boxes to take at once, and when to refuse. The sizes are upper estimates."""

from typing import assert_never

from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program.alpha_crown import Effort
from ncet_dsl.bounding.program.plan import Plan
from ncet_dsl.bounding.relaxations.rowwise import MOST_ROW_SLOPES
from ncet_dsl.errors import ResourceLimitError
from ncet_dsl.numerics.hardware import current_hardware
from ncet_dsl.primitives.steps import (
    Affine,
    Bilinear,
    Max,
    Piecewise,
    Rowwise,
    Smooth,
    Source,
    Staircase,
    Step,
)

_FLOAT = 8


def rows_per_chunk(plan: Plan, slot: int, effort: Effort) -> int:
    """Enough rows for BLAS, and few enough for the cache and for the memory allowed."""
    widest = plan.widest[slot]
    threads = current_hardware().threads
    cached = tuning.CACHED_ELEMENTS if threads == 1 else tuning.THREAD_ELEMENTS
    fastest = min(max(tuning.BLAS_ROWS, cached // widest), tuning.CHUNK_ELEMENTS // widest)
    fitting = effort.memory / threads / _FLOAT / _row_size(plan, slot, effort.iterations > 0)
    return max(1, int(min(fastest * plan.speed(slot), fitting)))


def share_out(plan: Plan, limit: float, method: str, held: int) -> tuple[int, float]:
    """The boxes to take at once, and the bytes of `limit` that this leaves for backward passes.

    The caller itself holds `held` numbers.
    """
    relaxed = (method != "ibp") + (method == "alpha-crown")
    box = 3 * (1 + relaxed) * plan.sizes[-1] + 8 * plan.widest[-1]
    box += relaxed * sum(_relaxation_size(step) for step in plan.steps)
    row = _row_size(plan, len(plan.steps) - 1, method == "alpha-crown")
    check_fits(held + box + row, limit)
    free = limit / _FLOAT - held
    boxes = max(1, int(min((free - row) / 2 / box, tuning.BOX_BATCH_ELEMENTS / plan.sizes[-1])))
    return boxes, _FLOAT * (free - boxes * box)


def check_fits(numbers: int, limit: float) -> None:
    """Refuse work that must hold so many numbers at once, if they take more than `limit` bytes."""
    if _FLOAT * numbers > limit:
        raise ResourceLimitError(
            f"these bounds need about {_FLOAT * numbers:,} bytes even in chunks, past the "
            f"memory_limit of {limit:,.0f}. Raise it, or ask for fewer rows or a cheaper method."
        )


def _row_size(plan: Plan, slot: int, tuned: bool) -> int:
    # Descent keeps weights, points, slopes, gradients and two moments on every step.
    return 10 * plan.widest[slot] + (8 if tuned else 1) * plan.sizes[slot]


def _relaxation_size(step: Step) -> int:
    match step:
        case Source() | Affine():
            return 0
        case Piecewise():
            return step.size * (7 if step.curve.is_relu else 12 + 3 * len(step.curve.knots))
        case Max():
            return 6 * step.groups.size
        case Rowwise():
            return 20 * step.size + 8 * min(step.size * step.width, MOST_ROW_SLOPES)
        case Smooth() | Bilinear() | Staircase():
            return 20 * step.size
        case _:
            assert_never(step)
