"""Calls. The user's functions are followed, the library's are checked, and the rest are unknown."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import numpy as np

from ncet_dsl.dsl.functions.ordering import Extreme
from ncet_dsl.dsl.module import Module
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.layers import Sequential
from ncet_dsl.mypy_plugin.symbolic.building import ShapeBuilder, ShapeGraph, parameter
from ncet_dsl.mypy_plugin.symbolic.operands import prepared
from ncet_dsl.mypy_plugin.symbolic.ranks import for_every_rank
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Symbol
from ncet_dsl.mypy_plugin.symbolic.values import (
    ArrayShape,
    Opaque,
    Site,
    UnknownRank,
    is_known,
    is_number,
    leaves,
    map_leaves,
    origin_of,
    shape_of,
    shaped,
)
from ncet_dsl.mypy_plugin.tracing.control import KnownShape, iterate, listed, truth
from ncet_dsl.mypy_plugin.tracing.trace import RULE_STEPS, current

_PLUGIN = "ncet_dsl.mypy_plugin."
_MADE_AT = "_traced_site"
_GIVE_NUMBERS = (int, float, round)


class Spread:
    """`*value` or `**value` in a call or a display. A tuple's `items` are None if unknown."""

    def __init__(self, value: Any, is_named: bool = False) -> None:
        self.origin = origin_of(value)
        self.items: Any = (
            (value if isinstance(value, dict) else None) if is_named else listed(value)
        )


def spread(parts: tuple[Any, ...]) -> list[Any] | Opaque:
    """The items of a display, or the positional arguments of a call."""
    items: list[Any] = []
    for part in parts:
        if isinstance(part, Spread) and part.items is None:
            return Opaque(part.origin)
        items += part.items if isinstance(part, Spread) else [part]
    return items


def call(site: Site, callee: Any, /, *parts: Any, **kwargs: Any) -> Any:
    """`callee(*parts, **kwargs)`. A spread dict comes under a key that starts with `**`."""
    trace = current()
    with trace.at(site):
        args = spread(parts)
        for key in [key for key in kwargs if key.startswith("**")]:
            named = kwargs.pop(key)
            args = Opaque(named.origin) if named.items is None else args
            kwargs |= named.items or {}
        if isinstance(args, Opaque):
            return args if args.origin else trace.unknown("the arguments of {} are not known")
        return invoke(callee, tuple(args), kwargs)


def invoke(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call at the current site, which raises nothing."""
    trace = current()
    if isinstance(callee, Opaque):
        return callee if callee.origin else trace.unknown("{} is not followed")
    if isinstance(callee, partial):
        return invoke(callee.func, (*callee.args, *args), callee.keywords | kwargs)
    body = _body(callee)
    if getattr(body, "__func__", None) is Sequential.forward and len(args) == 1:
        if site := vars(body.__self__).get(_MADE_AT):
            trace.applied.add(site)
        return _through_steps(body.__self__, args[0])
    home = str(getattr(body, "__module__", ""))
    owner: Any = getattr(body, "__self__", None)
    if home.startswith(_PLUGIN) and isinstance(owner, ShapeBuilder | ShapeGraph):
        return run_rule(callee, args, kwargs)
    if getattr(body, "__func__", None) is Module.register_buffer and len(args) > 1:
        return invoke(owner.register_parameter, (args[0], invoke(parameter, args[1:2], {})), {})
    if home.startswith("ncet_dsl.") and not home.startswith(_PLUGIN) and inspect.isroutine(body):
        result = run_rule(callee, args, kwargs, declared=body)
        if isinstance(callee, type) and isinstance(result, Sequential):
            vars(result)[_MADE_AT] = trace.stack[-1]
            trace.sequentials.append(result)
        return KnownShape(result) if body.__name__ == "size" and type(result) is tuple else result
    is_ours = home.startswith(_PLUGIN) or _is_users(body)
    return run_plain(callee if is_ours else partial(_call_builtin, callee), args, kwargs)


def _through_steps(sequential: Sequential, value: Any) -> Any:
    """Step by step, so that an unknown step hides no later one."""
    for step in list(sequential):
        value = invoke(step, (value,), {})
    return value


def try_unapplied_sequentials() -> None:
    """Apply each `Sequential` that the trace has only made, to a value of unknown shape."""
    trace = current()
    for sequential in reversed(trace.sequentials):  # the outer ones apply the inner ones
        if (site := vars(sequential)[_MADE_AT]) not in trace.applied:
            with trace.at(site):
                _through_steps(sequential, Opaque())


def _body(callee: Any) -> Any:
    """The function that a call runs, bound so that it takes the call's arguments."""
    if isinstance(callee, type):
        start = callee.__init__  # type: ignore[misc]
        return start.__get__(callee) if inspect.isfunction(start) else callee
    if not inspect.isfunction(type(callee).__call__):
        return callee
    if isinstance(callee, Module) and not _is_users(callee.__call__):
        return getattr(callee, "forward", callee)
    return callee.__call__


def _is_users(function: Any) -> bool:
    if inspect.ismethod(function):
        function = function.__func__
    if not inspect.isfunction(function):
        return False
    code: CodeType = inspect.unwrap(function).__code__
    return code.co_filename.startswith("<")  # traced code, or a method that `dataclass` wrote


def run_plain(callee: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call that is no check itself, though it may lead to some."""
    trace = current()
    try:
        return trace.attempt(lambda: callee(*args, **kwargs))
    except ShapeError:
        raise  # to `for_every_rank`
    except Exception:
        origin = origin_of((args, kwargs))
        return Opaque(origin) if origin else trace.unknown("{} is not followed")


def _call_builtin(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
    owner = getattr(callee, "__self__", None)
    if isinstance(owner, list):
        return _change_list(owner, callee, args, kwargs)
    if callee is bool and args:
        return truth(current().stack[-1], args[0])
    if callee is int and args and isinstance(args[0], Symbol):
        return args[0]
    if callee in (list, tuple) and args and isinstance(args[0], ArrayShape | Ref):
        args = (listed(args[0]),)
    gives_number = any(callee is kind for kind in _GIVE_NUMBERS) or owner is math
    try:
        if not isinstance(owner, dict | set):
            _require_known(callee, args)
        return callee(*args, **kwargs)
    except ShapeError:
        raise
    except Exception:
        if gives_number or (callee in (min, max, abs, pow) and all(map(is_number, leaves(args)))):
            return UNKNOWN
        raise


def _require_known(callee: Any, args: tuple[Any, ...]) -> None:
    """Few builtins give a true answer for an unknown argument, even where they give one."""
    holds_values = isinstance(callee, type) and callee not in (str, type)
    is_setter = getattr(callee, "__name__", "") == "__setattr__"
    if not (holds_values or is_setter) and any(isinstance(value, Opaque) for value in args):
        raise TypeError


def _change_list(
    items: list[Any], method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if method.__name__ in ("extend", "__iadd__") and len(args) == 1:
        return method(list(iterate(current().stack[-1], args[0])))
    try:
        return method(*args, **kwargs)
    except Exception:
        if method.__name__ not in ("index", "count"):  # it is not known which item has changed
            items[:] = [current().unknown("the list is not known after {}")] * len(items)
        raise


def run_rule(
    callee: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    declared: Callable[..., Any] | None = None,
) -> Any:
    """Check a call of the library, whose arguments are read as those of `declared`."""
    trace = current()
    trace.spend(RULE_STEPS)
    trace.rules_run += 1
    receiver = getattr(callee, "__self__", None)
    origin = origin_of((receiver, args, kwargs))

    def checked() -> Any:
        given = prepared(declared, args, kwargs) if declared else (args, kwargs)
        function: Any = callee
        if isinstance(receiver, Ref):
            function, given = function.__func__, ((receiver, *given[0]), given[1])
        result = _at_any_rank(lambda both: function(*both[0], **both[1]), given)
        operands = [leaf for leaf in leaves(given) if isinstance(leaf, Ref)]
        is_checked = all(is_known(shape_of(ref)) for ref in operands)
        why = origin or trace.unknown("a size in {} is not known").origin
        trace.note_passed(is_checked, origin)
        return map_leaves(result, lambda leaf: _kept(leaf, why if is_checked else origin))

    try:
        return trace.attempt(checked)
    except ShapeError:
        raise  # to `for_every_rank`
    except Exception:
        if origin is None and any(isinstance(leaf, Opaque) for leaf in leaves((args, kwargs))):
            return Opaque()  # the result of a mistake that has been reported
        unknown = Opaque(origin) if origin else trace.unknown("{} cannot be checked on these sizes")
        trace.note_passed(False, unknown.origin)
        return unknown


def _at_any_rank(function: Callable[[Any], Any], arguments: Any) -> Any:
    trace = current()
    try:
        return function(arguments)
    except UnknownRank:
        trace.spend(4 * RULE_STEPS)
    trace.trying_ranks += 1
    try:
        return for_every_rank(function, arguments, trace.equations)
    finally:
        trace.trying_ranks -= 1


def _kept(value: Any, origin: Any) -> Any:
    """A result of the library's, without contents."""
    if isinstance(value, np.ndarray):
        return ArrayShape(value.shape)
    if isinstance(value, Extreme):
        return Extreme(_kept(value.values, origin))
    if isinstance(value, Ref):
        return shaped(shape_of(value), origin_of(value) or origin)
    return value
