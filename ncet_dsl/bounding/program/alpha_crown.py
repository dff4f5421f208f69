"""Choosing the relaxations' slopes by projected gradient descent: alpha-CROWN."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program.enclosure import Enclosure, LinearBound, Objective
from ncet_dsl.bounding.program.placement import descent_backend
from ncet_dsl.bounding.regions import Region
from ncet_dsl.numerics.adam import Adam
from ncet_dsl.numerics.backends import DOUBLE, backend_of
from ncet_dsl.numerics.deadline import NEVER, Deadline
from ncet_dsl.primitives.steps import Affine, Source


@dataclass(frozen=True)
class Effort:
    """What backward passes may spend: steps of descent, time and bytes.

    Attributes:
        job: About how many operations all the passes with this effort will take.
    """

    iterations: int = 0
    deadline: Deadline = NEVER
    memory: float = 1e9
    job: float = 0.0


def descend(
    enclosure: Enclosure,
    objective: Objective,
    boxes: IndexArray | None,
    effort: Effort,
    target: Array | None = None,
) -> LinearBound:
    """A float64 pass with the best slopes met. Descent ends once each row is below its `target`."""
    top, rows = max(objective.weights), objective.offset.size
    effort.deadline.charge(enclosure.pass_work(top, rows))
    if not effort.iterations or effort.deadline.expired:
        return enclosure.backward(objective, boxes)
    backend = descent_backend(enclosure, top, rows, effort.job)
    with backend.own_precision():
        alphas = _best_alphas(enclosure, objective.on(backend), boxes, effort, target)
    proving = objective.backend
    return enclosure.backward(objective, boxes, {k: proving.array(v) for k, v in alphas.items()})


def _best_alphas(
    enclosure: Enclosure,
    objective: Objective,
    boxes: IndexArray | None,
    effort: Effort,
    target: Array | None,
) -> dict[int, Array]:
    backend = objective.backend
    work = enclosure.pass_work(max(objective.weights), objective.offset.size)
    alphas: dict[int, Array] = {}
    best: dict[int, Array] = {}
    optimisers: dict[int, Adam] = {}
    latest = enclosure.backward(objective, boxes, alphas)
    least = latest.upper
    for rate in np.geomspace(*tuning.ALPHA_RATES, effort.iterations):
        if effort.deadline.expired or (target is not None and (least < target).all()):
            break
        _, gradients = relaxed_run(enclosure, latest, alphas, boxes, objective.stop)
        if not any(gradient.any() for gradient in gradients.values()):
            break
        for slot, gradient in gradients.items():
            if slot not in alphas:
                first = enclosure.relaxation(slot).alpha
                assert first is not None
                best[slot] = alphas[slot] = backend.array(first if boxes is None else first[boxes])
                optimisers[slot] = Adam(*tuning.ALPHA_ADAM)
            moved = alphas[slot] - optimisers[slot].step(gradient, rate)
            alphas[slot] = backend.xp.fmax(moved, backend.zeros()).clip(None, 1)  # never NaN
        effort.deadline.charge(2 * work)
        latest = enclosure.backward(objective, boxes, alphas)
        better = backend.moved(latest.upper < least)[:, :, None]
        best = {slot: backend.xp.where(better, alphas[slot], best[slot]) for slot in alphas}
        least = np.fmin(least, latest.upper)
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
    backend, ends = backend_of(result.slopes), pairwise((0, *plan.sizes[: plan.inputs]))
    corner = region.maximizer(result.slopes if region.is_box else DOUBLE.array(result.slopes))
    points = {slot: backend.array(corner[:, :, slice(*span)]) for slot, span in enumerate(ends)}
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
            flat = [point.reshape(-1, point.shape[2]) for point in operands]
            value = step.evaluate(*(flat if isinstance(step, Affine) else map(DOUBLE.array, flat)))
            rows = backend.xp.broadcast_to(backend.array(value), (result.upper.size, step.size))
            points[slot] = rows.reshape(*shape, step.size)
            continue
        relaxation, weights = enclosure.relaxation_for(slot, boxes, backend), result.weights[slot]
        points[slot], gradient = relaxation.forward(weights, alphas.get(slot), *operands)
        if gradient is not None and relaxation.alpha is not None:
            gradients[slot] = gradient
    return points, gradients
