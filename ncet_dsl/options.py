"""Checking of the arguments of public calls."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from ncet_dsl.errors import ArgumentError, suggestion

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

Seconds = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Default(float):
    """An option's default value, which can be told from the same number given by the caller."""


_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def checked(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Check a public function's arguments against its signature on every call.

    The parameters that have defaults are its options, and form a pydantic model. A required
    parameter that is annotated with one of our classes must be an instance of it.
    """
    checker = functools.cache(lambda: _Checker(function))

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
        bound = checker().bind(args, kwargs)
        return function(*bound.args, **bound.kwargs)

    return call


class _Checker:
    def __init__(self, function: Callable[..., object]) -> None:
        self.name = function.__qualname__
        self.signature = inspect.signature(function)
        self.classes: dict[str, type] = {}
        options: dict[str, Any] = {}
        for name, parameter in self.signature.parameters.items():
            annotation = _resolved(parameter.annotation, function)
            if parameter.kind in _NAMED and parameter.default is not parameter.empty:
                # The prefix keeps options such as `json` clear of pydantic's own attributes.
                options[f"option_{name}"] = (annotation, Field(parameter.default, alias=name))
            elif parameter.kind in _NAMED and _is_our_class(annotation):
                self.classes[name] = annotation
        config = ConfigDict(arbitrary_types_allowed=True)
        self.model: type[BaseModel] = create_model("Options", __config__=config, **options)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(self._binding_problem(kwargs, error)) from None
        for name, expected in self.classes.items():
            if not isinstance(bound.arguments[name], expected):
                raise ArgumentError(
                    f"{self.name}: {name} must be a {expected.__name__}, "
                    f"not {type(bound.arguments[name]).__name__}"
                )
        try:
            options = self.model.model_validate(bound.arguments)
        except ValidationError as error:
            raise ArgumentError(self._option_problem(error)) from None
        for field in options.model_fields_set:
            bound.arguments[field.removeprefix("option_")] = getattr(options, field)
        return bound

    def _binding_problem(self, kwargs: dict[str, Any], error: TypeError) -> str:
        known = list(self.signature.parameters)
        for name in kwargs:
            if name not in known:
                hint = suggestion(name, known) or f" It takes {', '.join(known)}."
                return f"{self.name} has no option {name!r}.{hint}"
        return f"{self.name}: {error}"

    def _option_problem(self, error: ValidationError) -> str:
        problem = error.errors()[0]
        hint = ""
        if problem["type"] == "literal_error":
            hint = suggestion(str(problem["input"]), problem["ctx"]["expected"].split("'")[1::2])
        reason = problem["msg"].replace("Input should", "it should")
        return f"{self.name}: {problem['loc'][0]}={problem['input']!r:.80}: {reason}.{hint}"


def _resolved(annotation: Any, function: Callable[..., object]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, inspect.unwrap(function).__globals__)
    except NameError:  # a type of torch or cvxpy, which is imported for type checkers only
        return Any


def _is_our_class(annotation: Any) -> bool:
    return isinstance(annotation, type) and annotation.__module__.startswith("ncet_")
