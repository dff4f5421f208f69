"""The bounds that need linear programs: the method "lp", and polytopes of inputs."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.bounding.program.intersection import Ladder
from ncet_dsl.bounding.regions import Region
from ncet_dsl.errors import ExactnessContractError, InvalidBoundsError
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.ranges import LpBudget, tighten_form
from ncet_dsl.lp.session import LpSession, ProvenInfeasibleError
from ncet_dsl.milp.encode.relaxed_steps import relax_step
from ncet_dsl.milp.tighten.by_lp import tighten
from ncet_dsl.primitives.maps import Dense
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine

_MOST_UNITS = 2000
"""Up to so many elements in all, "lp" solves for every one of them."""
_INPUT_WORK = 1e10
_EMPTY = "the polytope's constraints leave no point of its box"


@dataclass(frozen=True, eq=False)
class PolytopeRegion(Region):
    """One box, cut by rows. Each maximum over it is proven from an LP's dual solution."""

    matrix: Array
    limits: Array
    lp: LpSession

    dear = True

    @classmethod
    def cut(cls, lower: Array, upper: Array, matrix: Array, limits: Array) -> "PolytopeRegion":
        """The region, with its box shrunk to fit."""
        lp, inputs = LpSession(), Form.of_columns(np.arange(len(lower)))
        lp.extend(lower, upper, [Rows.of(matrix, upper=limits)])
        with _not_empty():
            low, high = tighten_form(lp, inputs, (lower, upper), budget=LpBudget(_INPUT_WORK))
        if (low > high).any():
            raise InvalidBoundsError(_EMPTY)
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
        raise InvalidBoundsError(_EMPTY) from None


def tighten_values(ladder: Ladder, slots: Collection[int]) -> None:
    """Add a rung of LP bounds to a ladder of one box: for `slots`, or all if they are few."""
    program, bounds = ladder.program, ladder.settled()
    if sum(step.size for step in program.steps) <= _MOST_UNITS:
        slots = range(len(program.steps))
    for slot in slots:
        lower, upper = ladder.interval(slot)
        bounds[slot] = lower[0], upper[0]
    ladder.add(dict(enumerate(_tightened(ladder, program, bounds, slots))))


def tighten_rows(ladder: Ladder, rows: Array, known: Interval) -> Interval:
    """Tighter bounds of `rows @ flat output`, for a ladder of one box."""
    program, zeros = ladder.program, np.zeros(len(rows))
    program = replace(
        program,
        steps=(*program.steps, Affine((program.output,), (Dense(rows),), zeros, zeros)),
        origins=(*program.origins, Origin("C", "matmul")),
        output=len(program.steps),
    )
    return _tightened(ladder, program, [*ladder.settled(), known], [program.output])[-1]


def _tightened(
    ladder: Ladder, program: Program, bounds: list[Interval], whole: Collection[int]
) -> list[Interval]:
    region = ladder.region
    try:
        found = tighten(
            program,
            bounds,
            whole=whole,
            on_input=region.model if isinstance(region, PolytopeRegion) else None,
            deadline=ladder.effort.deadline,
            relax_step=partial(relax_step, segments=1),
        )
    except ExactnessContractError:  # bounds too large to state in an LP
        return bounds
    if found is None:
        raise InvalidBoundsError(_EMPTY)
    return found
