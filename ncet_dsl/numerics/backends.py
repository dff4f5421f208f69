"""Where the arrays of a batch live, and in which precision.

A batched kernel uses only what NumPy and torch share, and runs wherever its batch is. It takes
the network's own arrays there with `alike`. Its result is a proof only in float64, in which every
backend adds up products one by one, in some order.
"""

import importlib
import weakref
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array, IndexArray, is_sparse

Values = TypeVar("Values")

_copies: dict[tuple[int, "Backend"], Any] = {}


@dataclass(frozen=True)
class Backend:
    """NumPy, or torch on a `device`. Tensors are typed as the arrays that they stand for."""

    device: str | None = None
    is_single: bool = False

    @property
    def xp(self) -> Any:
        """The module whose functions take its arrays."""
        return np if self.device is None else importlib.import_module("torch")

    @cached_property
    def single(self) -> "Backend":
        """The same place in float32, which is for searching and never for proving."""
        return Backend(self.device, True)

    @property
    def _dtype(self) -> Any:
        return self.xp.float32 if self.is_single else self.xp.float64

    def own_precision(self) -> AbstractContextManager[Any]:
        """A block in which the caller's `torch.autocast` does not change this backend's floats."""
        if self.device is None:
            return nullcontext()
        kind = self.device.partition(":")[0]
        return cast(AbstractContextManager[Any], self.xp.autocast(kind, enabled=False))

    def empty(self, *shape: int) -> Array:
        return cast(Array, self.xp.empty(shape, dtype=self._dtype, device=self.device))

    def zeros(self, *shape: int) -> Array:
        zeros = self.empty(*shape)
        zeros[...] = 0  # unlike `np.zeros`, this lets other threads run
        return zeros

    def array(self, values: NDArray[Any]) -> Array:
        """Numbers as floats of this backend, which may share memory with them."""
        if self.device is None:
            return cast(Array, on_host(values).astype(self._dtype, copy=False))
        return cast(Array, self.moved(values).to(self._dtype))  # type: ignore[attr-defined]

    def moved(self, values: NDArray[Any]) -> NDArray[Any]:
        """An array in this place with its type kept, such as indices or a mask."""
        if self.device is None or not isinstance(values, np.ndarray):
            return values
        own = np.require(values, requirements=("C", "W"))  # torch takes no other
        return cast(Array, self.xp.from_numpy(own).to(self.device))

    def constant(self, values: Values) -> Values:
        """A float64 array or sparse matrix that never changes, copied here once while it lives."""
        if self.device is None and not self.is_single:
            return values
        if (key := (id(values), self)) not in _copies:
            # First, so that no interrupt leaves a copy for the next array with this id.
            weakref.finalize(values, _copies.pop, key, None)
            _copies[key] = self._copy(values)
        return cast(Values, _copies[key])

    def _copy(self, values: Any) -> Any:
        if self.device is None or not is_sparse(values):
            own = values.astype(np.float32 if self.is_single else np.float64)
            return self.moved(own)
        entries = values.tocoo()
        places, data = self.moved(np.array(entries.coords, np.int64)), self._copy(entries.data)
        with self.xp.sparse.check_sparse_tensor_invariants():  # left unsaid, it warns
            return self.xp.sparse_coo_tensor(places, data, values.shape).coalesce()


DOUBLE = Backend()
SINGLE = DOUBLE.single


def backend_of(batch: NDArray[Any]) -> Backend:
    """Where an array is. Anything but a float32 array of NumPy counts as float64 there."""
    if isinstance(batch, np.ndarray):
        return SINGLE if batch.dtype.char == "f" else DOUBLE
    return Backend(str(batch.device), batch.element_size() < 8)


def namespace(batch: NDArray[Any]) -> Any:
    """NumPy or torch, whichever an array is of."""
    return np if isinstance(batch, np.ndarray) else importlib.import_module("torch")


def alike(constant: Values, batch: Array) -> Values:
    """A constant in the place and the precision of a batch."""
    return backend_of(batch).constant(constant)


def on_host(values: NDArray[Any]) -> NDArray[Any]:
    """An array of any backend as one of NumPy, in the precision that it has."""
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def products(batch: Array, constant: Array) -> Array:
    """Each row of a batch times a constant vector, in NumPy."""
    if isinstance(batch, np.ndarray):
        # For a few long rows, `@` would hold Python's lock throughout.
        return cast(Array, np.dot(batch, alike(constant, batch)))
    return on_host(batch @ alike(constant, batch))


def taken(batch: Array, indices: IndexArray, axis: int) -> Array:
    """Some slices along an axis, as a contiguous array. The indices are where the batch is."""
    if isinstance(batch, np.ndarray):
        return batch.take(indices, axis=axis)
    return batch.index_select(axis, indices)
