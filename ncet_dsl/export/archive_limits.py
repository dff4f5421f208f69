"""Refusing a small archive that describes a huge computation, before memory is spent on it."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

from ncet_dsl.errors import FormatError
from ncet_dsl.ir.node import Node
from ncet_dsl.ops.convolution import Conv, ConvTranspose
from ncet_dsl.ops.pooling import AvgPool, MaxPool
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.windows import window_counts

_WINDOW_ALLOWANCE = 8
"""Windows overlap, so those of one node may hold this many times `max_elements`."""


def check_elements(nodes: Sequence[Node], max_elements: int, largest_array: int) -> None:
    """Check the sizes that the nodes declare. The graph's validation then holds them to these."""
    shapes = {node.name: node.shape for node in reversed(nodes)}  # a repeated name fails later
    tables = 0
    for node in nodes:
        operands = [shapes[name] for name in node.operands if name in shapes]
        tables += _table_size(node, operands)
        sizes = [
            *map(abs, _integers(node.operator.attributes.values())),
            prod(node.shape),
            tables,
            _window_size(node, operands) // _WINDOW_ALLOWANCE,
        ]
        # A value may be as large as a stored array, for which the file has paid in full.
        if max(sizes) > max(max_elements, largest_array):
            raise FormatError(
                f"node {node.name!r} of shape {node.shape!s:.80} needs more elements than "
                f"max_elements={max_elements:,}"
            )


def _integers(values: Iterable[Any]) -> Iterator[int]:
    for value in values:
        if isinstance(value, tuple):
            yield from _integers(value)
        elif isinstance(value, int):
            yield value


def _table_size(node: Node, operands: list[Shape]) -> int:
    """The entries of a pool's tables of positions, which its shape rule builds."""
    pool = node.operator
    if not isinstance(pool, MaxPool | AvgPool) or not operands:
        return 0
    if not 0 < len(pool.kernel) <= len(operands[0]):
        return 0
    image = operands[0][-len(pool.kernel) :]
    window = pool.kernel, pool.stride, pool.padding, pool.dilation
    counts = window_counts(image, *window, pool.ceil_mode)
    return sum(count * taps for count, taps in zip(counts, pool.kernel, strict=True))


def _window_size(node: Node, operands: list[Shape]) -> int:
    """The most elements that running a pool or a convolution holds at once."""
    operator = node.operator
    if isinstance(operator, MaxPool | AvgPool):
        return prod(node.shape) * prod(operator.kernel)
    if not isinstance(operator, Conv | ConvTranspose) or len(operands) < 2:
        return 0
    ends = operands[0], node.shape
    image, windows = ends if isinstance(operator, Conv) else ends[::-1]
    planes = prod(image[: -operator.rank])
    sides = zip(image[-operator.rank :], operator.padding, strict=False)
    padded = prod(size + sum(pair) for size, pair in sides)
    return planes * max(padded, prod(windows[-operator.rank :]) * prod(operands[1][2:]))
