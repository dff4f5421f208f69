"""Greedy searches for adversarial inputs that are near the sample."""

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.contest import Contest

_SHARES = np.geomspace(1, 1e-4, 24)[:, None]
_LEAST_GAIN = 1e-6


def sparse_attack(contest: Contest, deadline: Deadline) -> Array | None:
    """For the likeliest rivals, keep moving the few elements that do the most for their lead."""
    program = lower(contest.graph)
    at_centre = contest.leads_at(program.run(contest.centre[None])[program.output][0])
    likeliest = np.argsort(-at_centre)[: tuning.NEAREST_RIVALS]
    leads, needed = contest.leads[likeliest], contest.margin - contest.offsets[likeliest]
    points = np.tile(contest.centre, (len(leads), 1))
    for _ in range(tuning.NEAREST_STEPS):
        values = program.run(points)
        missing = needed - (values[program.output] * leads).sum(axis=1)
        if (missing <= 0).all() or deadline.expired:
            break
        gradient = program.gradient(values, leads)
        for rival in np.flatnonzero(missing > 0):
            # The gradient soon changes, so a long way is gone in several steps.
            gain = missing[rival] / 2 + contest.margin / 10
            points[rival] = _moved_in_l1(points[rival], gradient[rival], gain, contest)
    scores = program.run(points)[program.output]
    winners = points[contest.leads_at(scores).max(axis=1) >= contest.margin]
    return min(winners, key=lambda point: np.abs(point - contest.centre).sum(), default=None)


def drawn_in(contest: Contest, point: Array, order: float, deadline: Deadline) -> Array:
    """A winning input that is no further from the sample than this one, in the given norm.

    Each step heads for the nearest input that would win if the network were linear.
    """
    program, centre = lower(contest.graph), contest.centre
    move = _moved_in_l1 if order == 1 else _moved_evenly
    wanted = contest.margin * (1 + 1e-9)
    for _ in range(tuning.NEAREST_STEPS):
        if deadline.expired:
            break
        values = program.run(point[None])
        leads = contest.leads_at(values[program.output][0])
        (gradient,) = program.gradient(values, contest.leads[None, leads.argmax()])
        aim = move(centre, gradient, wanted - leads.max() + gradient @ (point - centre), contest)
        aims = aim, centre
        trials = np.clip(np.vstack([point + _SHARES * (end - point) for end in aims]), *contest.box)
        wins = contest.leads_at(program.run(trials)[program.output]).max(axis=1) >= contest.margin
        distances = np.where(wins, np.linalg.norm(trials - centre, order, axis=1), np.inf)
        if not distances.min() < (1 - _LEAST_GAIN) * np.linalg.norm(point - centre, order):
            break
        point = trials[distances.argmin()]
    return point


def _moved_evenly(point: Array, gradient: Array, gain: float, contest: Contest) -> Array:
    """The move of least L-infinity norm that gains this much on a linear function."""
    lower, upper = contest.box
    room = np.where(gradient > 0, upper - point, point - lower)
    order = np.argsort(room)
    radii, steepness = np.append(0, room[order]), np.abs(gradient[order])
    gains = np.append(0, np.cumsum(np.diff(radii) * np.cumsum(steepness[::-1])[::-1]))
    return np.asarray(point + np.sign(gradient) * np.minimum(np.interp(gain, gains, radii), room))


def _moved_in_l1(point: Array, gradient: Array, gain: float, contest: Contest) -> Array:
    """The shortest move that gains this much on a linear function: steepest elements first."""
    lower, upper = contest.box
    order = np.argsort(-np.abs(gradient))[: np.count_nonzero(gradient)]
    offered = (gradient * (np.where(gradient > 0, upper, lower) - point))[order]
    taken = np.clip(gain - (np.cumsum(offered) - offered), 0.0, offered)
    step = np.zeros_like(point)
    step[order] = taken / gradient[order]
    return np.asarray(np.clip(point + step, lower, upper))
