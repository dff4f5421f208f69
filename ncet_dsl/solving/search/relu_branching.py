"""Branch and bound on the signs of ReLUs, with the split constraints in the bounds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.solving.search.domains import Brancher, Domains, Expansion
from ncet_dsl.solving.search.duals import Descent, Duals, Subproblems, descend
from ncet_dsl.solving.search.folded import FoldedNetwork
from ncet_dsl.solving.search.leaves import solve_leaves
from ncet_dsl.solving.search.relaxation import Backward, Lines

_STEPS, _STEPS_IF_SPARSE = 12, 6
"""Units that read separate patches barely interact, so their multipliers settle sooner."""
_BATCH_ELEMENTS = 1 << 16


class ReluBranching(Brancher):
    """Each domain is one case of the goal, with the signs of some units fixed."""

    def __init__(self, network: FoldedNetwork, bounds: Array, steps: int | None = None) -> None:
        """`bounds` has a limit for each case. `steps` of descent are spent on each domain."""
        self.network, self.bounds = network, bounds
        self.batch = int(
            np.clip(_BATCH_ELEMENTS // (network.units + network.inputs // 4 + 1), 32, 512)
        )
        self._steps = steps or (_STEPS_IF_SPARSE if network.tile_of.any() else _STEPS)
        self._lines = Lines.between(network.lower[:, None], network.upper[:, None])

    def root(self) -> Domains:
        cases = np.arange(len(self.network.cases))
        signs: NDArray[Any] = np.zeros((self.network.units, len(cases)), np.int8)
        duals = self._problems(cases, signs).initial()
        return Domains(self.bounds, {"case": cases, "signs": signs, **vars(duals)})

    def expand(self, domains: Domains, threshold: float, deadline: float) -> Expansion:
        state = domains.state
        problems = self._problems(state["case"], state["signs"])
        descent = descend(problems, _duals(domains), self._steps, deadline)
        linear = problems.backward(descent.duals)
        bound = np.fmin(domains.bound, linear.maximum())
        bound = self._sharpened(domains, bound, descent.duals, threshold, deadline)
        points = np.hstack([problems.corner(linear), descent.t])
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
        parents = Domains(bound, {**state, **vars(descent.duals)}).take(kept)
        if not len(parents):
            return Expansion(parents, candidates, stuck)
        scores = np.nan_to_num(_scores(problems, linear, descent).take(kept, axis=1))
        units = np.where(parents.state["signs"] == 0, scores, -np.inf).argmax(axis=0)
        return Expansion(_split(parents, units), candidates, stuck)

    def _sharpened(
        self, domains: Domains, bound: Array, duals: Duals, threshold: float, deadline: float
    ) -> Array:
        """A subclass may lower some of the bounds, and improve their `duals` in place."""
        return bound

    def _problems(self, cases: IndexArray, signs: Array) -> Subproblems:
        free, active, root = signs == 0, signs > 0, self._lines
        lines = Lines(root.below, root.above * free + active, root.intercept * free)
        rows = self.network.units + self.network.cases[cases].T
        return Subproblems(self.network, rows, lines, signs)


def _duals(domains: Domains) -> Duals:
    return Duals(*(domains.state[name] for name in ("alpha", "beta", "mix")))


def _scores(problems: Subproblems, linear: Backward, descent: Descent) -> Array:
    """How much of the bound each unit's chord accounts for, near the relaxation's optimum."""
    lines = problems.lines
    gap = np.maximum(lines.above * descent.z + lines.intercept - np.maximum(descent.z, 0), 0)
    weight = np.maximum(linear.on_units, 0) + 1e-3 * np.abs(linear.on_units)
    return np.asarray(weight * (gap + 0.2 * lines.intercept))


def _split(parents: Domains, units: IndexArray) -> Domains:
    children = Domains.join([parents, parents])
    sides = np.repeat([1, -1], len(parents))
    children.state["signs"][np.tile(units, 2), np.arange(len(children))] = sides
    return children
