"""Which elements a convolution or a pool reads."""

from functools import reduce
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.certificates.checker.network import scattered
from ncet_dsl.errors import ResourceLimitError

if TYPE_CHECKING:
    from ncet_dsl.shapes.dims import Shape

MOST_COEFFICIENTS = 50_000_000


def _reaches(operator: Any, kernel: "Shape", result: "Shape") -> list[IndexArray]:
    """For each axis, the `(windows, taps)` coordinates that are read, the padding included."""
    settings = operator.stride, operator.padding, operator.dilation
    return [
        np.arange(count)[:, None] * stride - before + np.arange(taps) * dilation
        for count, taps, stride, (before, _), dilation in zip(
            result[-len(kernel) :], kernel, *settings, strict=True
        )
    ]


def _positions(reaches: list[IndexArray], image: "Shape") -> IndexArray:
    """The `(planes, windows, taps)` flat positions in an image, or -1 outside it."""
    rank = len(reaches)
    positions = np.arange(prod(image[:-rank])).reshape(-1, 1, 1)
    for reach, size in zip(reaches, image[-rank:], strict=True):
        outer, inner = positions[:, :, None, :, None], reach[:, None, :]
        joined = np.where((outer >= 0) & (inner >= 0) & (inner < size), outer * size + inner, -1)
        positions = joined.reshape(len(joined), joined.shape[1] * len(reach), -1)
    return positions


def convolution_matrix(operator: Any, weight: Array, image: "Shape", result: "Shape") -> csr_array:
    """The matrix from a flat image to its flat convolution."""
    if prod(result) * weight[0].size > MOST_COEFFICIENTS:
        raise ResourceLimitError(
            f"a certificate takes no convolution of over {MOST_COEFFICIENTS:,} coefficients"
        )
    positions = _positions(_reaches(operator, weight.shape[2:], result), image)
    groups, (windows, taps) = operator.groups, positions.shape[1:]
    # The axes are copy, group, filter, window, channel and tap.
    patches = positions.reshape(-1, groups, 1, weight.shape[1], windows, taps).swapaxes(3, 4)
    filters = weight.reshape(1, groups, -1, 1, weight.shape[1], taps)
    weights, columns = (x.reshape(prod(result), -1) for x in np.broadcast_arrays(filters, patches))
    return scattered(weights, columns, prod(image))


def pool_members(operator: Any, image: "Shape", result: "Shape") -> IndexArray:
    """One row of flat positions for each element of the result, filled with -1."""
    if not operator.kind.startswith("adaptive"):
        reaches = _reaches(operator, operator.kernel, result)
    else:
        reaches, counts = [], operator.output_size
        for size, count in zip(image[-len(counts) :], counts, strict=True):
            number = np.arange(count)[:, None]
            start, stop = number * size // count, ((number + 1) * size + count - 1) // count
            reach = start + np.arange((stop - start).max())
            reaches.append(np.where(reach < stop, reach, -1))
    return _positions(reaches, image).reshape(prod(result), -1)


def pool_divisors(operator: Any, image: "Shape", result: "Shape", inside: Array) -> Array:
    """What an average pool divides each sum by, given how many elements of the image it has."""
    if operator.divisor_override is not None:
        return np.full(len(inside), operator.divisor_override)
    if not operator.count_include_pad:
        return inside
    reaches = _reaches(operator, operator.kernel, result)
    axes = zip(reaches, image[-len(reaches) :], operator.padding, strict=True)
    counts = [(reach < size + after).sum(axis=1) for reach, size, (_, after) in axes]
    return np.broadcast_to(reduce(np.multiply.outer, counts), result).ravel()
