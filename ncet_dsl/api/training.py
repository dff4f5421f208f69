"""Bounds that gradients flow through, for certified training."""

from typing import Literal

import torch

from ncet_dsl.api.support import check_support
from ncet_dsl.arrays import ArrayLike
from ncet_dsl.errors import ArgumentError, UnsupportedOperatorError
from ncet_dsl.ir.input_box import InputBounds
from ncet_dsl.options import checked
from ncet_dsl.training.bounds import batch_bounds
from ncet_dsl.training.graph_module import GraphModule, graph_of


@checked
def differentiable_bounds(
    module: torch.nn.Module,
    input_bounds: InputBounds,
    C: ArrayLike = None,
    *,
    method: Literal["ibp", "crown-ibp"] = "ibp",
) -> tuple[torch.Tensor, torch.Tensor]:
    """Bounds of `C @ flattened outputs`, with gradients for the weights and the box.

    They are computed in the tensors' own precision with no allowance for rounding, so they serve a
    loss and prove nothing. Certify the trained weights with `output_bounds` or `verify`.

    In training mode, BatchNorm uses and tracks the statistics of the boxes' centres.

    Args:
        module: What `graph.to_torch()` returned.
        input_bounds: A `(lower, upper)` pair of batches, a list of these in input order, or a
            mapping by input name.
        C: `(rows, outputs)`, or `(batch, rows, outputs)`. It is merged into a last linear layer,
            which is tighter than applying it to that layer's bounds. By default the identity.
        method: `"ibp"` is interval arithmetic. `"crown-ibp"` adds one backward pass of linear
            bounds over those intervals. It is never looser, and its cost grows with the rows.

    Returns:
        The lower and the upper bounds, each `(batch, rows)`.
    """
    if not isinstance(module, GraphModule):
        raise ArgumentError(
            "differentiable_bounds takes the module that graph.to_torch() returns, not a "
            f"{type(module).__name__}. Convert it: ni.from_torch(model, shape).to_torch()."
        )
    if refused := check_support(graph_of(module), "training"):
        raise UnsupportedOperatorError("\n".join(map(str, refused)))
    return batch_bounds(module, input_bounds, C, backward=method == "crown-ibp")
