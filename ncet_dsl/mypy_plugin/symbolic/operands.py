"""Turning the values of a trace into arguments that the library's functions accept."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, cast

import numpy as np

from ncet_dsl.dsl.arguments import sizes_of
from ncet_dsl.mypy_plugin.symbolic.patterns import ANY_SHAPE, StaticShape
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Symbol
from ncet_dsl.mypy_plugin.symbolic.values import (
    UNKNOWN_TEXT,
    ArrayShape,
    Opaque,
    Undecidable,
    has_axes,
    is_number,
    leaves,
    map_leaves,
    shaped,
)
from ncet_dsl.shapes.dims import Shape, is_definite
from ncet_dsl.shapes.rules import check_shape

# Options that say nothing of the result's rank, where one number stands for every axis.
_WINDOW_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "output_padding")


def is_concrete(shape: StaticShape) -> bool:
    """Whether every size is a plain number."""
    return not has_axes(shape) and is_definite(*shape)


def placeholder(array: ArrayShape) -> Any:
    """A real array of that shape and kind, which takes no memory. As indices it is all zeros."""
    if not is_concrete(array.shape) or array.kind == "t":
        raise Undecidable
    value = {"f": 1.0, "i": 0, "b": True}[array.kind]
    return np.broadcast_to(value, cast(Shape, array.shape))


def operand(value: Any) -> Any:
    """`value` in the place of a `Ref`, an array, a number or a list of those."""
    if isinstance(value, Opaque):
        return shaped(ANY_SHAPE, value.origin)
    if isinstance(value, ArrayShape):  # indices and masks must be real arrays
        is_real = value.kind in "ib" and is_concrete(value.shape)
        return placeholder(value) if is_real else shaped(value.shape)
    if isinstance(value, Symbol):
        return 1.0
    if type(value) in (list, tuple):
        return type(value)(map(operand, value))
    return value


def index_key(key: Any) -> Any:
    """`key` in `x[key]`."""
    if isinstance(key, tuple):
        return tuple(map(index_key, key))
    if isinstance(key, slice):
        return slice(*map(_size, (key.start, key.stop, key.step)))
    if isinstance(key, list):
        return map_leaves(key, lambda item: 0 if isinstance(item, Symbol) else index_key(item))
    if isinstance(key, Opaque) or (isinstance(key, ArrayShape) and key.kind != "i"):
        raise Undecidable  # what a mask selects depends on its values
    return placeholder(key) if isinstance(key, ArrayShape) else key


def declared_shape(shape: Any) -> StaticShape:
    """The shape that a declaration's argument gives."""
    if isinstance(shape, Opaque | ArrayShape):
        return ANY_SHAPE
    return check_shape(sizes_of(map_leaves(shape, _size), "shape"))


def _size(value: Any) -> Any:
    if isinstance(value, ArrayShape):
        raise Undecidable
    return UNKNOWN if isinstance(value, Opaque) else value


def prepared(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of a library call, each read as its parameter's annotation says."""
    if not any(isinstance(leaf, Opaque | ArrayShape | Symbol) for leaf in leaves((args, kwargs))):
        return args, kwargs
    is_bound = inspect.ismethod(function)
    signature = _signature(getattr(function, "__func__", function))
    call = signature.bind(*[None] * is_bound, *args, **kwargs)
    for name, value in call.arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL and len(value) == 1:
            call.arguments[name] = (_argument(parameter, value[0]),)
        else:
            call.arguments[name] = _argument(parameter, value)
    return call.args[is_bound:], call.kwargs


_signature = lru_cache(maxsize=1024)(inspect.signature)


def _argument(parameter: inspect.Parameter, value: Any) -> Any:
    hint, name = parameter.annotation, parameter.name
    kinds = (hint.__name__ if type(hint) is type else str(hint)).removesuffix(" | None")
    if "Callable" in kinds or "Module" in kinds:
        return value
    if name.endswith("mask") and parameter.default is None and not _is_definite_operand(value):
        return None  # a mask never changes the result's shape
    if name.endswith("bias") and parameter.default is None and isinstance(value, Opaque):
        return None
    if name == "dim" and isinstance(value, Opaque | Symbol):
        raise Undecidable
    if "Any" in kinds or "ArrayLike" in kinds or "Ref" in kinds:
        return operand(value)
    if kinds == "float":
        return 0.5 if isinstance(value, Opaque | Symbol | ArrayShape) else value
    if not isinstance(value, Opaque):
        return map_leaves(value, _size)
    if kinds == "int" or name in _WINDOW_OPTIONS:
        return UNKNOWN
    if name == "name":
        return f"{UNKNOWN_TEXT}{id(value)}"
    if name in ("bias", "affine", "elementwise_affine", "inplace"):
        return True
    raise Undecidable


def _is_definite_operand(value: Any) -> bool:
    if isinstance(value, ArrayShape):
        return is_concrete(value.shape)
    return not isinstance(value, Opaque) and not is_number(value)
