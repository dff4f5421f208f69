"""Pointing an error at the user's line."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from ncet_dsl.errors import ArgumentError, NCETError, suggestion
from ncet_dsl.source import located, user_line

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def names_user_line(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Add the user's line, once, to any error of ours that `function` raises.

    A misspelt keyword becomes such an error too.
    """

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        try:
            return function(*args, **kwargs)
        except NCETError as error:
            add_user_line(error)
            raise
        except TypeError:
            _check_keywords(function, kwargs)
            raise

    return call


def add_user_line(error: NCETError) -> None:
    """End the message with the user's line, unless it has one."""
    if "\n  at " not in str(error):
        error.args = (located(error, user_line()),)


def _check_keywords(function: Callable[..., object], given: Iterable[str]) -> None:
    known = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        return
    for name in given:
        if name not in known:
            options = [option for option in known if option != "self"]
            hint = suggestion(name, options) or f" It takes {', '.join(options) or 'none'}."
            called = function.__qualname__.removeprefix("TensorMethods.")
            problem = f"{called} has no option {name!r}.{hint}"
            raise ArgumentError(located(problem, user_line())) from None
