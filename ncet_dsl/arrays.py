"""Array types, and the one conversion from what users pass."""

import math
import mmap
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ncet_dsl.errors import ArgumentError, ResourceLimitError

Array: TypeAlias = NDArray[np.float64]
IndexArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
ArrayLike: TypeAlias = Any
"""A number, a nested list, a NumPy array or a torch tensor."""
Interval: TypeAlias = tuple[Array, Array]
"""Elementwise `(lower, upper)`."""
SlotBounds: TypeAlias = Sequence[Interval]
"""The flat interval of each slot of a program."""

_LARGEST_DENSE_COPY = 1 << 27
"""The most elements, a gibibyte's worth, that a sparse matrix is expanded to."""
_LARGE_ARRAY, _MOSTLY_ZEROS = 1 << 20, 0.01


def is_torch(value: object) -> bool:
    """Whether `value` is a torch tensor, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_sparse(value: object) -> bool:
    """Whether `value` is a sparse array of SciPy or torch, without importing either."""
    if is_torch(value):
        return "sparse" in str(value.layout)  # type: ignore[attr-defined]
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and isinstance(value, sparse.sparray | sparse.spmatrix)


def as_sparse(value: ArrayLike, what: str) -> Any:
    """A sparse matrix of SciPy or torch as one of SciPy, which may share memory with `value`."""
    from scipy.sparse import coo_array

    if not is_torch(value):
        entries = value.tocoo()
        return coo_array((as_array(entries.data, what), entries.coords), shape=value.shape)
    if value.dense_dim():
        raise ArgumentError(f"{what} must be sparse along both axes")
    entries = value.detach().cpu().to_sparse_coo().coalesce()
    places = tuple(entries.indices().numpy())
    return coo_array((as_array(entries.values(), what), places), shape=tuple(value.shape))


def as_numpy(value: ArrayLike, what: str) -> NDArray[Any]:
    """A boolean, integer or float array, which may share memory with `value`."""
    if is_sparse(value):
        if math.prod(value.shape) > _LARGEST_DENSE_COPY:
            raise ResourceLimitError(
                f"{what} is a sparse matrix of shape {tuple(value.shape)}, too large to make dense."
                " It stays sparse as a constant of nd.linear, nd.matmul and @."
            )
        value = value.to_dense() if is_torch(value) else value.toarray()
    if is_torch(value):
        value = value.detach().cpu()
        value = (value.double() if value.is_floating_point() else value).numpy()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"{what} is not an array of real numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        found = array.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise ArgumentError(f"{what} must hold real numbers, not {found}")
    return array


def as_array(value: ArrayLike, what: str) -> Array:
    """A float64 array, which may share memory with `value`."""
    return as_numpy(value, what).astype(np.float64, copy=False)


def flattened(arrays: Iterable[Array]) -> Array:
    """The arrays as one vector, each in C order."""
    return np.concatenate([array.ravel() for array in arrays])


def shares(weights: Array) -> Array:
    """Each column divided by its sum. A column of zeros stays as it is."""
    return np.asarray(weights / (weights.sum(axis=0) + 1e-300))


def snapshot(value: Any) -> Any:
    """A copy of the arrays, lists and mappings in a value, which later changes cannot reach."""
    if isinstance(value, Mapping):
        return {key: snapshot(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(snapshot, value))
    if is_torch(value):
        return value.detach().clone()
    return np.array(value) if hasattr(value, "__array__") and not np.isscalar(value) else value


class _ZeroPages(mmap.mmap):
    """Fresh pages from the system, which take up no memory until they are written to."""


def read_only(array: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A C-ordered copy that nobody can change. A large one of mostly zeros takes little memory."""
    source = np.asarray(array)
    dtype = source.dtype if dtype is None else np.dtype(dtype)
    if source.dtype == dtype and _is_frozen(source):
        return source
    is_large = source.size >= _LARGE_ARRAY and source.dtype.kind == "f"
    if not is_large or np.count_nonzero(is_set := source != 0) > _MOSTLY_ZEROS * source.size:
        return np.ndarray(source.shape, dtype, source.astype(dtype, copy=False).tobytes())
    pages = _ZeroPages(-1, dtype.itemsize * source.size, access=mmap.ACCESS_COPY)
    places = np.flatnonzero(is_set)
    np.frombuffer(pages, dtype)[places] = source.flat[places]
    return np.frombuffer(memoryview(pages).toreadonly(), dtype).reshape(source.shape)


def _is_frozen(array: NDArray[Any]) -> bool:
    """Whether the array cannot be made writable again, so that it can be shared without a copy."""
    base: object = array.base
    if isinstance(base, np.ndarray) and array.flags.c_contiguous:
        view: object = base.base
        return isinstance(view, memoryview) and isinstance(view.obj, _ZeroPages)
    return isinstance(base, bytes)
