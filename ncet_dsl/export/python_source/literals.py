"""Numbers, arrays and operators as source, with what the file must define or import for them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.errors import ResourceLimitError, UnsupportedOperatorError
from ncet_dsl.export.python_source.layout import flat
from ncet_dsl.export.python_source.names import Namespace, is_plain, string
from ncet_dsl.export.python_source.syntax import (
    Code,
    Expr,
    Keyword,
    Listing,
    Number,
    call,
    infix,
    template,
)
from ncet_dsl.ir.operator import Operator

MOST_NUMBERS = 20_000
"""A constant that takes more numbers than this to write is a weight without a name."""
_LONGEST_INLINE = 44


def number(value: float, role: str) -> Number:
    return Number(repr(value.item() if isinstance(value, np.generic) else value), role)


def numbers(values: Sequence[float], role: str) -> Listing:
    return Listing(tuple(number(value, role) for value in values))


def option(name: str, value: Expr, default: object) -> Keyword:
    """A keyword argument that is left out at its default."""
    return Keyword((value,), name, repr(default).replace("'", '"'))


class Literals:
    """Writes values, and collects the file's named constants and its imports of operators."""

    def __init__(self, names: Namespace) -> None:
        self._names = names
        self.constants: dict[Expr, str] = {}
        self.imports: dict[type, str] = {}

    def of(self, value: Any, role: str) -> Expr:
        """Any value that an operator can have as an attribute."""
        if value is None or isinstance(value, bool | np.bool_):
            return Code(str(value))
        if isinstance(value, str):
            return string(value)
        if isinstance(value, int | float | np.number):
            return number(value, role) if np.isfinite(value) else Code(f'float("{value}")')  # type: ignore[arg-type]
        if isinstance(value, tuple | list):
            items = tuple(self.of(item, role) for item in value)
            return Listing(items, "()" if isinstance(value, tuple) else "[]")
        if isinstance(value, np.ndarray):
            return self.array(value, role)
        if isinstance(value, Operator):
            settings = [Keyword((self.of(v, k),), k) for k, v in value.attributes.items()]
            return call(self._imported(type(value)), *settings)
        raise UnsupportedOperatorError(f"a {type(value).__name__} cannot be written as source")

    def array(self, array: NDArray[Any], role: str) -> Expr:
        """A short array in place, and a long one as a named constant."""
        expr = _formula(array) or _spelt_out(array)
        if len(flat(expr)) <= _LONGEST_INLINE:
            return expr
        if expr not in self.constants:
            self.constants[expr] = self._names.new(role.upper())
        return Code(self.constants[expr])

    def _imported(self, kind: type) -> str:
        if not all(map(str.isidentifier, kind.__module__.split("."))) or not is_plain(
            kind.__qualname__
        ):
            raise UnsupportedOperatorError(
                f"the class {kind.__qualname__} cannot be imported. Define it at the top level of "
                "a module."
            )
        if kind not in self.imports:
            self.imports[kind] = self._names.new(kind.__name__)
        return self.imports[kind]


def nested_lists(array: NDArray[Any]) -> Expr:
    if array.ndim:
        return Listing(tuple(map(nested_lists, array)), "[]")
    return Code(str(array) if array.dtype == np.float32 else repr(array.item()))


def _formula(array: NDArray[Any]) -> Expr | None:
    """A call of NumPy that makes the array, if it is large and of a well-known kind."""
    if array.size < 4:
        return None
    shape, first = Code(repr(array.shape)), array.flat[0].item()
    if array.dtype.kind == "f" and first in (0, 1) and (array == first).all():
        return call("np.ones" if first else "np.zeros", shape)
    if (array == first).all():
        return call("np.full", shape, Code(repr(first)))
    dtype = [] if array.dtype.kind == "f" else [Code(f"dtype={type(first).__name__}")]
    if np.array_equal(array, np.arange(array.size)):
        return call("np.arange", Code(repr(type(first)(array.size))))
    repeats = int((array == 0).sum())
    if (
        array.dtype.kind == "i"
        and repeats
        and np.array_equal(array, np.arange(array.size) // repeats)
    ):
        return infix(call("np.arange", Code(str(array.size))), "//", Code(str(repeats)))
    if array.ndim > 2 and (array == array[0]).all():  # such as one mask for all the heads
        return call("np.broadcast_to", _formula(array[0]) or _spelt_out(array[0]), shape)
    if array.ndim == 2:
        sizes = [Code(str(size)) for size in array.shape]
        for function in np.eye, np.tri:
            if np.array_equal(array, function(*array.shape)):
                return call(f"np.{function.__name__}", *sizes, *dtype)
            if array.dtype == np.bool_ and np.array_equal(~array, function(*array.shape)):
                return template("~{}", call(f"np.{function.__name__}", *sizes, *dtype))
    return None


def _spelt_out(array: NDArray[Any]) -> Expr:
    if array.size > MOST_NUMBERS:
        raise ResourceLimitError(
            f"it holds a constant of {array.size:,} numbers, and source holds no weights: the "
            f"limit is {MOST_NUMBERS:,}. Make it a named parameter or buffer."
        )
    if array.dtype.kind == "f":
        with np.errstate(over="ignore"):
            single = array.astype(np.float32)
        # The digits of a float32 are few, but give the same number only when read as one.
        if np.array_equal(single, array) and len(str(single.tolist())) > 12 * array.size:
            return call("np.array", nested_lists(single), Code("np.float32"))
    return call("np.array", nested_lists(array))
