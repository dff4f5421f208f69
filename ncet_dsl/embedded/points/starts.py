"""Where the search for points starts: the user's values, the master's own optimum, and samples."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.points.subproblems import solve_subproblem
from ncet_dsl.lp.solvers.settings import Settings

_REACHES = (1.0, 0.25, 0.1)
"""How far from the best point samples are drawn, in turn, as a share of the ranges."""


def offer_user_start(incumbent: Incumbent, start: Array, settings: Settings) -> Array | None:
    """Offer the user's values, with whatever they leave open chosen well. Give that point."""
    space, master = incumbent.space, incumbent.master
    is_given = np.isfinite(start)
    if not is_given[space.free].any():
        return None
    point: Array = np.where(is_given, start, LocalSearch(incumbent).centre())
    point = np.where(master.model.integer, point.round(), point)
    point = np.clip(point, master.model.lower, master.model.upper)
    incumbent.offer(point)
    point = space.completed(point[None])[0]
    if is_given[space.free].all() or not np.isfinite(point).all():
        return point
    held = np.concatenate([space.free[is_given[space.free]], *(c.results for c in master.copies)])
    held = np.union1d(held, np.flatnonzero(space.feeds_networks))
    filled = solve_subproblem(master.model.with_fixed(held, point[held]), settings)
    incumbent.offer(filled)
    return point if filled is None else filled


def multistart(incumbent: Incumbent, settings: Settings, patience: int) -> None:
    """Climb from ever new starts, until so many in a row have gained nothing worth the time."""
    master, search = incumbent.master, LocalSearch(incumbent)
    alone = replace(master.model, lower=master.box[0], upper=master.box[1])
    misses = count = 0
    while misses < patience and not (settings.deadline.expired or incumbent.is_settled):
        near = search.centre() if incumbent.point is None else incumbent.point
        if count == 1 and not len(master.integers):
            start = solve_subproblem(alone, settings)
        else:
            start = search.sample(near, _REACHES[count % len(_REACHES)]) if count else near
        before = incumbent.value
        if start is not None and (count or incumbent.point is None):
            search.climb(start, settings)
        has_gained = (
            incumbent.point is not None
            and incumbent.value > before + incumbent.gap.at(incumbent.value) / 10
        )
        misses, count = 0 if has_gained else misses + 1, count + 1
