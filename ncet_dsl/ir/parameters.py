"""The named weights of a graph."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ncet_dsl.arrays import Array, ArrayLike, as_array, read_only
from ncet_dsl.errors import GraphError
from ncet_dsl.ir.operator import check_finite


def stored_weight(name: str, value: ArrayLike) -> Array:
    """`value` as a finite, read-only float64 array."""
    array = read_only(as_array(value, f"parameter {name!r}"))
    check_finite(array, f"parameter {name!r}")
    return array


class ParameterStore(Mapping[str, Array]):
    """A read-only mapping from names to finite, read-only float64 arrays."""

    def __init__(
        self, values: Mapping[str, ArrayLike] | None = None, buffers: Iterable[str] = ()
    ) -> None:
        self._values = {name: stored_weight(name, value) for name, value in (values or {}).items()}
        self._buffers = frozenset(buffers)
        if unknown := self._buffers - self._values.keys():
            raise GraphError(f"the buffers {sorted(unknown)} have no value")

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
        return ParameterStore, (self._values, self._buffers)
