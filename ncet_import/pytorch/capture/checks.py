"""Checks that the recorded run stands for every call: any input, batch, grad mode or moment."""

import random
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from math import prod

import numpy as np
import torch

import ncet_dsl as nd
from ncet_dsl.errors import ExactnessContractError, GraphCaptureError, NCETError
from ncet_dsl.source import located
from ncet_import.pytorch.capture.captured_model import CapturedModel
from ncet_import.pytorch.capture.graph_equality import (
    Digest,
    computed_nodes,
    differ_only_in_form,
    digest,
)
from ncet_import.pytorch.model.grad_context import (
    AUTOGRAD_CONTEXTS,
    ENABLE_GRAD,
    INFERENCE_MODE,
)
from ncet_import.pytorch.model.state import counters_advanced
from ncet_import.pytorch.model.wrapper import ModelError, TorchModel
from ncet_import.selfcheck import self_check

_FAR = 1e8
_CALLS = 10**6
_LARGE_BATCH, _MOST_BATCH_ELEMENTS = 1025, 1 << 18


def check_far_inputs(capture: CapturedModel) -> None:
    """Compare a piecewise-linear graph with the model beyond its outermost kinks."""
    if capture.graph.source_dtype not in ("float32", "float64"):
        return
    try:
        with suppress(ModelError):
            self_check(capture.graph, capture.run, batches=[capture.batch], ranges=[(-_FAR, _FAR)])
    except GraphCaptureError:
        if not nd.check_support(capture.graph, "milp"):  # rounding makes curves meaningless there
            raise


def check_large_batch(capture: CapturedModel) -> None:
    """Compare on as large a batch as is cheap, since code may take another path for one."""
    graph = capture.graph
    sizes = [prod(node.shape) for node in graph.nodes if graph.depends_on_input(node.name)]
    batch = min(_LARGE_BATCH, _MOST_BATCH_ELEMENTS // sum(sizes))
    # The work of these grows with the square of the batch, as a full Jacobian's does.
    batch = min(batch, 9) if capture.model.uses_autograd else batch
    if batch > capture.batch + 1:
        with suppress(ModelError):
            self_check(graph, capture.run, batches=[batch], ranges=[(-3.0, 3.0)])


def check_repeatable(capture: CapturedModel) -> None:
    """Refuse a model whose recording changes with its input, its grad mode, or from call to call.

    Recordings are compared exactly, so this sees what is too small or too rare for the self-check.
    """
    model, batch, generators = capture.model, capture.batch, _generator_states()
    contexts = AUTOGRAD_CONTEXTS if model.uses_autograd else (ENABLE_GRAD, INFERENCE_MODE)
    others = [replace(model, context=context) for context in contexts if context != model.context]
    expected, far = digest(capture.graph), min(_FAR, torch.finfo(model.dtype).max ** 0.5)
    with counters_advanced(model.module, lambda: model(model.tensors(batch)), _CALLS) as counts:
        if _generator_states() != generators:
            raise ExactnessContractError(
                "the model draws from the random generator of Python or NumPy, so it has no "
                "faithful form. Draw only in training mode and call .eval(), or make the noise an "
                "input."
            )
        if _gives(expected, others[0], batch, far):  # one recording settles two questions
            del others[0]
        else:
            with suppress(ModelError):  # it has no value there to differ in
                expected = _settled(expected, model, batch, far, counts=counts)
    for other in others:
        _check_context(expected, capture, other)


def _gives(expected: Digest, model: TorchModel, batch: int, scale: float) -> bool:
    try:
        return _recorded_again(model, batch, scale) == expected
    except NCETError:
        return False


def _settled(first: Digest, model: TorchModel, batch: int, far: float, *, counts: bool) -> Digest:
    """The digest of every later call. The first may differ in form, as when it fills a cache."""
    later = _recorded_again(model, batch, far)
    if later != first and (counts or later != _recorded_again(model, batch, 1.0)):
        raise GraphCaptureError(
            "the model was recorded twice, and gave different graphs. It keeps state between "
            "calls, is random, or computes with its input outside torch or in another thread. "
            "Make each output a fixed function of one sample, and any state an input and an output."
        )
    return later


def _check_context(expected: Digest, capture: CapturedModel, other: TorchModel) -> None:
    model, batch = capture.model, capture.batch
    try:
        graph = CapturedModel(other, batch).graph
    except ModelError:
        return  # such as autograd.grad without gradients: it is no other function there
    except NCETError as error:
        raise type(error)(f"{other.context}, {error}") from None
    pairs = enumerate(zip_longest(expected, digest(graph)))
    if (first := next((k for k, (a, b) in pairs if a != b), None)) is not None:
        if model.uses_autograd and differ_only_in_form(capture.graph, graph):
            return
        message = (
            f"the model computes one function {model.context}, and another {other.context}. "
            "Remove the branch on torch.is_grad_enabled() or requires_grad, or fix the mode around "
            "it, as `with torch.no_grad():` does."
        )
        nodes = computed_nodes(graph)[first:]
        raise GraphCaptureError(located(message, nodes[0].source if nodes else None))


def _generator_states() -> Hashable:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), *rest


def _recorded_again(model: TorchModel, batch: int, scale: float) -> Digest:
    """The digest of a call on inputs of this scale, which follows another such call."""
    model(model.tensors(batch, (-scale, scale)))
    return digest(CapturedModel(model, batch, (-scale, scale)).graph)
