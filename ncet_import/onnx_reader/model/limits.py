"""The sizes past which a model is refused before memory is spent on it."""

from collections.abc import Sequence
from math import prod

from ncet_dsl.errors import FormatError

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's own limit; external data counts too
MAX_UNPACKED_BYTES = 2**30
MAX_VALUE_ELEMENTS = 2**25
MAX_COMPUTED_ELEMENTS = 2**28
MAX_NODES = 200_000
MAX_FUNCTION_DEPTH = 50
MAX_STEPS = 5_000


def check_size(shape: Sequence[int], what: str) -> None:
    """Refuse an input or a computed value that is too large."""
    if prod(max(int(size), 1) for size in shape) > MAX_VALUE_ELEMENTS:
        raise FormatError(
            f"{what} would have shape {tuple(shape)}, past the limit of "
            f"{MAX_VALUE_ELEMENTS:,} elements for one value"
        )


def check_windows(elements: int) -> None:
    """Refuse a convolution or pool whose windows hold too many elements in all."""
    if elements > MAX_COMPUTED_ELEMENTS:
        raise FormatError(
            f"its windows hold {elements:,} elements, past the limit of {MAX_COMPUTED_ELEMENTS:,}"
        )


def check_steps(steps: float) -> None:
    """Refuse a loop or recurrent layer that is too long to unroll."""
    if steps > MAX_STEPS:
        raise FormatError(f"{steps:,} steps are past the limit of {MAX_STEPS:,}")
