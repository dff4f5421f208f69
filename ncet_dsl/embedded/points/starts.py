"""Where the search for points starts: the user's values, the master's own optimum, and samples."""

from itertools import count

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.points.subproblems import solve_subproblem
from ncet_dsl.lp.solvers.settings import Settings


def offer_user_start(incumbent: Incumbent, start: Array, settings: Settings) -> Array | None:
    """Offer the user's values, with whatever they leave open chosen well. Give that point."""
    space, master = incumbent.space, incumbent.master
    is_given = np.isfinite(start)
    if not is_given[space.free].any():
        return None
    point = np.where(is_given, start, LocalSearch(incumbent).centre())
    point = np.where(master.model.integer, point.round(), point)
    point = np.clip(point, master.model.lower, master.model.upper)
    incumbent.offer(point)
    point = space.completed(point[None])[0]
    if is_given[space.free].all() or not np.isfinite(point).all():
        return np.asarray(point)
    held = np.concatenate([space.free[is_given[space.free]], *(c.results for c in master.copies)])
    held = np.union1d(held, np.flatnonzero(space.feeds_networks))
    filled = solve_subproblem(master.model.with_fixed(held, point[held]), settings)
    incumbent.offer(filled)
    return np.asarray(point if filled is None else filled)


def multistart(incumbent: Incumbent, first: Settings, later: Settings, patience: int) -> None:
    """Climb from ever new starts, until so many in a row have gained nothing worth the time.

    The settings `first` hold until there is a point, and `later` from then on.
    """
    search, misses = LocalSearch(incumbent), 0
    for number in count(int(incumbent.point is not None)):
        # The first two climbs may take long, but a problem that resists more needs the solver.
        settings = first if incumbent.point is None and number < 2 else later
        if misses >= patience or settings.deadline.expired or incumbent.is_settled:
            return
        start: Array | None = search.centre() if incumbent.point is None else incumbent.point
        if number == 1:
            start = solve_subproblem(incumbent.master.boxed, settings)
        elif number and start is not None:
            start = search.sample(start, tuning.SAMPLE_REACHES[number % len(tuning.SAMPLE_REACHES)])
        before = incumbent.value
        if start is not None:
            search.climb(start, settings)
        misses = 0 if incumbent.has_gained_on(before) else misses + 1
