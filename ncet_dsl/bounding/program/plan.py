"""What the bounds work out once for each program."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from weakref import WeakKeyDictionary

import numpy as np

from ncet_dsl.bounding import tuning
from ncet_dsl.numerics.hardware import current_hardware
from ncet_dsl.numerics.rounding import UNIT_ROUNDOFF, roundoff
from ncet_dsl.primitives.convolution import Convolution, TransposedConvolution
from ncet_dsl.primitives.maps import Diagonal, Gather, Identity, LinearMap
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine, Elementwise, Max, Piecewise, Source, Staircase, Step


@dataclass(frozen=True, eq=False)
class Plan:
    """A program with its shifts fused into the affine steps before them. Slots keep their values.

    Attributes:
        live: The slots that the output or a relaxed step depends on, in order.
        deciding: For each slot whose bounds shape a relaxation, the steps that it may leave
            unstable, or None if all of its units matter.
        exact: The slots whose intervals over a box cannot be improved.
        stops: Where the backward passes that tighten each slot end. In a deep program that is
            short of the inputs, so that time grows with the depth and not with its square.
        work: About how many operations one row takes, from each slot back to its stop.
        relative: A limit on the relative rounding of any sum in a backward pass.
    """

    steps: tuple[Step, ...]
    origins: tuple[Origin, ...]
    inputs: int
    output: int
    live: tuple[int, ...]
    deciding: dict[int, list[Piecewise | Staircase] | None]
    exact: frozenset[int]
    stops: tuple[int, ...]
    work: tuple[int, ...]
    relative: float

    def reaching(self, layers: int) -> "Plan":
        """The plan whose backward passes go through so many nonlinear layers at most."""
        stops, work = _passes(self.steps, layers)
        return replace(self, stops=stops, work=work)

    @cached_property
    def widest(self) -> tuple[int, ...]:
        """The most coefficients of one row on one step, up to each slot."""
        return tuple(accumulate(map(_width, self.steps), max))

    @cached_property
    def step_counts(self) -> tuple[int, ...]:
        """The steps up to each slot. One without an exact MILP has the Python of five."""
        return tuple(accumulate(1 if step.has_exact_milp else 5 for step in self.steps))

    @cached_property
    def curved_sizes(self) -> tuple[int, ...]:
        """The number of elements of such steps, up to each slot."""
        return tuple(accumulate(step.size * (not step.has_exact_milp) for step in self.steps))

    def is_portable(self, slot: int) -> bool:
        """Whether a pass from a slot is mostly affine steps and ReLUs, which run on any backend."""
        return tuning.CURVE_WORK * self.curved_sizes[slot] < self.work[slot]

    def is_dear(self, rows: int) -> bool:
        """Whether a pass of so many rows from the output takes long."""
        return rows * self.work[self.output] > tuning.DEAR_ROWS_WORK

    def speed(self, slot: int) -> int:
        """How many cores the current hardware stands for, in a pass from a slot."""
        return current_hardware().speed if self.is_portable(slot) else 1

    @cached_property
    def convolution_share(self) -> float:
        """How much of a whole pass's work is in convolutions."""
        convolving = sum(step_work(step) for step in self.steps if _convolves(step))
        return convolving / max(1, sum(map(step_work, self.steps)))

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of elements up to each slot."""
        return tuple(accumulate(step.size for step in self.steps))


_PLANS: WeakKeyDictionary[Program, Plan] = WeakKeyDictionary()


def plan_of(program: Program) -> Plan:
    """The plan of `program`, made once."""
    if program not in _PLANS:
        steps: list[Step] = []
        for step in program.steps:
            steps.append(_fused(step, steps))
        edges = sum(len(step.operands) for step in steps)
        stops, work = _passes(steps)
        _PLANS[program] = Plan(
            steps=tuple(steps),
            origins=program.origins,
            inputs=len(program.input_names),
            output=program.output,
            live=_live(steps, program.output),
            deciding=_deciding(steps),
            exact=_exact(steps),
            stops=stops,
            work=work,
            relative=2 * roundoff(max(map(_width, steps)) + 2 * edges),
        )
    return _PLANS[program]


def _fused(step: Step, earlier: list[Step]) -> Step:
    if not isinstance(step, Affine) or [type(linear) for linear in step.maps] != [Identity]:
        return step
    inner = earlier[step.operands[0]]
    if not isinstance(inner, Affine):
        return step
    offset = inner.offset + step.offset
    error = inner.offset_error + step.offset_error + 2 * UNIT_ROUNDOFF * np.abs(offset)
    return replace(inner, offset=offset, offset_error=error)


def _live(steps: list[Step], output: int) -> tuple[int, ...]:
    live = {output} | {slot for slot, step in enumerate(steps) if not isinstance(step, Affine)}
    for slot in reversed(range(len(steps))):
        if slot in live:
            live.update(steps[slot].operands)
    return tuple(sorted(live))


def _deciding(steps: list[Step]) -> dict[int, list[Piecewise | Staircase] | None]:
    deciding: dict[int, list[Piecewise | Staircase] | None] = {}
    for slot in reversed(range(len(steps))):
        step = steps[slot]
        if isinstance(step, Affine):
            continue
        for operand in step.operands:
            curves = deciding.get(operand, [])
            if (
                isinstance(step, Piecewise | Staircase)
                and slot not in deciding
                and curves is not None
            ):
                deciding[operand] = [*curves, step]
            else:
                deciding[operand] = None
    # The range of a curve follows from its operand's, and no backward pass improves on that.
    return {
        slot: need for slot, need in deciding.items() if not isinstance(steps[slot], Elementwise)
    }


def _exact(steps: list[Step]) -> frozenset[int]:
    """Slots one map away from independent values: the inputs, perhaps moved, scaled and shifted."""
    independent = {slot for slot, step in enumerate(steps) if isinstance(step, Source)}
    exact = set(independent)
    for slot, step in enumerate(steps):
        if isinstance(step, Affine) and len(step.maps) == 1:
            (linear,), (operand,) = step.maps, step.operands
            if operand in independent or (operand in exact and linear.fan_in == 1):
                exact.add(slot)
            if operand in independent and keeps_apart(linear):
                independent.add(slot)
        elif isinstance(step, Affine) and not step.maps:
            exact.add(slot)
    return frozenset(exact)


def keeps_apart(linear: LinearMap) -> bool:
    """Whether the map only moves and scales elements, and uses none of them twice."""
    if isinstance(linear, Gather):
        return bool(np.bincount(linear.indices[linear.indices >= 0]).max(initial=0) <= 1)
    return isinstance(linear, Identity | Diagonal)


def _convolves(step: Step) -> bool:
    maps = step.maps if isinstance(step, Affine) else ()
    return any(isinstance(linear, Convolution | TransposedConvolution) for linear in maps)


def _width(step: Step) -> int:
    return step.groups.size if isinstance(step, Max) else step.size


def _passes(
    steps: Sequence[Step], layers: float = np.inf
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each slot, where its backward pass stops, and the work of a row."""
    depths: list[int] = []
    for step in steps:
        before = max((depths[operand] for operand in step.operands), default=0)
        depths.append(before + (not isinstance(step, Source | Affine)))
    reach = min(layers, max(tuning.LEAST_REACH, tuning.LAYER_PASSES // max(1, *depths)))
    # The last slot such that all up to it lie out of reach.
    stops = np.searchsorted(np.maximum.accumulate(depths), np.subtract(depths, reach)) - 1
    stops, work = np.maximum(stops, 0), np.cumsum([step_work(step) for step in steps])
    return tuple(stops.tolist()), tuple((work - work[stops]).tolist())


def step_work(step: Step) -> int:
    """About how many operations one row takes through a step."""
    # An elementwise pass moves memory, which costs as much as some dozens of products in BLAS.
    products = sum(linear.fan_in for linear in step.maps) if isinstance(step, Affine) else 32
    return step.size * products
