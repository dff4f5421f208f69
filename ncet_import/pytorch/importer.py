"""`from_torch`: record a model, and check the graph against it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from ncet_dsl.errors import ArgumentError, NCETError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape
from ncet_import.pytorch.capture.captured_model import AutogradNeededError, CapturedModel
from ncet_import.pytorch.capture.checks import check_far_inputs, check_large_batch, check_repeatable
from ncet_import.pytorch.model.grad_context import AUTOGRAD_CONTEXTS
from ncet_import.pytorch.model.state import untouched
from ncet_import.pytorch.model.wrapper import ModelError, TorchModel, wrap_model
from ncet_import.pytorch.refusals.report import UnevenConstantsError
from ncet_import.selfcheck import self_check

_RECORDED_BATCH = 2


@checked
def from_torch(
    model: Any,
    *input_shapes: Sequence[int],
    input_names: Sequence[str] | None = None,
    dtype: torch.dtype | None = None,
    batch_axis: Annotated[int, Field(ge=0)] | None = 0,
    trusted: bool = False,
) -> Graph:
    """Import a PyTorch model as it is, and check the result against it.

    It may take derivatives with `torch.autograd` or `torch.func`. The model, its mode and
    the random state are left as they were.

    Args:
        model: A module, a function of tensors, an `ExportedProgram`, or the path of a saved
            program, TorchScript module or pickled module.
        *input_shapes: The shape of one sample of each input. An exported program needs none.
        input_names: By default, the names of the arguments of `forward`.
        dtype: The dtype of the inputs. By default, that of the weights.
        batch_axis: Where the model takes the batch in its inputs. None if it takes one sample.
        trusted: Whether to load a file, which can run code that is stored in it.

    Returns:
        A graph whose parameters have the keys of the `state_dict`. Outputs keep their keys or
        field names, and are otherwise `output`, or `output_0`, `output_1` and so on.

    Raises:
        LoweringError: Some operations are not implemented or have no faithful form. All are listed.
        GraphCaptureError: The model branches on its input, fails to run, or differs from the graph.
        FormatError: The file is missing, damaged or not trusted.
    """
    shapes = list(map(_shape, input_shapes))
    wrapped = wrap_model(model, shapes, input_names, dtype, batch_axis, trusted)
    with torch.inference_mode(False):  # within it, autograd gives zeros without a word
        with suppress(AutogradNeededError):
            return _in_any_batch(wrapped)
        return _with_autograd(wrapped)


def _with_autograd(model: TorchModel) -> Graph:
    """Record the model in the first setting that it runs in: it may need gradients enabled."""
    *attempts, last = (replace(model, uses_autograd=True, context=c) for c in AUTOGRAD_CONTEXTS[:3])
    for attempt in attempts:
        with suppress(ModelError):
            return _in_any_batch(attempt)
    return _in_any_batch(last)


def _in_any_batch(model: TorchModel) -> Graph:
    if model.fixed_batch:
        return _imported(model, model.fixed_batch, is_batch_fixed=True)
    try:
        return _imported(model, _RECORDED_BATCH)
    except ModelError:
        # Code such as x.view(1, -1) takes a single sample, and so cannot mix several.
        with suppress(ModelError):
            return _imported(model, 1, is_batch_fixed=True)
        raise
    except UnevenConstantsError:
        # The Jacobian of a whole batch picks each sample in turn, with a constant that is 1 there.
        # Only the self-check then shows that the samples do not mix.
        if model.uses_autograd:
            with suppress(NCETError):
                return _imported(model, 1)
        raise


def _imported(model: TorchModel, batch: int, *, is_batch_fixed: bool = False) -> Graph:
    with untouched(model.module):
        capture = CapturedModel(model, batch)
        batches = [batch] if is_batch_fixed else [3, 2, 1] if capture.takes_one_sample() else [3, 2]
        self_check(capture.graph, capture.run, batches=batches, trace=capture.trace)
        check_far_inputs(capture)
        if not is_batch_fixed:
            check_large_batch(capture)
        check_repeatable(capture)
    return capture.graph


def _shape(given: object) -> Shape:
    given = given.tolist() if isinstance(given, np.ndarray) else given
    if not isinstance(given, Sequence) or not all(isinstance(n, Integral) for n in given):
        raise ArgumentError(
            "from_torch takes each input's shape without the batch axis, such as (4,) or "
            f"(3, 32, 32), not {given!r:.40}"
        )
    return check_shape(tuple(map(int, given)))
