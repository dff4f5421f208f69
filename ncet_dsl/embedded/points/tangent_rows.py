"""Points of a problem with integers of the user's own, from tangent rows.

The master is solved without the networks. Wherever its point breaks a constraint once the networks
are run, the output is held to that side of its tangent plane, and the master is solved again. A
network is not convex, so such a row may cut off the optimum: this finds points, and proves nothing.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.points.subproblems import quiet_run
from ncet_dsl.lp.forms import Rows
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import FEASIBILITY


class TangentRows:
    """The search. It keeps its rows, so each call builds on those before."""

    def __init__(self, incumbent: Incumbent) -> None:
        self._incumbent, self._master = incumbent, incumbent.master
        master = incumbent.master
        self._model = master.boxed
        self._rows = Rows.join([], master.model.width)
        self._integers = incumbent.space.integers

    def dive(self, free: Iterable[int], settings: Settings) -> None:
        """Solve with the integers of the copies `free` open, and the others' as in the incumbent.

        Later rounds open only the integers of the copies that are still wrong, so they are quick.
        """
        incumbent, model = self._incumbent, self._model
        before, point, opened = incumbent.point, incumbent.point, list(free)
        gap = incumbent.gap
        settings = replace(
            settings,
            relative_gap=tuning.TANGENT_GAP * gap.relative,
            absolute_gap=tuning.TANGENT_GAP * gap.absolute,
        )
        if point is not None:
            kept = self._rows.matrix @ point <= self._rows.upper + FEASIBILITY
            self._rows = self._rows[np.flatnonzero(kept)]
        for _ in range(tuning.TANGENT_ROUNDS):
            found = self._solve(point, opened, settings)
            if found is None and len(opened) < len(self._integers) and incumbent.point is None:
                found = self._solve(None, opened, settings)
            if found is None or not incumbent.is_improved_by(model.value(found)):
                break
            point = np.where(model.integer, found.round(), found)
            opened = self._add_tangents(point)
            if not opened:
                incumbent.offer(point)
                break
        if point is not None and point is not before and incumbent.point is before:
            LocalSearch(incumbent).climb(point, settings, tuning.FINISHING_RADIUS)

    def _solve(self, point: Array | None, opened: list[int], settings: Settings) -> Array | None:
        model = self._model.with_rows(self._rows)
        if point is not None:
            every, free = (
                np.concatenate([self._master.integers[:0], *(self._integers[k] for k in copies)])
                for copies in (range(len(self._integers)), opened)
            )
            held = np.setdiff1d(every, free)
            model = model.with_fixed(held, point[held])
        return quiet_run(model, replace(settings, start=self._incumbent.point)).point

    def _add_tangents(self, point: Array) -> list[int]:
        """Cut off a point where it is wrong in a way that matters, and tell in which copies."""
        master, true = self._master, point.copy()
        for copy in master.copies:
            true[copy.results] = copy.results_at(copy.inputs.values(point)[None])[0]
        rows, values = master.model.rows, master.model.rows.matrix @ true
        excess = np.maximum(rows.lower - values, values - rows.upper)
        harm = abs(rows.matrix).sign().T @ np.maximum(excess, 0.0)
        harm[master.model.objective != 0] = np.inf
        if master.model.curvature is not None:
            harm[master.model.curvature.diagonal() != 0] = np.inf
        parts, copies = [self._rows], []
        for number, copy in enumerate(master.copies):
            error = (true - point)[copy.outputs.columns]
            sizes = np.minimum(np.abs(error), harm[copy.outputs.columns])
            if len(wrong := np.flatnonzero(sizes > FEASIBILITY / 10)):
                form = copy.tangent(point, wrong).times(-np.sign(error[wrong]))
                parts.append(Rows.of(form.matrix, upper=-form.offset))
                copies.append(number)
        self._rows = Rows.join(parts, master.model.width)
        return copies


def search_with_integers(incumbent: Incumbent, first: Settings, later: Settings) -> None:
    """Dive for a point under `first`. Then improve it a few copies at a time, while that pays."""
    search, count = TangentRows(incumbent), len(incumbent.master.copies)
    if incumbent.point is None:
        search.dive(range(count), first)
    for width in tuning.WINDOWS if incumbent.point is not None else ():
        before, step = -np.inf, width // 2
        while incumbent.has_gained_on(before) and not later.deadline.expired:
            before = incumbent.value
            for start in range(0, max(count - step, 1), step):
                search.dive(range(start, min(start + width, count)), later)
        if width >= count:
            return
