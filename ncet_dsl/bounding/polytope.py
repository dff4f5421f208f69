"""A polytope of inputs as a region."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.regions import Region
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.ranges import LpBudget, tighten_form
from ncet_dsl.lp.session import LpSession, ProvenInfeasibleError

_INPUT_WORK = 1e10
EMPTY_POLYTOPE = "the polytope's constraints leave no point of its box"


@dataclass(frozen=True, eq=False)
class PolytopeRegion(Region):
    """One box, cut by rows. Each maximum over it is proven from an LP's dual solution."""

    matrix: Array
    limits: Array
    lp: LpSession

    is_box, dear = False, True

    @classmethod
    def cut(cls, lower: Array, upper: Array, matrix: Array, limits: Array) -> "PolytopeRegion":
        """The region, with its box shrunk to fit."""
        lp, inputs = LpSession(), Form.of_columns(np.arange(len(lower)))
        lp.extend(lower, upper, [Rows.of(matrix, upper=limits)])
        with _not_empty():
            low, high = tighten_form(lp, inputs, (lower, upper), budget=LpBudget(_INPUT_WORK))
        if (low > high).any():
            raise InvalidBoundsError(EMPTY_POLYTOPE)
        return cls(low[None], high[None], matrix, limits, lp)

    @property
    def model(self) -> SparseModel:
        return SparseModel.continuous(self.lower[0], self.upper[0], self.lp.rows)

    def maximum(self, slopes: Array) -> Array:
        return self._solved(slopes)[0]

    def maximizer(self, slopes: Array) -> Array:
        return self._solved(slopes)[1]

    def take(self, boxes: IndexArray) -> Region:
        return self

    def _solved(self, slopes: Array) -> tuple[Array, Array]:
        best, points = super().maximum(slopes), super().maximizer(slopes)
        cut_off = (points[0] @ self.matrix.T > self.limits).any(axis=1) & np.isfinite(best[0])
        zeros = np.zeros(slopes.shape[1])
        form = Form(csr_array(slopes[0]), zeros, zeros)
        for row in np.flatnonzero(cut_off):
            with _not_empty():
                best[0, row] = min(best[0, row], self.lp.maximum(form, int(row), 1.0))
            if self.lp.last.point is not None:
                points[0, row] = self.lp.last.point
        return best, points


@contextmanager
def _not_empty() -> Iterator[None]:
    try:
        yield
    except ProvenInfeasibleError:
        raise InvalidBoundsError(EMPTY_POLYTOPE) from None
