"""The search for an element that is computed from two samples of a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_import.onnx_reader.interface import Port
from ncet_import.onnx_reader.values import dtype_of

Run = Callable[[Mapping[str, NDArray[Any]]], list[NDArray[Any]]]

_FAR = 1e8


def first_mixed(run: Run, ports: Sequence[Port], batch: int) -> int | None:
    """The position of the first result that has an element which two samples can each change.

    Results are compared bit by bit, so it does not matter how small a share of the output they
    get, nor where the samples lie in them.
    """
    random = np.random.default_rng(0)
    feeds = {}
    for port in ports:
        shape = [batch if axis == port.axis else size for axis, size in enumerate(port.shape)]
        feeds[port.name] = random.uniform(0.5, 1, shape).astype(dtype_of(port.element))
    before = run(feeds)

    def changed_by(sample: int) -> list[NDArray[np.bool_]]:
        runs = [run(_moved(feeds, ports, sample, sign)) for sign in (1, -1)]
        return [
            ((up != old) | (down != old)) & ~np.isnan(old)
            for old, up, down in zip(before, *runs, strict=True)
        ]

    pairs = zip(changed_by(0), changed_by(1), strict=True)
    return next((position for position, (a, b) in enumerate(pairs) if (a & b).any()), None)


def _moved(
    feeds: Mapping[str, NDArray[Any]], ports: Sequence[Port], sample: int, sign: int
) -> dict[str, NDArray[Any]]:
    """The inputs with one sample far out, where it wins any maximum or minimum."""
    moved = {name: x.copy() for name, x in feeds.items()}
    for port in ports:
        if port.axis is not None:
            far = _FAR if moved[port.name].itemsize > 2 else 100
            np.moveaxis(moved[port.name], port.axis, 0)[sample] *= sign * far
    return moved
