"""Sound bounds of a `Program`, over one box or a batch of them.

    enclosure = enclose(program, Region(lower, upper), "crown")    # ends are (boxes, inputs)
    enclosure.interval(slot)                # (lower, upper), each (boxes, size)
    upper_bounds(enclosure, rows)           # .upper, .slopes, .offset of rows @ flat output
    slot_bounds(program, lower, upper)      # one flat box: a flat (lower, upper) for every slot

`enclose` tightens only what shapes a relaxation, such as the units that may straddle a knot.
`slot_bounds` tightens the outputs too. Bounds include rounding, are never NaN, and are infinite
after an overflow. A deadline that has passed leaves sound but looser bounds.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from math import prod
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program.affine_arithmetic import AffineForms, pays_forwards
from ncet_dsl.bounding.program.alpha_crown import Effort, descend
from ncet_dsl.bounding.program.enclosure import Enclosure, LinearBound, Objective
from ncet_dsl.bounding.program.memory import rows_per_chunk
from ncet_dsl.bounding.program.placement import proving_backend
from ncet_dsl.bounding.program.plan import plan_of
from ncet_dsl.bounding.program.receptive_fields import units_read
from ncet_dsl.bounding.program.refinement import damped, refined, slots_to_damp
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.backends import on_host
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.numerics.hardware import on_threads
from ncet_dsl.primitives.program import Program

Propagation: TypeAlias = Literal["ibp", "crown", "alpha-crown"]


def enclose(
    program: Program,
    region: Region,
    method: Propagation = "crown",
    *,
    known: Mapping[int, Interval] | None = None,
    whole: Collection[int] = (),
    iterations: int = tuning.HIDDEN_STEPS,
    deadline: Deadline = NEVER,
    memory: float = Effort.memory,
    mixed: bool = False,
    outputs: IndexArray | None = None,
) -> Enclosure:
    """Bound the slots of a program.

    Args:
        program: What to bound.
        region: The flat inputs.
        method: "alpha-crown" runs "crown" first, unless something is `known`.
        known: Proven bounds of some slots, such as an earlier `Enclosure.bounds`. They
            broadcast to `(boxes, size)`.
        whole: Slots to tighten in every unit, whether or not a relaxation depends on them.
        iterations: The steps of descent for each bound of "alpha-crown".
        deadline: When to stop tightening.
        memory: The bytes that a backward pass may hold.
        mixed: If the free inputs are few, bound forwards first, and backwards only what is loose.
        outputs: The elements of the flat output that matter. Units outside their receptive field
            are not tightened.
    """
    if method == "alpha-crown" and known is None:
        known = enclose(program, region, whole=whole, deadline=deadline, memory=memory).bounds
    plan = plan_of(program)
    enclosure = Enclosure(plan, region)
    effort = Effort(iterations if method == "alpha-crown" else 0, deadline, memory)
    wanted = {} if method == "ibp" else plan.deciding | dict.fromkeys(whole)
    wanted = {slot: curves for slot, curves in wanted.items() if slot not in plan.exact}
    if not region.is_box and not known:
        # Intervals see only the box around the set, so every method gives the first layer the set.
        first = plan.exact & {*plan.deciding, *whole} - set(range(plan.inputs))
        wanted |= {slot: plan.deciding.get(slot) if region.dear else None for slot in first}
    deadline.charge(tuning.ENCLOSING_PASSES * enclosure.pass_work(plan.output, enclosure.boxes))
    with np.errstate(all="ignore"):
        if mixed and not whole and pays_forwards(plan, region):
            enclosure.forms = AffineForms(enclosure.plan, region)
        forms, field = enclosure.forms, {} if outputs is None else units_read(plan, outputs)
        is_dear = plan.sizes[-1] * max(plan.work) > tuning.MOST_SLOT_WORK
        may_damp = is_dear and method == "crown" and not known and forms is None
        to_damp = slots_to_damp(Enclosure(plan, region)) if may_damp else []
        for slot in sorted({*plan.live, *whole}):
            enclosure.interval(slot)
            if known and slot in known:
                enclosure.narrow(slot, *known[slot])
            if forms is not None:
                enclosure.narrow(slot, *forms.bounds(slot, enclosure))
            if slot in to_damp:
                enclosure.bounds[slot] = damped(enclosure, slot, effort)
            if slot in wanted:
                among = field.get(slot, np.True_)
                if forms is not None and region.is_box:
                    among = among & forms.is_loose(slot)
                enclosure.bounds[slot] = refined(enclosure, slot, wanted[slot], effort, among)
    return enclosure


def slot_bounds(
    program: Program,
    lower: Array,
    upper: Array,
    method: Propagation = "crown",
    *,
    known: Sequence[Interval] | None = None,
    within: Region | None = None,
    deadline: Deadline = NEVER,
) -> list[Interval]:
    """Flat bounds of every slot over one flat box, or its part `within` a smaller set.

    They are no looser than any that are `known`.
    """
    ends = lower[None], upper[None]
    region = Region(*ends) if within is None else within.within(*ends)
    earlier = None if known is None else dict(enumerate(known))
    whole = {program.output, *(program.slots[name] for name in program.output_names)}
    enclosure = enclose(program, region, method, known=earlier, whole=whole, deadline=deadline)
    for slot, bounds in (earlier or {}).items():
        enclosure.narrow(slot, *bounds)
    return [(low[0], high[0]) for low, high in map(enclosure.interval, range(len(program.steps)))]


def upper_bounds(
    enclosure: Enclosure,
    rows: Array,
    *,
    iterations: int = 0,
    target: Array | float | None = None,
    deadline: Deadline = NEVER,
    memory: float = Effort.memory,
    stop: int = 0,
) -> LinearBound:
    """Bound `rows @ flat output` from above, by a linear function of the input and by a number.

    Args:
        enclosure: The bounds of the slots.
        rows: `(rows, outputs)`, or `(boxes, rows, outputs)`.
        iterations: Steps of descent on the slopes of the relaxations; 0 is plain CROWN.
        target: Descent stops when every row is below this. It broadcasts to `(boxes, rows)`.
        deadline: When to stop descending. Of many dear rows, those left then get intervals.
        memory: The bytes that a backward pass may hold.
        stop: The last of the slots that are taken by their intervals.
    """
    plan, shape = enclosure.plan, (enclosure.boxes, rows.shape[-2])
    work = (1 + 2 * iterations) * plan.work[plan.output]
    effort = Effort(iterations, deadline, memory, 0.0 if target is not None else prod(shape) * work)
    weights = rows if rows.shape[:-1] == shape else np.broadcast_to(rows, (*shape, rows.shape[-1]))
    targets = None if target is None else np.broadcast_to(target, shape)
    limit = rows_per_chunk(plan, plan.output, effort)
    together = max(1, limit // max(1, shape[1]))
    inputs = enclosure.region.lower.shape[1]
    result = LinearBound(np.empty(shape), np.empty((*shape, inputs)), np.empty(shape))

    def bound_chunk(first: tuple[int, int]) -> None:
        chunk = slice(first[0], first[0] + together), slice(first[1], first[1] + limit)
        boxes = np.arange(shape[0])[chunk[0]] if together < shape[0] else None
        backend = proving_backend(enclosure, plan.output, owed[chunk].size)
        last = plan.output if plan.is_dear(prod(shape)) and deadline.expired else stop
        objective = Objective({plan.output: backend.array(weights[chunk])}, owed[chunk], last)
        aim = None if targets is None else targets[chunk]
        part = descend(enclosure, objective, boxes, effort, aim)
        result.upper[chunk], result.offset[chunk] = part.upper, part.offset
        result.slopes[chunk] = on_host(part.slopes)

    with np.errstate(all="ignore"):
        owed = enclosure.objective({plan.output: weights}).offset
        firsts = product(range(0, shape[0], together), range(0, shape[1], limit))
        list(on_threads(bound_chunk, firsts, min(limit, owed.size) * work))
    return result
