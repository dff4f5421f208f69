"""The nearest input at which a rival class wins: by bisection, and then by one minimisation."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.functions.arithmetic import sum as total
from ncet_dsl.dsl.functions.piecewise import amax
from ncet_dsl.dsl.functions.rearrange import concat, flatten
from ncet_dsl.ir.graph import Graph
from ncet_dsl.lp.tolerances import FEASIBILITY, Gap
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.ready_made import outputs_of
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.search import tuning
from ncet_dsl.search.attacks.nearest import drawn_in, sparse_attack
from ncet_dsl.search.contest import Contest
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.maximization import Maximization
from ncet_dsl.search.progress import Report
from ncet_dsl.search.results import INTERRUPTED, TIMED_OUT, Result, judged, negated

_HALVINGS = 60


class NearestAdversarial:
    """No winning input is nearer than `_bound`, and `_point`, if there is one, is at `_radius`."""

    def __init__(
        self,
        contest: Contest,
        norm: float,
        reach: float,
        gap: Gap,
        options: SearchOptions,
        report: Report,
    ) -> None:
        self._contest, self._norm, self._gap = contest, norm, gap
        self._options, self._report = options, report
        room = np.abs(np.array(contest.box) - contest.centre).max(axis=0)
        self._radius, self._bound = min(reach, float(np.linalg.norm(room, norm))), 0.0
        self._point: Array | None = None
        self._method, self._reason = "", TIMED_OUT

    @property
    def _finished(self) -> bool:
        if self._point is None:
            return self._bound == np.inf
        return self._gap.is_closed(-self._radius, -self._bound)

    def advance(self, deadline: Deadline) -> None:
        """Search until the gap is closed, time is up, or Ctrl-C is pressed."""
        try:
            self._offer(self._contest.centre, deadline)
            if self._norm == 1:
                self._attack_in_l1(deadline.share(tuning.L1_ATTACK_SHARE))
            share = tuning.L1_BISECTION_SHARE if self._norm == 1 else tuning.BISECTION_SHARE
            self._bisect(deadline.share(share))
            if not (self._finished or deadline.expired):
                self._minimize(deadline)
        except KeyboardInterrupt:
            self._reason = INTERRUPTED

    def _offer(self, point: Array | None, deadline: Deadline) -> None:
        if point is None:
            return
        contest = self._contest
        point = drawn_in(contest, point, self._norm, deadline.share(tuning.DRAWING_IN_SHARE))
        distance = float(np.linalg.norm(point - contest.centre, self._norm))
        lead = contest.replayed(point).value or 0.0
        # The graph rounds differently from the program in which the point was found.
        wins = lead >= max(
            contest.margin - FEASIBILITY * max(contest.margin, 1), contest.margin / 2
        )
        if wins and distance <= self._radius * (1 + 1e-9):
            self._point, self._radius = point, distance
            self._report(self._radius, self._bound)

    def _attack_in_l1(self, deadline: Deadline) -> None:
        """A greedy search stalls where the network is flat, so dense attacks are thinned too."""
        contest = self._contest
        if not self._finished:
            self._offer(sparse_attack(contest, deadline), deadline)
        for share in (1.0, 0.3, 0.1) if self._point is None else ():
            radius = share * np.abs(np.array(contest.box) - contest.centre).max()
            soon = deadline.share(0.3).within(tuning.LONGEST_TRIAL_SECONDS)
            self._offer(_flat_input(contest.within(radius).settle(soon, self._options)), deadline)

    def _bisect(self, deadline: Deadline) -> None:
        """Verify at one radius after another, while that is quick."""
        self._method = "bisection"
        seconds = min(deadline.seconds_left / 4, tuning.LONGEST_TRIAL_SECONDS)
        ceiling = trial = self._radius
        for attempt in range(_HALVINGS):
            if self._finished or deadline.expired:
                return
            found = self._contest.within(trial, self._norm).settle(
                deadline.within(seconds), self._options
            )
            if found.status == "infeasible":
                self._bound = np.inf if self._point is None and trial == self._radius else trial
                self._report(self._radius if self._point is not None else np.inf, self._bound)
            else:
                self._offer(_flat_input(found), deadline)
                ceiling = min(trial, self._radius)
            if ceiling - self._bound <= self._gap.at(ceiling) / 4:
                return
            trial = (self._bound + ceiling) / 2
            if attempt % 2 and self._point is not None and ceiling == self._radius:
                # The point is often the nearest already, and then one proof ends the search.
                trial = max(trial, ceiling - tuning.GAP_USED * self._gap.at(ceiling))

    def _minimize(self, deadline: Deadline) -> None:
        """Minimise the distance, within the best radius so far, subject to some rival's win."""
        query = _with_distance(
            self._contest.within(self._radius * (1 + 1e-9), self._norm), self._norm
        )
        objective = np.append(np.zeros(self._contest.leads.shape[1]), -1.0)
        run = Maximization(query, objective, self._gap, self._options)
        if self._point is not None:
            run.offer(self._point[None])
        result = run.finish(deadline)
        limit = np.inf if self._point is None and result.status == "infeasible" else self._radius
        self._offer(_flat_input(result), deadline)
        if (bound := min(-result.bound, limit)) > self._bound:
            self._bound, self._method = bound, result.method
        self._reason = result.reason or self._reason

    def result(self) -> Result:
        """The answer so far."""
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


def _with_distance(contest: Contest, norm: float) -> Query:
    """The contest's query, on a graph whose last output is the distance from the sample."""
    query = contest.query
    (region,) = query.regions
    wins = [
        replace(win, on_outputs=np.pad(win.on_outputs, ((0, 0), (0, 1))))
        for win in region.conjunctions
    ]
    graph = _distance_graph(contest.graph, contest.centre, norm)
    return replace(query, graph=graph, regions=(replace(region, conjunctions=tuple(wins)),))


def _distance_graph(graph: Graph, centre: Array, norm: float) -> Graph:
    builder = Builder()
    ((name, shape),) = graph.input_shapes.items()
    x = builder.input(name, shape)
    step = flatten(x) - centre
    distance = total(abs(step)) if norm == 1 else amax(concat([step, -step]))
    parts = [*outputs_of(graph, {name: x}).values(), distance]
    return builder.build({f"{name} scores and distance": concat([flatten(part) for part in parts])})


def _flat_input(result: Result) -> Array | None:
    return None if result.inputs is None else next(iter(result.inputs.values())).ravel()
