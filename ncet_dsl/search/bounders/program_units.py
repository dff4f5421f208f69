"""Branching on the units of any program: ReLUs, maxima, curves, products and steps."""

from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.folded.relu_decomposition import ReluDecomposition
from ncet_dsl.bounding.multiplier_steps import initial_mix
from ncet_dsl.bounding.program.beta_crown import Lagrangian, SplitMultipliers
from ncet_dsl.bounding.program.branching_variables import BranchingVariables, split_points
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.bounding.program.plan import plan_of
from ncet_dsl.bounding.program.propagation import enclose
from ncet_dsl.numerics.backends import SINGLE
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.steps import Nonlinear, Piecewise, Staircase
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounded, Bounder, BranchingRule
from ncet_dsl.search.bounders.gap_scores import gap_scores
from ncet_dsl.search.bounders.lp_help import LpBudget
from ncet_dsl.search.bounders.program_leaves import bound_by_lp
from ncet_dsl.search.domains import Split, UnitDomains
from ncet_dsl.search.method import OpenCases


class ProgramUnitBounder(Bounder[UnitDomains]):
    """Each domain is one case, with narrower bounds on the arguments of some units."""

    def __init__(self, cases: OpenCases) -> None:
        # A maximum is settled by the order of its members, which no split of one of them gives.
        relus = ReluDecomposition(cases.problem.program, cases.slots, maxima_only=True)
        self._problem, self._limits = replace(cases.problem, program=relus.program), cases.limits
        self._variables = BranchingVariables(self._problem.program, relus.bounds)
        convolves = plan_of(cases.problem.program).convolution_share > 1 / 2
        elements = tuning.CONVOLVED_BATCH_ELEMENTS if convolves else tuning.UNIT_BATCH_ELEMENTS
        fastest = elements // cases.problem.size
        self.batch = int(np.clip(fastest, *tuning.UNIT_DOMAINS))
        rarity = tuning.CONVOLVED_RARITY if convolves else 1
        self._period = 1 + rarity * len(self._variables) // tuning.VARIABLES_PER_LEVEL
        self.rule = BranchingRule(min(self.batch, tuning.NEARLY_FREE_UNIT_DOMAINS))
        self._budget = LpBudget()
        lower, upper = self._variables.root
        root = self._enclose(lower[:, None], upper[:, None], False, NEVER)
        relaxed = {operand.step for operand in self._variables.operands}
        alphas = {slot: root.relaxation(slot).alpha for slot in sorted(relaxed)}
        self._first_alphas = {k: alpha[0, 0] for k, alpha in alphas.items() if alpha is not None}
        lower, upper = root.interval(root.plan.output)
        self._row_sizes = np.nan_to_num(upper - lower, posinf=1.0)[0]

    def root(self) -> UnitDomains:
        count = len(self._limits)
        alphas = SINGLE.array(np.concatenate([np.empty(0), *self._first_alphas.values()]))
        starts = *self._variables.root, alphas, SINGLE.array(np.zeros(2 * len(self._variables)))
        lower, upper, alpha, beta = (part[:, None].repeat(count, axis=1) for part in starts)
        case, depth = np.arange(count), np.zeros(count, np.intp)
        return UnitDomains(
            self._limits, lower, upper, case, depth, alpha, beta, self._first_mix(case)
        )

    def bound(
        self, domains: UnitDomains, threshold: float, deadline: Deadline
    ) -> Bounded[UnitDomains]:
        is_due = domains.depth.mean() >= self._period
        enclosure = self._enclose(domains.lower, domains.upper, is_due, deadline)
        ends, cases = self._variables.bounds_in(enclosure), self._problem.cases.take(domains.case)
        descent = Lagrangian(enclosure, self._variables, ends, cases).descend(
            self._warm_start(domains, enclosure),
            self._first_mix(domains.case),
            tuning.PROGRAM_SPLIT_STEPS,
            threshold,
            deadline,
        )
        found, is_empty = descent.multipliers, (ends[0] > ends[1]).any(axis=0)
        bound = np.where(is_empty, -np.inf, np.fmin(domains.bound, descent.bound))
        scores = gap_scores(enclosure, self._variables, descent)
        inputs = range(enclosure.plan.inputs)
        candidates = [descent.corner, np.hstack([descent.points[slot][:, 0] for slot in inputs])]
        if len(chosen := self._nearly_linear(bound - threshold, scores)):
            narrowed = (
                np.vstack([domains.lower, domains.upper])
                != np.hstack(self._variables.root)[:, None]
            )
            limits, points = bound_by_lp(
                enclosure, self._variables, ends, cases, narrowed, chosen, deadline
            )
            bound[chosen] = np.fmin(bound[chosen], limits)
            candidates.append(points)
            self._budget.spend(len(chosen), np.count_nonzero(limits < threshold))
        alphas = [alpha[:, 0].T for alpha in found.alphas.values()]
        bounded = UnitDomains(
            bound,
            *ends,
            domains.case,
            domains.depth * (not is_due) + 1,
            np.vstack([np.empty((0, len(domains))), *alphas], dtype=np.float32),
            found.beta.astype(np.float32),
            found.mix,
        )
        kept = ~(bound < threshold) & ~is_empty
        return Bounded(bounded.take(kept), scores[:, kept], np.vstack(candidates))

    def split(self, domains: UnitDomains, choices: IndexArray) -> Split:
        variables, count = self._variables, len(domains)
        chosen, points, levels = np.zeros(count, np.intp), np.zeros(count), np.zeros((2, count))
        steps, first = np.full(count, -1), 0
        for operand in variables.operands:
            members = np.flatnonzero((first <= choices) & (choices < first + len(operand.elements)))
            elements, first = (
                operand.elements[choices[members] - first],
                first + len(operand.elements),
            )
            if not len(members):
                continue
            step, picked = (
                self._problem.program.steps[operand.step],
                (np.arange(len(members)), elements),
            )
            assert isinstance(step, Nonlinear)
            known = variables.known(domains.lower[:, members], domains.upper[:, members])
            argument = step.operands[operand.position]
            chosen[members] = variables.numbers(argument, elements)
            bounds = known[argument], known[operand.step]
            points[members] = split_points(step, operand.position, *bounds)[picked]
            if isinstance(step, Staircase):
                jump = step.curve.open_jump(*bounds)
                steps[members] = variables.numbers(operand.step, elements)
                levels[:, members] = jump.below[picked], jump.above[picked]
        # An earlier split of the same round may have left nothing to split. Then one half is whole.
        is_void = np.isnan(points)
        points[is_void], steps[is_void] = np.inf, -1
        return Split(chosen, points, steps, levels)

    def _enclose(self, lower: Array, upper: Array, tighten: bool, deadline: Deadline) -> Enclosure:
        """The bounds of every slot under the splits: by CROWN again, or else by intervals."""
        problem, count = self._problem, lower.shape[1]
        known, region = (
            self._variables.known(lower, upper),
            problem.region.take(np.zeros(count, np.intp)),
        )
        inputs = range(len(problem.program.input_names))
        if any(slot in self._variables.spans for slot in inputs):
            ends = (
                [np.broadcast_to(known[k][side], (count, known[k][side].shape[-1])) for k in inputs]
                for side in (0, 1)
            )
            region = region.within(*map(np.hstack, ends))
        method = "crown" if tighten else "ibp"
        return enclose(problem.row_program, region, method, known=known, deadline=deadline)  # type: ignore[arg-type]

    def _first_mix(self, cases: IndexArray) -> Array:
        own = self._problem.cases.take(cases)
        return initial_mix(own, self._row_sizes[own.rows])

    def _warm_start(self, domains: UnitDomains, enclosure: Enclosure) -> SplitMultipliers:
        """The parents' multipliers. A ReLU that has become stable gets its one true slope."""
        alphas, first = {}, 0
        for slot, own in self._first_alphas.items():
            step, alpha = enclosure.plan.steps[slot], domains.alpha[first : first + len(own)].T
            if isinstance(step, Piecewise):
                unstable = step.unstable(enclosure.interval(step.operands[0]))
                alpha = np.where(unstable, alpha, enclosure.relaxation(slot).alpha[:, 0])  # type: ignore[index]
            alphas[slot], first = alpha[:, None], first + len(own)
        return SplitMultipliers(alphas, domains.beta, domains.mix)

    def _nearly_linear(self, excess: Array, scores: Array) -> IndexArray:
        """The open domains whose relaxations are too tight to explain their bounds."""
        is_leaf = scores.max(axis=0, initial=-np.inf) == -np.inf
        explained = np.maximum(scores, 0).sum(axis=0)
        tight = np.flatnonzero((explained < tuning.EXPLAINED * excess) & ~is_leaf)
        allowed = tight[np.argsort(excess[tight])][: self._budget.allowed(len(excess))]
        return np.append(np.flatnonzero(is_leaf & (excess >= 0)), allowed)
