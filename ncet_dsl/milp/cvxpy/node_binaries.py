"""The binaries of an encoding by node, as users see them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.milp.cvxpy.binding import CvxpyBinding
from ncet_dsl.shapes.dims import Shape


@dataclass(frozen=True, eq=False)
class ReLUBinaries:
    """The binaries of an activation. Each is 1 to the right of its kink.

    Attributes:
        variable: A boolean vector. With a leading axis, it joins the variables of all the copies.
        flat_indices: The C-order position of each binary's unit. A unit with several kinks within
            its bounds appears once for each, from left to right.
        original_tensor_shape: The activation's shape.
    """

    variable: Any
    flat_indices: IndexArray
    original_tensor_shape: Shape


@dataclass(frozen=True, eq=False)
class MaxPoolBinaries:
    """The binaries of a pool, maximum or minimum. Each is 1 if its candidate is the result.

    Attributes:
        variable: A boolean vector. With a leading axis, it joins the variables of all the copies.
        output_indices: For each binary, a row with the index of its element of the result.
        input_indices: For each binary, a row with the index of its candidate in the operand. With
            two operands the row is the operand's number, then the index in the result.
    """

    variable: Any
    output_indices: IndexArray
    input_indices: IndexArray


def binaries_by_node(
    bindings: Sequence[CvxpyBinding], leading: Shape
) -> dict[str, ReLUBinaries | MaxPoolBinaries]:
    """The binaries of each node that has any. With a leading axis, the indices have it too."""
    if not leading:
        return dict(_binaries(bindings[0]))
    found: dict[str, dict[int, Any]] = {}
    for row, binding in enumerate(bindings):
        for name, binaries in _binaries(binding):
            found.setdefault(name, {})[row] = binaries
    return {name: _joined(rows, leading) for name, rows in found.items()}


def _joined(rows: dict[int, Any], leading: Shape) -> ReLUBinaries | MaxPoolBinaries:
    variable, first = cp.hstack([own.variable for own in rows.values()]), next(iter(rows.values()))
    if isinstance(first, ReLUBinaries):
        shape = first.original_tensor_shape
        positions = [row * prod(shape) + own.flat_indices for row, own in rows.items()]
        return ReLUBinaries(variable, np.concatenate(positions), leading + shape)
    outputs, inputs = (
        np.vstack([np.insert(getattr(own, side), 0, row, axis=1) for row, own in rows.items()])
        for side in ("output_indices", "input_indices")
    )
    return MaxPoolBinaries(variable, outputs, inputs)


def _binaries(binding: CvxpyBinding) -> Iterator[tuple[str, ReLUBinaries | MaxPoolBinaries]]:
    encoder, graph, seen = binding.encoder, binding.embedding.graph, set()
    for slot, (variable, elements) in binding.binaries.items():
        node = graph.node(encoder.program.origins[slot].name)
        name = f"{node.name}:{slot}" if node.name in seen else node.name
        seen.add(name)
        step = encoder.program.steps[slot]
        shape = node.shape if np.prod(node.shape) == step.size else (step.size,)
        if slot not in encoder.selectors:
            yield name, ReLUBinaries(variable, elements, shape)
            continue
        size = encoder.program.steps[step.operands[0]].size
        shapes = graph.node(node.operands[0]).shape, (len(node.operands), *shape), (size,)
        source = next(s for s in shapes[len(node.operands) > 1 :] if np.prod(s) == size)
        members = encoder.selectors[slot].members
        yield name, MaxPoolBinaries(variable, _indices(elements, shape), _indices(members, source))


def _indices(positions: IndexArray, shape: Shape) -> IndexArray:
    if not shape:
        return np.empty((len(positions), 0), dtype=np.intp)
    return np.column_stack(np.unravel_index(positions, shape))
