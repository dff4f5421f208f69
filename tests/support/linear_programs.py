"""The small LPs of the enumerations, of which most are repeated or plainly empty."""

import numpy as np
from scipy.optimize import linprog

_SOLVED = {}


def lp_maximum(c, left, right, box):
    """The maximum of `c . x` where `left @ x <= right` in the box, or -inf if there is no point."""
    c, left, right, box = parts = [np.asarray(part, float) for part in (c, left, right, box)]
    key = tuple(part.tobytes() for part in parts)
    if key not in _SOLVED:
        corners = np.where(left > 0, box[:, 0], np.where(left < 0, box[:, 1], 0))
        if np.any((left * corners).sum(axis=1) > right + 1e-3 * (1 + np.abs(right))):
            return -np.inf
        result = linprog(-c, left, right, bounds=box)
        _SOLVED[key] = -result.fun if result.status == 0 else -np.inf
    return _SOLVED[key]
