"""The best point on an activation pattern.

Any input gives a pattern, and with it fixed a piecewise-linear network is affine. No big-M is at
work then, so this also mends a solver's point that leaned on its tolerance.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.whole_model import WholeModel
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.subproblems import solve_subproblem
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import FEASIBILITY


def on_pattern(whole: WholeModel, point: Array, *, free_integers: bool) -> SparseModel:
    """The model with the networks' binaries, and perhaps the user's, as they are at a point."""
    fixed = [whole.binaries(number) for number in range(len(whole.networks))]
    if not free_integers:
        own = np.flatnonzero(whole.master.integer)
        hidden = [column for network in whole.networks for column in network.copy.hidden.columns]
        fixed.append(np.setdiff1d(own, hidden))
    columns = np.concatenate([np.arange(0), *fixed])
    return whole.model.with_fixed(columns, np.round(whole.lifted(point)[columns]))


def climb_patterns(
    whole: WholeModel,
    incumbent: Incumbent,
    point: Array,
    settings: Settings,
    *,
    free_integers: bool,
) -> None:
    """Solve on a point's pattern. That optimum lies on its edge, so go on into the next pattern."""
    settings = replace(settings, feasibility=FEASIBILITY / 10)
    for _ in range(tuning.PATTERN_MOVES):
        before = incumbent.value
        model = on_pattern(whole, point, free_integers=free_integers)
        found = solve_subproblem(model, settings)
        if found is None or not incumbent.offer(found):
            return
        if not incumbent.has_gained_on(before):
            return
        width = whole.master.width
        point = found[:width] + tuning.OVERSHOOT * (found[:width] - point[:width])


def dive(whole: WholeModel, settings: Settings) -> Array | None:
    """A point of the LP relaxation, solved again as each copy in turn is held to its pattern."""
    model = whole.model.relaxed()
    point = solve_subproblem(model, settings)
    for number in range(len(whole.networks) - 1):
        if point is None:
            break
        binaries = whole.binaries(number)
        model = model.with_fixed(binaries, whole.lifted(point)[binaries])
        point = solve_subproblem(model, settings)
    return point
