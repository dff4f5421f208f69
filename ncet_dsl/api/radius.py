"""The distance from a sample to the nearest input that a classifier decides otherwise."""

import time
from dataclasses import replace
from typing import Literal

import cvxpy as cp
import numpy as np

from ncet_dsl.api.milp import embed
from ncet_dsl.arrays import Array, ArrayLike, as_array, flattened
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import ArgumentError, InvalidBoundsError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import OneInput
from ncet_dsl.ir.lowering import lower
from ncet_dsl.lp.solvers.choice import chosen_solver
from ncet_dsl.lp.tolerances import ABSOLUTE_GAP, FEASIBILITY, RELATIVE_GAP, Gap
from ncet_dsl.milp.cvxpy.embedding import Embedding
from ncet_dsl.milp.cvxpy.encoding import MILPEncoding, binding_of
from ncet_dsl.milp.encode.safety import check_exact
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.options import Seconds, Tolerance, checked
from ncet_dsl.solving.adversarial import Contest, Margin
from ncet_dsl.solving.nearest_attack import drawn_in, sparse_attack
from ncet_dsl.solving.progress import Report, progress_line
from ncet_dsl.solving.results import INTERRUPTED, TIMED_OUT, RelativeGap, Result, judged, negated
from ncet_dsl.solving.search.methods import share_of_time
from ncet_dsl.solving.solve import solve

_SEARCH_SHARE = 0.8
_HALVINGS = 60
_LONGEST_TRY = 10.0


@checked
def min_adversarial_radius(
    graph: Graph,
    x: ArrayLike,
    max_radius: float,
    label: int | None = None,
    *,
    norm: Literal["inf", 1] | float = "inf",
    target: int | None = None,
    margin: Margin | None = None,
    clip: OneInput | None = None,
    output: str | None = None,
    time_limit: Seconds = 60.0,
    relative_gap: RelativeGap = RELATIVE_GAP,
    absolute_gap: Tolerance = ABSOLUTE_GAP,
    solver: str | None = None,
    progress: bool | None = None,
) -> Result:
    """The least distance from `x` at which another class beats `label` by a margin.

    Other arguments are those of `find_adversarial` and `maximize`.

    Args:
        graph: A classifier with one input. For the L1 norm it must have an exact MILP.
        x: One sample, within `clip`.
        max_radius: How far to look. It may be `math.inf` if `clip` is finite.
        norm: `"inf"` or `math.inf` for the largest change of an element, 1 for their sum.

    Returns:
        A result whose `value` is the distance of the nearest such input found, and whose `bound` is
        a distance within which there is none. "infeasible" if there is none within `max_radius`.
    """
    start = time.monotonic()
    if norm not in ("inf", np.inf, 1):
        raise ArgumentError(f'min_adversarial_radius: norm must be "inf" or 1, not {norm!r}')
    if (reach := as_array(max_radius, "max_radius")).ndim:
        raise ArgumentError("min_adversarial_radius: max_radius must be one number")
    contest = Contest.read(graph, x, reach, label, target, clip, output, margin)
    if not Bounds(*contest.box).contains(contest.centre):
        raise InvalidBoundsError("min_adversarial_radius: x itself lies outside clip")
    if norm == 1:
        check_exact(lower(graph))
    order, gap = 1 if norm == 1 else np.inf, Gap(relative_gap, absolute_gap)
    with progress_line("min_adversarial_radius", 1.0, progress) as report:
        nearest = _Nearest(contest, order, float(reach), gap, chosen_solver(solver), report)
        nearest.advance(start + time_limit)
    return replace(nearest.result(), seconds=time.monotonic() - start)


class _Nearest:
    """No winning input is nearer than `_bound`, and `_point`, if there is one, is at `_radius`."""

    def __init__(
        self, contest: Contest, order: float, reach: float, gap: Gap, solver: str, report: Report
    ) -> None:
        self._contest, self._order, self._gap = contest, order, gap
        self._solver, self._report = solver, report
        room = np.abs(np.array(contest.box) - contest.centre).max(axis=0)
        self._radius, self._bound = min(reach, float(np.linalg.norm(room, order))), 0.0
        self._point: Array | None = None
        self._method, self._reason, self._deadline = "", TIMED_OUT, np.inf

    @property
    def _finished(self) -> bool:
        if self._point is None:
            return self._bound == np.inf
        return self._gap.is_closed(-self._radius, -self._bound)

    def advance(self, deadline: float) -> None:
        contest, exact = self._contest, not lower(self._contest.graph).inexact_slots
        search_ends, self._deadline = share_of_time(_SEARCH_SHARE, deadline), deadline
        try:
            self._offer(contest.centre)
            if self._order == 1:
                self._attack_in_l1(share_of_time(0.3, deadline))
            else:
                self._bisect(search_ends if exact else deadline)
            if not self._finished and exact:
                self._solve(deadline)
        except KeyboardInterrupt:
            self._reason = INTERRUPTED

    def _offer(self, point: Array | None) -> None:
        if point is None:
            return
        contest = self._contest
        point = drawn_in(contest, point, self._order, share_of_time(0.2, self._deadline))
        distance = float(np.linalg.norm(point - contest.centre, self._order))
        lead = contest.replayed(point).value or 0.0
        # A solver's point meets the margin to within its tolerance only.
        wins = lead >= max(
            contest.margin - FEASIBILITY * max(contest.margin, 1), contest.margin / 2
        )
        if wins and distance <= self._radius * (1 + 1e-9):
            self._point, self._radius = point, distance
            self._report(self._radius, self._bound)

    def _attack_in_l1(self, deadline: float) -> None:
        """A greedy search stalls where the network is flat, so dense attacks are thinned too."""
        contest = self._contest
        if not self._finished:
            self._offer(sparse_attack(contest, deadline))
        for share in (1.0, 0.3, 0.1) if self._point is None else ():
            radius = share * np.abs(np.array(contest.box) - contest.centre).max()
            soon = min(share_of_time(0.3, deadline), time.monotonic() + _LONGEST_TRY)
            self._offer(_flat_input(contest.within(radius).settle(soon)))

    def _bisect(self, deadline: float) -> None:
        """Verify at one radius after another, while that is quick."""
        self._method = "bisection"
        seconds = min((deadline - time.monotonic()) / 4, _LONGEST_TRY)
        ceiling = trial = self._radius
        for attempt in range(_HALVINGS):
            if self._finished or time.monotonic() >= deadline:
                return
            found = self._contest.within(trial).settle(min(time.monotonic() + seconds, deadline))
            if found.status == "infeasible":
                self._bound = np.inf if self._point is None and trial == self._radius else trial
                self._report(self._radius if self._point is not None else np.inf, self._bound)
            else:
                self._offer(_flat_input(found))
                ceiling = min(trial, self._radius)
            if ceiling - self._bound <= self._gap.at(ceiling) / 4:
                self._reason = "verification could not decide the radii in between"
                return
            trial = (self._bound + ceiling) / 2
            if attempt % 2 and self._point is not None and ceiling == self._radius:
                # The point is often the nearest already, and then one proof ends the search.
                trial = max(trial, ceiling - 0.9 * self._gap.at(ceiling))

    def _solve(self, deadline: float) -> None:
        """One MILP for each rival, the likeliest first, and each within the best radius so far."""
        contest, bounds = self._contest, []
        near = (
            contest.replayed(contest.centre if self._point is None else self._point).outputs or {}
        )
        scores = flattened(near.values())
        model, encoded_radius = None, np.inf
        for lead in contest.leads[np.argsort(-contest.leads @ scores)]:
            if time.monotonic() >= deadline:
                return
            if model is None or self._radius < 0.9 * encoded_radius:
                model, encoded_radius = self._encoded(deadline), self._radius
            bounds.append(self._solve_rival(*model, lead, deadline))
        self._bound, self._method = max(self._bound, min(bounds)), "milp"

    def _encoded(self, deadline: float) -> tuple[MILPEncoding, cp.Expression, cp.Variable]:
        """The network near the sample, the distance, and the step in units of the radius."""
        contest, radius = self._contest.within(self._radius), self._radius or 1.0
        (shape,), size = contest.graph.input_shapes.values(), len(contest.centre)
        parts = cp.Variable((2, size), bounds=[0.0, 1.0])
        if self._order == 1:
            length, limits = cp.sum(parts), [cp.sum(parts) <= 1]
        else:
            length, limits = cp.max(parts), []
        moved = cp.reshape(contest.centre + radius * (parts[0] - parts[1]), shape, order="C")
        box = contest.box[0].reshape(shape), contest.box[1].reshape(shape)
        embedding = Embedding.read(contest.graph, moved, limits)
        encoding = embed(embedding, box, deadline=Deadline(deadline).share(0.3))
        return encoding, radius * length, parts

    def _solve_rival(
        self,
        encoding: MILPEncoding,
        distance: cp.Expression,
        parts: cp.Variable,
        lead: Array,
        deadline: float,
    ) -> float:
        """A lower bound of the distance at which this rival wins."""
        contest = self._contest
        wins = lead @ binding_of(encoding).flat_output >= contest.margin
        limits = [*encoding.constraints, wins, distance <= self._radius * (1 + FEASIBILITY)]
        if self._point is not None and self._radius:
            step = (self._point - contest.centre) / self._radius
            parts.value = np.clip([step, -step], 0.0, 1.0)
        result = solve(
            cp.Problem(cp.Minimize(distance), limits),
            encoding,
            time_limit=max(deadline - time.monotonic(), 0.0),
            relative_gap=self._gap.relative,
            absolute_gap=self._gap.absolute,
            solver=self._solver,
            progress=False,
        )
        limit = np.inf if self._point is None else self._radius
        self._offer(_flat_input(result))
        if result.reason == INTERRUPTED:
            raise KeyboardInterrupt
        self._reason = result.reason or self._reason
        return min(result.bound, limit)

    def result(self) -> Result:
        if self._point is None:
            if self._finished:
                return Result("infeasible", None, np.inf, method=self._method)
            return Result("unknown", None, self._bound, method=self._method, reason=self._reason)
        found = replace(
            self._contest.replayed(self._point),
            value=self._radius,
            bound=self._bound,
            method=self._method,
            reason=self._reason,
        )
        return negated(judged(negated(found), self._gap))


def _flat_input(result: Result) -> Array | None:
    return None if result.inputs is None else next(iter(result.inputs.values())).ravel()
