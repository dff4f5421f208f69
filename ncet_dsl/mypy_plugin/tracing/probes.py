"""Calling a function or a method on arguments that are made up from its annotations."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

from ncet_dsl.dsl.ref import Ref
from ncet_dsl.mypy_plugin.symbolic.arrays import Generator
from ncet_dsl.mypy_plugin.symbolic.building import ShapeBuilder
from ncet_dsl.mypy_plugin.symbolic.equations import Signature
from ncet_dsl.mypy_plugin.symbolic.patterns import ANY_SHAPE, Bindings
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Size
from ncet_dsl.mypy_plugin.symbolic.values import UNKNOWN_TEXT, Opaque, Origin, Site, shaped
from ncet_dsl.mypy_plugin.tracing.calls import invoke
from ncet_dsl.mypy_plugin.tracing.contracts import item_hints, pattern_of, without_none
from ncet_dsl.mypy_plugin.tracing.definitions import definition_of, field_hints, is_users_class
from ncet_dsl.mypy_plugin.tracing.trace import Guess, current

_MAX_NESTING = 3
_REQUIRED = inspect.Parameter.empty


class Mode(Enum):
    """How a probe chooses sizes."""

    DEFAULTS = auto()
    """The defaults, and names only where there is none."""
    NAMES = auto()
    """A name for every `int`."""
    SHARED_NAMES = auto()
    """Likewise, and `width` in a shape string is the argument `width`."""


def method_names(cls: type) -> list[str]:
    """The user's methods that can be called on an instance."""
    members = {
        name: getattr(value, "__func__", value)
        if type(value) in (staticmethod, classmethod)
        else value
        for parent in reversed(cls.__mro__)
        for name, value in vars(parent).items()
    }
    return [
        name
        for name, value in members.items()
        if inspect.isfunction(value) and definition_of(value)
        if name == "__call__" or not name.startswith("__")
    ]


class Probe:
    """Makes up the arguments of the calls in one trace.

    Args:
        mode: How to choose sizes.
        changing: The attributes that something sets after an instance has been constructed.
    """

    def __init__(self, mode: Mode, changing: frozenset[str]) -> None:
        self._mode, self._changing = mode, changing
        self._shared: dict[str, Size] = {}
        self.has_defaults = False
        """Whether `DEFAULTS` and `NAMES` differ for these calls."""
        self.has_shared_names = False
        """Whether `NAMES` and `SHARED_NAMES` do."""

    def run(self, target: Any, method: str | None) -> None:
        """Call a function, or construct a class and call one of its methods."""
        result = self._call(target, "", 0)
        if method is not None and not isinstance(result, Opaque):
            self._call(getattr(result, method), "", 0)

    def _call(self, callee: Any, prefix: str, depth: int) -> Any:
        trace, is_class = current(), isinstance(callee, type)
        definition = definition_of(callee.__init__ if is_class else callee)
        hints = definition.hints if definition else {}
        if is_class and not definition:
            hints = {name: hint() for name, hint in field_hints(callee).items()}
        found = definition or definition_of(callee)
        site = found.site if found else trace.stack[-1]
        scope = _Scope(site, prefix, depth, is_class)
        parameters = [*_parameters(callee)]
        # Sizes first, so that a shape string can use their names.
        values = {
            name: self._value(scope, prefix + name, hints.get(name), default)
            for name, _, default in sorted(parameters, key=lambda p: hints.get(p[0]) is not int)
        }
        if definition and not is_class:
            result = pattern_of(without_none(hints.get("return")))
            words = set(result.text.split() if result else ()) - scope.names.sizes.keys()
            definition.free_names = {
                name: self._shared[name] for name in words if self._shares(name)
            }
        args = [values.pop(name) for name, is_positional, _ in parameters if is_positional]
        made = invoke(callee, tuple(args), values)
        for name in self._changing & getattr(made, "__dict__", {}).keys() if is_class else ():
            vars(made)[name] = Opaque(Origin(site, f'the attribute "{name}" changes'))
        return made

    def _shares(self, name: str) -> bool:
        self.has_shared_names |= name in self._shared
        return name in self._shared and self._mode is Mode.SHARED_NAMES

    def _value(self, scope: "_Scope", name: str, hint: Any, default: Any) -> Any:
        trace, has_default = current(), default is not _REQUIRED
        if has_default and self._mode is Mode.DEFAULTS:
            self.has_defaults = True
            return default
        if without_none(hint) is not hint:
            if trace.guess((name, "is given"), Guess.OPTION) != (default is None):
                return None
            hint, default = without_none(hint), _REQUIRED if default is None else default
        unknown = Origin(scope.site, f'"{name}" has no annotation that gives its shape or size')
        if pattern := pattern_of(hint):
            scope.names.declare(pattern.text, partial(self._axis, scope))
            return pattern.value(scope.names.shape(pattern.text), unknown)
        if get_origin(hint) is Annotated:
            hint = get_args(hint)[0]
        if hint is int:
            size = trace.equations.declare(name, scope.sizes)
            if len(name) > 1:  # a lone `h` is too often the heads here and the height there
                self._shared[name] = size
            return size
        if hint is bool or get_origin(hint) is Literal or (hint is None and type(default) is bool):
            options = sorted(
                get_args(hint) or (False, True), key=lambda option: option is not default
            )
            return options[-1] if trace.guess((name, "value"), Guess.OPTION) else options[0]
        if is_users_class(hint) and scope.depth < _MAX_NESTING and not issubclass(hint, Enum):
            return self._call(hint, f"{name}.", scope.depth + 1)
        if get_origin(hint) in (tuple, list, Sequence) and get_args(hint):
            return self._sequence(scope, name, hint, default)
        if default is not _REQUIRED:
            return default
        makers: dict[int, Callable[[], Any]] = {
            id(Ref): lambda: shaped(ANY_SHAPE, unknown),
            id(ShapeBuilder): ShapeBuilder,
            id(Generator): Generator,
            id(float): lambda: UNKNOWN,
            id(str): lambda: UNKNOWN_TEXT + name,
        }
        return makers.get(id(hint), lambda: Opaque(unknown))()

    def _axis(self, scope: "_Scope", name: str) -> Size:
        if self._shares(name):
            return self._shared[name]
        size = current().equations.declare(name, scope.axes)
        if scope.is_class and not scope.prefix:
            self._shared[name] = size
        return size

    def _sequence(self, scope: "_Scope", name: str, hint: Any, default: Any) -> Any:
        parts = item_hints(hint, len(get_args(hint)))
        if item_hints(hint, 0) is not None or parts is None:  # it may have any length
            is_sized = isinstance(default, tuple | list)
            count = len(default) if is_sized else 3 - current().guess((name, "len"), Guess.ROUNDS)
            parts = item_hints(hint, count) or ()
        is_alike = isinstance(default, tuple | list) and len(default) == len(parts)
        defaults = default if is_alike else [_REQUIRED] * len(parts)
        labels = [*range(len(parts) - 1), -1 if len(parts) > 1 else 0]
        inner = scope.for_items()
        items = [
            self._value(inner, f"{name}[{label}]", part, usual)
            for label, part, usual in zip(labels, parts, defaults, strict=False)
        ]
        return items if get_origin(hint) is list else tuple(items)


@dataclasses.dataclass
class _Scope:
    """One call's parameters. `prefix` leads to the argument whose constructor it is, if any."""

    site: Site
    prefix: str
    depth: int
    is_class: bool

    def __post_init__(self) -> None:
        self.names = Bindings()
        self.sizes = Signature(is_given=True, are_ints=True)
        self.axes = Signature(is_given=self.is_class)

    def for_items(self) -> "_Scope":
        """The scope of a sequence's items, which often repeat one another or another size."""
        inner = copy.copy(self)
        inner.sizes = Signature(is_given=True)
        return inner


def _parameters(callee: Any) -> Iterator[tuple[str, bool, Any]]:
    """Each parameter's name, whether it must go by position, and its default."""
    is_dataclass = isinstance(callee, type) and dataclasses.is_dataclass(callee)
    factories = (
        {f.name: f.default_factory for f in dataclasses.fields(callee)} if is_dataclass else {}
    )
    is_constructed = isinstance(callee, type) and inspect.isfunction(callee.__init__)  # type: ignore[misc]
    function = callee.__init__.__get__(callee) if is_constructed else callee
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            factory = factories.get(name, dataclasses.MISSING)
            default = (
                parameter.default if factory is dataclasses.MISSING else invoke(factory, (), {})
            )
            yield name, parameter.kind is parameter.POSITIONAL_ONLY, default
