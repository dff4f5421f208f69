"""Domains in which every ReLU is fixed. The network is linear there, so an LP settles them."""

import time

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.solving.search.duals import Duals, Subproblems

_PENALTY = 1e6
"""The price of breaking the signs. It keeps the LP feasible, so there are always multipliers."""


def solve_leaves(problems: Subproblems, deadline: float) -> tuple[Array, Array]:
    """The bound of each domain, and `(inputs, batch)` coordinates at which it is attained.

    The solver only suggests multipliers. The bound is that of a backward pass with them.
    """
    network, signs = problems.network, problems.signs
    assert signs is not None
    beta, mix = np.zeros(signs.shape), np.zeros(problems.rows.shape)
    points = np.zeros((network.inputs, signs.shape[1]))
    for leaf in range(signs.shape[1]):
        if (seconds := deadline - time.monotonic()) <= 0:
            break
        linear = network.linear_piece(signs[:, leaf] > 0)
        sides = linear[: network.units] * signs[:, leaf, None]
        if solution := _maximise(linear[problems.rows[:, leaf]], sides, seconds):
            points[:, leaf], weights, beta[:, leaf] = solution
            mix[:, leaf] = np.log(weights + 1e-300)
    return problems.backward(Duals(np.zeros(signs.shape), beta, mix)).maximum(), points


def _maximise(rows: Array, sides: Array, seconds: float) -> tuple[Array, Array, Array] | None:
    """Maximise the least of `rows` where `sides >= 0`: the point, and the multipliers of each."""
    from scipy.optimize import linprog

    scale = np.abs(rows).max() + 1e-300
    table = np.vstack([rows / scale, sides])
    is_row = np.arange(len(table)) < len(rows)
    inputs = table.shape[1] - 1
    result = linprog(
        np.concatenate([np.zeros(inputs), [-1.0, _PENALTY]]),
        A_ub=np.column_stack([-table[:, :-1], is_row, is_row - 1.0]),
        b_ub=table[:, -1],
        bounds=[*[(-1, 1)] * inputs, (None, None), (0, None)],
        options={"time_limit": seconds},
    )
    if result.status != 0 or result.x is None:
        return None
    multipliers = np.maximum(-result.ineqlin.marginals, 0)
    return result.x[:inputs], multipliers[is_row], multipliers[~is_row] * scale
