"""The named weights of a graph."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, as_numpy, read_only
from ncet_dsl.errors import GraphError
from ncet_dsl.ir.operator import check_finite


def stored_weight(name: str, value: ArrayLike) -> Array:
    """`value` as a finite, read-only float64 array."""
    array = read_only(as_numpy(value, f"parameter {name!r}"), np.float64)
    check_finite(array, f"parameter {name!r}")
    return array


class ParameterStore(Mapping[str, Array]):
    """A read-only mapping from names to finite, read-only float64 arrays."""

    def __init__(
        self,
        values: Mapping[str, ArrayLike] | None = None,
        buffers: Iterable[str] = (),
        fixed: Iterable[str] = (),
    ) -> None:
        self._values = {name: stored_weight(name, value) for name, value in (values or {}).items()}
        self._buffers, self._fixed = frozenset(buffers), frozenset(fixed)
        if unknown := (self._buffers | self._fixed) - self._values.keys():
            raise GraphError(f"the parameters {sorted(unknown)} have no value")

    def with_values(self, values: Mapping[str, ArrayLike]) -> "ParameterStore":
        """A store of exactly `values`, in which the names that stay keep their roles."""
        return ParameterStore(values, self._buffers & set(values), self._fixed & set(values))

    @property
    def fixed(self) -> frozenset[str]:
        """The names whose values are baked into the graph, such as indices, and cannot change."""
        return self._fixed

    @property
    def buffers(self) -> frozenset[str]:
        """The names that are loaded but not trained, such as running statistics."""
        return self._buffers

    def __getitem__(self, name: str) -> Array:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"ParameterStore({ {name: value.shape for name, value in self.items()} })"

    def __reduce__(self) -> tuple[Any, ...]:
        return ParameterStore, (self._values, self._buffers, self._fixed)
