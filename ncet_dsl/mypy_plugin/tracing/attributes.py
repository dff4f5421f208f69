"""Reading and setting attributes. Nothing leads from here to the real program's surroundings."""

from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

from ncet_dsl.dsl.module import Module
from ncet_dsl.dsl.parameter import Parameter
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.arrays import array_member
from ncet_dsl.mypy_plugin.symbolic.values import (
    ArrayShape,
    Opaque,
    Site,
    Undecidable,
    has_axes,
    is_opaque,
    origin_of,
    shape_of,
    shaped,
)
from ncet_dsl.mypy_plugin.tracing.calls import run_rule
from ncet_dsl.mypy_plugin.tracing.control import KnownShape
from ncet_dsl.mypy_plugin.tracing.definitions import is_users_class
from ncet_dsl.mypy_plugin.tracing.operators import OpenShape
from ncet_dsl.mypy_plugin.tracing.trace import current

_SPECIAL_NAMES = frozenset(
    {"__call__", "__class__", "__init__", "__name__", "__post_init__", "__setattr__"}
    | {"__getitem__", "__iter__", "__len__", "__setitem__"}
)


class Namespace:
    """What stands for a module. A subclass finds the members."""

    def member(self, name: str) -> Any:
        """The member, or an `AttributeError` if it is not followed."""
        raise NotImplementedError

    def assign(self, name: str, value: Any) -> None:
        """Set a member, if this is one of the user's modules."""


def attribute(site: Site, owner: Any, name: str) -> Any:
    """`owner.name`."""
    trace = current()
    with trace.at(site):
        if isinstance(owner, Ref) and name in ("T", "mT"):
            return run_rule(lambda ref: getattr(ref, name), (owner,), {})
        try:
            return member(owner, name)
        except ShapeError:
            raise
        except Exception:
            if isinstance(owner, Namespace) or (isinstance(owner, Opaque) and not owner.origin):
                return Opaque()  # if it is called, the call is the better place to name
            origin = origin_of(owner)
            return Opaque(origin) if origin else trace.unknown("{} is not known")


def member(owner: Any, name: str) -> Any:
    """`owner.name`, or an exception if that is missing or unknown."""
    if isinstance(owner, Namespace):
        return owner.member(name)
    if isinstance(owner, Opaque) or is_opaque(name):
        raise Undecidable
    if isinstance(owner, ArrayShape):
        return array_member(owner, name)
    if isinstance(owner, Ref) and name == "shape":
        return OpenShape(owner) if has_axes(shape_of(owner)) else KnownShape(owner.shape)
    if name.startswith("_") and name not in _SPECIAL_NAMES:
        is_users = isinstance(owner, super) or _is_users(owner)
        if name.endswith("__") or not is_users:
            raise Undecidable
    value = getattr(owner, name)
    if isinstance(value, ModuleType | FrameType | CodeType):
        raise Undecidable
    return shaped(value.shape) if isinstance(value, Parameter) else value


def assign(owner: Any, name: str, value: Any) -> None:
    """`owner.name = value`, where `owner` belongs to the traced program."""
    if isinstance(owner, Namespace):
        owner.assign(name, value)
    elif isinstance(owner, Module | UsersNamespace) or _is_users(owner):
        setattr(owner, name, value)


def _is_users(value: object) -> bool:
    return is_users_class(value) or is_users_class(type(value))


class UsersNamespace(SimpleNamespace):
    """A `SimpleNamespace` that the traced program has made."""


class Attributes:
    """The target of `owner.name = value`, as `Attributes(owner)[name]`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def __setitem__(self, name: str, value: Any) -> None:
        assign(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        assign(self._owner, name, Opaque())
