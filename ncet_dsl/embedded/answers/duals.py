"""Dual values of the user's constraints, from the convex problem with every integer fixed."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.embedded.master.whole_model import BoundedCopy, WholeModel
from ncet_dsl.embedded.points.activation_patterns import on_pattern
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.session import LpSession
from ncet_dsl.lp.solvers.clarabel import solve_conic
from ncet_dsl.numerics.deadline import Deadline

_EASED = 1e-5
"""The share by which boxes grow, so that a constraint that repeats one gets the price."""
_NEAR = 1e-3
"""The share of its inputs' ranges within which a smooth network counts as its tangent plane."""


def set_duals(master: Master, point: Array, deadline: Deadline) -> None:
    """Give the constraints their dual values at a feasible point, if there is time."""
    model = _convex_problem(master, point)
    if model.is_linear:
        solution = LpSession.of(model, deadline).maximize(model.objective, prove=False)
    else:
        solution = solve_conic(model, deadline)
    if solution.point is not None and len(solution.duals) == len(model.rows):
        scaling = master.scaling
        duals = solution.duals[: len(scaling.row_unit)] * scaling.objective_unit / scaling.row_unit
        master.compiled.set_duals(master.unscaled(point), duals)


def _convex_problem(master: Master, point: Array) -> SparseModel:
    """It has the bounds that the user stated: one that was derived could take a row's price."""
    exact = [copy for copy in master.copies if not copy.is_relaxed or len(copy.hidden)]
    networks = [BoundedCopy(copy, copy.binding.encoder.bounds) for copy in exact]
    whole = WholeModel(master, networks, (master.model.lower, master.model.upper))
    model = on_pattern(whole, point, free_integers=False)
    lower, upper = model.lower.copy(), model.upper.copy()
    inner = [start + np.arange(len(c.inputs)) for start, c in zip(whole.starts, exact, strict=True)]
    for columns in (*inner, *(copy.inputs.columns for copy in master.copies)):
        room = _EASED * (upper - lower)[columns] * ~model.integer[columns]
        lower[columns] -= room
        upper[columns] += room
    for copy in master.copies:
        if copy not in exact:
            columns = copy.inputs.columns
            reach = _NEAR * (upper - lower)[columns]
            lower[columns] = np.maximum(lower[columns], point[columns] - reach)
            upper[columns] = np.minimum(upper[columns], point[columns] + reach)
            plane = copy.tangent(point, np.flatnonzero(master.is_read[copy.outputs.columns]))
            model = model.with_rows(Rows.of(plane.matrix, -plane.offset, -plane.offset))
    return replace(model, lower=lower, upper=upper)
