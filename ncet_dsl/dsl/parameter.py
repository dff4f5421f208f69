"""The weights that a module declares in whichever builder it is applied in."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, as_array, as_numpy, read_only
from ncet_dsl.dsl.arguments import number, sizes_of
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.emit import names_user_line
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, GraphError
from ncet_dsl.ir.operator import check_finite
from ncet_dsl.ir.validation import check_name
from ncet_dsl.shapes.dims import Shape, SymbolicSize
from ncet_dsl.shapes.rules import check_shape
from ncet_dsl.source import user_line

if TYPE_CHECKING:
    from ncet_dsl.dsl.module import Module

Initializer: TypeAlias = Callable[[np.random.Generator, Shape], ArrayLike]

RUNNING: "ContextVar[tuple[Module, Builder | None] | None]" = ContextVar("RUNNING", default=None)
"""The innermost module that is being applied, and the builder of its arguments."""


class Parameter(Ref):
    """A weight of a module, named by the attribute that holds it. In `forward` it is a `Ref`.

    Args:
        data: A tuple is the shape. An array, a tensor, a list or a float is the initial value,
            which is copied.
        requires_grad: False if it is loaded but not trained.
        init: With a shape, the number that fills it, or a function of a seeded NumPy generator
            and the shape. By default the values are uniform within `1 / sqrt(fan_in)`.
        name: Takes the place of the attribute's name.
    """

    @names_user_line
    def __init__(
        self,
        data: Shape | ArrayLike,
        requires_grad: bool = True,
        *,
        init: float | Initializer | None = None,
        name: str | None = None,
    ) -> None:
        self._prefix = None if name is None else check_name(name, "a parameter")
        self._start: Array | Initializer | None
        if isinstance(data, int | np.integer | SymbolicSize):
            raise ArgumentError(
                f"a parameter of {data} is ambiguous. Write ({data},) for that many elements, or "
                f"{data}.0 for that value."
            )
        if isinstance(data, tuple):
            self._shape = check_shape(sizes_of(data, "the shape"))
            is_fill = init is not None and not callable(init)
            self._start = partial(_filled, number(init, "init")) if is_fill else init  # type: ignore[assignment]
        elif init is not None:
            raise ArgumentError("a parameter takes a value, or a shape and init, but not both")
        else:
            self._start = _initial_value(data)
            self._shape = check_shape(self._start.shape)
        self.requires_grad = bool(requires_grad)
        self._source = user_line()
        self._latest: Ref | None = None

    @property
    def is_constant(self) -> bool:
        """True, as a weight depends on no input."""
        return True

    def _declare(self, builder: Builder, scope: str, key: str) -> None:
        with builder.at(self._source, scope=scope):
            self._latest = builder.param(key, self.shape, self._start, trainable=self.requires_grad)
        builder._state.declared[self] = self._latest

    def _resolved(self) -> Ref:
        module, builder = RUNNING.get() or (None, None)
        if module is None and self._latest is not None:  # such as a weight that forward returned
            return self._latest
        if module is None or builder is None:
            raise GraphError(
                "a module keeps its weights in a Builder, so it needs a Ref of one. To run it, "
                "build the graph and use graph.run or graph.to_torch."
            )
        if self not in builder._state.declared:
            module.declare(builder)  # forward may have set the attribute
        if self not in builder._state.declared:
            raise GraphError(
                f"the parameter made at {self._source} has no name, because it is not an "
                "attribute of a module. Assign it to one in __init__."
            )
        return builder._state.declared[self]

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return vars(self) | {"_latest": None}, {"_shape": self._shape}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._shape})"


class Buffer(Parameter):
    """A `Parameter` that is loaded but not trained, such as a running mean."""

    def __init__(
        self,
        data: Shape | ArrayLike,
        *,
        init: float | Initializer | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(data, requires_grad=False, init=init, name=name)


class StoredMask(Buffer):
    """The entry of a boolean buffer in a `state_dict`. Its values are baked into the graph."""

    def __init__(self, mask: ArrayLike, name: str) -> None:
        super().__init__(as_array(mask, "a mask"), name=name)

    def _declare(self, builder: Builder, scope: str, key: str) -> None:
        super()._declare(builder, scope, key)
        builder._state.fixed.add(f"{scope}.{key}" if scope else key)


def _initial_value(data: ArrayLike) -> Array:
    array = as_numpy(data, "a parameter")
    if array.dtype == np.bool_ or np.isneginf(array).any():
        raise ArgumentError(
            "a parameter holds real numbers, but this looks like a mask. Keep it as a plain "
            "array, or give register_buffer a boolean one."
        )
    value = read_only(as_array(array, "a parameter"))
    check_finite(value, "a parameter")
    return value


def _filled(value: float, generator: np.random.Generator, shape: Shape) -> Array:
    return np.full(shape, value)
