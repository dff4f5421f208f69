"""Optimisation-based bound tightening, under all the problem's rows and the incumbent's cutoff.

Each bound comes from an LP over the relaxed whole model, and is proven from its duals. A copy is
encoded again after each layer, so the next layer's LPs are tighter and smaller.
"""

from collections import deque
from dataclasses import replace

import numpy as np

from ncet_dsl.arrays import IndexArray, Interval
from ncet_dsl.bounding.program.propagation import slot_bounds
from ncet_dsl.embedded import tuning
from ncet_dsl.embedded.master.propagation import BoundPropagation
from ncet_dsl.embedded.master.whole_model import BoundedCopy, WholeModel
from ncet_dsl.embedded.points.incumbent import Incumbent
from ncet_dsl.lp.outer_approximation import OuterApproximation
from ncet_dsl.lp.ranges import tighten_form
from ncet_dsl.lp.session import ProvenInfeasibleError
from ncet_dsl.lp.tolerances import LP_FEASIBILITY
from ncet_dsl.milp.encode.size import encoding_cost
from ncet_dsl.milp.tighten.by_lp import deciding_elements
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.primitives.steps import Affine, Piecewise, Source

METHOD = "linear program"
_ROOM = 1e-5
"""The share of its range that a bound is eased by, so that solvers' points stay within it."""


class Tightening:
    """The copies' bounds, which hold at every point that is as good as the incumbent.

    Attributes:
        networks: Each copy, with its bounds so far.
        model: The master, within the bounds so far and with any cuts that were added.
        may_pay: Whether another round is likely to gain enough.
    """

    def __init__(self, incumbent: Incumbent) -> None:
        self._incumbent, self._master = incumbent, incumbent.master
        master = incumbent.master
        self.networks = [
            BoundedCopy(*pair) for pair in zip(master.copies, master.bounds, strict=True)
        ]
        self.model = master.boxed
        self._ancestors = _ancestors(incumbent)
        self._waiting: deque[tuple[int, int, bool]] = deque()
        self._gains: list[float] = []
        """The share of its range that each unit has lost in this round."""
        self._cutoff, self.may_pay = -np.inf, True

    def whole_model(self, segments: int | None, deadline: Deadline) -> WholeModel:
        """The model for these bounds, with smooth curves cut into so many segments."""
        if not self._affords_encoding(deadline):
            return WholeModel(self.model, [BoundedCopy.as_encoded(n.copy) for n in self.networks])
        return WholeModel(self.model, [n.with_segments(segments) for n in self.networks])

    def _affords_encoding(self, deadline: Deadline) -> bool:
        steps = [step for network in self.networks for step in network.copy.program.steps]
        return deadline.affords(2 * sum(map(encoding_cost, steps)))

    @property
    def unstable(self) -> int:
        """How many units are not affine within their bounds."""
        return sum(network.unstable for network in self.networks)

    def advance(self, deadline: Deadline, least_units: int) -> None:
        """Go on for as long as rounds pay, and more than so many units are unstable."""
        incumbent = self._incumbent
        self.may_pay |= incumbent.has_gained_on(self._cutoff)
        while self.may_pay and self.unstable > least_units and not incumbent.is_settled:
            if deadline.expired or not self._affords_encoding(deadline):
                return
            if not self._waiting:
                self._propagate_cutoff(deadline)
                self._cutoff, self._gains = incumbent.value, []
                self._waiting += [
                    (k, *slot) for k in range(len(self.networks)) for slot in self._slots(k)
                ]
            try:
                self._gains += self._tighten(*self._waiting.popleft(), deadline)
            except ProvenInfeasibleError:
                incumbent.prove(METHOD, incumbent.value)
            if not self._waiting:
                self.may_pay = sum(self._gains) > tuning.WORTH_A_ROUND * len(self._gains)

    def bound_master(self, deadline: Deadline) -> None:
        """A first bound, with each network relaxed to the bounds of its outputs."""
        self._relaxation(WholeModel(self.model, []), deadline)

    def _propagate_cutoff(self, deadline: Deadline) -> None:
        """Propagation and CROWN do much of the work of the LPs, at a fraction of their cost."""
        incumbent = self._incumbent
        if not incumbent.has_gained_on(self._cutoff):
            return
        implied = BoundPropagation(self.model, self._master.cones)
        implied.cut_off(self._floor)
        implied.run(deadline)
        for number, network in enumerate(self.networks):
            bounds = implied.through_network(network.copy, network.bounds, deadline)
            self.networks[number] = (
                network if bounds is network.bounds else replace(network, bounds=bounds)
            )
        self.model = replace(self.model, lower=implied.lower, upper=implied.upper)

    @property
    def _floor(self) -> float:
        """The cutoff. It is a little below the incumbent, which so stays a start for the solver."""
        return self._incumbent.value - self._incumbent.gap.at(self._incumbent.value) / 100

    def _slots(self, number: int) -> list[tuple[int, bool]]:
        """The slots to tighten, and whether a known sign is all that matters of each."""
        program = self.networks[number].copy.program
        slots = dict.fromkeys(
            range(len(program.input_names) if program.input_size <= tuning.FEW_INPUTS else 0), False
        )
        for step in program.steps:
            is_relu = isinstance(step, Piecewise) and step.curve.is_relu
            if not isinstance(step, Source | Affine):
                slots |= {slot: slots.get(slot, True) and is_relu for slot in step.operands}
        return sorted(slots.items())

    def _wanted(self, network: BoundedCopy, slot: int) -> IndexArray:
        program, (lower, upper) = network.copy.program, network.bounds[slot]
        wanted = np.full(
            len(lower), slot < len(program.input_names) and program.input_size <= tuning.FEW_INPUTS
        )
        for step in program.steps:
            if slot in step.operands and not isinstance(step, Source | Affine):
                wanted |= deciding_elements(step, (lower, upper))
        return np.flatnonzero(wanted & (lower < upper))

    def _tighten(
        self, number: int, slot: int, until_signed: bool, deadline: Deadline
    ) -> list[float]:
        network = self.networks[number] = self.networks[number].with_segments(1)
        if not len(units := self._wanted(network, slot)):
            return []
        is_small = (
            sum(n.copy.binding.model.rows.matrix.nnz * n.unstable_share for n in self.networks)
            <= tuning.SMALL_MODEL
        )
        present = (
            list(range(len(self.networks))) if is_small else [*self._ancestors[number], number]
        )
        whole = WholeModel(self.model, [self.networks[k].with_segments(1) for k in present])
        outer = self._relaxation(whole, deadline)
        if self._incumbent.is_settled:
            return []
        lower, upper = (end.copy() for end in network.bounds[slot])
        before = lower[units], upper[units]
        form = whole.form(present.index(number), network.encoder.forms[slot][units])
        low, high = tighten_form(outer.lp, form, before, until_signed=until_signed)
        room, width = _ROOM * np.abs(high - low), before[1] - before[0]
        lower[units] = np.clip(np.minimum(low, high) - room, *before)
        upper[units] = np.clip(np.maximum(low, high) + room, *before)
        self._carry_forward(number, slot, (lower, upper), deadline)
        return list(1 - (upper - lower)[units] / width)

    def _relaxation(self, whole: WholeModel, deadline: Deadline) -> OuterApproximation:
        incumbent = self._incumbent
        near = None if incumbent.point is None else whole.lifted(incumbent.point)
        outer = OuterApproximation(whole.model, near, deadline, tolerance=LP_FEASIBILITY)
        bound = max(outer.bound(tuning.CUTTING_ROUNDS, incumbent.value), incumbent.value)
        incumbent.prove(METHOD, min(bound, incumbent.bound_by(METHOD)))
        if incumbent.point is not None:
            outer.cut_off(self._floor)
        return outer

    def _carry_forward(self, number: int, slot: int, ends: Interval, deadline: Deadline) -> None:
        network = self.networks[number]
        program, known = network.copy.program, list(network.bounds)
        known[slot] = ends
        box = np.hstack(known[: len(program.input_names)])
        bounds = slot_bounds(program, box[0], box[1], known=known, deadline=deadline)
        if any(np.any(low > high) for low, high in bounds):
            return  # the next LP will show whether no point is left
        self.networks[number] = replace(network, bounds=bounds)
        model = self.model
        low, high = network.copy.output_limits(bounds, model.width)
        low, high = np.maximum(model.lower, low), np.minimum(model.upper, high)
        if np.all(low <= high):
            self.model = replace(model, lower=low, upper=high)


def _ancestors(incumbent: Incumbent) -> list[list[int]]:
    """For each copy, the earlier ones whose outputs reach its input."""
    copies, found = incumbent.master.copies, list[list[int]]()
    owner = np.full(incumbent.master.model.width, -1)
    for number, (copy, form) in enumerate(zip(copies, incumbent.space.inputs, strict=True)):
        parents = set(owner[form.matrix.indices].tolist()) - {-1}
        found.append(sorted(parents.union(*(found[parent] for parent in parents))))
        owner[copy.results] = number
    return found
