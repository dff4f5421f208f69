"""The error classes of `ncet_dsl`, where a program written for `ncet` looks for them."""

from ncet_dsl.errors import (
    ExactnessContractError,
    GraphCaptureError,
    InvalidBoundsError,
    NCETError,
    UnsupportedOperatorError,
)

__all__ = [
    "ExactnessContractError",
    "GraphCaptureError",
    "InvalidBoundsError",
    "NCETError",
    "UnsupportedOperatorError",
]
