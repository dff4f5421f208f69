"""Clarabel, which comes with CVXPY, for quadratic and conic models without integers."""

import clarabel
import numpy as np
from scipy.sparse import csc_array, csr_array, eye_array, triu, vstack

from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.session import LpSolution
from ncet_dsl.lp.work import setup_cost
from ncet_dsl.numerics.deadline import Deadline

_ENDLESS = 1e15
_SETUPS = 6
"""Ordering and a first factorisation cannot be stopped, and take this many of HiGHS's set-ups."""


def solve_conic(model: SparseModel, deadline: Deadline) -> LpSolution:
    """An optimal point and its duals, from an interior-point method. It proves no bound."""
    unsolved = LpSolution(None, np.zeros(len(model.rows)))
    setup = _SETUPS * setup_cost(model.rows.matrix.nnz, model.width)
    if deadline.expired or not deadline.affords(setup):
        return unsolved
    identity = csr_array(eye_array(model.width))
    matrix = csr_array(vstack([model.rows.matrix, identity]))
    lower, upper = (
        np.append(model.rows.lower, model.lower),
        np.append(model.rows.upper, model.upper),
    )
    (equal,) = np.nonzero(lower == upper)
    above, below = (np.flatnonzero((end < _ENDLESS) & (lower != upper)) for end in (upper, -lower))
    members = np.concatenate([equal[:0], *model.cones])
    options = clarabel.DefaultSettings()
    options.verbose, options.time_limit, options.max_threads = False, deadline.seconds_left, 1
    curvature = csr_array(identity.shape) if model.curvature is None else model.curvature
    solution = clarabel.DefaultSolver(
        csc_array(triu(curvature)),
        -model.objective,
        csc_array(vstack([matrix[equal], matrix[above], -matrix[below], -identity[members]])),
        np.concatenate([upper[equal], upper[above], -lower[below], np.zeros(len(members))]),
        [
            clarabel.ZeroConeT(len(equal)),
            clarabel.NonnegativeConeT(len(above) + len(below)),
            *(clarabel.SecondOrderConeT(len(cone)) for cone in model.cones),
        ],
        options,
    ).solve()
    if str(solution.status) not in ("Solved", "AlmostSolved"):
        return unsolved
    rows = np.concatenate([equal, above, below])
    signs = np.repeat([1.0, -1.0], [len(equal) + len(above), len(below)])
    duals = np.bincount(rows, signs * np.array(solution.z)[: len(rows)], len(lower))
    return LpSolution(np.array(solution.x), duals[: len(model.rows)].astype(float))
