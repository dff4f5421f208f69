"""Branching on the ReLUs of a folded network, with the splits as multipliers (beta-CROWN)."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.folded.backward import BackwardPass, Lines
from ncet_dsl.bounding.folded.multipliers import Descent, Multipliers, Subproblems, descend
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.numerics.backends import DOUBLE, SINGLE, Backend, on_host
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import current_hardware
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounded, Bounder, BranchingRule
from ncet_dsl.search.bounders.lp_help import LpBudget, TriangleLp, piece_multipliers
from ncet_dsl.search.bounders.pseudo_costs import PseudoCosts
from ncet_dsl.search.domains import SignDomains, Split


class FoldedUnitBounder(Bounder[SignDomains]):
    """Each domain is one case, with the signs of some units fixed.

    Args:
        network: What to bound.
        limits: An upper bound of each case.
        lp_help: Whether to ask an LP for multipliers at leaves, and where descent stalls.
    """

    def __init__(self, network: FoldedNetwork, limits: Array, *, lp_help: bool) -> None:
        self._network, self._limits = network, limits
        width = network.units + network.inputs // 4 + 1
        fastest = int(np.clip(tuning.BATCH_ELEMENTS // width, *tuning.SIGN_DOMAINS))
        self.batch = fastest * current_hardware().speed
        self.rule = BranchingRule()
        self.seconds_to_share = tuning.SECONDS_PER_SENT_BYTE * network.weights.nbytes
        is_brief = network.tile_of.any() or network.pass_work(network.units) > tuning.DEAR_PASS_WORK
        self._steps = tuning.SPARSE_SPLIT_STEPS if is_brief else tuning.SPLIT_STEPS
        self._lines = Lines.between(network.lower[:, None], network.upper[:, None])
        self._has_lp = lp_help and network.units <= tuning.MOST_LP_UNITS and network.region is None
        self._lp_help, self._budget = lp_help, LpBudget()
        self._costs = PseudoCosts(network.units)
        self._lp: TriangleLp | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lp": None, "_budget": LpBudget()}

    def root(self) -> SignDomains:
        cases = np.arange(len(self._network.cases))
        signs: NDArray[Any] = np.zeros((self._network.units, len(cases)), np.int8)
        start, unscored = self._problems(cases, signs).initial(), np.zeros(len(cases))
        return SignDomains(
            self._limits, cases, signs, start.alpha, start.beta, start.mix, 0 * cases, unscored
        )

    def split(self, domains: SignDomains, choices: IndexArray) -> Split:
        return Split(choices, np.zeros(len(choices)))

    def bound(
        self, domains: SignDomains, threshold: float, deadline: Deadline
    ) -> Bounded[SignDomains]:
        network = self._network
        backend = current_hardware().backend(len(domains) * network.pass_work(network.units))
        problems = self._problems(domains.case, domains.signs, backend)
        start = Multipliers(domains.alpha, domains.beta, domains.mix)
        descent = descend(problems, start, self._steps, deadline)
        linear = problems.backward(descent.multipliers)
        bound = np.fmin(domains.bound, on_host(problems.maximum(linear)))
        bounded = replace(domains, bound=bound, **vars(descent.multipliers.on(SINGLE)))
        self._learn(domains, bound)
        if self._has_lp:
            self._ask_lp(bounded, domains.bound, threshold, deadline)
        corners = backend.single.array(problems.maximizer(linear))
        candidates = network.best_points(backend.xp.hstack([corners, descent.t]))
        leaves = np.flatnonzero(~(bound < threshold) & domains.signs.all(axis=0))
        if len(leaves) and self._lp_help:
            points = self._settle_leaves(bounded, leaves, deadline)
            candidates = np.vstack([candidates, network.points(points)])
        kept = self.left_open(bounded, threshold)
        scores = np.nan_to_num(on_host(_scores(problems, linear, descent)).take(kept, axis=1))
        return Bounded(*self._ranked(bounded.take(kept), scores), candidates)

    def _learn(self, domains: SignDomains, bound: Array) -> None:
        """Compare the new bounds with the parents', which the domains still have."""
        gains = domains.bound - bound
        known = np.flatnonzero((domains.last_score > 0) & np.isfinite(gains))
        units = domains.last_unit[known]
        sides = (domains.signs[units, known] > 0).astype(np.intp)
        self._costs.learn(units, sides, gains[known] / domains.last_score[known])

    def _ranked(self, domains: SignDomains, scores: Array) -> tuple[SignDomains, Array]:
        """The domains with the split that each will get, and the scores that choose it."""
        if not scores.size:
            return domains, scores
        ranks = np.where(domains.signs == 0, scores * self._costs.factors()[:, None], -np.inf)
        units = ranks.argmax(axis=0)
        promised = scores[units, np.arange(len(units))]
        return replace(domains, last_unit=units, last_score=promised), ranks

    def left_open(self, bounded: SignDomains, threshold: float) -> IndexArray:
        """The domains that their multipliers do not close."""
        return np.flatnonzero(~(bounded.bound < threshold))

    def _problems(self, cases: IndexArray, signs: Array, backend: Backend = DOUBLE) -> Subproblems:
        signs, root = backend.moved(signs), self._lines.on(backend)
        free, active = signs == 0, signs > 0
        lines = Lines(root.below, root.above * free + active, root.intercept * free)
        return Subproblems(self._network, self._network.case_rows(cases), lines, signs)

    def _ask_lp(
        self, domains: SignDomains, before: Array, threshold: float, deadline: Deadline
    ) -> None:
        """Near the peak, what is left of a bound is mostly the error in its multipliers."""
        left = domains.bound - threshold
        stalled = np.flatnonzero(left > tuning.STALLED * (before - threshold))
        chosen = stalled[np.argsort(left[stalled])][: self._budget.allowed(len(domains))]
        if len(chosen):
            # Domains that are alike go one after another, so that the last basis is a good start.
            chosen = chosen[np.lexsort([*domains.signs[:, chosen], domains.case[chosen]])]
            self._lp = self._lp or TriangleLp(self._network)
            signs, cases = domains.signs[:, chosen], domains.case[chosen]
            self._adopt(domains, chosen, self._lp.multipliers(cases, signs, threshold, deadline))
            self._budget.spend(len(chosen), np.count_nonzero(domains.bound[chosen] < threshold))

    def _settle_leaves(self, domains: SignDomains, leaves: IndexArray, deadline: Deadline) -> Array:
        """With every unit fixed the network is linear, so an LP gives the best multipliers."""
        signs, cases = domains.signs[:, leaves], domains.case[leaves]
        multipliers, points = piece_multipliers(self._network, cases, signs, deadline)
        self._adopt(domains, leaves, multipliers)
        return points

    def _adopt(self, domains: SignDomains, chosen: IndexArray, found: Multipliers) -> None:
        """An LP only suggests multipliers. The bound is that of a backward pass with them."""
        problems = self._problems(domains.case[chosen], domains.signs[:, chosen])
        bound = problems.maximum(problems.backward(found))
        better = bound < domains.bound[chosen]
        domains.bound[chosen[better]] = bound[better]
        for name, values in vars(found).items():
            getattr(domains, name)[:, chosen[better]] = values[:, better]


def _scores(problems: Subproblems, linear: BackwardPass, descent: Descent) -> Array:
    """How much of the bound each unit's chord accounts for, near the relaxation's optimum."""
    lines = problems.lines
    gap = (lines.above * descent.z + lines.intercept - descent.z.clip(0)).clip(0)
    weight = linear.on_units.clip(0) + tuning.TIE_WEIGHT * abs(linear.on_units)
    return cast(Array, weight * (gap + tuning.WIDEST_GAP_WEIGHT * lines.intercept))
