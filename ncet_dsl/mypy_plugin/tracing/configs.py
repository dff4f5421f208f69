"""What stands for `dataclass` and for pydantic's models, which must take sizes that are names."""

import copy
import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from ncet_dsl.mypy_plugin.symbolic.values import Opaque
from ncet_dsl.mypy_plugin.tracing.calls import invoke
from ncet_dsl.mypy_plugin.tracing.definitions import (
    Definition,
    definition_of,
    field_hints,
    with_contract,
)

_OPTIONS = ("init", "eq", "order", "frozen", "kw_only", "unsafe_hash")


def dataclass(cls: Any = None, /, **options: Any) -> Any:
    """A dataclass whose constructor checks the shapes in its fields' annotations."""
    if cls is None:
        return lambda cls: dataclass(cls, **options)
    has_own_constructor = "__init__" in vars(cls)
    dataclasses.dataclass(cls, **{key: options[key] for key in _OPTIONS if key in options})
    if not has_own_constructor and "__init__" in vars(cls) and (found := definition_of(cls)):
        cls.__init__ = with_contract(Definition(found.site, cls.__init__, field_hints(cls)))
    return cls


class _Validator(NamedTuple):
    function: Any
    fields: tuple[str, ...]
    mode: str


def _validator(*fields: str, mode: str = "after", **options: object) -> Callable[[Any], _Validator]:
    return lambda function: _Validator(getattr(function, "__func__", function), fields, mode)


def _field(default: Any = ..., *, default_factory: Any = None, **limits: object) -> Any:
    if default_factory is None and default is not ...:
        return dataclasses.field(default_factory=lambda: copy.copy(default))
    return dataclasses.field(default_factory=default_factory or dataclasses.MISSING)


class BaseModel:
    """pydantic's, as a dataclass that runs its validators and converts nothing."""

    def __init_subclass__(cls) -> None:
        for name in vars(cls).keys() & field_hints(cls).keys():
            if isinstance(default := vars(cls)[name], list | dict | set | BaseModel):
                setattr(cls, name, _field(default))
        dataclasses.dataclass(cls, kw_only=True, eq=False)

    def __post_init__(self) -> None:
        members = [value for cls in reversed(type(self).__mro__) for value in vars(cls).values()]
        validators = [value for value in members if isinstance(value, _Validator)]
        for function, fields, mode in validators:
            for name in vars(self).keys() & fields if fields and "*" not in fields else vars(self):
                if fields:
                    vars(self)[name] = invoke(function, (type(self), vars(self)[name]), {})
                elif mode != "after":
                    vars(self)[name] = Opaque()
        invoke(self.model_post_init, (None,), {})
        for function, fields, mode in validators:
            if not fields and mode == "after":
                invoke(function, (self,), {})

    def model_post_init(self, context: object) -> None: ...

    def model_dump(self) -> dict[str, Any]:
        return dict(vars(self))

    def model_copy(self, *, update: dict[str, Any] | None = None, deep: bool = False) -> Any:
        twin = copy.copy(self)
        vars(twin).update(update or {})
        return twin


PYDANTIC = {
    "BaseModel": BaseModel,
    "Field": _field,
    "field_validator": _validator,
    "model_validator": _validator,
    "computed_field": lambda function: function if isinstance(function, property) else Opaque(),
    "dataclasses": SimpleNamespace(dataclass=dataclass),
    **dict.fromkeys(("PositiveInt", "NonNegativeInt", "StrictInt"), int),
    **dict.fromkeys(("PositiveFloat", "NonNegativeFloat"), float),
}
