"""The base of all operators, and the two kinds of stored value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import Field, dataclass, fields
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np

from ncet_dsl.arrays import Array, is_torch, read_only
from ncet_dsl.errors import ExactnessContractError, GraphError
from ncet_dsl.shapes.dims import Shape

if TYPE_CHECKING:
    from ncet_dsl.ir.lowering import Lowering, Operand

Tensor: TypeAlias = Any
"""A NumPy array or a torch tensor whose first axis is the batch, of size 1 for a constant."""

OPERATORS: dict[str, type["Operator"]] = {}
"""Every operator class, by its `kind`."""


def _copied(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return read_only(value)
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return value.detach().clone() if is_torch(value) else value


def _taking_copies(constructor: Callable[..., None]) -> Callable[..., None]:
    @wraps(constructor)
    def construct(self: "Operator", /, *args: Any, **kwargs: Any) -> None:
        constructor(self, *_copied(args), **_copied(kwargs))

    return construct


@dataclass_transform(frozen_default=True, eq_default=False)
class Operator(ABC):
    """A function of shaped values. Subclasses are frozen dataclasses of their attributes.

    `class Twice(Operator, kind="twice")` registers the class under that name, which is how
    listings show it and archives find it.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    kind: ClassVar[str]
    arity: ClassVar[tuple[int, int | None]] = (1, 1)
    """The fewest and the most operands."""
    constant_operands: ClassVar[tuple[tuple[int, str], ...]] = ()
    """The operands, by position and name, that may not depend on an input."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        dataclass(frozen=True, eq=False)(cls)
        # Not left to __post_init__, which a subclass may replace.
        cls.__init__ = _taking_copies(cls.__init__)  # type: ignore[method-assign]
        if kind is None:
            return
        if OPERATORS.get(kind, cls).__module__ != cls.__module__:
            raise GraphError(f"the operator kind {kind!r} is taken by {OPERATORS[kind]}")
        cls.kind = kind
        OPERATORS[kind] = cls

    def __post_init__(self) -> None:  # noqa: B027
        """Check the attributes, which are copies of the caller's by now."""

    @abstractmethod
    def shape(self, *shapes: Shape) -> Shape:
        """The per-sample shape of the result. Raises `ShapeError` with the reason alone."""

    @abstractmethod
    def evaluate(self, *values: Tensor) -> Tensor:
        """The result on batched NumPy arrays or torch tensors, which are left unchanged."""

    @abstractmethod
    def lower(self, target: "Lowering", *operands: "Operand") -> int:
        """Add the primitives that compute the result, and return its slot.

        At least one operand depends on an input: anything else is folded by `evaluate`.
        """

    @property
    def attributes(self) -> dict[str, Any]:
        """The fields, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _identity(self) -> Hashable:
        return type(self), *(
            (value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value
            for value in self.attributes.values()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(self.attributes.values())


class Leaf(Operator):
    """A value that the graph is given rather than computes."""

    arity = (0, 0)

    def shape(self, *shapes: Shape) -> Shape:
        raise GraphError(f"{self.kind} is not applied to operands: declare it with a Builder")

    def evaluate(self, *values: Tensor) -> Tensor:
        raise GraphError(f"{self.kind} is given, not evaluated")

    def lower(self, target: "Lowering", *operands: "Operand") -> int:
        raise GraphError(f"{self.kind} is given, not lowered")


class Input(Leaf, kind="input"):
    """An input of the graph."""


class Parameter(Leaf, kind="parameter"):
    """The entry of the parameter store that has the node's name."""


class Constant(Leaf, kind="constant"):
    """A literal, which is neither trained nor loaded."""

    value: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        check_finite(self.value, "a constant")


def check_finite(value: Array, what: str) -> None:
    """Refuse NaN and infinity, which are not real numbers."""
    finite = np.isfinite(value)
    if not finite.all():
        index = tuple(int(i) for i in np.argwhere(~finite)[0])
        raise ExactnessContractError(
            f"{what} is not finite: it holds {value[index]}{f' at index {index}' if index else ''}"
            ". Only real numbers have a faithful form; repair or replace the value."
        )


def check_quotient(quotient: Array, numerator: Array, what: str) -> None:
    """Refuse a derived coefficient that underflowed, as its error is then not relative to it."""
    if ((numerator != 0) & (np.abs(quotient) < np.finfo(np.float64).tiny)).any():
        raise ExactnessContractError(f"{what} is too small for float64; rescale the values.")
