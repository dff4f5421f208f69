"""Branch and bound on the signs of ReLUs, with the split constraints in the bounds."""

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.domains import Brancher, Domains, Expansion
from ncet_dsl.solving.search.duals import Descent, Duals, Subproblems, descend
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.leaves import solve_leaves
from ncet_dsl.solving.search.relaxation import Backward, Lines

_STEPS = 12
_CANDIDATES = 1
_LAST = 0
_ICPT = 0.2
_BATCH_ELEMENTS = 1 << 16


class ReluBranching(Brancher):
    """Each domain is one case of the goal, with the signs of some units fixed."""

    def __init__(self, network: FoldedNetwork, bounds: Array) -> None:
        """`bounds` has a limit for each case."""
        self.network, self.bounds = network, bounds
        self.batch = int(np.clip(_BATCH_ELEMENTS // (network.units + 1), 32, 512))
        self._lines = Lines.between(network.lower[:, None], network.upper[:, None])

    def root(self) -> Domains:
        cases = np.arange(len(self.network.cases))
        signs = np.zeros((self.network.units, len(cases)), np.int8)
        duals = self._problems(cases, signs).initial()
        return Domains(self.bounds, {"case": cases, "signs": signs, **vars(duals)})

    def expand(self, domains: Domains, threshold: float, deadline: float) -> Expansion:
        state = domains.state
        problems = self._problems(state["case"], state["signs"])
        descent = descend(problems, _duals(domains), _STEPS, deadline)
        linear = problems.backward(descent.duals)
        bound = np.fmin(domains.bound, linear.maximum())
        points = np.hstack([problems.corner(linear), descent.values[: self.network.inputs]])
        candidates = self.network.single.best_points(points)
        splittable = (state["signs"] == 0).any(axis=0)
        if len(leaves := np.flatnonzero(~(bound < threshold) & ~splittable)):
            linear_parts = self._problems(state["case"][leaves], state["signs"][:, leaves])
            exact, points = solve_leaves(linear_parts, deadline)
            bound[leaves] = np.fmin(bound[leaves], exact)
            candidates = np.vstack([candidates, self.network.best_points(points)])
        undecided = ~(bound < threshold)
        stuck = float(bound[undecided & ~splittable].max(initial=-np.inf))
        kept = np.flatnonzero(undecided & splittable)
        parents = Domains(bound, {**state, **vars(descent.last if _LAST else descent.duals)}).take(
            kept
        )
        if not len(parents):
            return Expansion(parents, candidates, stuck)
        scores = _scores(problems, linear, descent).take(kept, axis=1)
        return Expansion(_split(parents, self._choose(parents, scores)), candidates, stuck)

    def _problems(self, cases: IndexArray, signs: Array) -> Subproblems:
        free, active, root = signs == 0, signs > 0, self._lines
        lines = Lines(root.below, root.above * free + active, root.intercept * free)
        rows = self.network.units + self.network.cases[cases].T
        return Subproblems(self.network, rows, lines, signs)

    def _choose(self, parents: Domains, scores: Array) -> IndexArray:
        """Of the best-scoring units, the one whose two children one cheap pass bounds lowest."""
        members = np.arange(len(parents))
        scores = np.where(parents.state["signs"] == 0, np.nan_to_num(scores), -np.inf)
        ranked = np.argsort(-scores, axis=0)[:_CANDIDATES]
        ranked = np.where(scores[ranked, members] > 0, ranked, ranked[0])
        if _CANDIDATES == 1:
            return ranked[0]
        estimates = []
        for units in ranked:
            children = _split(parents, units)
            problems = self._problems(children.state["case"], children.state["signs"]).single()
            bounds = problems.backward(_duals(children)).maximum().reshape(2, -1)
            estimates.append(np.minimum(bounds, parents.bound).sum(axis=0))
        return np.asarray(ranked[np.argmin(estimates, axis=0), members])


def _duals(domains: Domains) -> Duals:
    return Duals(*(domains.state[name] for name in ("alpha", "beta", "mix")))


def _scores(problems: Subproblems, linear: Backward, descent: Descent) -> Array:
    """How much of the bound each unit's chord accounts for, near the relaxation's optimum."""
    lines = problems.lines
    gap = np.maximum(lines.above * descent.z + lines.intercept - np.maximum(descent.z, 0), 0)
    weight = np.maximum(linear.on_units, 0) + 1e-3 * np.abs(linear.on_units)
    return np.asarray(weight * (gap + _ICPT * lines.intercept))


def _split(parents: Domains, units: IndexArray) -> Domains:
    children = Domains.join([parents, parents])
    sides = np.repeat([1, -1], len(parents))
    children.state["signs"][np.tile(units, 2), np.arange(len(children))] = sides
    return children
