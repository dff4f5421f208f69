"""The autograd settings that a caller can run a model under."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

import torch


@dataclass(frozen=True)
class GradContext:
    """A grad mode, and whether the inputs require gradients."""

    mode: Literal["no_grad", "enable_grad", "inference_mode"]
    inputs_require_grad: bool = False

    def entered(self) -> AbstractContextManager[Any]:
        manager: AbstractContextManager[Any] = getattr(torch, self.mode)()
        return manager

    def __str__(self) -> str:
        inputs = " with inputs that require gradients" if self.inputs_require_grad else ""
        return f"under torch.{self.mode}(){inputs}"


NO_GRAD, ENABLE_GRAD = GradContext("no_grad"), GradContext("enable_grad")
INFERENCE_MODE = GradContext("inference_mode")
AUTOGRAD_CONTEXTS = (
    NO_GRAD,
    ENABLE_GRAD,
    GradContext("enable_grad", inputs_require_grad=True),
    GradContext("no_grad", inputs_require_grad=True),
)
"""All that a model can tell apart by `torch.is_grad_enabled()` and `requires_grad`."""
