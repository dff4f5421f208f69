"""Choosing the relaxations' slopes by projected gradient descent: alpha-CROWN."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.program.enclosure import Enclosure, Objective, Pass
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.steps import Affine

_FIRST_STEP, _LAST_STEP = 0.4, 0.02
_MOMENTUM, _MEMORY = 0.6, 0.9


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
) -> Pass:
    """The best pass for each row. Stops early once every row is below its `target`."""
    if not effort.iterations:
        return enclosure.backward(objective, boxes)
    alphas: dict[int, Array] = {}
    moments: dict[int, tuple[Array, Array]] = {}
    best = latest = enclosure.backward(objective, boxes, alphas)
    for count, size in enumerate(np.geomspace(_FIRST_STEP, _LAST_STEP, effort.iterations), 1):
        if effort.deadline.expired or (target is not None and (best.upper < target).all()):
            break
        gradients = _gradients(enclosure, objective.stop, latest, boxes, alphas)
        if not any(gradient.any() for gradient in gradients.values()):
            break
        rate = size * np.sqrt(1 - _MEMORY**count) / (1 - _MOMENTUM**count)
        for slot, gradient in gradients.items():
            moments[slot] = mean, power = _moments(moments.get(slot), gradient)
            moved = alphas[slot] - rate * mean / (np.sqrt(power) + 1e-150)
            alphas[slot] = np.fmin(np.fmax(moved, 0.0), 1.0)
        latest = enclosure.backward(objective, boxes, alphas)
        better = latest.upper < best.upper
        best = Pass(
            np.minimum(latest.upper, best.upper),
            np.where(better[:, :, None], latest.slopes, best.slopes),
            np.where(better, latest.offset, best.offset),
        )
    return best


def _moments(earlier: tuple[Array, Array] | None, gradient: Array) -> tuple[Array, Array]:
    mean, power = (1 - _MOMENTUM) * gradient, (1 - _MEMORY) * np.square(gradient)
    if earlier is not None:
        mean += _MOMENTUM * earlier[0]
        power += _MEMORY * earlier[1]
    return mean, power


def _gradients(
    enclosure: Enclosure,
    stop: int,
    result: Pass,
    boxes: IndexArray | None,
    alphas: dict[int, Array],
) -> dict[int, Array]:
    """Run the relaxed network from the worst input. Fills in the `alphas` not yet chosen."""
    plan, shape = enclosure.plan, result.upper.shape
    region = enclosure.region if boxes is None else enclosure.region.take(boxes)
    ends = np.cumsum([step.size for step in plan.steps[: plan.inputs - 1]], dtype=np.intp)
    points = dict(enumerate(np.split(region.maximizer(result.slopes), ends, axis=2)))
    needed = set(result.weights)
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
        if isinstance(step, Affine):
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
            alphas.setdefault(slot, relaxation.alpha)
    return gradients
