"""Gathers and scatters with constant indices."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

import ncet_dsl as nd
from ncet_dsl.arrays import IndexArray
from ncet_dsl.dsl.functions import scattering
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import FormatError
from ncet_import.onnx_reader.model.limits import check_size
from ncet_import.onnx_reader.nodes.call import Call, from_end
from ncet_import.onnx_reader.nodes.folding import evaluated
from ncet_import.onnx_reader.nodes.registry import converts
from ncet_import.onnx_reader.nodes.values import Value

_REDUCTIONS: Sequence[Literal["none", "add", "max", "min"]] = ("none", "add", "max", "min")
# For each operator that only moves elements, the attributes that say where to.
_MOVES = {
    "Compress": ("axis",),
    "DepthToSpace": ("blocksize", "mode"),
    "SpaceToDepth": ("blocksize", "mode"),
    "ReverseSequence": ("batch_axis", "time_axis"),
    "Tile": (),
    "GatherND": ("batch_dims",),
}


def _positions(x: Value) -> IndexArray:
    return np.arange(x.size).reshape(x.shape)


def _indices(call: Call, position: int) -> NDArray[Any]:
    indices = call.constant(position, "indices")
    if indices is None or indices.dtype.kind != "i":
        raise FormatError("its indices are not integers")
    return indices


def _taken(call: Call, positions: NDArray[Any]) -> Value:
    flat = positions.reshape(call.ref_shape(positions.shape))
    return call.result(nd.take(call.x.ref, flat), positions.ndim)


@converts("Gather")
def gather(call: Call) -> Value:
    x, indices = call.x, _indices(call, 1)
    axis = from_end(call.attribute("axis", 0), x.rank)
    size = x.shape[axis]
    if ((indices < -size) | (indices >= size)).any():
        raise FormatError(f"an index is outside an axis of size {size}")
    shape = (*x.shape[:axis], *indices.shape, *x.shape[x.rank + axis + 1 :])
    check_size(shape, "the result")
    if size == 1 and indices.size == 1:
        return call.reshaped(x.ref, shape)
    ref = x.with_axes(-axis)
    if not indices.ndim:
        return call.reshaped(ref[(slice(None),) * (ref.ndim + axis) + (int(indices),)], shape)
    return call.reshaped(nd.index_select(ref, axis, indices.ravel() % size), shape)


@converts(*_MOVES)
def move(call: Call) -> Value:
    """Find where the elements go by running the operator on their positions."""
    call.ignore(*_MOVES[call.op_type])
    settings = [call.constant(position, "indices") for position in range(1, len(call.inputs))]
    return _taken(call, evaluated(call, [_positions(call.x), *settings])[0])


def _along_axis(call: Call) -> IndexArray:
    """The positions that the indices of GatherElements or ScatterElements name."""
    x, indices = call.x, _indices(call, 1)
    key: list[NDArray[Any]] = list(np.indices(indices.shape, sparse=True))
    if indices.ndim != x.rank:
        raise FormatError("its indices and data differ in rank")
    key[from_end(call.attribute("axis", 0), x.rank)] = indices
    return np.asarray(_positions(x)[tuple(key)])


@converts("GatherElements")
def gather_elements(call: Call) -> Value:
    return _taken(call, _along_axis(call))


@converts("Scatter", "ScatterElements", "ScatterND")
def scatter(call: Call) -> Value:
    x, updates = call.x, call.operand(2)
    if call.op_type == "ScatterND":
        indices = _indices(call, 1)
        check_size(indices.shape[:-1] + x.shape[indices.shape[-1] :], "the updates")
        targets = _positions(x)[tuple(np.moveaxis(indices, -1, 0))]
    else:
        targets = _along_axis(call)
    if targets.shape != updates.shape:
        raise FormatError(f"its updates have shape {updates.shape}, not {targets.shape}")
    reduction = call.choice("reduction", *_REDUCTIONS)
    if reduction != "none":
        check_size((x.size, np.bincount(targets.ravel()).max()), "the reduction")
    data = x.reshaped(call.ref_shape(x.shape))
    return call.reshaped(scattering.scatter(data, targets, updates.ref, reduction), x.shape)


@converts("Trilu")
def triangle(call: Call) -> Ref:
    x, diagonal = call.x, int(np.asarray(call.setting("k", 1, 0)).item())
    keep = np.triu if call.attribute("upper", 1) else np.tril
    return nd.where(keep(np.ones(x.shape[-2:], bool), diagonal), x.with_axes(2), 0.0)
