"""Merging inputs that are asserted to be equal, so that the search has fewer and keeps them so."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ncet_dsl.arrays import IndexArray
from ncet_dsl.properties.formulas import AllOf, AnyOf, Formula, Rows, joined


def equal_groups(formula: Formula, inputs: int) -> IndexArray:
    """A number for each input, which equal inputs share. They count up in order of first use."""
    parts = formula.parts if isinstance(formula, AllOf) else (formula,)
    orders = [_orderings(part, inputs) for part in parts if isinstance(part, Rows)]
    if not any(order.size for order in orders):
        return np.arange(inputs)
    small, large = np.hstack(orders)
    # Inputs on a cycle of a <= b are equal.
    links = csr_array((np.ones(len(small)), (small, large)), shape=(inputs, inputs))
    labels = connected_components(links, connection="strong")[1]
    firsts = np.unique(labels, return_index=True)[1]
    return np.unique(firsts[labels], return_inverse=True)[1]


def _orderings(rows: Rows, inputs: int) -> IndexArray:
    """The columns a and b of the rows that say `a <= b` of two inputs."""
    matrix = rows.matrix
    starts = matrix.indptr[:-1][(np.diff(matrix.indptr) == 2) & (rows.limit == 0)]
    starts = starts[matrix.data[starts] == -matrix.data[starts + 1]]
    second_is_small = matrix.data[starts] < 0
    pairs = matrix.indices[np.stack([starts + second_is_small, starts + ~second_is_small])]
    return np.asarray(pairs[:, (pairs < inputs).all(axis=0)], dtype=np.intp)


def renumbered(formula: Formula, columns: IndexArray) -> Formula:
    """The formula with `columns[j]` in place of each column `j`. Rows that cancel are decided."""
    if not isinstance(formula, Rows):
        return joined(type(formula), (renumbered(part, columns) for part in formula.parts))
    old = formula.matrix
    shape = len(formula.limit), int(columns.max()) + 1
    matrix = csr_array((old.data, columns[old.indices], old.indptr), shape, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    kept = np.diff(matrix.indptr) > 0
    if not np.where(formula.strict, formula.limit > 0, formula.limit >= 0)[~kept].all():
        return AnyOf(())
    if not kept.any():
        return AllOf(())
    return Rows(csr_array(matrix[np.flatnonzero(kept)]), formula.limit[kept], formula.strict[kept])
