"""Dual values of the master's rows, from the convex problem with every integer fixed."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.embedded.master.copies import Copy
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.embedded.master.whole_model import BoundedCopy, WholeModel
from ncet_dsl.embedded.points.activation_patterns import on_pattern
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.session import LpSession
from ncet_dsl.lp.solvers.clarabel import solve_conic
from ncet_dsl.milp.encode.size import encoding_cost
from ncet_dsl.numerics.deadline import Deadline

_EASED = 1e-5
"""The share by which boxes grow, so that a constraint that repeats one gets the price."""
_NEAR = 1e-3
"""The share of its inputs' ranges within which a smooth network counts as its tangent plane."""


def row_duals(master: Master, point: Array, deadline: Deadline) -> Array | None:
    """How each of the master's rows moves the optimum at a feasible point, if there is time."""
    model = _convex_problem(master, point, deadline)
    if model.is_linear:
        solution = LpSession.of(model, deadline).maximize(model.objective, prove=False)
    else:
        solution = solve_conic(model, deadline)
    is_solved = solution.point is not None and len(solution.duals) == len(model.rows)
    return solution.duals[: len(master.model.rows)] if is_solved else None


def _convex_problem(master: Master, point: Array, deadline: Deadline) -> SparseModel:
    """It has the bounds that the user stated: one that was derived could take a row's price."""
    exact = [copy for copy in master.copies if not copy.is_relaxed or len(copy.hidden)]
    lower, upper = master.model.lower.copy(), master.model.upper.copy()
    for copy in master.copies:
        columns = copy.inputs.columns
        lower[columns], upper[columns] = _eased(lower[columns], upper[columns])
        lower[copy.outputs.columns], upper[copy.outputs.columns] = -np.inf, np.inf
    eased = replace(master.model, lower=lower, upper=upper)
    distinct = {copy.binding.encoder: copy for copy in exact if not len(copy.hidden)}
    twins = {encoder: _on_eased_box(copy, deadline) for encoder, copy in distinct.items()}
    networks = [
        BoundedCopy.as_encoded(c)
        if (twin := twins.get(c.binding.encoder)) is None
        else BoundedCopy(c, twin.bounds, twin=twin)
        for c in exact
    ]
    whole = WholeModel(eased, networks)
    model = on_pattern(whole, point, free_integers=False)
    lower, upper = model.lower.copy(), model.upper.copy()
    for copy in master.copies:
        if copy not in exact:
            columns = copy.inputs.columns
            reach = _NEAR * (upper - lower)[columns]
            lower[columns] = np.maximum(lower[columns], point[columns] - reach)
            upper[columns] = np.minimum(upper[columns], point[columns] + reach)
            plane = copy.tangent(point, np.flatnonzero(master.is_read[copy.outputs.columns]))
            model = model.with_rows(Rows.of(plane.matrix, -plane.offset, -plane.offset))
    return replace(model, lower=lower, upper=upper)


def _eased(lower: Array, upper: Array) -> Interval:
    return lower - _EASED * (upper - lower), upper + _EASED * (upper - lower)


def _on_eased_box(copy: Copy, deadline: Deadline) -> BoundedCopy:
    """A big-M is a derived bound too, so the network is encoded for a slightly larger box."""
    if not deadline.affords(10 * sum(map(encoding_cost, copy.program.steps))):
        return BoundedCopy.as_encoded(copy)
    return BoundedCopy(
        copy, slot_bounds(copy.program, *_eased(*copy.binding.box), deadline=deadline)
    )
