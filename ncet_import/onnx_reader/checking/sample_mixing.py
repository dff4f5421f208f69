"""The search for an element that is computed from two samples of a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_import.onnx_reader.model.inputs import ModelInput
from ncet_import.onnx_reader.model.tensors import dtype_of

Run = Callable[[Mapping[str, NDArray[Any]]], list[NDArray[Any]]]

_FAR = 1e8


def trial_batch(model_inputs: Sequence[ModelInput], batch: int) -> dict[str, NDArray[Any]]:
    """Positive random inputs, in the shapes and types of the file."""
    random = np.random.default_rng(0)
    feeds = {}
    for entry in model_inputs:
        shape = [batch if axis == entry.axis else size for axis, size in enumerate(entry.shape)]
        feeds[entry.name] = random.uniform(0.5, 1, shape).astype(dtype_of(entry.element))
    return feeds


def first_mixed(run: Run, model_inputs: Sequence[ModelInput], batch: int) -> int | None:
    """The position of the first result that has an element which two samples can each change.

    Results are compared bit by bit, so it does not matter how small a share of the output they
    get, nor where the samples lie in them.
    """
    feeds = trial_batch(model_inputs, batch)
    before = run(feeds)

    def changed_by(sample: int) -> list[NDArray[np.bool_]]:
        runs = [run(_moved(feeds, model_inputs, sample, sign)) for sign in (1, -1)]
        return [
            ((up != old) | (down != old)) & ~np.isnan(old)
            for old, up, down in zip(before, *runs, strict=True)
        ]

    pairs = zip(changed_by(0), changed_by(1), strict=True)
    return next((position for position, (a, b) in enumerate(pairs) if (a & b).any()), None)


def _moved(
    feeds: Mapping[str, NDArray[Any]], model_inputs: Sequence[ModelInput], sample: int, sign: int
) -> dict[str, NDArray[Any]]:
    """The inputs with one sample far out, where it wins any maximum or minimum."""
    moved = {name: x.copy() for name, x in feeds.items()}
    for entry in model_inputs:
        if entry.axis is not None:
            far = _FAR if moved[entry.name].itemsize > 2 else 100
            np.moveaxis(moved[entry.name], entry.axis, 0)[sample] *= sign * far
    return moved
