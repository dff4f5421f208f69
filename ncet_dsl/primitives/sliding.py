"""The geometry of a kernel that slides over an image."""

from functools import cached_property, lru_cache
from itertools import product
from math import prod

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.windows import span


class Sliding:
    """Where the taps of a kernel land as it slides over an image, in any number of axes.

    Tap `k` of window `p` reads position `p * stride + k * dilation - before`, and reads zero
    outside the image.
    """

    def __init__(
        self, image: Shape, windows: Shape, kernel: Shape, stride: Shape, before: Shape, gap: Shape
    ) -> None:
        self.image, self.windows, self.kernel = image, windows, kernel
        self.stride, self.before, self.dilation = stride, before, gap
        self.padded = tuple(
            max(size + lead, (count - 1) * step + span(taps, spacing))
            for size, lead, count, step, taps, spacing in zip(
                image, before, windows, stride, kernel, gap, strict=True
            )
        )
        self.interior = tuple(
            slice(lead, lead + size) for lead, size in zip(before, image, strict=True)
        )
        per_axis = [
            [slice(k * spacing, k * spacing + (count - 1) * step + 1, step) for k in range(taps)]
            for taps, spacing, count, step in zip(kernel, gap, windows, stride, strict=True)
        ]
        self.taps = list(product(*per_axis))
        """For each tap, the slices of the padded image that it reads."""

    @cached_property
    def positions(self) -> IndexArray:
        """`(taps, windows)` flat positions in the image, or -1 in the padding."""
        numbered = np.full(self.padded, -1, dtype=np.intp)
        numbered[self.interior] = np.arange(prod(self.image)).reshape(self.image)
        return np.stack([numbered[tap].ravel() for tap in self.taps])

    @cached_property
    def margins(self) -> list[int]:
        """What the windows read before and after the image, from the last axis to the first."""
        axes = self.image, self.before, self.windows, self.stride, self.kernel, self.dilation
        pairs = [
            (lead, (count - 1) * step + span(taps, spacing) - lead - size)
            for size, lead, count, step, taps, spacing in zip(*axes, strict=True)
        ]
        return [margin for pair in reversed(pairs) for margin in pair]

    def around(self, windows: IndexArray) -> tuple[tuple[range, ...], "Sliding", tuple[range, ...]]:
        """The smallest block that holds some windows, its sliding, and the block that it reads."""
        blocks, reads, before = [], [], []
        for axis, at in enumerate(np.unravel_index(windows, self.windows)):
            size, step, lead = self.image[axis], self.stride[axis], self.before[axis]
            first, last = min(int(at.min()), (size - 1 + lead) // step), int(at.max())
            start = max(first * step - lead, 0)
            end = last * step - lead + span(self.kernel[axis], self.dilation[axis])
            blocks.append(range(first, last + 1))
            reads.append(range(start, min(max(end, start + 1), size)))
            before.append(start + lead - first * step)
        image, counts = tuple(map(len, reads)), tuple(map(len, blocks))
        sliding = _shared_sliding(
            image, counts, self.kernel, self.stride, tuple(before), self.dilation
        )
        return tuple(blocks), sliding, tuple(reads)


_shared_sliding = lru_cache(maxsize=1024)(Sliding)
