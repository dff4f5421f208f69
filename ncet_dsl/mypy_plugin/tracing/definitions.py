"""The user's functions and classes, and their annotations."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.patterns import Bindings
from ncet_dsl.mypy_plugin.symbolic.sizes import Size
from ncet_dsl.mypy_plugin.symbolic.values import Opaque, Site
from ncet_dsl.mypy_plugin.tracing.calls import call
from ncet_dsl.mypy_plugin.tracing.contracts import fitted, mentions_shapes
from ncet_dsl.mypy_plugin.tracing.trace import current

_DEFINITION = "_traced_definition"


class Hint:
    """An annotation, which is read when it is first needed, as it may name a later class."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read

    def __call__(self) -> Any:
        try:
            return self._read()
        except NameError:
            return Opaque()


@dataclass(eq=False)
class Definition:
    """A function or a class of the user's.

    Attributes:
        free_names: What the names stand for that only the result's annotation has, during a probe.
    """

    site: Site
    value: Any
    written_hints: Mapping[str, Hint] = field(default_factory=dict)
    free_names: Mapping[str, Size] = field(default_factory=dict)

    @functools.cached_property
    def hints(self) -> dict[str, Any]:
        """The annotations of the parameters, and of the result under "return"."""
        return {name: hint() for name, hint in self.written_hints.items()}

    @functools.cached_property
    def contract(self) -> dict[str, Any]:
        """Those annotations that mention shapes."""
        return {name: hint for name, hint in self.hints.items() if mentions_shapes(hint)}

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The parameters, with their defaults."""
        return inspect.signature(self.value)


def definition_of(value: object) -> Definition | None:
    """The definition of a function, a method or a class, if it is the user's."""
    function = value.__func__ if inspect.ismethod(value) else value
    is_definable = inspect.isfunction(function) or isinstance(function, type)
    found: Definition | None = vars(function).get(_DEFINITION) if is_definable else None
    return found


def is_users_class(value: object) -> bool:
    """Whether `value` is a class of the traced program."""
    return isinstance(value, type) and _DEFINITION in vars(value)


def define_function(site: Site, hints: Mapping[str, Hint]) -> Callable[[Any], Any]:
    """The innermost decorator of each function."""

    def decorate(function: Any) -> Any:
        checked = with_contract(Definition(site, function, hints))
        current().defined.append(checked)
        return checked

    return decorate


def with_contract(definition: Definition) -> Callable[..., Any]:
    """The function of `definition`, checking the shapes of its arguments and its result."""

    @functools.wraps(definition.value)
    def checked(*args: Any, **kwargs: Any) -> Any:
        trace = current()
        trace.called.add(definition.site)
        bound, names = definition.signature.bind(*args, **kwargs), Bindings()
        free_names, definition.free_names = definition.free_names, {}
        for name, hint in definition.contract.items():
            parameter = definition.signature.parameters.get(name)
            if (
                name in bound.arguments
                and parameter
                and parameter.kind is not parameter.VAR_KEYWORD
            ):
                what = f'argument "{name}" of "{_shown_name(definition)}"'
                each = parameter.kind is parameter.VAR_POSITIONAL
                declared = tuple[hint, ...] if each else hint  # type: ignore[valid-type]
                bound.arguments[name] = fitted(bound.arguments[name], declared, names, what)
        names.sizes = {**free_names, **names.sizes}
        trace.names.append(names)
        try:
            result = definition.value(*bound.args, **bound.kwargs)
        except ShapeError:
            raise
        except Exception as error:
            with trace.at(definition.site):
                reason = f'"{definition.site.code}" stops with {type(error).__name__}'
                raise trace.giving_up(reason) from None
        finally:
            trace.names.pop()
        if "return" not in definition.contract or result is None or trace.last_return is None:
            return result
        with trace.at(trace.last_return):
            return _kept_to(definition.contract["return"], result, names, "the returned value")

    vars(checked)[_DEFINITION] = definition
    return checked


def _shown_name(definition: Definition) -> str:
    owner, _, name = definition.value.__qualname__.rpartition("<locals>.")[2].rpartition(".")
    return str(owner if owner and name in ("__init__", "__call__", "forward") else name)


def _kept_to(hint: Any, value: Any, names: Bindings, what: str) -> Any:
    """`value` after a check against `hint`, which is trusted if the check fails."""
    result = current().attempt(lambda: fitted(value, hint, names, what))
    return fitted(result, hint, names, what) if isinstance(result, Opaque) else result


def returning(site: Site, value: Any) -> Any:
    """`return value`."""
    current().last_return = site
    return value


def assigned(site: Site, value: Any, hint: Hint) -> Any:
    """The value of an annotated assignment."""
    trace, declared = current(), hint()
    if not mentions_shapes(declared):
        return value
    outer = trace.names[-1] if trace.names else Bindings()
    with trace.at(site):
        names = Bindings(dict(outer.sizes), dict(outer.axes))
        result = _kept_to(declared, value, names, "the assigned value")
        trace.unchecked.pop(tuple(trace.stack), None)  # this is how users say what a shape is
        return result


def define_class(site: Site) -> Callable[[Any], Any]:
    """The innermost decorator of each class."""

    def decorate(cls: Any) -> Any:
        setattr(cls, _DEFINITION, Definition(site, cls))
        current().defined.append(cls)
        return cls

    return decorate


def decorator(site: Site, function: Any) -> Callable[[Any], Any]:
    """One of the user's decorators."""
    return lambda value: call(site, function, value)


def base(value: Any) -> Any:
    """A base class. One that is not followed may have any attribute, and take any arguments."""
    if not isinstance(value, Opaque):
        return value

    class Unfollowed:
        def __init__(self, *args: object, **kwargs: object) -> None: ...

        def __call__(self, *args: object, **kwargs: object) -> Any:
            return Opaque()

    return Unfollowed


def field_hints(cls: type) -> dict[str, Hint]:
    """The annotations in the bodies of a class and its bases."""
    bodies = (vars(parent).get("__annotations__", {}) for parent in reversed(cls.__mro__))
    return {name: hint for body in bodies for name, hint in body.items() if isinstance(hint, Hint)}
