"""Convolution as a linear map."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from math import prod
from typing import cast

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.numerics.backends import alike, backend_of
from ncet_dsl.primitives.maps import LinearMap, rows_of
from ncet_dsl.primitives.sliding import Sliding
from ncet_dsl.shapes.dims import Shape

_PATCH_ELEMENTS, _DEVICE_PATCH_ELEMENTS = 1 << 18, 1 << 26
_ROW_ELEMENTS, _LONG_ROW = 1 << 18, 12


def _flat_block(channels: int, shape: Shape, block: tuple[range, ...]) -> IndexArray:
    """The flat positions of a block of an image, in all its channels."""
    flat = np.arange(channels)
    for size, along in zip(shape, block, strict=True):
        flat = (flat[:, None] * size + np.arange(along.start, along.stop)).ravel()
    return flat


class Convolution(LinearMap):
    """Cross-correlates `copies` images `(channels, *image)` with `(out, in / groups, *kernel)`."""

    def __init__(self, weight: Array, sliding: Sliding, groups: int = 1, copies: int = 1) -> None:
        self.weight, self.sliding, self.groups, self.copies = weight, sliding, groups, copies
        self.in_channels, self.out_channels = weight.shape[1] * groups, weight.shape[0]
        self.shape = (
            copies * self.out_channels * prod(sliding.windows),
            copies * self.in_channels * prod(sliding.image),
        )
        self.fan_in = prod(weight.shape[1:])

    def apply(self, vectors: Array) -> Array:
        if self._goes_to_torch(vectors):
            return self._by_torch(vectors)
        return self._in_chunks(self._correlate, vectors, self.shape[0])

    def apply_transposed(self, vectors: Array) -> Array:
        if self._goes_to_torch(vectors):
            return self._transposed_by_torch(vectors)
        sliding = self.sliding
        is_plain = self.groups == 1 and sliding.stride == sliding.dilation == (1, 1)
        is_long = is_plain and sliding.kernel[1] > 1 and sliding.windows[1] >= _LONG_ROW
        if is_long and isinstance(vectors, np.ndarray):
            return self._spread_by_rows(vectors)
        return self._in_chunks(self._spread, vectors, self.shape[1])

    def _goes_to_torch(self, vectors: Array) -> bool:
        """Its kernels may round as no sum of products does, so they never get a proof's batch."""
        backend = backend_of(vectors)
        return backend.device is not None and backend.is_single and len(self.sliding.image) <= 3

    def _by_torch(self, vectors: Array) -> Array:
        sliding, functional = self.sliding, backend_of(vectors).xp.nn.functional
        images = vectors.reshape(-1, self.in_channels, *sliding.image)
        responses = getattr(functional, f"conv{len(sliding.image)}d")(
            functional.pad(images, sliding.margins),
            alike(self.weight, vectors),
            **self._torch_options,
        )
        return cast(Array, responses.reshape(len(vectors), self.shape[0]))

    def _transposed_by_torch(self, vectors: Array) -> Array:
        sliding, functional = self.sliding, backend_of(vectors).xp.nn.functional
        padded = getattr(functional, f"conv_transpose{len(sliding.image)}d")(
            vectors.reshape(-1, self.out_channels, *sliding.windows),
            alike(self.weight, vectors),
            **self._torch_options,
        )
        images = functional.pad(padded, [-margin for margin in sliding.margins])
        return cast(Array, images.reshape(len(vectors), self.shape[1]))

    @property
    def _torch_options(self) -> dict[str, object]:
        sliding = self.sliding
        return {"stride": sliding.stride, "dilation": sliding.dilation, "groups": self.groups}

    def _in_chunks(self, work: Callable[[Array], Array], vectors: Array, width: int) -> Array:
        backend = backend_of(vectors)
        images = vectors.reshape(len(vectors) * self.copies, vectors.shape[1] // self.copies)
        result = backend.empty(len(images), width // self.copies)
        patch = self.groups * self.fan_in * prod(self.sliding.windows)
        step = max(1, (_DEVICE_PATCH_ELEMENTS if backend.device else _PATCH_ELEMENTS) // patch)
        for start in range(0, len(images), step):
            # With the batch as the last axis, every copy below moves long contiguous runs.
            result[start : start + step] = work(images[start : start + step].T).T
        return result.reshape(len(vectors), width)

    def _correlate(self, images: Array) -> Array:
        sliding, batch, backend = self.sliding, images.shape[-1], backend_of(images)
        padded = backend.zeros(self.in_channels, *sliding.padded, batch)
        padded[:, *sliding.interior] = images.reshape(self.in_channels, *sliding.image, batch)
        patches: Array = backend.xp.stack([padded[:, *tap] for tap in sliding.taps], axis=1)
        grouped = patches.reshape(self.groups, self.fan_in, -1)
        return (self._matrices(images) @ grouped).reshape(-1, batch)

    def _spread(self, responses: Array) -> Array:
        sliding, batch = self.sliding, responses.shape[-1]
        grouped = responses.reshape(self.groups, self.out_channels // self.groups, -1)
        patches = self._matrices(responses).mT @ grouped
        patches = patches.reshape(self.in_channels, len(sliding.taps), *sliding.windows, batch)
        padded = backend_of(responses).zeros(self.in_channels, *sliding.padded, batch)
        for number, tap in enumerate(sliding.taps):
            reached = padded[:, *tap]
            reached += patches[:, number]
        return padded[:, *sliding.interior].reshape(-1, batch)

    def _matrices(self, batch: Array) -> Array:
        """The weights of each group, with a row for each of its channels."""
        return alike(self.weight, batch).reshape(self.groups, -1, self.fan_in)

    def _spread_by_rows(self, vectors: Array) -> Array:
        """Shift sideways before the product and downwards after it, which moves far less memory."""
        sliding, weight, backend = self.sliding, alike(self.weight, vectors), backend_of(vectors)
        (tall, wide), (height, width), padded = sliding.kernel, sliding.windows, sliding.padded
        responses = vectors.reshape(-1, self.out_channels, height, width)
        matrix = weight.transpose(2, 1, 3, 0).reshape(tall * self.in_channels, -1)
        block = (wide, self.out_channels, height, padded[1])
        step = max(1, _ROW_ELEMENTS // prod(block))
        shifted = backend.zeros(min(step, len(responses)), *block)
        result = backend.empty(len(responses), self.in_channels, *sliding.image)
        for start in range(0, len(responses), step):
            count = len(chunk := responses[start : start + step])
            for tap in range(wide):
                shifted[:count, tap, :, :, tap : tap + width] = chunk
            rows = matrix @ shifted[:count].reshape(count, matrix.shape[1], -1)
            rows = rows.reshape(count, tall, self.in_channels, height, -1)
            images = backend.zeros(count, self.in_channels, *padded)
            for tap in range(tall):
                images[:, :, tap : tap + height] += rows[:, tap]
            result[start : start + count] = images[:, :, *sliding.interior]
        return result.reshape(len(vectors), self.shape[1])

    def around(self, rows: IndexArray) -> tuple[IndexArray, "Convolution", IndexArray]:
        """A block of one image that holds `rows`, its map, and the columns that it reads."""
        whole = self.sliding
        block, sliding, read = whole.around(rows % prod(whole.windows))
        return (
            _flat_block(self.out_channels, whole.windows, block),
            Convolution(self.weight, sliding, self.groups),
            _flat_block(self.in_channels, whole.image, read),
        )

    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        layout = (self.copies, self.out_channels, prod(self.sliding.windows))
        copy, channel, window = np.unravel_index(rows, layout)
        per_group = self.weight.shape[1]
        first = copy * self.in_channels + channel // (self.out_channels // self.groups) * per_group
        planes = (first[:, None] + np.arange(per_group)) * prod(self.sliding.image)
        positions = self.sliding.positions.T[window][:, None, :]
        columns = np.where(positions < 0, -1, planes[:, :, None] + positions)
        values = self.weight.reshape(self.out_channels, self.fan_in)[channel]
        return rows_of(values, columns.reshape(len(rows), self.fan_in), self.shape[1])

    def _absolute(self) -> LinearMap:
        return Convolution(np.abs(self.weight), self.sliding, self.groups, self.copies)


class TransposedConvolution(LinearMap):
    """The transpose of a convolution."""

    def __init__(self, forward: Convolution) -> None:
        self.forward = forward
        self.shape = (forward.shape[1], forward.shape[0])
        self.fan_in = forward.out_channels // forward.groups * len(forward.sliding.taps)

    def apply(self, vectors: Array) -> Array:
        return self.forward.apply_transposed(vectors)

    def apply_transposed(self, vectors: Array) -> Array:
        return self.forward.apply(vectors)

    @cached_property
    def _matrix(self) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self.forward.sparse().T)

    def sparse_rows(self, rows: IndexArray) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array(self._matrix[rows])

    def _absolute(self) -> LinearMap:
        forward = self.forward
        return TransposedConvolution(
            Convolution(np.abs(forward.weight), forward.sliding, forward.groups, forward.copies)
        )
