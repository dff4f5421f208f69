"""Linear terms over a graph's inputs and outputs, and the conditions that compare them."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NoReturn, TypeAlias

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array, kron

from ncet_dsl.arrays import Array, ArrayLike, as_array
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked
from ncet_dsl.properties.formulas import AllOf, AnyOf, Formula, Rows, joined, negated
from ncet_dsl.properties.printing import formula_text, terms_text
from ncet_dsl.shapes import rules
from ncet_dsl.shapes.dims import Shape

Interface: TypeAlias = tuple[tuple[str, Shape], ...]


def interface_of(graph: Graph) -> Interface:
    """The names and shapes of the inputs and then the outputs."""
    return (*graph.input_shapes.items(), *graph.output_shapes.items())


def check_interface(left: Interface, right: Interface) -> None:
    """Refuse to mix the symbols of graphs whose inputs or outputs differ."""
    if left != right:
        raise ArgumentError(f"the symbols of a graph with {dict(left)} do not fit {dict(right)}")


@dataclass(frozen=True, eq=False, repr=False)
class Condition:
    """Comparisons of `Term`s, joined with `&`, `|` and `~`."""

    _interface: Interface
    _formula: Formula

    def _join(self, kind: type[AllOf] | type[AnyOf], other: object) -> "Condition":
        if not isinstance(other, Condition):
            raise ArgumentError("& and | join conditions; put each comparison in parentheses")
        check_interface(self._interface, other._interface)
        return Condition(self._interface, joined(kind, (self._formula, other._formula)))

    def __and__(self, other: "Condition") -> "Condition":
        return self._join(AllOf, other)

    def __or__(self, other: "Condition") -> "Condition":
        return self._join(AnyOf, other)

    def __invert__(self) -> "Condition":
        return Condition(self._interface, negated(self._formula))

    def __repr__(self) -> str:
        return f"<Condition {self}>"

    def __str__(self) -> str:
        return formula_text(self._formula, self._interface)

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            "a condition has no truth value. Write & | ~ for and, or, not, and "
            "(a <= y) & (y <= b) for a <= y <= b."
        )


def formula_of(condition: Condition, graph: Graph) -> Formula:
    """A condition's comparisons, once it is checked to be about this graph."""
    check_interface(condition._interface, interface_of(graph))
    return condition._formula


def restated(condition: Condition, graph: Graph, other: Graph) -> Condition:
    """A condition on the inputs of `graph`, about another graph that has the same inputs."""
    inputs, outputs = flat_sizes(other)

    def widened(formula: Formula) -> Formula:
        if not isinstance(formula, Rows):
            return type(formula)(tuple(map(widened, formula.parts)))
        if (formula.matrix.indices >= inputs).any():
            raise ArgumentError("the condition that gives the inputs must not read outputs here")
        parts = formula.matrix.data, formula.matrix.indices, formula.matrix.indptr
        return replace(formula, matrix=csr_array(parts, (len(formula.limit), inputs + outputs)))

    return Condition(interface_of(other), widened(formula_of(condition, graph)))


def flat_sizes(graph: Graph) -> tuple[int, int]:
    """The sizes of the flat input and the flat output."""
    return sum(map(prod, graph.input_shapes.values())), sum(map(prod, graph.output_shapes.values()))


class Term:
    """An array of linear expressions in a graph's inputs and outputs.

    It has indexing, `sum`, `+` and `-`, and `*`, `/` and `@` with constants. A comparison gives
    the `Condition` that it holds for every element.
    """

    __array_ufunc__ = None

    def __init__(self, interface: Interface, matrix: Any, offset: Array) -> None:
        self._interface, self._matrix, self._offset = interface, csr_array(matrix), offset

    @property
    def shape(self) -> Shape:
        """The shape of the array of expressions."""
        return self._offset.shape

    def __repr__(self) -> str:
        text = terms_text(self._matrix, self._offset.ravel(), self._interface)
        return f"<Term {self.shape}: {text}>"

    def _positions(self) -> Any:
        return np.arange(self._offset.size).reshape(self.shape)

    def _select(self, positions: Any) -> "Term":
        offset = np.asarray(self._offset.ravel()[positions])
        return Term(self._interface, self._matrix[np.ravel(positions)], offset)

    def _with(self, other: ArrayLike) -> tuple["Term", "Term"]:
        """This term and `other`, broadcast to one shape."""
        if not isinstance(other, Term):
            offset = _constant(other)
            other = Term(self._interface, (offset.size, self._matrix.shape[1]), offset)
        check_interface(self._interface, other._interface)
        shape = rules.broadcast(self.shape, other.shape)
        left, right = (t._select(np.broadcast_to(t._positions(), shape)) for t in (self, other))
        return left, right

    def _mapped(self, matrix: Any, shape: Shape) -> "Term":
        offset = (matrix @ self._offset.ravel()).reshape(shape)
        return Term(self._interface, matrix @ self._matrix, offset)

    def __getitem__(self, key: Any) -> "Term":
        try:
            return self._select(self._positions()[key])
        except IndexError as error:
            raise ShapeError(f"index of a term of shape {self.shape}: {error}") from None

    def __len__(self) -> int:
        return len(self._offset)

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def sum(self) -> "Term":
        """The sum of all elements."""
        return self._mapped(csr_array(np.ones((1, self._offset.size))), ())

    def __add__(self, other: ArrayLike) -> "Term":
        left, right = self._with(other)
        offset = np.asarray(left._offset + right._offset)
        return Term(self._interface, left._matrix + right._matrix, offset)

    def __mul__(self, other: ArrayLike) -> "Term":
        term, factors = self._with(_constant(other))
        return term._mapped(diags_array(factors._offset.ravel()), term.shape)

    def __truediv__(self, other: ArrayLike) -> "Term":
        with np.errstate(divide="ignore"):
            return self * (1 / _constant(other))

    def __neg__(self) -> "Term":
        return self * -1

    def __sub__(self, other: ArrayLike) -> "Term":
        left, right = self._with(other)
        return left + -right

    def __rsub__(self, other: ArrayLike) -> "Term":
        left, right = self._with(other)
        return right + -left

    def __matmul__(self, other: ArrayLike) -> "Term":
        matrix = _matrix(other)
        shape = rules.matmul(self.shape, matrix.shape)
        block = csr_array(np.atleast_2d(matrix.T))
        return self._mapped(kron(eye_array(prod(self.shape[:-1])), block), shape)

    def __rmatmul__(self, other: ArrayLike) -> "Term":
        matrix = _matrix(other)
        shape = rules.matmul(matrix.shape, self.shape)
        columns = eye_array(self.shape[-1] if len(self.shape) > 1 else 1)
        block = kron(csr_array(np.atleast_2d(matrix)), columns)
        return self._mapped(kron(eye_array(prod(self.shape[:-2])), block), shape)

    __radd__ = __add__
    __rmul__ = __mul__

    def _below(self, larger: "Term", *, strict: bool) -> Condition:
        """The terms have one shape."""
        matrix = self._matrix - larger._matrix
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        limit = np.ravel(larger._offset - self._offset)
        _constant(np.concatenate([matrix.data, limit]))
        return Condition(self._interface, Rows(matrix, limit, np.full(len(limit), strict)))

    def __le__(self, other: ArrayLike) -> Condition:
        left, right = self._with(other)
        return left._below(right, strict=False)

    def __lt__(self, other: ArrayLike) -> Condition:
        left, right = self._with(other)
        return left._below(right, strict=True)

    def __ge__(self, other: ArrayLike) -> Condition:
        left, right = self._with(other)
        return right._below(left, strict=False)

    def __gt__(self, other: ArrayLike) -> Condition:
        left, right = self._with(other)
        return right._below(left, strict=True)

    def __eq__(self, other: object) -> Condition:  # type: ignore[override]
        return (self <= other) & (self >= other)

    def __ne__(self, other: object) -> Condition:  # type: ignore[override]
        return ~(self == other)

    def __and__(self, other: object) -> NoReturn:
        raise ArgumentError("& and | bind tighter than comparisons; put each one in parentheses")

    __rand__ = __or__ = __ror__ = __and__


def _constant(value: ArrayLike) -> Array:
    if isinstance(value, Term):
        raise ArgumentError("a property is linear: a term may only be multiplied by a constant")
    array = as_array(value, "a property's constant")
    if not np.isfinite(array).all():
        raise ArgumentError("a property's constants must be finite")
    return array


def _matrix(value: ArrayLike) -> Array:
    array = _constant(value)
    if array.ndim not in (1, 2):
        raise ShapeError(f"@ takes a vector or a matrix here, not shape {array.shape}")
    return array


@checked
def symbols(graph: Graph) -> dict[str, Term]:
    """A `Term` for each input and each output of `graph`, by name."""
    interface = interface_of(graph)
    width = sum(prod(shape) for _, shape in interface)
    terms: dict[str, Term] = {}
    start = 0
    for name, shape in interface:
        matrix = eye_array(prod(shape), width, k=start)
        terms.setdefault(name, Term(interface, matrix, np.zeros(shape)))
        start += prod(shape)
    return terms
