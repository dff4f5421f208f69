"""The handle that a model function computes with."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Self

import numpy as np

import ncet_dsl
from ncet_dsl.arrays import ArrayLike, is_torch
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.methods import TensorMethods
from ncet_dsl.dsl.sameness import Sameness
from ncet_dsl.errors import ExactnessContractError, ShapeError, suggestion
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.static import Known_co
from ncet_dsl.source import located, user_line


class Ref(TensorMethods, Generic[Known_co]):
    """A value with a per-sample shape: a node of the graph under construction, or a constant.

    It has `+ - * / @ **`, unary minus, `abs`, indexing and `.T`, with NumPy's broadcasting, and
    the usual methods of a torch tensor. There is no batch axis: `dim=0` is a sample's first axis.
    `< <= > >=` give 1 where they hold and 0 elsewhere, and `& | ~` combine their results.
    """

    __slots__ = ("_handle", "_interpreter", "_shape")
    __array_ufunc__ = None  # so that `array @ ref` reaches `__rmatmul__`

    def __init__(self, interpreter: Interpreter, handle: Any, shape: Shape) -> None:
        self._interpreter, self._handle, self._shape = interpreter, handle, shape

    @property
    def shape(self) -> Shape:
        """The per-sample shape."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of per-sample axes."""
        return len(self._shape)

    @property
    def dtype(self) -> np.dtype[np.float64]:
        """Always float64."""
        return np.dtype(np.float64)

    @property
    def is_constant(self) -> bool:
        """Whether the value depends on no input."""
        return self._interpreter.is_constant(self)

    @property
    def name(self) -> str:
        """The name of the value in the graph."""
        ref = self._resolved()
        return ref._interpreter.name_of(ref)

    def named(self, name: str) -> Self:
        """Give the value a name within the current scope, and return it."""
        ref = self._resolved()
        ref._interpreter.rename(ref, name)
        return self

    def _resolved(self) -> "Ref":
        """The value that operators take, which for a module's parameter depends on the builder."""
        return self

    @property
    def T(self) -> "Ref":
        """The value with its axes reversed."""
        from ncet_dsl.dsl.functions.rearrange import permute

        return permute(self, tuple(reversed(range(self.ndim))))

    def __getitem__(self, key: Any) -> "Ref":
        from ncet_dsl.dsl.functions.indexing import index

        return index(self, key)

    def __len__(self) -> int:
        if not self._shape:
            raise ShapeError(located("a scalar Ref has no length", user_line()))
        return self._shape[0]

    def __iter__(self) -> Iterator["Ref"]:
        return (self[position] for position in range(len(self)))

    def __add__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("add", self, other)

    def __radd__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("add", other, self)

    def __sub__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("sub", self, other)

    def __rsub__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("sub", other, self)

    def __mul__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("mul", self, other)

    def __rmul__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("mul", other, self)

    def __truediv__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("div", self, other)

    def __rtruediv__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("div", other, self)

    def __matmul__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("matmul", self, other)

    def __rmatmul__(self, other: ArrayLike) -> "Ref":
        return _arithmetic("matmul", other, self)

    def __pow__(self, exponent: float) -> "Ref":
        from ncet_dsl.dsl.functions import smooth

        return smooth.pow(self, exponent)

    def __neg__(self) -> "Ref":
        return _arithmetic("neg", self)

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> "Ref":
        from ncet_dsl.dsl.functions import piecewise

        return piecewise.abs(self)

    def _no_number(self, *args: object, **kwargs: object) -> NoReturn:
        _refuse(
            "a Ref stands for every value that it can take, so it is not a Python number or "
            "array. Use the operator functions on it, or nd.get_const for a constant's value."
        )

    def __bool__(self) -> bool:
        _refuse(
            "a Ref stands for every value that it can take, so it cannot be a Python condition. "
            "Choose with nd.where, or continuously with nd.relu, nd.maximum or nd.clamp."
        )

    def __gt__(self, other: ArrayLike) -> "Ref":
        return _step("compare", "gt", self, other)

    def __ge__(self, other: ArrayLike) -> "Ref":
        return _step("compare", "ge", self, other)

    def __lt__(self, other: ArrayLike) -> "Ref":
        return _step("compare", "lt", self, other)

    def __le__(self, other: ArrayLike) -> "Ref":
        return _step("compare", "le", self, other)

    def __and__(self, other: ArrayLike) -> "Ref":
        return _step("logical_and", self, other)

    def __or__(self, other: ArrayLike) -> "Ref":
        return _step("logical_or", self, other)

    def __invert__(self) -> "Ref":
        return _step("logical_not", self)

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, int | float | np.ndarray):
            has_elements = isinstance(other, Ref | list | tuple | np.generic) or is_torch(other)
            return Sameness(False) if has_elements and self is not other else self is other
        if not self.is_constant:  # of a constant, `mask == 0` is how torch code reads a buffer
            _refuse("Refs are not compared with == or !=. Write (x >= y) & (x <= y) for equality.")
        return (self >= other) & (self <= other)

    def __ne__(self, other: object) -> Any:
        equal = self == other
        if isinstance(equal, Sameness):
            return Sameness(not equal)
        return ~equal if isinstance(equal, Ref) else not equal

    __hash__ = object.__hash__
    __rand__, __ror__ = __and__, __or__
    __float__ = __int__ = _no_number
    if not TYPE_CHECKING:  # a checker would take `array @ ref` for an array

        def __array__(self, *args, **kwargs):
            # SciPy leaves `sparse @ ref` to `__rmatmul__` only if it gets an array of one object.
            caller = sys._getframe(1).f_back
            if caller and caller.f_code.co_qualname == "_spbase.__matmul__":
                return np.array(None)
            return self._no_number()

        def __getattr__(self, name):
            hint = ""
            if name in ncet_dsl.__all__ and name.islower():
                hint = f" It is a function: write nd.{name}(x)."
            elif name in ("to", "float", "double", "type_as", "cpu", "cuda", "detach"):
                hint = " It has no device, precision or tape of gradients: leave the call out."
            elif not name.startswith("_"):
                hint = suggestion(name, (known for known in dir(self) if known[0] != "_"))
            raise AttributeError(f"a Ref has no attribute {name!r}.{hint}")

    def __repr__(self) -> str:
        return f"<Ref {self._shape}>"


def handle_of(ref: Ref) -> Any:
    """What the interpreter that made `ref` keeps for it."""
    return ref._handle


def _arithmetic(function: str, *operands: ArrayLike) -> Ref:
    from ncet_dsl.dsl.functions import arithmetic

    result: Ref = getattr(arithmetic, function)(*operands)
    return result


def _step(function: str, *arguments: ArrayLike) -> Ref:
    from ncet_dsl.dsl.functions import steps

    result: Ref = getattr(steps, function)(*arguments)
    return result


def _refuse(reason: str) -> NoReturn:
    raise ExactnessContractError(located(reason, user_line()))
