"""The derivatives of rearrangements, sums, matrix products and convolutions."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from ncet_dsl.arrays import IndexArray
from ncet_dsl.dsl.differentiation.elementwise import UNCHANGED
from ncet_dsl.dsl.differentiation.linearization import Partial, Partials, reshaped
from ncet_dsl.dsl.emit import emit
from ncet_dsl.dsl.functions.rearrange import expand, transpose
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ops import affine, arithmetic, rearrange
from ncet_dsl.ops.convolution import Conv, ConvTranspose
from ncet_dsl.ops.sparse import SparseLinear
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape


def partials(operator: Operator, operands: Sequence[Ref], y: Ref) -> Partials | None:
    """The partial derivatives of an operator that is linear in each operand, or else None."""
    x, itself = operands[0], partial(emit, operator)
    match operator:
        case rearrange.Expand():
            return (UNCHANGED,)
        case rearrange.Reshape():
            return (Partial(partial(reshaped, shape=y.shape), partial(reshaped, shape=x.shape)),)
        case rearrange.Rearrangement():
            return _rearranging(operator, [ref.shape for ref in operands])
        case arithmetic.Sum() | arithmetic.Mean():
            count = prod(x.shape) // prod(y.shape) if isinstance(operator, arithmetic.Mean) else 1
            kept = rules.reduce(x.shape, operator.dims, True)
            return (
                Partial(
                    itself, lambda g: expand(reshaped(g / count if count > 1 else g, kept), x.shape)
                ),
            )
        case affine.Linear():
            weight = operands[1]
            return (
                Partial(lambda change: itself(change, weight), lambda g: g @ weight),
                Partial(partial(itself, x), lambda g: _as_rows(g).T @ _as_rows(x)),
                UNCHANGED,
            )
        case SparseLinear():
            return (
                Partial(itself, partial(emit, SparseLinear.of(operator.matrix.T, operator.dim))),
            )
        case affine.MatMul():
            return _multiplying(*operands)
        case Conv() | ConvTranspose():
            return _convolving(operator, x, operands[1])
    return None


def gathered(ref: Ref, positions: IndexArray) -> Ref:
    """The elements at flat `positions`, in that shape. A position of -1 gives zero."""
    flat = reshaped(ref, (prod(ref.shape),))
    if (positions < 0).any():
        flat = emit(rearrange.Pad(((0, 1),)), flat)
    return emit(rearrange.Take(0, positions), flat)


def _scattered(ref: Ref, positions: IndexArray, shape: Shape) -> Ref:
    """The transpose of `gathered`: each element is added at its position in `shape`."""
    flat = positions.ravel()
    order = np.argsort(flat, kind="stable")[np.count_nonzero(flat < 0) :]
    turn = np.arange(len(order)) - np.searchsorted(flat[order], flat[order])
    table = np.full((turn.max(initial=0) + 1, prod(shape)), -1)
    table[turn, flat[order]] = order
    if len(table) == 1:
        return gathered(ref, table.reshape(shape))
    return emit(arithmetic.Sum((0,)), gathered(ref, table.reshape(-1, *shape)))


def _rearranging(operator: Operator, shapes: Sequence[Shape]) -> Partials:
    """Finds what went where by running the operator on numbered elements."""
    starts = np.cumsum([1, *map(prod, shapes)]).tolist()
    numbered = [
        np.arange(start, start + prod(shape), dtype=np.float64).reshape(1, *shape)
        for start, shape in zip(starts, shapes, strict=False)
    ]
    blank = operator.evaluate(*(0 * part for part in numbered))
    numbers = np.asarray((operator.evaluate(*numbered) - blank)[0], dtype=np.intp)
    found = []
    for start, stop, shape in zip(starts, starts[1:], shapes, strict=False):
        sources = np.where((start <= numbers) & (numbers < stop), numbers - start, -1)
        forward = partial(gathered, positions=sources)
        found.append(Partial(forward, partial(_scattered, positions=sources, shape=shape)))
    return found


def _as_rows(ref: Ref) -> Ref:
    return reshaped(ref, (prod(ref.shape[:-1]), ref.shape[-1]))


def _multiplying(left: Ref, right: Ref) -> Partials:
    rows = reshaped(left, (1,) * (left.ndim == 1) + left.shape)
    columns = reshaped(right, right.shape + (1,) * (right.ndim == 1))
    product = rules.matmul(rows.shape, columns.shape)

    def on_right(gradient: Ref) -> Ref:
        pulled = transpose(rows, -1, -2) @ reshaped(gradient, product)
        return reshaped(pulled, pulled.shape[:-1]) if right.ndim == 1 else pulled

    return (
        Partial(lambda d: d @ right, lambda g: reshaped(g, product) @ transpose(columns, -1, -2)),
        Partial(lambda d: left @ d, on_right),
    )


def _convolving(operator: Conv | ConvTranspose, x: Ref, weight: Ref) -> Partials:
    rank = operator.rank
    options = operator.stride, operator.padding, operator.dilation, operator.groups

    def on_input(gradient: Ref) -> Ref:
        if isinstance(operator, ConvTranspose):  # its output padding can add windows
            return emit(Conv(*options), gradient, weight)[..., *map(slice, x.shape[-rank:])]
        least = ConvTranspose(*options, (0,) * rank).shape(gradient.shape, weight.shape)
        missing = tuple(np.subtract(x.shape, least)[-rank:].tolist())
        return emit(ConvTranspose(*options, missing), gradient, weight)

    def on_weight(gradient: Ref) -> Ref:
        image, windows = (x, gradient) if isinstance(operator, Conv) else (gradient, x)
        positions = operator.patches(image.shape, windows.shape, weight.shape)
        copies, groups, _, count = positions.shape
        filters = reshaped(windows, (copies, groups, weight.shape[0] // groups, count))
        products = filters @ gathered(image, positions.swapaxes(-1, -2))
        return reshaped(emit(arithmetic.Sum((0,)), products), weight.shape)

    def per_channel(bias: Ref) -> Ref:
        return reshaped(bias, (*bias.shape, *(1,) * rank))

    return (
        Partial(lambda change: emit(operator, change, weight), on_input),
        Partial(partial(emit, operator, x), on_weight),
        Partial(per_channel, partial(emit, arithmetic.Sum(tuple(range(-rank, 0))))),
    )
