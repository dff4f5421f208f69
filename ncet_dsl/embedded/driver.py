"""The schedule of one `solve`: points first, and then the two ways to a proof, in turns."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.whole_model import FIRST_SEGMENTS, WholeModel
from ncet_dsl.embedded.points.activation_patterns import climb_patterns, dive
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.points.starts import multistart, offer_user_start
from ncet_dsl.embedded.points.tangent_rows import search_with_integers
from ncet_dsl.embedded.proofs.decomposition import Decomposition
from ncet_dsl.embedded.proofs.graph_search import BRANCHING, GraphSearch
from ncet_dsl.embedded.proofs.milp import MilpRun
from ncet_dsl.embedded.proofs.tightening import Tightening
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.results import INTERRUPTED, TIMED_OUT


class Driver:
    """Works on a master problem until its gap is closed, time is up, or Ctrl-C is pressed.

    Attributes:
        is_unbounded: Whether the problem was found to have no finite optimum.
        reason: Why the gap is open, if it is.
    """

    def __init__(
        self, incumbent: Incumbent, settings: Settings, finest: Gap, *, may_branch: bool
    ) -> None:
        """The solver is not doubted over any difference within the gap `finest`."""
        self._incumbent, self._settings, self._finest = incumbent, settings, finest
        self._master, self._tightening = incumbent.master, Tightening(incumbent)
        self._is_relaxed = any(copy.is_relaxed for copy in self._master.copies)
        self._may_branch = may_branch
        self._segments: int | None = None
        self._solver_is_done, self.is_unbounded, self.reason = False, False, TIMED_OUT

    def run(self, start: Array) -> None:
        """`start` has the user's values, and NaN where there are none."""
        try:
            self._find_points(offer_user_start(self._incumbent, start, self._settings))
            self._decompose()
            self.prove()
        except KeyboardInterrupt:
            self.reason = INTERRUPTED

    @property
    def _is_over(self) -> bool:
        return self._incumbent.is_settled or self.is_unbounded or self._settings.deadline.expired

    @property
    def _is_easy(self) -> bool:
        return self._tightening.unstable <= tuning.EASY_UNITS

    def _share(self, share: float) -> Settings:
        deadline = self._settings.deadline
        seconds = share * min(deadline.seconds_left, tuning.LONGEST_PLAN_SECONDS)
        return replace(self._settings, deadline=deadline.within(seconds))

    def _find_points(self, start: Array | None) -> None:
        incumbent, search = self._incumbent, LocalSearch(self._incumbent)
        if self._is_over or not self._tightening.unstable:
            return
        if not self._is_easy:
            self._tightening.bound_master(self._share(tuning.BOUNDS_SHARE).deadline)
        if search.applies:
            first, later = self._share(tuning.FIRST_POINT_SHARE), self._share(tuning.POINTS_SHARE)
            if start is not None:
                search.climb(start, first)
            if not len(self._master.integers):
                multistart(incumbent, first, later, 1 if self._is_easy else tuning.PATIENCE)
            elif not self._is_easy:
                search_with_integers(incumbent, first, later)
        if self._is_over or (
            search.applies and incumbent.point is not None and not self._may_polish
        ):
            return
        settings = self._share(tuning.POINTS_SHARE)
        whole = self._tightening.whole_model(None, settings.deadline)
        if search.applies and incumbent.point is not None:
            climb_patterns(whole, incumbent, incumbent.point, settings, free_integers=False)
            return
        for point in (start, dive(whole, settings)):
            if point is not None:
                climb_patterns(whole, incumbent, point, settings, free_integers=True)

    @property
    def _may_polish(self) -> bool:
        """Tangent steps stall on a kink, just short of its optimum. Only a fine gap minds that."""
        is_fine = self._incumbent.gap.relative < tuning.FINE_GAP
        return is_fine and not (self._is_easy or self._is_relaxed)

    def _decompose(self) -> None:
        """The master, with a cut from each copy alone, may do without the networks."""
        incumbent, tightening = self._incumbent, self._tightening
        if (
            incumbent.point is None
            or self._is_over
            or self._is_easy
            or self._master.has_hidden_columns
        ):
            return
        decomposition = Decomposition(incumbent, self._solve_block)
        if decomposition.applies:
            cuts = decomposition.cuts(self._share(tuning.DECOMPOSITION_SHARE))
            tightening.model = tightening.model.with_rows(cuts)
        if (decomposition.applies or len(self._master.integers)) and not self._is_over:
            settings = replace(self._share(tuning.MASTER_SHARE), verbose=False)
            MilpRun(WholeModel(tightening.model, []), incumbent, settings, self._finest).run()

    def _solve_block(self, block: Incumbent, deadline: Deadline) -> None:
        settings = replace(self._settings, deadline=deadline, report=None, verbose=False)
        driver = Driver(block, settings, block.gap, may_branch=self._may_branch)
        driver.prove()

    def prove(self) -> None:
        """A solver cannot pause, so turns grow, and its last one takes most of what it has had."""
        deadline, turn = self._settings.deadline, tuning.FIRST_TURN_SECONDS
        search = GraphSearch(self._incumbent, self._settings)
        search.is_over |= not (self._is_relaxed or self._may_branch)
        try:
            if self._is_easy and not (self._is_relaxed or search.is_over):
                self._use_solver(deadline.within(tuning.EASY_SECONDS))
            while not (self._is_over or (search.is_over and self._solver_is_done)):
                pause = deadline.within(turn * self._turns(for_search=True))
                while not (search.is_over or self._is_over or pause.expired):
                    search.advance(pause.within(tuning.SEARCH_STEP_SECONDS))
                seconds = turn * self._turns(for_search=False)
                self._use_solver(deadline.within(np.inf if search.is_over else seconds))
                turn *= 2
        finally:
            search.close()
        if deadline.expired and not self._solver_is_done:
            self.reason = TIMED_OUT

    def _turns(self, *, for_search: bool) -> int:
        """The one with the better bound gets more, once there is a point for it to close on."""
        if self._incumbent.point is None or self._is_easy:
            return 1
        is_first = self._incumbent.bound_by(BRANCHING) == np.inf and for_search
        search_leads = self._incumbent.method == BRANCHING or is_first
        return tuning.LEADER_TURNS if search_leads == for_search else 1

    def _use_solver(self, until: Deadline) -> None:
        """Tighten while that pays, and then solve. A relaxation that falls short is made finer."""
        tightening = self._tightening
        is_last_turn = until.at == self._settings.deadline.at
        while not (self._is_over or self._solver_is_done or until.expired):
            share = self._share(tuning.TIGHTENING_SHARE).deadline if is_last_turn else until
            tightening.advance(share, least_units=0 if self._segments else tuning.EASY_UNITS)
            if self._is_over or until.expired:
                return
            whole = tightening.whole_model(self._segments, until)
            milp = MilpRun(
                whole, self._incumbent, replace(self._settings, deadline=until), self._finest
            )
            milp.run()
            self.is_unbounded, self.reason = milp.is_unbounded, milp.reason
            if milp.reason == TIMED_OUT and not is_last_turn:
                return
            if not until.expired:
                self._segments = 2 * (self._segments or FIRST_SEGMENTS)
                can_refine = any(n.copy.is_relaxed and not n.is_rigid for n in whole.networks)
                can_refine &= milp.reason != TIMED_OUT and self._segments <= tuning.MOST_SEGMENTS
                self._solver_is_done = not can_refine
                tightening.may_pay = True
