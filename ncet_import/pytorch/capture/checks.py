"""Checks that the recorded run stands for every call, however late and on whatever input."""

import random
from collections.abc import Hashable
from contextlib import suppress
from hashlib import sha256

import numpy as np
import torch

import ncet_dsl as nd
from ncet_dsl.errors import ExactnessContractError, GraphCaptureError
from ncet_import.pytorch.capture.captured_model import CapturedModel
from ncet_import.pytorch.model.state import advance_counters
from ncet_import.pytorch.model.wrapper import ModelError
from ncet_import.selfcheck import self_check

_FAR = 1e8
_CALLS = 10**6


def check_far_inputs(capture: CapturedModel) -> None:
    """Compare a piecewise-linear graph with the model beyond its outermost kinks."""
    if capture.precision not in ("float32", "float64"):
        return
    graph, batches, precision = capture.graph, [capture.batch], capture.precision
    try:
        with suppress(ModelError):
            self_check(
                graph, capture.run, batches=batches, precision=precision, ranges=[(-_FAR, _FAR)]
            )
    except GraphCaptureError:
        if not nd.check_support(graph, "milp"):  # rounding makes curves meaningless out there
            raise


def check_repeatable(capture: CapturedModel) -> None:
    """Refuse a model whose recording changes with its input's values, or from call to call.

    Recordings are compared exactly, so this sees what is too small or too rare for the self-check.
    """
    source, generators = capture.source, _generator_states()
    counts = advance_counters(source.module, lambda: _call(capture, 1.0), _CALLS)
    if _generator_states() != generators:
        raise ExactnessContractError(
            "the model draws from the random generator of Python or NumPy, so it has no faithful "
            "form. Draw only in training mode and call .eval(), or make the noise an input."
        )
    far = min(_FAR, torch.finfo(source.dtype).max ** 0.5)
    with suppress(ModelError):  # it has no value there to differ in
        later = _recording(capture, far)
        if later == _digest(capture.graph):
            return
        # A first call may differ in form alone, as when it fills a cache.
        if counts or later != _recording(capture, 1.0):
            raise GraphCaptureError(
                "the model was recorded twice, and gave different graphs. It keeps state between "
                "calls, is random, or computes with its input outside torch or in another thread. "
                "Make each output a fixed function of one sample, and any state an input and an "
                "output."
            )


def _generator_states() -> Hashable:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return random.getstate(), np.asarray(key).tobytes(), *rest


def _recording(capture: CapturedModel, scale: float) -> list[Hashable]:
    """The graph of a call on inputs of this scale, which follows another such call."""
    _call(capture, scale)
    return _digest(CapturedModel(capture.source, capture.batch, (-scale, scale)).graph)


def _call(capture: CapturedModel, scale: float) -> None:
    with torch.no_grad():
        capture.source(capture.source.tensors(capture.batch, (-scale, scale)))


def _digest(graph: nd.Graph) -> list[Hashable]:
    """What the graph computes, without its names or the way that its constants came about."""
    computed = [node for node in graph.nodes if graph.depends_on_input(node.name)]
    positions = {node.name: position for position, node in enumerate(computed)}

    def operand(name: str) -> Hashable:
        if name in positions:
            return positions[name]
        return sha256(graph.constants[name].tobytes()).digest()

    steps = [(node.operator, node.shape, *map(operand, node.operands)) for node in computed]
    return [*steps, *map(operand, graph.outputs.values())]
