"""Bounding and folding a piecewise-linear program in one forward pass.

Each value is carried as a linear form in the free inputs and the unstable ReLUs before it. That
costs one pass for each of those, where CROWN costs two for each unit that intervals leave in
doubt. With few free inputs, the first number is far smaller.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.duplicate_units import equal_rows
from ncet_dsl.bounding.folded.folding import LARGEST_NOISE, finished
from ncet_dsl.bounding.folded.linear_forms import Block, LinearForm, dense, through_affine
from ncet_dsl.bounding.folded.network import FoldedNetwork, unit_scales
from ncet_dsl.bounding.folded.relu_decomposition import ReluDecomposition
from ncet_dsl.bounding.folded.scaled_region import ScaledRegion
from ncet_dsl.bounding.folded.tightening import bound_rows
from ncet_dsl.bounding.intervals import centre_and_radius, finite_or, meet
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.bounding.program.plan import plan_of
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import on_threads
from ncet_dsl.primitives.program import Program
from ncet_dsl.primitives.steps import Affine, Max, Piecewise, Source


def folds_forwards(program: Program, intervals: Enclosure) -> bool:
    """Whether the forward pass is likely to be much cheaper than CROWN, given plain intervals."""
    plan, region = intervals.plan, intervals.region
    free = np.count_nonzero(region.lower < region.upper)
    if program.inexact_slots or not free:
        return False
    backward = sum(
        step.unstable(intervals.interval(step.operands[0])).sum() * plan.work[step.operands[0]]
        for step in plan.steps
        if isinstance(step, Piecewise | Max) and step.operands[0] not in plan.exact
    )
    forward = tuning.FORWARD_ADVANTAGE * free * plan.work[plan.output]
    return bool(backward > max(forward, tuning.LEAST_FORWARD_WORK))


class ForwardFolding:
    """The pass. It stops early if it runs out of time or memory, and its bounds hold even so.

    Attributes:
        bounds: Proven bounds of the program's slots, as far as the pass got.
    """

    def __init__(self, program: Program, intervals: Enclosure, deadline: Deadline) -> None:
        known = [intervals.interval(slot) for slot in range(len(program.steps))]
        known = [(lower[0], upper[0]) for lower, upper in known]
        self._slots = list(range(len(known)))
        if not all(_is_affine_or_relu(step) for step in program.steps):
            relus = ReluDecomposition(program, known)
            program, known, self._slots = relus.program, relus.bounds, relus.slots
        centre, radius = centre_and_radius(intervals.region.lower[0], intervals.region.upper[0])
        region = None if intervals.region.is_box else ScaledRegion(intervals.region, centre, radius)
        inputs, none = np.count_nonzero(radius), np.empty(0)
        cases, tiles = Cases.of_single_rows(np.arange(0)), np.zeros(len(centre), np.intp)
        self._network = FoldedNetwork(
            centre,
            radius,
            np.empty((0, inputs)),
            none,
            none,
            (0,),
            none,
            none,
            cases,
            tiles,
            region,
        )
        self._forms, self._known = self._input_forms(program), dict(enumerate(known))
        self._is_complete = self._run(program, deadline)
        self.bounds = {slot: self._known[own] for slot, own in enumerate(self._slots)}

    def network(self, rows: Affine, cases: Cases, deadline: Deadline) -> FoldedNetwork | None:
        """Some rows over the program's inputs and output, unless the pass fell short."""
        if not self._is_complete:
            return None
        operands = [self._forms[self._slots[slot]] for slot in rows.operands]
        form = through_affine(rows, operands, [False] * len(operands), deadline)
        if form is None:
            return None
        network = replace(self._with_rows(form, np.arange(rows.size)), cases=cases)
        # Going forwards, rounding errors grow from layer to layer as intervals do.
        is_accurate = network.error[network.units :] <= tuning.FORWARD_ERROR * form.sizes
        return finished(network) if is_accurate.all() else None

    def _input_forms(self, program: Program) -> dict[int, LinearForm]:
        centre, radius, names = self._network.centre, self._network.radius, program.input_names
        free, forms = np.flatnonzero(radius), {}
        whole = csr_array((radius[free], (np.arange(len(free)), free)), (len(free), len(radius)))
        for slot, span in enumerate(program.span(name, names) for name in names):
            sizes = np.abs(centre[span]) + radius[span]
            forms[slot] = LinearForm(_blocks(whole[:, span], 0), centre[span], 0 * sizes, sizes)
        return forms

    def _run(self, program: Program, deadline: Deadline) -> bool:
        plan, forms = plan_of(program), self._forms
        last_use = {operand: slot for slot in plan.live for operand in plan.steps[slot].operands}
        last_use |= dict.fromkeys([*range(plan.inputs), plan.output], -1)
        for slot in plan.live[plan.inputs :]:
            step, symbols = plan.steps[slot], self._network.weights.shape[1]
            if symbols * step.size > tuning.MOST_FORWARD_NUMBERS:
                return False
            spent = [
                last_use[k] == slot and k not in step.operands[n + 1 :]
                for n, k in enumerate(step.operands)
            ]
            if isinstance(step, Affine):
                form = through_affine(step, [forms[k] for k in step.operands], spent, deadline)
            else:
                form = self._through_relu(step.operands[0], spent[0], deadline)
            if form is None or not (form.sizes + form.error < LARGEST_NOISE).all():
                return False
            forms[slot] = form
            for operand in step.operands:
                if last_use[operand] == slot:
                    forms.pop(operand, None)
        return True

    def _through_relu(self, slot: int, is_spent: bool, deadline: Deadline) -> LinearForm | None:
        form, network = self._forms[slot], self._network
        symbols, ones = network.weights.shape[1], np.ones(network.inputs)
        low, high = form.interval(
            np.append(-ones, 0 * network.upper), np.append(ones, network.upper)
        )
        lower, upper = meet(self._known[slot], (finite_or(low, -np.inf), finite_or(high, np.inf)))
        doubtful = np.flatnonzero((lower < 0) & (upper > 0))
        for first in range(0, len(doubtful) * bool(network.units), tuning.FORWARD_ROWS):
            own = doubtful[first : first + tuning.FORWARD_ROWS]
            known = lower[own], upper[own]
            lower[own], upper[own] = bound_rows(self._with_rows(form, own), known, deadline)
        self._known[slot] = lower, upper
        unstable = np.flatnonzero((lower < 0) & (upper > 0))
        if deadline.expired or len(unstable) * symbols > tuning.MOST_FOLDED_WEIGHTS:
            return None
        rows = form.rows(unstable, symbols)
        leaders, signs, gaps = equal_rows(rows, form.offset[unstable])
        units, place = np.unique(leaders, return_inverse=True)
        if (symbols + len(units)) ** 2 > tuning.MOST_FOLDED_WEIGHTS:
            return None
        scales = self._add_units(form, unstable[units], rows[units], (lower, upper))
        # relu(z) is its leader's if they are equal, and z more than that if they are opposite.
        passed = lower >= 0
        passed[unstable] = signs < 0
        firsts = list(form.blocks)
        due = map(form.blocks.pop if is_spent else form.blocks.__getitem__, firsts)
        masked = on_threads(lambda block: dense(block) * passed, due, form.copy_work)
        blocks: dict[int, Block] = dict(zip(firsts, masked, strict=True))
        shape = (len(units), len(passed))
        blocks |= _blocks(csr_array((scales[place], (place, unstable)), shape), symbols)
        error, sizes = form.error * passed, form.sizes * passed
        apart = form.error[unstable] + form.error[unstable[leaders]] + gaps
        error[unstable] += np.where(leaders == np.arange(len(leaders)), 0.0, apart)
        sizes[unstable] += scales[place]
        return LinearForm(blocks, form.offset * passed, error, sizes)

    def _add_units(self, form: LinearForm, units: IndexArray, rows: Array, ends: Interval) -> Array:
        """Make some elements the next layer of the network, and give what each is scaled by."""
        network, lower, upper = self._network, ends[0][units], ends[1][units]
        scales = unit_scales(lower, upper)
        if len(units):
            weights = np.vstack([network.weights, rows / scales[:, None]])
            self._network = replace(
                network,
                weights=np.pad(weights, ((0, 0), (0, len(units)))),
                offset=np.append(network.offset, form.offset[units] / scales),
                error=np.append(network.error, form.error[units] / scales),
                starts=(*network.starts, network.units + len(units)),
                lower=np.append(network.lower, lower / scales),
                upper=np.append(network.upper, upper / scales),
            )
        return scales

    def _with_rows(self, form: LinearForm, elements: IndexArray) -> FoldedNetwork:
        network = self._network
        return replace(
            network,
            weights=np.vstack([network.weights, form.rows(elements, network.weights.shape[1])]),
            offset=np.append(network.offset, form.offset[elements]),
            error=np.append(network.error, form.error[elements]),
        )


def _is_affine_or_relu(step: object) -> bool:
    return isinstance(step, Source | Affine) or (isinstance(step, Piecewise) and step.curve.is_relu)


def _blocks(coefficients: csr_array, first: int) -> dict[int, Block]:
    starts = range(0, coefficients.shape[0], tuning.FORWARD_BLOCK)
    return {first + k: coefficients[k : k + tuning.FORWARD_BLOCK] for k in starts}
