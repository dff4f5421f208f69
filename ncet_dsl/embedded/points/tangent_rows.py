"""Points of a problem with integers of the user's own, from tangent rows.

The master is solved without the networks. Wherever its point breaks a constraint once the networks
are run, the output is held to that side of its tangent plane, and the master is solved again. A
network is not convex, so such a row may cut off the optimum: this finds points, and proves nothing.
"""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.points.subproblems import quiet_run
from ncet_dsl.lp.forms import Form, Rows
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import FEASIBILITY

_MOST_ROUNDS = 30


def search_with_tangent_rows(incumbent: Incumbent, settings: Settings) -> None:
    """Add tangent rows until the master's point is feasible, or cannot beat the incumbent."""
    master, search = incumbent.master, LocalSearch(incumbent)
    model = replace(master.model, lower=master.box[0], upper=master.box[1])
    for _ in range(_MOST_ROUNDS):
        point = quiet_run(model, settings).point
        if point is None or not incumbent.is_improved_by(model.value(point)):
            return
        point = np.where(model.integer, point.round(), point)
        search.climb(point, settings)
        rows = _broken_tangents(incumbent, point)
        if not len(rows):
            return
        model = model.with_rows(Rows.of(rows.matrix, upper=-rows.offset))


def _broken_tangents(incumbent: Incumbent, point: Array) -> Form:
    master, true = incumbent.master, point.copy()
    for copy in master.copies:
        true[copy.results] = copy.results_at(copy.inputs.values(point)[None])[0]
    rows = master.model.rows
    values = rows.matrix @ true
    is_broken = np.maximum(rows.lower - values, values - rows.upper) > FEASIBILITY
    matters = (abs(rows.matrix).T @ is_broken > 0) | (master.model.objective != 0)
    forms = []
    for copy in master.copies:
        error = (true - point)[copy.outputs.columns]
        (wrong,) = np.nonzero(matters[copy.outputs.columns] & (np.abs(error) > FEASIBILITY))
        forms.append(copy.tangent(point, wrong).times(-np.sign(error[wrong])))
    return Form.join(forms)
