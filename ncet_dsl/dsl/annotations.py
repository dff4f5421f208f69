"""Checking shape annotations at run time."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from beartype import BeartypeConf, beartype
from jaxtyping import TypeCheckError, jaxtyped

from ncet_dsl.errors import ShapeError
from ncet_dsl.source import located, user_line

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
    subject: Any = function
    if isinstance(subject, type):
        subject.__init__ = typed(subject.__init__)  # type: ignore[misc]
        return function
    if isinstance(subject, staticmethod | classmethod):
        return cast(Function, type(subject)(typed(subject.__func__)))
    checked = jaxtyped(typechecker=_CHECKER)(subject)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return checked(*args, **kwargs)
        except TypeCheckError as error:
            raise ShapeError(located(str(error).rstrip(), user_line())) from None

    return cast(Function, call)
