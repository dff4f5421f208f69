"""A greedy search for an adversarial input that is near in the L1 norm."""

import time

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.ir.lowering import lower
from ncet_dsl.solving.adversarial import Contest

_RIVALS = 16
_STEPS = 60


def sparse_attack(contest: Contest, deadline: float) -> Array | None:
    """For the likeliest rivals, keep moving the few elements that do the most for their lead."""
    program = lower(contest.graph)
    at_centre = contest.leads @ program.run(contest.centre[None])[program.output][0]
    leads = contest.leads[np.argsort(-at_centre)[:_RIVALS]]
    points = np.tile(contest.centre, (len(leads), 1))
    for _ in range(_STEPS):
        values = program.run(points)
        missing = contest.margin - (values[program.output] * leads).sum(axis=1)
        if (missing <= 0).all() or time.monotonic() >= deadline:
            break
        gradient = program.gradient(values, leads)
        for rival in np.flatnonzero(missing > 0):
            # The gradient soon changes, so a long way is gone in several steps.
            gain = missing[rival] / 2 + contest.margin / 10
            points[rival] = _moved(points[rival], gradient[rival], gain, contest)
    scores = program.run(points)[program.output]
    winners = points[(scores @ contest.leads.T).max(axis=1) >= contest.margin]
    return min(winners, key=lambda point: np.abs(point - contest.centre).sum(), default=None)


def _moved(point: Array, gradient: Array, gain: float, contest: Contest) -> Array:
    """The shortest move that gains this much on a linear function: steepest elements first."""
    lower, upper = contest.box
    order = np.argsort(-np.abs(gradient))[: np.count_nonzero(gradient)]
    offered = (gradient * (np.where(gradient > 0, upper, lower) - point))[order]
    taken = np.clip(gain - (np.cumsum(offered) - offered), 0.0, offered)
    step = np.zeros_like(point)
    step[order] = taken / gradient[order]
    return np.asarray(np.clip(point + step, lower, upper))
