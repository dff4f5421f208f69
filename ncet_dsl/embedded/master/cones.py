"""Second-order cones in the rotated form `first * second >= sum(rest ** 2)`.

CVXPY writes `sum_squares(x) <= t` as `1 + t >= norm(1 - t, 2 x)`. When `t` is 1e-8 or 1e8, no
scaling of that cone's rows can save it. In the rotated form each side has a unit of its own.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, eye_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.sparse import entry_rows, row_maxima, row_sums


@dataclass(frozen=True, eq=False)
class Cones:
    """Columns for each cone. An ordinary cone has the same column as `first` and `second`.

    Attributes:
        rest: A row for each cone, with a one in each of its other columns.
    """

    first: IndexArray
    second: IndexArray
    rest: csr_array

    @classmethod
    def none(cls, width: int) -> "Cones":
        return cls(np.arange(0), np.arange(0), csr_array((0, width)))

    @property
    def is_rotated(self) -> BoolArray:
        return np.asarray(self.first != self.second)

    @property
    def columns(self) -> IndexArray:
        """Every column that is in a cone."""
        return np.concatenate([self.first, self.second, self.rest.indices])

    def largest_rest(self, values: Array) -> Array:
        """For each cone, the largest of a number for each column, among its `rest`."""
        return row_maxima(self.rest, values[self.rest.indices])

    def to_rest(self, values: Array) -> Array:
        """A number for each cone, repeated for each of `rest.indices`."""
        return values[entry_rows(self.rest)]

    def excess(self, point: Array) -> Array:
        """How far a point is outside each cone."""
        first, second = point[self.first], point[self.second]
        squares = row_sums(self.rest, point[self.rest.indices] ** 2)
        head = (first + second) / 2
        return np.asarray(np.sqrt(squares + ((first - second) / 2) ** 2) - head)

    def added_to(self, model: SparseModel) -> SparseModel:
        """The model with the cones as solvers take them. Each rotated one adds two columns."""
        (rotated,) = np.nonzero(self.is_rotated)
        count, column = len(rotated), Form.of_columns
        mean, half_gap = model.width + np.arange(2 * count).reshape(2, count)
        first, second = column(self.first[rotated], 0.5), column(self.second[rotated], 0.5)
        links = Form.join([first + second - column(mean), first - second - column(half_gap)])
        heads = [[head] for head in self.first]
        for cone, *pair in zip(rotated, mean, half_gap, strict=True):
            heads[cone] = pair
        members = np.split(self.rest.indices, self.rest.indptr[1:-1])
        wider = model.with_columns(np.repeat([0.0, -np.inf], count), np.full(2 * count, np.inf))
        cones = tuple(np.concatenate(parts) for parts in zip(heads, members, strict=False))
        return replace(wider.with_rows(Rows.of(links.matrix, 0.0, 0.0)), cones=cones)


def rotated_cones(matrix: csr_array, sizes: list[int]) -> tuple[csr_array, Cones]:
    """The cones of CVXPY's last rows, and the matrix that mixes its rows to suit them.

    A cone whose first two rows differ only in signs gets their sum and their difference instead.
    The slack of each cone's row is taken to be a new column, after those of `matrix`.
    """
    (height, width), total = matrix.shape, sum(sizes)
    offsets = np.cumsum([0, *sizes])[:-1].astype(np.intp)
    heads = height - total + offsets
    has_two = np.array(sizes, dtype=np.intp) > 2
    top, below = matrix[heads], matrix[heads + has_two]
    is_rotated = (
        has_two & (abs(abs(top) - abs(below)).sum(axis=1) == 0) & (abs(top).sum(axis=1) > 0)
    )
    # The side that is a constant goes first.
    sign = np.where(abs(top - below).sum(axis=1) == 0, -1.0, 1.0)[is_rotated]
    a, b, ones = heads[is_rotated], heads[is_rotated] + 1, np.ones(is_rotated.sum())
    entries = np.concatenate([sign, ones, -sign - 1]), (np.r_[a, b, b], np.r_[b, a, b])
    mix = csr_array(eye_array(height) + csr_array(entries, shape=(height, height)))
    first, second = width + offsets, width + offsets + is_rotated
    others = np.setdiff1d(width + np.arange(total), np.concatenate([first, second]))
    owners = np.searchsorted(first, others) - 1
    rest = csr_array((np.ones(len(others)), (owners, others)), shape=(len(sizes), width + total))
    return mix, Cones(first, second, rest)
