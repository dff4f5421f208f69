"""A model under construction."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import cloudpickle
import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, ArrayLike, IndexArray
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import row_sums, widened, with_entries
from ncet_dsl.milp.encode.size import check_nonzeros
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.maps import Dense, Gather, Identity, LinearMap
from ncet_dsl.primitives.steps import Affine

SMALLEST_COEFFICIENT = 1e-9
"""HiGHS drops entries up to this size without a word."""

Recipe: TypeAlias = Callable[[list[Array], Array], ArrayLike]
"""Gives some columns' values from the flat value of every slot and the columns before them."""


@dataclass(frozen=True, eq=False)
class ColumnBlock:
    """Columns with one role in one step. `elements` are the positions in its vector."""

    slot: int
    role: str
    columns: IndexArray
    elements: IndexArray
    recipe: Recipe

    def __getstate__(self) -> dict[str, Any]:
        # A recipe is a closure, which the standard pickler cannot write.
        return vars(self) | {"recipe": cloudpickle.dumps(self.recipe)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, recipe=pickle.loads(state["recipe"]))


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Rows with one role in one step. `dropped` is the reach of each row's lost entries."""

    slot: int
    role: str
    rows: Rows
    elements: IndexArray
    dropped: Array


class ModelBuilder:
    """Collects columns and rows, each labelled with the step `slot` that is being encoded."""

    def __init__(self) -> None:
        self.slot = 0
        self.lower, self.upper = np.empty(0), np.empty(0)
        self.binary = np.empty(0, dtype=np.bool_)
        self.column_blocks: list[ColumnBlock] = []
        self.row_blocks: list[RowBlock] = []

    def columns(
        self, role: str, elements: IndexArray, lower: ArrayLike, upper: ArrayLike, recipe: Recipe
    ) -> IndexArray:
        """Add a continuous column for each element, and give their numbers."""
        columns = len(self.lower) + np.arange(len(elements))
        if len(elements):
            self.lower = np.concatenate([self.lower, np.broadcast_to(lower, len(elements))])
            self.upper = np.concatenate([self.upper, np.broadcast_to(upper, len(elements))])
            self.binary = np.concatenate([self.binary, np.zeros(len(elements), dtype=np.bool_)])
            self.column_blocks.append(ColumnBlock(self.slot, role, columns, elements, recipe))
        return columns

    def binaries(self, role: str, elements: IndexArray, recipe: Recipe) -> IndexArray:
        """Add a binary column for each element, and give their numbers."""
        columns = self.columns(role, elements, 0.0, 1.0, recipe)
        self.binary[columns] = True
        return columns

    def add(self, role: str, elements: IndexArray, form: Form, *, equal: bool = False) -> None:
        """Require `form <= 0`, or `form == 0`. The caller scales the form."""
        if len(form):
            rows, dropped = self.as_rows(form, equal=equal)
            self.row_blocks.append(RowBlock(self.slot, role, rows, elements, dropped))

    def as_rows(self, form: Form, *, equal: bool = False) -> tuple[Rows, Array]:
        """The rows that `add` would add, and the reach of the entries too small to keep."""
        matrix = form.matrix
        tiny = np.abs(matrix.data) <= SMALLEST_COEFFICIENT
        dropped = np.zeros(len(form))
        if tiny.any():
            reach = np.maximum(-self.lower, self.upper)[matrix.indices]
            dropped = row_sums(matrix, np.where(tiny, np.abs(matrix.data) * reach, 0.0))
            matrix = with_entries(matrix, np.where(tiny, 0.0, matrix.data)).copy()
            matrix.eliminate_zeros()
        error = form.error + dropped + roundoff(4) * self.magnitude(form)
        lower = -form.offset if equal else np.full(len(form), -np.inf)
        return Rows(matrix, lower, -form.offset, error), dropped

    def magnitude(self, form: Form) -> Array:
        """The largest sum of the absolute values of each element's terms."""
        return form.magnitude(self.lower, self.upper)

    def mapped(self, linear: LinearMap, form: Form, *, summands: int = 1) -> Form:
        """`linear @ form`, with the rounding of a sum of `summands` such terms."""
        if summands == 1 and isinstance(linear, Identity | Gather):
            copy = linear.sparse()
            return Form(copy @ form.matrix, copy @ form.offset, copy @ form.error)
        relative = roundoff(linear.fan_in + summands)
        size = self.magnitude(form)
        owed = (1 + relative) * form.error + relative * size
        error, fed = linear.absolute.apply(np.array([owed, size + form.error > 0]))
        offset = linear.apply(form.offset[None])[0]
        # A product that underflows is off by an amount that is not relative to it.
        return Form(_product(linear, form.matrix), offset, error + UNDERFLOW * (fed > 0))

    def affine(self, step: Affine, operands: Sequence[Form]) -> Form:
        """An affine step, from the forms of its operands."""
        summands = len(step.maps) + bool(step.offset.any())
        error = step.offset_error + roundoff(summands) * np.abs(step.offset) * (summands > 1)
        total = Form.constant(step.offset).plus(0.0, error)
        for linear, operand in zip(step.maps, operands, strict=True):
            total = total + self.mapped(linear, operand, summands=summands)
        return total

    def model(self) -> SparseModel:
        """All columns and rows so far."""
        rows = Rows.join([block.rows for block in self.row_blocks], len(self.lower))
        return SparseModel(self.lower, self.upper, self.binary, rows)


def _product(linear: LinearMap, matrix: csr_array) -> csr_array:
    used = np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]))
    if isinstance(linear, Dense) and linear.outer * linear.inner == 1:
        check_nonzeros(linear.shape[0] * len(used))
        compact = matrix[:, used]
        filled = 16 * compact.nnz > compact.shape[0] * len(used)
        dense = csr_array(linear.matrix @ (compact.toarray() if filled else compact))
        return csr_array(
            (dense.data, used[dense.indices], dense.indptr), (linear.shape[0], matrix.shape[1])
        )
    per_row = linear.fan_in * matrix.nnz / max(matrix.shape[0], 1)
    check_nonzeros(linear.shape[0] * max(linear.fan_in, min(per_row / 4, len(used))))
    return widened(csr_array(linear.sparse() @ matrix), matrix.shape[1])
