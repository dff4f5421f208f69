"""Why a problem has no point: the user's own constraints, a network's input box, or its outputs."""

from copy import copy as shallow_copy
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.problem import Master
from ncet_dsl.embedded.master.reduced_space import ReducedSpace
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.points.subproblems import quiet_run
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import FEASIBILITY, Gap

_STARTS, _WIDENING = 3, 4
"""A point is sought from so many starts, within so many ranges of the box."""


def cause_of_infeasibility(master: Master, rank: Array, settings: Settings) -> str:
    """A sentence for a problem that was found infeasible. It is empty if time ran out."""
    boxed, unboxed = _loosened(master, inputs=False), _loosened(master, inputs=True)
    outcome = quiet_run(unboxed.model, settings)
    if outcome.ending == "infeasible":
        return "the problem's own constraints conflict, whatever the networks give"
    if outcome.point is None:
        return ""
    point: Array | None = outcome.point
    if quiet_run(boxed.model, settings).ending != "infeasible":
        point = _feasible_point(unboxed, outcome.point, rank, settings)
    cause = None if point is None else _outside_box(master, point)
    return cause or "no input gives outputs that meet the constraints"


def _loosened(master: Master, *, inputs: bool) -> Master:
    """The master with no objective and no limits on the outputs, nor perhaps on the inputs."""
    model, loose = master.model, shallow_copy(master)
    lower, upper = model.lower.copy(), model.upper.copy()
    for copy in master.copies:
        freed = np.concatenate([copy.outputs.columns, copy.inputs.columns[: None if inputs else 0]])
        lower[freed], upper[freed] = -np.inf, np.inf
    reach = _WIDENING * (master.box[1] - master.box[0])
    loose.box = np.maximum(master.box[0] - reach, lower), np.minimum(master.box[1] + reach, upper)
    loose.model = replace(
        model, lower=lower, upper=upper, objective=0 * model.objective, curvature=None
    )
    return loose


def _feasible_point(master: Master, start: Array, rank: Array, settings: Settings) -> Array | None:
    search = LocalSearch(Incumbent(ReducedSpace(master, rank), Gap()))
    for count in range(_STARTS if search.applies else 0):
        point = search.climb(search.sample(start, 1.0) if count else start, settings)
        if point is not None:
            return point
    return None


def _outside_box(master: Master, point: Array) -> str | None:
    model = master.model
    for number, copy in enumerate(master.copies):
        excess = np.maximum(model.lower - point, point - model.upper)[copy.inputs.columns]
        if excess.max() <= FEASIBILITY:
            continue
        program, position = copy.program, int(excess.argmax())
        for name, positions in program.unflatten(
            np.arange(len(excess), dtype=np.float64), program.input_names
        ).items():
            for index in np.argwhere(np.atleast_1d(positions) == position).tolist():
                low, high = (end[position] for end in copy.binding.box)
                which = f" of copy {number}" if len(master.copies) > 1 else ""
                return (
                    f"the network's input box is the cause: input {name!r}{which} was encoded for "
                    f"[{low:.6g}, {high:.6g}] at index {tuple(index)}, and the constraints lead "
                    f"outside the box, for example to {copy.inputs.values(point)[position]:.6g}"
                )
    return None
