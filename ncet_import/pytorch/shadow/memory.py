"""A shadow of torch's memory, which says what each element is in the graph.

Every value of the graph gets a range of addresses. Each element of a storage has a code: an
address, and the sample that it belongs to. A tensor reads the codes through its own strides, so
views, aliases and writes in place need no rules, and the batch axis is known element by element.
"""

from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import dataclass, field
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from ncet_dsl import Builder, Ref
from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.dsl.functions.layout import reshaped
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.shapes.dims import Shape
from ncet_import.pytorch.shadow.blocks import Block, PlacedBlock, common_sample, values_of
from ncet_import.pytorch.shadow.gathering import assembled, gathered
from ncet_import.pytorch.shadow.layout import (
    SHARED,
    BatchLayout,
    MixingError,
    layout_of,
)

Geometry = tuple[Shape, tuple[int, ...], int]


@dataclass
class _Shadow:
    storage: torch.UntypedStorage  # held, so that no other storage gets its address
    dtype: torch.dtype
    codes: IndexArray | None = None
    whole: tuple[Geometry, PlacedBlock] | None = None
    """The last write. Most tensors are read just as they were written, and never need codes."""
    refs: dict[tuple[Geometry, BatchLayout], Ref] = field(default_factory=dict)


def _digest(array: Array | IndexArray) -> Hashable:
    return array.shape, sha256(array.tobytes()).digest()


def _geometry(tensor: Tensor) -> Geometry:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def _window(codes: IndexArray, geometry: Geometry) -> IndexArray:
    shape, strides, offset = geometry
    return as_strided(codes[offset:], shape, [stride * codes.itemsize for stride in strides])


class ShadowMemory:
    """The tensors that depend on an input or a parameter. All others are plain numbers."""

    def __init__(self, builder: Builder, batch: int) -> None:
        self.builder, self.batch = builder, batch
        # Code 0 is the number 0, which is what torch's operators fill gaps with.
        self._blocks = [Block(np.zeros(1), 0)]
        self._shadows: dict[int, _Shadow] = {}
        self._assembled: dict[Hashable, Ref] = {}
        self._literals: dict[Hashable, Block] = {}
        self._shared: dict[int, torch.UntypedStorage] = {}
        self.arguments: dict[Block, tuple[str, Ref]] = {}
        """For the result of an activation, the operator's name and its operand."""
        self.slopes: dict[Block, Block] = {}
        """The slope at such a result, once a derivative has needed it."""
        self.not_finite: list[str] = []
        """The parameters that hold infinities or NaNs."""

    def allocate(self, value: Ref | Array, parameters: frozenset[str] = frozenset()) -> Block:
        last = self._blocks[-1]
        self._blocks.append(Block(value, last.start + prod(last.value.shape), parameters))
        return self._blocks[-1]

    def _shadow(self, tensor: Tensor) -> _Shadow | None:
        if tensor.layout != torch.strided or not tensor.numel():
            return None
        return self._shadows.get(tensor.untyped_storage()._cdata)

    def tracks(self, tensor: Tensor) -> bool:
        return self._shadow(tensor) is not None

    def mark_shared(self, tensor: Tensor) -> None:
        """Note that code outside torch can read the tensor's storage."""
        self._shared[tensor.untyped_storage()._cdata] = tensor.untyped_storage()

    def is_shared(self, tensor: Tensor) -> bool:
        return self.tracks(tensor) and tensor.untyped_storage()._cdata in self._shared

    def whole(self, tensor: Tensor) -> PlacedBlock | None:
        shadow = self._shadow(tensor)
        if shadow and shadow.whole and shadow.whole[0] == _geometry(tensor):
            return shadow.whole[1]
        return None

    def _encoded(self, placed: PlacedBlock, shape: Shape) -> IndexArray:
        addresses = placed.block.start + np.arange(prod(placed.block.value.shape))
        spread = placed.layout.spread(addresses, shape)
        return np.asarray(spread * (self.batch + 1) + placed.layout.owners(shape) - SHARED)

    def literal_codes(self, values: Array) -> IndexArray:
        key = _digest(values)
        if key not in self._literals:
            self._literals[key] = self.allocate(values.copy())
        return self._encoded(
            PlacedBlock(self._literals[key], BatchLayout(self.batch)), values.shape
        )

    def _all_codes(self, shadow: _Shadow) -> IndexArray:
        size = shadow.storage.nbytes() // shadow.dtype.itemsize
        if shadow.codes is None:
            shadow.codes = np.zeros(size, np.intp)
            if shadow.whole:
                geometry, placed = shadow.whole
                _window(shadow.codes, geometry)[...] = self._encoded(placed, geometry[0])
        elif size > len(shadow.codes):  # after resize_
            shadow.codes = np.pad(shadow.codes, (0, size - len(shadow.codes)))
        return shadow.codes

    def codes(self, tensor: Tensor) -> IndexArray:
        """The code of each element."""
        if (shadow := self._shadow(tensor)) is None:
            return self.literal_codes(values_of(tensor))
        return _window(self._all_codes(shadow), _geometry(tensor)).copy()

    def decoded(self, tensor: Tensor) -> tuple[IndexArray, IndexArray]:
        """The address and the owner of each element."""
        addresses, owners = np.divmod(self.codes(tensor), self.batch + 1)
        return np.asarray(addresses), np.asarray(owners + SHARED)

    def write(self, tensor: Tensor, content: PlacedBlock | IndexArray) -> None:
        """Record what `tensor` now holds. The rest of its storage keeps what it had."""
        if not tensor.numel():
            return
        storage, geometry = tensor.untyped_storage(), _geometry(tensor)
        fills = tensor.numel() * tensor.element_size() == storage.nbytes()
        shadow = self._shadow(tensor)
        if shadow is None or fills:
            shadow = self._shadows[storage._cdata] = _Shadow(storage, tensor.dtype)
            if not fills:
                everything = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(storage)
                shadow.codes = self.literal_codes(values_of(everything))
        if not isinstance(content, PlacedBlock):
            _window(self._all_codes(shadow), geometry)[...] = content
        elif not fills:
            _window(self._all_codes(shadow), geometry)[...] = self._encoded(content, geometry[0])
        shadow.whole = (geometry, content) if isinstance(content, PlacedBlock) else None
        shadow.refs.clear()

    def _numbers_of_blocks(self, addresses: IndexArray) -> IndexArray:
        starts = [block.start for block in self._blocks]
        first = bisect_right(starts, addresses.min()) - 1
        if first == bisect_right(starts, addresses.max()) - 1:
            return np.broadcast_to(first, addresses.shape)
        return np.searchsorted(starts, addresses, side="right") - 1

    def blocks(self, tensor: Tensor) -> list[Block]:
        """The blocks that a tensor has elements of."""
        if not self.tracks(tensor):
            return []
        if whole := self.whole(tensor):
            return [whole.block]
        found = self._numbers_of_blocks(self.decoded(tensor)[0])
        return [self._blocks[number] for number in np.flatnonzero(np.bincount(found.ravel()))]

    def depends_on_input(self, tensor: Tensor) -> bool:
        return not all(block.is_constant for block in self.blocks(tensor))

    def infinities(self, tensor: Tensor) -> Tensor:
        """The infinities that the tensor holds as plain numbers, and 0 for its other elements."""
        found = tensor.isinf()
        if found.any() and self.tracks(tensor):
            is_plain = np.array([not isinstance(block.value, Ref) for block in self._blocks])
            plain = is_plain[self._numbers_of_blocks(self.decoded(tensor)[0])]
            found &= torch.as_tensor(plain, device=tensor.device)
        return tensor.masked_fill(~found, 0)

    def zeroed(self, tensor: Tensor, mask: Tensor) -> Tensor:
        """A copy with zeros where `mask` is true."""
        copy = tensor.masked_fill(mask, 0)
        self.write(copy, np.where(mask.cpu().numpy(), 0, self.codes(tensor)))
        return copy

    def moved_to(self, tensor: Tensor, old: Block, new: Block) -> Tensor:
        """A stand-in for a tensor of `old`'s elements, which has those of `new` in their places."""
        copy = tensor.clone()
        self.write(copy, self.codes(tensor) + (new.start - old.start) * (self.batch + 1))
        return copy

    def fingerprint(self, tensor: Tensor) -> Hashable:
        """Equal for tensors that are the same value of the graph, of whichever sample."""
        return _digest(self.decoded(tensor)[0]), tensor.dtype

    def layout(self, tensor: Tensor) -> BatchLayout:
        if not self.tracks(tensor):
            return BatchLayout(self.batch)
        whole = self.whole(tensor)
        return whole.layout if whole else layout_of(self.decoded(tensor)[1], self.batch)

    def read(self, tensor: Tensor, layout: BatchLayout) -> Ref:
        """One sample of the tensor, after checking that all samples are made alike."""
        shadow, whole = self._shadow(tensor), self.whole(tensor)
        if shadow is None:
            return self._literal(common_sample(layout.samples(values_of(tensor))))
        if whole and whole.layout == layout and isinstance(whole.block.value, Ref):
            return reshaped(whole.block.value, layout.sample_shape(tuple(tensor.shape)))
        key = (_geometry(tensor), layout)
        if key not in shadow.refs:
            addresses, owners = map(layout.samples, self.decoded(tensor))
            owned = (owners != SHARED).any(axis=0)
            if ((addresses != addresses[0]) & owned).any():
                raise MixingError("takes a tensor whose samples were computed in different ways")
            common_sample(np.where(owned, 0.0, layout.samples(values_of(tensor))))
            first = np.asarray(addresses[0])
            shadow.refs[key] = self._at(first)
        return shadow.refs[key]

    def _at(self, addresses: IndexArray) -> Ref:
        """The value with these addresses. It is made once, so that proofs see that it is one."""
        key = _digest(addresses)
        if key not in self._assembled:
            sources = self._numbers_of_blocks(addresses)
            self._assembled[key] = assembled(sources, addresses, self._select, self._extent)
        return self._assembled[key]

    def _extent(self, number: int) -> range:
        """The addresses of a block, or none if it cannot be taken whole."""
        block = self._blocks[number]
        is_real = isinstance(block.value, Ref) or np.isfinite(block.value).all()
        return range(block.start, block.start + prod(block.value.shape) * bool(is_real))

    def _select(self, number: int, addresses: IndexArray) -> Ref:
        block = self._blocks[number]
        positions = np.asarray(addresses - block.start)
        if isinstance(block.value, Ref):
            return gathered(block.value, positions)
        return self._literal(block.value.ravel()[positions])

    def _literal(self, values: Any) -> Ref:
        if not np.isfinite(values).all():
            suspects = " or ".join(map(repr, self.not_finite)) or "the value"
            raise ExactnessContractError(
                f"a weight or constant holds {np.extract(~np.isfinite(values), values)[0]}, which "
                f"is not a real number. Repair or replace {suspects}."
            )
        return self.builder.const(values)
