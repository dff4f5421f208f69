"""Where the samples of a batch lie in a tensor."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.shapes.dims import Shape

SHARED = -1
"""The owner of an element that belongs to no sample."""


class MixingError(ExactnessContractError):
    """An operation does not treat each sample alone and alike."""

    def __init__(self, what: str = "combines different samples of the batch") -> None:
        super().__init__(
            f"it {what}, so the result is not a function of one sample. Shapes are given without "
            "the batch axis: check them and the axes used here, pass batch_axis=1 for layers "
            "without batch_first, or replace batch statistics by stored ones."
        )


class UnevenConstantError(MixingError):
    """A constant is not the same for every sample."""


@dataclass(frozen=True)
class BatchLayout:
    """The samples take turns along `axis`, `run` slices at a time. With no axis, all is `owner`'s.

    A plain batch axis has one slice for each sample, and a sample's own shape leaves it out. An
    axis that the batch was folded into has several, and stays.
    """

    batch: int
    axis: int | None = None
    run: int = 1
    owner: int = SHARED

    def drops_axis(self, shape: Shape) -> bool:
        return self.axis is not None and shape[self.axis] == self.batch

    def sample_shape(self, shape: Shape) -> Shape:
        if self.axis is None:
            return shape
        kept = () if self.drops_axis(shape) else (shape[self.axis] // self.batch,)
        return (*shape[: self.axis], *kept, *shape[self.axis + 1 :])

    def samples(self, array: NDArray[Any]) -> NDArray[Any]:
        """The elements of each sample, along a new first axis."""
        if self.axis is None:
            return array[None]
        turns = array.reshape(-1, self.batch, self.run * prod(array.shape[self.axis + 1 :]))
        return turns.swapaxes(0, 1).reshape(self.batch, *self.sample_shape(array.shape))

    def spread(self, sample: NDArray[Any], shape: Shape) -> NDArray[Any]:
        """The array of `shape` that holds `sample` for every sample."""
        if self.axis is None:
            return sample.reshape(shape)
        turn = sample.reshape(-1, 1, self.run * prod(shape[self.axis + 1 :]))
        return np.repeat(turn, self.batch, axis=1).reshape(shape)

    def owners(self, shape: Shape) -> NDArray[Any]:
        """The sample of each element, broadcastable to `shape`."""
        if self.axis is None:
            return np.array(self.owner)
        turns = np.arange(shape[self.axis]) // self.run % self.batch
        return turns.reshape(-1, *[1] * (len(shape) - self.axis - 1))


def layout_of(owners: NDArray[Any], batch: int) -> BatchLayout:
    """The layout that gives every owned element its owner."""
    shared, last = owners == SHARED, int(owners.max(initial=SHARED))
    if (shared | (owners == last)).all():
        return BatchLayout(batch, owner=last)
    for axis, size in enumerate(owners.shape):
        for run in range(1, size // batch + 1):
            layout = BatchLayout(batch, axis, run)
            fits = size % (run * batch) == 0
            if fits and (shared | (owners == layout.owners(owners.shape))).all():
                return layout
    raise MixingError("takes a tensor in which the samples of the batch are shuffled together")
