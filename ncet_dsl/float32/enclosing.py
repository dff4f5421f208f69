"""The program that covers every float32 execution of a graph on some inputs.

Each step's error comes from bounds of its operands, which include the errors of all earlier steps.
An execution at one input is then the program with each offset moved by a fixed amount within its
`offset_error`. Bounds and proofs hold for all such programs, and so for all executions.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.bounding.program.alpha_crown import Effort
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.bounding.program.memory import share_out
from ncet_dsl.bounding.program.plan import plan_of
from ncet_dsl.bounding.program.refinement import refined
from ncet_dsl.bounding.regions import Region
from ncet_dsl.float32.model import Float32Model, StepErrors
from ncet_dsl.ir.graph import Graph
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine

Arithmetic: TypeAlias = Literal["real", "float32"]

_FEW_INPUTS = 12
"""With more free inputs than this, a thousand parts are no tighter than the whole box."""
_MOST_PARTS, _MOST_ELEMENTS = 1024, 1 << 23
_LOOSE = 4.0
"""A part is split while its errors are this many times those at sampled points."""
_SAMPLES = 32
_MEMORY = 2e9


@dataclass(frozen=True, eq=False)
class Float32Program:
    """A program whose errors cover float32.

    Attributes:
        overflow: The first node that may overflow. The steps from there on are unbounded.
    """

    program: Program
    overflow: Origin | None


def float32_program(
    graph: Graph,
    region: Region,
    deadline: Deadline,
    *,
    crown: bool = True,
    split_until: Deadline | None = None,
    memory: float = _MEMORY,
) -> Float32Program:
    """One program for all the sets of a region.

    Args:
        graph: The network.
        region: The flat inputs.
        deadline: When to stop tightening the bounds that the errors come from.
        crown: Whether to tighten them at all.
        split_until: Until then, boxes are split to get smaller errors. See `splitting_pays`.
        memory: The bytes of working memory.
    """
    model, count = Float32Model(graph), len(region.lower)
    if not count:
        return Float32Program(model.program, None)
    size, room = share_out(plan_of(model.program), memory / 2, "crown" if crown else "ibp", 0)
    effort = Effort(0, deadline, room) if crown else None
    with np.errstate(all="ignore"):
        errors = _errors(model, region if count <= size else region.take(np.arange(size)), effort)
        if split_until and count <= size and len(errors) == len(model.program.steps):
            errors = _by_splitting(model, region, errors, split_until, size)
        largest = [error.max(axis=0, initial=0.0) for error in errors]
        for first in range(size, count, size):
            errors = _errors(model, region.take(np.arange(first, min(first + size, count))), effort)
            largest = [np.maximum(a, b.max(axis=0)) for a, b in zip(largest, errors, strict=False)]
    origins = model.program.origins[len(largest) :]
    return Float32Program(model.with_errors(largest), origins[0] if origins else None)


def splitting_pays(region: Region) -> bool:
    """Whether parts of the region can have much smaller errors than the whole."""
    free = (region.lower < region.upper).any(axis=0).sum()
    return bool(region.is_box and 0 < free <= _FEW_INPUTS)


def _errors(model: Float32Model, region: Region, effort: Effort | None) -> list[Array]:
    """The `(boxes, size)` error of each slot, up to the first that may overflow."""
    plan = plan_of(model.program)
    steps = list(plan.steps)
    # The bounds of a slot read no later step, so each gets its error just before it is bounded.
    enclosure = Enclosure(replace(plan, steps=steps), region)  # type: ignore[arg-type]
    step_errors, errors, added = StepErrors(model, enclosure.interval), [], {}
    for slot, step in enumerate(model.program.steps):
        error = step_errors.at(slot) if isinstance(step, Affine) else np.zeros((1, 1))
        if not np.isfinite(error).all():
            break
        errors.append(np.broadcast_to(error, (enclosure.boxes, error.shape[1])))
        if isinstance(planned := steps[slot], Affine):
            added[slot] = error.max(axis=0, initial=0.0)
            if planned is not step:  # the plan has fused it with the step before it
                added[slot] = added[slot] + added[step.operands[0]]
            steps[slot] = replace(planned, offset_error=planned.offset_error + added[slot])
        if effort and slot in plan.deciding and not (slot in plan.exact and region.is_box):
            enclosure.bounds[slot] = refined(enclosure, slot, plan.deciding[slot], effort)
    return errors


def _by_splitting(
    model: Float32Model, region: Region, errors: list[Array], until: Deadline, batch: int
) -> list[Array]:
    """The errors over parts of the boxes. On a wide box, CROWN overrates deep values vastly."""
    program, lower, upper = model.program, region.lower, region.upper
    most = min(_MOST_PARTS, _MOST_ELEMENTS // plan_of(program).sizes[-1])
    random = np.random.default_rng(0)
    chosen = np.arange(_SAMPLES) * len(lower) // _SAMPLES
    points = random.uniform(lower[chosen], upper[chosen])
    weights = random.normal(size=(_SAMPLES, program.output_size))
    steepness = np.abs(program.gradient(program.run(points), weights)).mean(axis=0)
    steepness = np.nan_to_num(steepness / steepness.max()) + 1e-3
    sampled = [error.max(axis=0).sum() for error in _errors(model, Region(points, points), None)]
    while len(lower) < most and not until.expired:
        ratios = [e.sum(axis=1) / s for e, s in zip(errors, sampled, strict=False) if s > 0]
        looseness = np.max(ratios, axis=0)
        worst = np.flatnonzero(looseness > max(_LOOSE, looseness.max() / 2))
        if not len(worst := worst[: max(1, min(batch, most - len(lower)) // 2)]):
            break
        halves = _halves(lower[worst], upper[worst], steepness)
        found = _errors(model, halves, Effort(0, NEVER))
        if len(found) < len(errors):
            break
        kept, parents = np.setdiff1d(np.arange(len(lower)), worst), np.tile(worst, 2)
        errors = [
            np.vstack([old[kept], np.minimum(new, old[parents])])
            for old, new in zip(errors, found, strict=True)
        ]
        lower, upper = (
            np.vstack([lower[kept], halves.lower]),
            np.vstack([upper[kept], halves.upper]),
        )
    return errors


def _halves(lower: Array, upper: Array, steepness: Array) -> Region:
    """The lower halves of the boxes and then the upper ones, across the side that matters most."""
    is_cut = np.arange(lower.shape[1]) == ((upper - lower) * steepness).argmax(axis=1)[:, None]
    middle = np.clip(lower / 2 + upper / 2, lower, upper)
    return Region(
        np.vstack([lower, np.where(is_cut, middle, lower)]),
        np.vstack([np.where(is_cut, middle, upper), upper]),
    )
