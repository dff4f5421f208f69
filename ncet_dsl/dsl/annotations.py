"""Checking shape annotations at run time."""

import functools
import inspect
import re
import reprlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType, SimpleNamespace, UnionType
from typing import Any, Self, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from beartype import BeartypeConf
from beartype.door import is_bearable
from jaxtyping import AbstractArray, jaxtyped

from ncet_dsl.dsl.module import Module
from ncet_dsl.errors import ShapeError
from ncet_dsl.source import located, user_line, user_stack_level

Function = TypeVar("Function", bound=Callable[..., Any])

# As for mypy, an int is good for a float.
_TYPE_RULES = BeartypeConf(is_pep484_tower=True)


def typed(function: Function) -> Function:
    """Check a function's annotations on every call, with jaxtyping and beartype.

    A name in shapes such as `Float[Ref, "c h w"]` must stand for one size throughout a call.
    On an `nd.Module` class it checks the constructor, `forward` and the class's public methods.
    On another class, such as a dataclass, it checks the constructor.

    Raises:
        ShapeError: From the call, if an argument or the result does not fit its annotation.
    """
    return cast(Function, _typed(function, sys._getframe(1)))


def _checked_methods(cls: type) -> set[str]:
    if not issubclass(cls, Module):
        return {"__new__" if issubclass(cls, tuple) else "__init__"}
    own = {name for name, member in vars(cls).items() if inspect.isfunction(member)}
    chosen = {name for name in own if name in ("__init__", "__call__") or name[0] != "_"}
    return chosen | ({"forward"} if hasattr(cls, "forward") else set())


def _typed(function: Any, caller: FrameType) -> Any:
    if isinstance(function, type):
        for name in _checked_methods(function):
            setattr(function, name, _typed(getattr(function, name), caller))
        return function
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_typed(function.__func__, caller))
    written = repr(getattr(function, "__annotations__", {}))
    local_names = {name: value for name, value in caller.f_locals.items() if name in written}

    @functools.cache  # not before the first call, when a method's own class has come to exist
    def attempt() -> Any:
        return _attempting(function, _hints(function, local_names))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result, error = attempt()(*args, **kwargs)
        if error is not None:
            raise error
        return result

    return call


def _hints(function: Callable[..., Any], local_names: dict[str, Any]) -> dict[str, Any]:
    """The annotations, read one by one, so that one that cannot be read costs no other."""
    global_names = getattr(inspect.unwrap(function), "__globals__", {})
    hints: dict[str, Any] = {}
    for name, annotation in getattr(function, "__annotations__", {}).items():
        holder = SimpleNamespace(__annotations__={name: annotation})
        try:
            hints |= get_type_hints(holder, global_names, local_names, include_extras=True)
        except NameError as error:  # such as a name that is imported for type checkers only
            hints[name] = Any
            if "Ref" in str(annotation):
                problem = f"nd.typed cannot check {name!r} of {function.__qualname__}: {error}"
                warnings.warn(problem, stacklevel=user_stack_level())
    return {name: Any if hint is Self else hint for name, hint in hints.items()}


def _attempting(function: Callable[..., Any], hints: dict[str, Any]) -> Any:
    """The checked call, in a scope of jaxtyping's names. It gives a result and an error.

    An error that was raised through that scope would have jaxtyping's own report added to it.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> tuple[Any, Exception | None]:
        check = _CallCheck(function.__qualname__)
        try:
            for name, value in signature.bind(*args, **kwargs).arguments.items():
                kind = signature.parameters[name].kind
                if kind is inspect.Parameter.VAR_KEYWORD:
                    value = tuple(value.values())
                is_many = kind in (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
                for item in value if is_many else [value]:
                    check(f"parameter {name!r}", item, hints.get(name, Any))
            result = function(*args, **kwargs)
            check("the result", result, hints.get("return", Any))
        except Exception as error:
            return None, error
        return result, None

    return jaxtyped(typechecker=None)(call)


class _CallCheck:
    """Checks the values of one call, and remembers which of them gave each name its size."""

    def __init__(self, function: str) -> None:
        self._function = function.rpartition("<locals>.")[2]
        self._sizes: dict[str, str] = {}

    def __call__(self, what: str, value: object, hint: Any) -> None:
        # beartype looks at one item of a list, picked at random. The shapes are all looked at.
        for item, shaped in _items(value, hint):
            place = what if item is value else f"an item of {what}"
            if not isinstance(item, shaped):
                self._refuse(place, self._mismatch(item, shaped))
            self._remember(place, shaped.dim_str.split(), item.shape)
        if not is_bearable(value, hint, conf=_TYPE_RULES):
            self._refuse(what, f"is {reprlib.repr(value)}, but is annotated {_spelled(hint)}")

    def _remember(self, place: str, axes: list[str], shape: tuple[int, ...]) -> None:
        runs = [at for at, axis in enumerate(axes) if axis.startswith(("...", "*", "#*"))]
        extra = len(shape) - len(axes)
        for at, axis in enumerate(axes):
            if runs and at == runs[0]:
                name, size = axis.lstrip("*#"), str(tuple(shape[at : at + extra + 1]))
            else:
                name, size = axis, str(shape[at + extra if runs and at > runs[0] else at])
            self._sizes.setdefault(name, f"{name}={size} from {place}")

    def _mismatch(self, value: Any, hint: Any) -> str:
        if not isinstance(value, hint.dtype[hint.array_type, "..."]):
            found = f"{getattr(value, 'dtype', '')} {type(value).__name__}".strip()
            return f"is a {found}, but is annotated {_spelled(hint)}"
        names = dict.fromkeys(re.findall(r"[^\W\d]\w*", hint.dim_str))
        known = " and ".join(self._sizes[name] for name in names if name in self._sizes)
        where = f", where {known}" if known else ""
        return f'has shape {tuple(value.shape)}, but is annotated "{hint.dim_str}"{where}'

    def _refuse(self, place: str, problem: str) -> None:
        raise ShapeError(located(f"{self._function}: {place} {problem}", user_line()))


def _spelled(hint: Any) -> str:
    return hint.__name__ if isinstance(hint, type) else str(hint)


def _items(value: object, hint: Any) -> Iterator[tuple[Any, Any]]:
    """Each value within nested lists, tuples and dicts that has a shape annotation, with it."""
    parts = get_args(hint)
    if isinstance(hint, type) and issubclass(hint, AbstractArray):
        yield value, hint
    elif get_origin(hint) in (Union, UnionType) and parts[1:] == (type(None),):
        yield from () if value is None else _items(value, parts[0])
    elif get_origin(hint) is tuple and ... not in parts and isinstance(value, tuple):
        for item, part in zip(value, parts, strict=False):
            yield from _items(item, part)
    elif get_origin(hint) in (list, tuple, Sequence) and parts and isinstance(value, Sequence):
        for item in value:
            yield from _items(item, parts[0])
    elif get_origin(hint) in (dict, Mapping) and parts and isinstance(value, Mapping):
        for item in value.values():
            yield from _items(item, parts[1])
