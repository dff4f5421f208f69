"""One case of a problem as a sparse model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.numerics.deadline import Deadline


@dataclass(frozen=True, eq=False)
class Request:
    """What a try needs of its model.

    Attributes:
        start: A feasible flat input to start from, if there is one.
        cutoff: Inputs at which the objective is below this may be left out.
        with_margins: Whether the constraints are relaxed, so that "infeasible" can be relied on.
        with_cones: Whether the solver takes cones. Otherwise a round ball is cut by tangents.
        touched: Flat inputs near which to place those tangents.
    """

    start: Array | None
    cutoff: float
    with_margins: bool
    with_cones: bool
    touched: list[Array]


@dataclass(frozen=True, eq=False)
class Posed:
    """A model whose maximum is no less than the case's, wherever that reaches `level`.

    Attributes:
        start: The columns at the request's start.
        input_at: From the columns back to a flat input.
        effect: That of the largest big-M on the objective.
        constraint_effect: The same for the constraints, each with a largest weight of 1.
        margin: The objective's `emptiness_margin`.
    """

    model: SparseModel
    start: Array | None
    input_at: Callable[[Array], Array]
    effect: float
    constraint_effect: float = 0.0
    margin: float = 0.0
    level: float = -np.inf

    def above(self, floor: float) -> SparseModel:
        """The model without the points whose objective is below `floor`."""
        model = self.model
        if floor == -np.inf:
            return model
        scale = np.abs(model.objective).max(initial=0.0) or 1.0
        row = Rows.of(model.objective[None] / scale, lower=(floor - model.constant) / scale)
        return replace(model, rows=Rows.join([model.rows, row], model.width))


class CaseFormulation(Protocol):
    """A way to pose a case, which keeps what it has tightened from one try to the next."""

    def suits(self, resolution: float) -> bool:
        """Whether it is worth a try when changes of the objective this small matter."""

    def pose(self, request: Request, turn: Deadline) -> Posed | None:
        """The model for a try that ends at `turn`. None proves that nothing reaches the cutoff."""
