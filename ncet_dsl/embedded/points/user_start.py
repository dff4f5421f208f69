"""The values that the user's variables hold when `solve` is called."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.user_problem import UserMaster

_ADDED, _CONE_HEAD, _PORT, _OWN, _FRESH = -1.0, -0.5, 1.0, 2.0, 3.0
"""Who made a column. Elimination keeps the higher ranks free, so that a start's values count."""


def values_of(problem: cp.Problem) -> dict[int, Array]:
    """A copy of each variable's value, by its id, where it has one."""
    found = {}
    for variable in problem.variables():
        value: Any = variable.value
        if value is not None:
            dense = value.toarray() if hasattr(value, "toarray") else value
            found[variable.id] = np.array(dense).real.astype(np.float64)
    return found


def read_start(
    master: UserMaster, values: Mapping[int, Array], last_answer: Mapping[int, Array]
) -> tuple[Array, Array]:
    """The master's point, with NaN where no value is given, and a rank for each column.

    A value that differs from the last answer was set by the user, and outranks those left from it.
    """
    compiled, scaling, width = master.compiled, master.scaling, master.model.width
    point, rank = np.full(width, np.nan), np.full(width, _ADDED)
    rank[master.cones.columns] = 2 * _ADDED
    rank[master.cones.first] = rank[master.cones.second] = _CONE_HEAD
    rank[compiled.model.width :] = 3 * _ADDED
    ports = {variable.id for copy in master.copies for variable in copy.binding.port_variables}
    for variable in compiled.problem.variables():
        if (columns := compiled.columns(variable)) is None:
            continue
        rank[columns] = _PORT if variable.id in ports else _OWN
        if (value := values.get(variable.id)) is not None:
            point[columns] = (value.ravel() - scaling.origin[columns]) / scaling.unit[columns]
            if not np.array_equal(value, last_answer.get(variable.id, np.nan)):
                rank[columns] = _FRESH
    return np.where(np.isfinite(point), point, np.nan), rank
