"""The schedule of one `solve`: points first, then tighter bounds, then the proof."""

from dataclasses import replace

from ncet_dsl.arrays import Array
from ncet_dsl.embedded.master.whole_model import FIRST_SEGMENTS
from ncet_dsl.embedded.points.activation_patterns import climb_patterns, dive
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.embedded.points.local_search import LocalSearch
from ncet_dsl.embedded.points.starts import multistart, offer_user_start
from ncet_dsl.embedded.points.tangent_rows import search_with_tangent_rows
from ncet_dsl.embedded.proofs.milp import MilpRun
from ncet_dsl.embedded.proofs.tightening import Tightening
from ncet_dsl.lp.solvers.settings import Settings
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.search.results import INTERRUPTED, TIMED_OUT

_EASY = 24
"""With so few unstable units, the solver is done before more preparation would pay."""
_POINTS_SHARE, _TIGHTENING_SHARE = 0.3, 0.5
_PATIENCE = 8
_WORTH_A_ROUND = 0.08
"""Tightening goes on while a round takes this share off the units' ranges."""
_MOST_SEGMENTS = 256


class Driver:
    """Works on a master problem until its gap is closed, time is up, or Ctrl-C is pressed.

    Attributes:
        is_unbounded: Whether the problem was found to have no finite optimum.
        reason: Why the gap is open, if it is.
    """

    def __init__(self, incumbent: Incumbent, settings: Settings, finest: Gap) -> None:
        """The solver is not doubted over any difference within the gap `finest`."""
        self._incumbent, self._settings, self._finest = incumbent, settings, finest
        self._tightening = Tightening(incumbent)
        self._is_smooth = any(copy.is_relaxed for copy in incumbent.master.copies)
        self.is_unbounded, self.reason = False, TIMED_OUT

    def run(self, start: Array) -> None:
        """`start` has the user's values, and NaN where there are none."""
        try:
            self._find_points(offer_user_start(self._incumbent, start, self._settings))
            self._prove()
        except KeyboardInterrupt:
            self.reason = INTERRUPTED

    @property
    def _is_over(self) -> bool:
        return self._incumbent.is_settled or self._settings.deadline.expired

    def _for_share(self, share: float) -> Settings:
        return replace(self._settings, deadline=self._settings.deadline.share(share))

    def _find_points(self, start: Array | None) -> None:
        incumbent, search = self._incumbent, LocalSearch(self._incumbent)
        if self._is_over or not self._tightening.unstable:
            return
        is_easy = self._tightening.unstable <= _EASY
        if search.applies:
            if start is not None:
                search.climb(start, self._settings)
            if not len(incumbent.master.integers):
                multistart(incumbent, self._for_share(_POINTS_SHARE), 1 if is_easy else _PATIENCE)
            elif not is_easy:
                search_with_tangent_rows(incumbent, self._for_share(_POINTS_SHARE))
        if incumbent.point is None or not search.applies:
            self._climb_patterns(start)

    def _climb_patterns(self, start: Array | None) -> None:
        if self._is_over:
            return
        whole, settings = self._tightening.whole_model(), self._for_share(_POINTS_SHARE)
        for point in (start, dive(whole, settings)):
            if point is not None:
                climb_patterns(whole, self._incumbent, point, settings, free_integers=True)

    def _tighten(self) -> None:
        deadline = self._settings.deadline.share(_TIGHTENING_SHARE)
        while self._tightening.unstable > _EASY and not (self._is_over or deadline.expired):
            if self._tightening.run(deadline) < _WORTH_A_ROUND:
                return

    def _prove(self) -> None:
        """A relaxation of smooth curves is made finer for as long as it leaves the gap open."""
        segments = None
        while not self._is_over and (segments or 0) <= _MOST_SEGMENTS:
            self._tighten()
            if self._is_over:
                break
            whole = self._tightening.whole_model(segments)
            milp = MilpRun(whole, self._incumbent, self._settings, self._finest)
            milp.run()
            self.is_unbounded, self.reason = milp.is_unbounded, milp.reason
            is_rigid = any(network.is_rigid for network in whole.networks)
            if not self._is_smooth or is_rigid or self.is_unbounded:
                return
            self._tightening.run(self._settings.deadline.share(_TIGHTENING_SHARE))
            segments = 2 * (segments or FIRST_SEGMENTS)
        if self._settings.deadline.expired:
            self.reason = TIMED_OUT
