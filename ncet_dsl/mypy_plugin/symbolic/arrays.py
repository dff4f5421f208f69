"""The shapes of NumPy's results.

The usual ways to make an array have rules here, which work on named sizes. Other functions whose
result's shape depends on no value run in NumPy itself, on placeholders.
"""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
from numpy.linalg import eigvalsh, norm, pinv

from ncet_dsl.dsl.functions.rearrange import reshape
from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.operands import declared_shape, is_concrete, placeholder
from ncet_dsl.mypy_plugin.symbolic.patterns import StaticShape
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Symbol
from ncet_dsl.mypy_plugin.symbolic.values import (
    ArrayShape,
    Opaque,
    Undecidable,
    is_number,
    leaves,
    map_leaves,
    shaped,
)
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import broadcast

_MAX_ELEMENTS = 4_000_000
_SAME_SHAPE = "copy flip fliplr flipud nan_to_num roll round sort tril triu"
_ON_PLACEHOLDERS = """
    argmax argmin block column_stack concatenate cumsum diag diagonal diff dot einsum expand_dims
    hstack kron matmul max mean meshgrid min moveaxis outer ravel squeeze stack std sum
    swapaxes tile transpose var vstack
"""


def _kind(dtype: Any, default: str = "f") -> str:
    kind = default if dtype is None or isinstance(dtype, Opaque) else np.dtype(dtype).kind
    return {"b": "b", "i": "i", "u": "i"}.get(kind, "f")


def _made(shape: Any, kind: str) -> Any:
    try:
        return ArrayShape(declared_shape(shape), kind)
    except ShapeError:  # unlike a Ref, an array may be empty
        raise Undecidable from None


def as_result(shape: StaticShape, kind: str = "f") -> Any:
    """An array, or an unknown number where NumPy gives a scalar."""
    return ArrayShape(shape, kind) if shape else UNKNOWN


def array(value: Any, dtype: Any = None, **options: object) -> ArrayShape:
    """`np.array`."""
    if isinstance(value, ArrayShape):
        return ArrayShape(value.shape, _kind(dtype, value.kind))
    if is_number(value):
        kind = "b" if isinstance(value, bool) else "f" if isinstance(value, float) else "i"
        return ArrayShape((), _kind(dtype, kind))
    if not isinstance(value, list | tuple | range) or not value or "ndmin" in options:
        raise Undecidable
    first = array(value[0], dtype)
    has_floats = any(isinstance(leaf, float) for leaf in leaves(value))
    return ArrayShape((len(value), *first.shape), _kind(dtype, "f" if has_floats else first.kind))


def _filled(shape: Any, dtype: Any = None) -> Any:
    return _made(shape, _kind(dtype))


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _made(shape, _kind(dtype, "b" if isinstance(fill_value, bool) else "f"))


def _matrix(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return _made((N, N if M is None else M), _kind(dtype))


def _like(a: Any, *args: object, dtype: Any = None) -> ArrayShape:
    return array(a, dtype)


def _same_shape(a: Any, *args: object, **options: object) -> ArrayShape:
    return array(a)


def _arange(*ends: Any, dtype: Any = None) -> Any:
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if any(isinstance(end, float) for end in ends):
        return _made((math.ceil((stop - start) / step),), _kind(dtype))
    count = (stop - start + step - 1) // step if isinstance(step, Symbol) or step > 0 else UNKNOWN
    return _made((count,), _kind(dtype, "i"))


def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    return _made((num, *_broadcast(start, stop)), _kind(dtype))


def _broadcast(*operands: Any) -> Shape:
    try:
        return broadcast(*(shaped(array(value).shape).shape for value in operands))
    except ShapeError:
        raise Undecidable from None


def elementwise(*operands: Any, kind: str = "f") -> Any:
    """The result of a function that broadcasts its operands."""
    return as_result(_broadcast(*operands), kind)


def _ufunc(ufunc: Any, *operands: Any, **options: object) -> Any:
    if all(isinstance(value, int | float) for value in operands):
        return ufunc(*operands).item()
    return elementwise(*operands, kind="b" if ufunc.types[0].endswith("?") else "f")


def _where(condition: Any, x: Any, y: Any) -> Any:
    return elementwise(condition, x, y)


def _reshaped(a: Any, *shape: Any) -> ArrayShape:
    given = array(a)
    try:
        result = reshape(shaped(given.shape), shape[0] if len(shape) == 1 else shape)
    except ShapeError:
        raise Undecidable from None
    return ArrayShape(result.shape, given.kind)


def _product(a: Any) -> Any:
    if not isinstance(a, tuple | list):
        raise Undecidable
    return math.prod(a)


def _on_placeholders(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = list(leaves((args, kwargs)))
    arrays = [placeholder(leaf) for leaf in given if isinstance(leaf, ArrayShape)]
    counts = [leaf for leaf in given if isinstance(leaf, int) and leaf > 1]
    sizes = [item.size for item in arrays]
    is_joined = function.__name__.endswith(("stack", "concatenate"))
    if (sum(sizes) if is_joined else math.prod(sizes + counts)) > _MAX_ELEMENTS:
        raise Undecidable
    if any(isinstance(leaf, Opaque | Symbol) for leaf in given):
        raise Undecidable
    args, kwargs = map_leaves(
        (args, kwargs), lambda leaf: placeholder(leaf) if isinstance(leaf, ArrayShape) else leaf
    )
    return map_leaves(function(*args, **kwargs), lambda a: as_result(a.shape, _kind(a.dtype)))


def _drawn(parameters: int, kind: str, *args: Any, size: Any = None, **options: Any) -> Any:
    """A random array, from a function whose `size` comes after that many parameters."""
    size = args[parameters] if len(args) > parameters else size
    if size is not None:
        return _made(size, kind)
    return elementwise(0, *args, *(options[key] for key in options.keys() - {"dtype"}), kind=kind)


_GENERATOR = {
    **dict.fromkeys(("random", "standard_normal"), partial(_drawn, 0, "f")),
    **dict.fromkeys(("normal", "uniform", "laplace"), partial(_drawn, 2, "f")),
    **dict.fromkeys(("integers", "randint"), partial(_drawn, 2, "i")),
    **dict.fromkeys(("rand", "randn"), lambda *shape: _made(shape, "f")),
}


class Generator(SimpleNamespace):
    """A random generator."""

    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(**_GENERATOR)


class NDArray:
    """The class of arrays, for annotations."""

    def __class_getitem__(cls, arguments: object) -> type:
        return cls


_FUNCTIONS: dict[str, Any] = {
    **{name: partial(_on_placeholders, getattr(np, name)) for name in _ON_PLACEHOLDERS.split()},
    **dict.fromkeys(_SAME_SHAPE.split(), _same_shape),
    **dict.fromkeys(("zeros", "ones", "empty"), _filled),
    **dict.fromkeys(("zeros_like", "ones_like", "empty_like", "full_like"), _like),
    **dict.fromkeys(("array", "asarray", "ascontiguousarray", "astype"), array),
    **dict.fromkeys(("eye", "tri"), _matrix),
    "identity": lambda n, dtype=None: _matrix(n, dtype=dtype),
    "flatten": lambda a: _reshaped(a, -1),
    "clip": lambda a, *ends: elementwise(a, *(end for end in ends if end is not None)),
    "arange": _arange,
    "full": _full,
    "linspace": _linspace,
    "prod": _product,
    "reshape": _reshaped,
    "where": _where,
    "ndarray": NDArray,
    "typing": SimpleNamespace(NDArray=NDArray),
    "linalg": SimpleNamespace(
        **dict.fromkeys(("cholesky", "inv", "matrix_power"), _same_shape),
        **{f.__name__: partial(_on_placeholders, f) for f in (eigvalsh, norm, pinv)},
    ),
    "random": SimpleNamespace(
        **_GENERATOR, **dict.fromkeys(("default_rng", "Generator", "RandomState"), Generator)
    ),
}


def _tensor(*size: Any, **options: object) -> Any:
    return _made(size[0] if len(size) == 1 else size, "t")


def _sparse(data: Any, shape: Any = None, **options: object) -> Any:
    if shape is None and not isinstance(data, ArrayShape):
        raise Undecidable
    return _made(data.shape if shape is None else shape, "t")


TORCH = dict.fromkeys(("empty", "ones", "rand", "randn", "zeros"), _tensor)
SPARSE = dict.fromkeys(("coo_array", "coo_matrix", "csr_array", "csr_matrix"), _sparse)


def numpy_member(name: str) -> Any:
    """What stands for `np.<name>`."""
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    real = vars(np).get(name)
    if isinstance(real, np.ufunc) and real.signature is None and real.nout == 1:
        return partial(_ufunc, real)
    if name == "newaxis" or isinstance(real, float):
        return real
    if isinstance(real, type) and issubclass(real, np.number | np.bool_):
        return {"b": bool, "i": int, "f": float}[_kind(real if real in np.ScalarType else None)]
    raise AttributeError(name)


def array_member(value: ArrayShape, name: str) -> Any:
    """An array's attribute or method."""
    shape = shaped(value.shape).shape
    facts = {"shape": shape, "ndim": len(shape), "T": ArrayShape(shape[::-1], value.kind)}
    if name in facts:
        return facts[name]
    if value.kind == "t":  # torch's methods differ from NumPy's of the same names
        raise Undecidable
    if name == "size":
        return math.prod(shape)
    if name == "transpose" and is_concrete(shape):  # the method takes its axes one by one
        return partial(_on_placeholders, np.ndarray.transpose, value)
    return partial(cast(Callable[..., Any], _FUNCTIONS[name]), value)
