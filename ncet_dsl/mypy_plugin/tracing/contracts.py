"""Checking a value against an annotation such as `Float[Ref, "c h w"]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.arrays import NDArray
from ncet_dsl.mypy_plugin.symbolic.patterns import Axes, Bindings, StaticShape, is_pattern
from ncet_dsl.mypy_plugin.symbolic.sizes import Unknown
from ncet_dsl.mypy_plugin.symbolic.values import (
    ArrayShape,
    Opaque,
    Origin,
    has_axes,
    is_known,
    origin_of,
    shape_of,
    shaped,
)
from ncet_dsl.mypy_plugin.tracing.trace import current


@dataclass(frozen=True)
class Pattern:
    """A shape string. `kind` is an array's, as in `ArrayShape`, and None for a `Ref`."""

    text: str
    kind: str | None

    def value(self, shape: StaticShape, origin: Origin | None = None) -> Ref | ArrayShape:
        """What the annotation describes, with `shape`."""
        return shaped(shape, origin) if self.kind is None else ArrayShape(shape, self.kind)


@dataclass(frozen=True)
class Dtype:
    """What stands for jaxtyping's `Float`, `Int` and the others."""

    kind: str

    def __getitem__(self, key: tuple[Any, str]) -> Any:
        holder, text = key
        holder = get_origin(holder) or holder
        if (holder is not Ref and holder is not NDArray) or not is_pattern(text):
            return holder
        return Annotated[holder, Pattern(text, None if holder is Ref else self.kind)]


def pattern_of(hint: Any) -> Pattern | None:
    """The shape string of an annotation that has one."""
    notes = get_args(hint)[1:] if get_origin(hint) is Annotated else ()
    return next((note for note in notes if isinstance(note, Pattern)), None)


def mentions_shapes(hint: Any) -> bool:
    """Whether there is a shape string anywhere in `hint`."""
    return isinstance(hint, Pattern) or any(map(mentions_shapes, get_args(hint)))


def without_none(hint: Any) -> Any:
    """`X` for `X | None`, and any other annotation as it is."""
    if get_origin(hint) not in (Union, UnionType):
        return hint
    options = [option for option in get_args(hint) if option is not NoneType]
    return options[0] if len(options) == 1 else hint


def item_hints(hint: Any, count: int) -> Sequence[Any] | None:
    """The annotation of each of `count` items, if `hint` is that of such a tuple or list."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is tuple and not any(part is ... for part in parts):
        return parts if len(parts) == count else None
    return parts[:1] * count if origin in (tuple, list, Sequence) and parts else None


def fitted(value: Any, hint: Any, names: Bindings, what: str) -> Any:
    """`value`, with what `hint` adds to its shape. New names in the hint are bound in `names`."""
    if isinstance(value, Opaque) and without_none(hint) is not hint:
        return value
    hint = without_none(hint)
    if (pattern := pattern_of(hint)) and isinstance(value, Ref | ArrayShape | Opaque):
        return _fitted_shape(value, pattern, names, what)
    if isinstance(value, Opaque) and get_origin(hint) is tuple and item_hints(hint, 0) is None:
        value = (value,) * len(get_args(hint))
    if isinstance(value, tuple | list) and (parts := item_hints(hint, len(value))):
        items = [fitted(*pair, names, what) for pair in zip(value, parts, strict=True)]
        return tuple(items) if type(value) is tuple else value  # a list may be shared
    return value


def _fitted_shape(value: Any, pattern: Pattern, names: Bindings, what: str) -> Any:
    shape, origin = shape_of(value), origin_of(value)
    if problem := names.mismatch(pattern.text, shape):
        raise ShapeError(f'{what} has shape {shape}, but is annotated "{pattern.text}": {problem}')
    current().note_passed(is_known(shape), origin)
    if is_known(shape):
        return value
    declared = names.shape(pattern.text)
    if not has_axes(shape) and not has_axes(declared):
        pairs = zip(shape, declared, strict=True)
        declared = tuple(new if isinstance(old, Unknown) else old for old, new in pairs)
    elif _sizes(declared) <= _sizes(shape) and has_axes(declared) and not isinstance(value, Opaque):
        return value
    is_ref = isinstance(value, Ref)
    return shaped(declared, origin) if is_ref else pattern.value(declared, origin)


def _sizes(shape: StaticShape) -> float:
    """How much a shape says."""
    known = sum(not isinstance(size, Axes | Unknown) for size in shape)
    return known if has_axes(shape) else float("inf")
