"""Gaussian elimination of the equality rows, in an order that lets the networks run forwards.

A copy's input may be defined by the outputs of earlier copies, but never by its own or by later
ones. So the rows are taken in stages, and once a copy's input depends on a column, that column
stays free. A row that finds no column to define remains a constraint.
"""

from dataclasses import dataclass
from heapq import heapify, heappop, heappush

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.lp.forms import Form
from ncet_dsl.lp.sparse import row_maxima

_CONSTANT = -1
"""The key of a row's constant among its columns."""
_CANCELLED, _SMALLEST_PIVOT = 1e-13, 1e-4
_MOST_WORK = 500_000
"""Past so many entries, the rows that are left stay constraints."""


@dataclass(frozen=True, eq=False)
class Elimination:
    """The columns of a master problem, as an affine function of some of them.

    Attributes:
        columns: Every column, from the free ones and the networks' results.
        is_free: For each column, whether neither a row nor a network defines it.
        feeds_networks: For each column, whether it is free and some network's input depends on it.
        is_used: For each row, whether it became a definition.
    """

    columns: Form
    is_free: BoolArray
    feeds_networks: BoolArray
    is_used: BoolArray


def eliminate(master: Master, rank: Array) -> Elimination:
    """Define as many columns as possible. Where there is a choice, a higher `rank` stays free."""
    model, rows = master.model, master.model.rows
    stage = np.zeros(model.width)
    for number, copy in enumerate(master.copies):
        stage[copy.results] = number + 1
    row_stage = row_maxima(rows.matrix, stage[rows.matrix.indices])
    definitions = _Definitions(rank, np.minimum(master.box[1] - master.box[0], 1e30))
    definitions.may_define &= (stage == 0) & ~model.integer
    for column in np.flatnonzero((model.lower == model.upper) & (stage == 0)).tolist():
        definitions.define(column, {_CONSTANT: model.lower[column]})
    is_used, feeds = (
        np.zeros((len(rows)), dtype=np.bool_),
        np.zeros(model.width + 1, dtype=np.bool_),
    )
    for number in range(len(master.copies) + 1):
        for row in np.flatnonzero((row_stage == number) & (rows.lower == rows.upper)):
            entries = slice(*rows.matrix.indptr[row : row + 2])
            terms = dict(
                zip(
                    rows.matrix.indices[entries].tolist(),
                    rows.matrix.data[entries].tolist(),
                    strict=True,
                )
            )
            is_used[row] = definitions.solve(terms | {_CONSTANT: -rows.upper[row]})
        for copy in master.copies[number : number + 1]:
            for column in copy.inputs.columns.tolist():
                feeds[list(definitions.resolved({column: 1.0}))] = True
            definitions.may_define &= ~feeds[:_CONSTANT]
    is_free = stage == 0
    is_free[definitions.order] = False
    return Elimination(definitions.form(), is_free, feeds[:_CONSTANT] & is_free, is_used)


class _Definitions:
    """Columns in terms of others. A definition mentions only columns that were defined later."""

    def __init__(self, rank: Array, width: Array) -> None:
        self._rank, self._width = rank.tolist(), width.tolist()
        self.may_define = np.ones(len(rank), dtype=np.bool_)
        self.order: list[int] = []
        self._position: dict[int, int] = {}
        self._terms: dict[int, dict[int, float]] = {}
        self._work = 0

    def define(self, column: int, terms: dict[int, float]) -> None:
        self._position[column], self._terms[column] = len(self.order), terms
        self.order.append(column)

    def solve(self, row: dict[int, float]) -> bool:
        """Define one column by a row whose terms sum to zero, if any may be."""
        if self._work > _MOST_WORK:
            return False
        row = self.resolved(row)
        sizes = {k: abs(a) for k, a in row.items() if k != _CONSTANT}
        least = _SMALLEST_PIVOT * max(sizes.values(), default=0.0)
        choices = [
            k
            for k, size in sizes.items()
            if self.may_define[k] and (size >= least or self._rank[k] < 0)
        ]
        if not choices:
            return False
        # The term that moves most is defined by the others, which keeps the free box small.
        pivot = min(choices, key=lambda k: (self._rank[k], -sizes[k] * self._width[k]))
        factor = -1 / row.pop(pivot)
        self.define(pivot, {k: a * factor for k, a in row.items()})
        return True

    def resolved(self, terms: dict[int, float]) -> dict[int, float]:
        """The same sum, with no defined column in it."""
        terms, position = dict(terms), self._position
        waiting = [position[k] for k in terms if k in position]
        heapify(waiting)
        while waiting:
            column = self.order[heappop(waiting)]
            if not (factor := terms.pop(column, 0.0)):
                continue
            self._work += len(self._terms[column])
            for k, a in self._terms[column].items():
                if k in position and k not in terms:
                    heappush(waiting, position[k])
                terms[k] = terms.get(k, 0.0) + factor * a
                if abs(terms[k]) <= _CANCELLED * abs(factor * a):
                    del terms[k]
        return terms

    def form(self) -> Form:
        """Every column in terms of those that are not defined."""
        for column in reversed(self.order):
            self._terms[column] = self.resolved(self._terms[column])
        width = len(self._rank)
        rows = [self._terms.get(column, {column: 1.0}) for column in range(width)]
        offset = np.array([row.pop(_CONSTANT, 0.0) for row in rows])
        entries = (
            np.array([a for row in rows for a in row.values()], dtype=np.float64),
            np.array([k for row in rows for k in row], dtype=np.intp),
            np.cumsum([0, *map(len, rows)]),
        )
        return Form(csr_array(entries, shape=(width, width)), offset, np.zeros(width))
