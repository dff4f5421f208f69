"""The CVXPY form of a sparse model: a few variables, and two matrix constraints."""

from itertools import count

import cvxpy as cp
import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import widened
from ncet_dsl.shapes.dims import Shape

_COPIES = count(1)
_PROVEN = "_ncet_proven_bounds"


def flat(expression: cp.Expression) -> cp.Expression:
    """The elements in C order."""
    return expression if expression.ndim == 1 else expression.flatten(order="C")


def shaped(vector: cp.Expression, shape: Shape) -> cp.Expression:
    """A vector's elements in a shape, in C order."""
    return vector if vector.shape == shape else cp.reshape(vector, shape, order="C")


def note_proven_bounds(variable: cp.Variable, bounds: Interval) -> None:
    """Keep flat bounds with a variable, for copies that read it. Solvers never see them."""
    setattr(variable, _PROVEN, bounds)


def proven_limits(variable: cp.Variable) -> list[cp.Constraint]:
    """The bounds noted on an encoding's variable, as constraints; none for any other."""
    if (bounds := getattr(variable, _PROVEN, None)) is None:
        return []
    return [flat(variable) >= bounds[0], flat(variable) <= bounds[1]]


class Variables:
    """CVXPY variables that between them hold every column of a model once."""

    def __init__(self, model: SparseModel) -> None:
        self.model = model
        self.columns: dict[cp.Variable, IndexArray] = {}
        self.copy = next(_COPIES)
        """Numbers the encodings of a process, which keeps their variables' names apart."""

    def declare(self, name: str, columns: IndexArray, shape: Shape | None = None) -> cp.Variable:
        """A variable for some columns. It stays flat past two axes, where CVXPY would warn."""
        shape = (len(columns),) if shape is None or len(shape) > 2 else shape
        name = f"net{self.copy}.{name}"
        if self.model.integer[columns].all():
            variable = cp.Variable(shape, name=name, boolean=True)
        else:
            ends = [end[columns].reshape(shape) for end in (self.model.lower, self.model.upper)]
            variable = cp.Variable(shape, name=name, bounds=ends)
        self.columns[variable] = columns
        return variable

    def declare_rest(self) -> None:
        """Declare the columns that no variable holds yet."""
        rest = np.ones(self.model.width, dtype=np.bool_)
        rest[np.concatenate(list(self.columns.values()))] = False
        for name, kind in (("units", ~self.model.integer), ("binaries", self.model.integer)):
            if (rest & kind).any():
                self.declare(f"({name})", np.flatnonzero(rest & kind))

    def _product(self, matrix: csr_array, variables: list[cp.Variable]) -> cp.Expression:
        order = np.concatenate([self.columns[variable] for variable in variables])
        vector = cp.hstack([flat(variable) for variable in variables])
        product: cp.Expression = widened(matrix, self.model.width)[:, order] @ vector
        return product

    def expression(self, form: Form) -> cp.Expression:
        """A form as a vector expression."""
        used = np.zeros(self.model.width, dtype=np.bool_)
        used[form.matrix.indices] = True
        variables = [variable for variable, held in self.columns.items() if used[held].any()]
        if not variables:
            return cp.Constant(form.offset.copy())
        vector: cp.Expression = self._product(form.matrix, variables) + form.offset
        return vector

    def constraints(self, rows: Rows) -> list[cp.Constraint]:
        """Rows as constraints. Each mentions every variable, so that a solve fills them all."""
        equal = rows.lower == rows.upper
        upper, lower = ~equal & np.isfinite(rows.upper), ~equal & np.isfinite(rows.lower)
        constraints = []
        for chosen, relation in ((equal, "__eq__"), (upper, "__le__"), (lower, "__ge__")):
            if chosen.any():
                part = rows[np.flatnonzero(chosen)]
                left = self._product(part.matrix, list(self.columns))
                constraints.append(
                    getattr(left, relation)(part.lower if chosen is lower else part.upper)
                )
        return constraints

    def split(self, columns: Array) -> dict[cp.Variable, Array]:
        """A column vector as a value for each variable."""
        return {v: columns[held].reshape(v.shape) for v, held in self.columns.items()}
