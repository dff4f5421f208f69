"""Checking shape annotations at run time."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType, SimpleNamespace
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from beartype import BeartypeConf, beartype
from jaxtyping import AbstractArray, TypeCheckError, jaxtyped

from ncet_dsl.errors import ShapeError
from ncet_dsl.source import located, user_line, user_stack_level

Function = TypeVar("Function", bound=Callable[..., Any])

# As for mypy, an int is good for a float.
_CHECKER = beartype(conf=BeartypeConf(is_pep484_tower=True, is_color=False))


def typed(function: Function) -> Function:
    """Check a function's annotations on every call, with jaxtyping and beartype.

    A name in shapes such as `Float[Ref, "c h w"]` must stand for one size throughout a call.
    On a class, such as a dataclass, it checks the constructor.

    Raises:
        ShapeError: From the call, if an argument or the result does not fit its annotation.
    """
    return cast(Function, _typed(function, sys._getframe(1)))


def _typed(function: Any, caller: FrameType) -> Any:
    if isinstance(function, type):
        constructor = "__new__" if issubclass(function, tuple) else "__init__"
        setattr(function, constructor, _typed(getattr(function, constructor), caller))
        return function
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_typed(function.__func__, caller))
    written = repr(getattr(function, "__annotations__", {}))
    local_names = {name: value for name, value in caller.f_locals.items() if name in written}

    @functools.cache  # not before the first call, when a method's own class has come to exist
    def checked() -> Any:
        inner = _checking_every_item(function, _hints(function, local_names))
        return jaxtyped(typechecker=_CHECKER)(inner)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return checked()(*args, **kwargs)
        except TypeCheckError as error:
            raise ShapeError(located(str(error).rstrip(), user_line())) from None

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
    return hints


def _checking_every_item(function: Callable[..., Any], hints: dict[str, Any]) -> Any:
    """beartype looks at one item of a list, picked at random. This looks at them all."""
    signature = inspect.signature(function)
    collections = {name: hint for name, hint in hints.items() if get_origin(hint)}
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            collections.pop(name, None)  # the hint is that of each item, and not of the whole

    def check(name: str, value: object) -> None:
        for item, hint in _items(value, collections.get(name)):
            if not isinstance(item, hint):
                what = "the result" if name == "return" else f"the argument {name!r}"
                problem = f"{item!r} in {what} of {function.__qualname__} is not {hint.__name__}"
                raise ShapeError(located(problem, user_line()))

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            check(name, value)
        result = function(*args, **kwargs)
        check("return", result)
        return result

    # jaxtyping reads the annotations from the signature.
    vars(call)["__signature__"] = signature.replace(
        parameters=[
            parameter.replace(annotation=hints.get(name, Any))
            for name, parameter in signature.parameters.items()
        ],
        return_annotation=hints.get("return", Any),
    )
    return call


def _items(value: object, hint: Any) -> Iterator[tuple[object, Any]]:
    """Each value within nested lists, tuples and dicts that has a shape annotation, with it."""
    parts = get_args(hint)
    if isinstance(hint, type) and issubclass(hint, AbstractArray):
        yield value, hint
    elif get_origin(hint) is tuple and ... not in parts and isinstance(value, tuple):
        for item, part in zip(value, parts, strict=False):
            yield from _items(item, part)
    elif get_origin(hint) in (list, tuple, Sequence) and parts and isinstance(value, Sequence):
        for item in value:
            yield from _items(item, parts[0])
    elif get_origin(hint) in (dict, Mapping) and parts and isinstance(value, Mapping):
        for item in value.values():
            yield from _items(item, parts[1])
