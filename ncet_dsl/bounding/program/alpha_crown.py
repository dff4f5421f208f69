"""Choosing the relaxations' slopes by projected gradient descent: alpha-CROWN."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program.enclosure import Enclosure, LinearBound, Objective
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.adam import Adam
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.steps import Affine, Source


@dataclass(frozen=True)
class Effort:
    """What backward passes may spend: steps of descent, time and bytes."""

    iterations: int = 0
    deadline: Deadline = NEVER
    memory: float = 1e9


def descend(
    enclosure: Enclosure,
    objective: Objective,
    boxes: IndexArray | None,
    effort: Effort,
    target: Array | None = None,
) -> LinearBound:
    """The best pass for each row. Stops early once every row is below its `target`."""
    work = enclosure.pass_work(max(objective.weights), objective.offset.size)
    effort.deadline.charge(work)
    if not effort.iterations:
        return enclosure.backward(objective, boxes)
    alphas: dict[int, Array] = {}
    optimisers: dict[int, Adam] = {}
    best = latest = enclosure.backward(objective, boxes, alphas)
    for rate in np.geomspace(*tuning.ALPHA_RATES, effort.iterations):
        if effort.deadline.expired or (target is not None and (best.upper < target).all()):
            break
        _, gradients = relaxed_run(enclosure, latest, alphas, boxes, objective.stop)
        if not any(gradient.any() for gradient in gradients.values()):
            break
        for slot, gradient in gradients.items():
            if slot not in alphas:
                first = enclosure.relaxation(slot).alpha
                assert first is not None
                alphas[slot] = first if boxes is None else first[boxes]
                optimisers[slot] = Adam(*tuning.ALPHA_ADAM)
            moved = alphas[slot] - optimisers[slot].step(gradient, rate)
            alphas[slot] = np.fmin(np.fmax(moved, 0.0), 1.0)
        effort.deadline.charge(2 * work)
        latest = enclosure.backward(objective, boxes, alphas)
        better = latest.upper < best.upper
        best = LinearBound(
            np.minimum(latest.upper, best.upper),
            np.where(better[:, :, None], latest.slopes, best.slopes),
            np.where(better, latest.offset, best.offset),
        )
    return best


def relaxed_run(
    enclosure: Enclosure,
    result: LinearBound,
    alphas: Mapping[int, Array],
    boxes: IndexArray | None = None,
    stop: int = 0,
    wanted: Collection[int] = (),
) -> tuple[dict[int, Array], dict[int, Array]]:
    """Run the relaxed network from the input that attains a bound.

    Returns:
        The values of the slots that the bound needs or that are `wanted`, and the bound's gradient
        in the alpha of each step.
    """
    plan, shape = enclosure.plan, result.upper.shape
    region = enclosure.region if boxes is None else enclosure.region.take(boxes)
    ends = np.cumsum([step.size for step in plan.steps[: plan.inputs - 1]], dtype=np.intp)
    points = dict(enumerate(np.split(region.maximizer(result.slopes), ends, axis=2)))
    needed = {*result.weights, *wanted}
    for slot in range(max(needed, default=0), stop, -1):
        if slot in needed:
            needed.update(plan.steps[slot].operands)
    gradients = {}
    for slot in sorted(needed - points.keys()):
        step = plan.steps[slot]
        if slot <= stop:
            box = Region(
                *(end if boxes is None else end[boxes] for end in enclosure.interval(slot))
            )
            points[slot] = box.maximizer(result.weights[slot])
            continue
        operands = [points[operand] for operand in step.operands]
        if isinstance(step, Affine) or slot not in result.weights:
            assert not isinstance(step, Source)
            value = step.evaluate(*[point.reshape(-1, point.shape[2]) for point in operands])
            rows = np.broadcast_to(value, (result.upper.size, step.size))
            points[slot] = rows.reshape(*shape, step.size)
            continue
        relaxation = enclosure.relaxation(slot)
        if boxes is not None:
            relaxation = relaxation.take(boxes)
        weights = result.weights[slot]
        points[slot], gradient = relaxation.forward(weights, alphas.get(slot), *operands)
        if gradient is not None and relaxation.alpha is not None:
            gradients[slot] = gradient
    return points, gradients
