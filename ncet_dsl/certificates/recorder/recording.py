"""Proving a claim again, by branch and bound alone, on the checker's own form of the network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding import tuning as bounding_tuning
from ncet_dsl.bounding.cases import Cases
from ncet_dsl.bounding.folded.backward import Lines
from ncet_dsl.bounding.folded.multipliers import Subproblems, descend
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.bounding.folded.tiles import group_inputs
from ncet_dsl.certificates.checker.claims import Goals
from ncet_dsl.certificates.checker.forms import Forms
from ncet_dsl.certificates.checker.network import Network
from ncet_dsl.certificates.format import MOST_BYTES, MOST_GOALS, Stage
from ncet_dsl.certificates.recorder.bounders import RecordingInputBounder, RecordingUnitBounder
from ncet_dsl.certificates.recorder.proof_log import ProofLog
from ncet_dsl.errors import CertificateError
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.bounders.bounder import Bounder
from ncet_dsl.search.branch_and_bound import branch_and_bound
from ncet_dsl.search.frontier import BestFirst
from ncet_dsl.search.results import TIMED_OUT

ROOM = 2.0**-34
"""What the search leaves for the checker's rounding, relative to the sizes of the terms."""
TIGHTENING_STEPS = 10
"""Steps of descent for each bound of a unit. There is one round only, so it gets more."""
_TIE = "the claim holds with too little room for a proof that rounds outwards"


def check_time(deadline: Deadline) -> None:
    if deadline.expired:
        raise CertificateError(TIMED_OUT)


def prove(network: Network, goals: Goals, deadline: Deadline) -> list[Stage]:
    """Stages that close all the goals. Raises `CertificateError` with the reason if it fails."""
    bounds = network.box_bound(goals.rows)[goals.members]
    is_easy = bounds.min(axis=1) < 0
    stages = [
        _closed_by_crown(network, cases, bounds[cases])
        for cases in groups(np.flatnonzero(is_easy), MOST_GOALS)
    ]
    if is_easy.all():
        return stages
    hard = np.flatnonzero(~is_easy)
    used, cases = Cases(goals.members[hard].T, np.zeros(bounds[hard].T.shape, bool)).renumbered()
    folded = as_folded(network, goals.rows.take(used), cases)
    stages += tightening(folded, deadline.share(tuning.SLOPES_SHARE))
    for group in groups(np.arange(len(hard)), tuning.GROUP_CASES):
        stages.append(_branch(replace(folded, cases=cases.take(group)), hard[group], deadline))
    return stages


def groups(numbers: IndexArray, size: int) -> list[IndexArray]:
    """The numbers, so many at a time."""
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


def closed_at_roots(
    goals: IndexArray, weights: Array, slopes: Array, limits: Array | None = None
) -> Stage:
    """A stage without splits."""
    own = np.arange(len(goals))
    log = ProofLog(goals, own)
    log.close(own, own, weights, slopes, slopes[:0])
    return log.stage(limits)


def _closed_by_crown(network: Network, cases: IndexArray, bounds: Array) -> Stage:
    slopes = np.tile(network.default_slopes()[network.first_unit :, None], len(cases))
    return closed_at_roots(cases, np.eye(bounds.shape[1])[bounds.argmin(axis=1)].T, slopes)


def optimised(problems: Subproblems, deadline: Deadline) -> tuple[Array, Array]:
    """Upper bounds of single rows, and the slopes that give them."""
    found = descend(problems, problems.initial(), TIGHTENING_STEPS, deadline).multipliers
    # Few distinct slopes make a small file.
    found = replace(found, alpha=np.rint(64 * found.alpha) / 64)
    return problems.maximum(problems.backward(found)), found.alpha


def as_folded(network: Network, rows: Forms, cases: Cases) -> FoldedNetwork:
    """The search's form of the checker's network, unit for unit."""
    forms, first = (
        Forms.stack([*(layer.arguments for layer in network.layers), rows]),
        network.first_unit,
    )
    if len(forms) * network.width > bounding_tuning.MOST_FOLDED_WEIGHTS:
        raise CertificateError(
            f"{network.width - first:,} undecided units are too many to branch on"
        )
    table = forms.widened(network.width).toarray()
    tile_of = np.zeros(len(network.centre), dtype=np.intp)
    tile_of[network.radius > 0] = group_inputs(table[:, 1:first])
    return FoldedNetwork(
        centre=network.centre,
        radius=network.radius,
        weights=table[:, 1:].copy(),
        offset=table[:, 0].copy(),
        error=(2 + len(network.layers) / 8) * forms.slack + ROOM * forms.size,
        starts=(0, *(layer.variables.stop - first for layer in network.layers)),
        lower=network.lower[first:].copy(),
        upper=network.upper[first:].copy(),
        cases=cases,
        tile_of=tile_of,
    )


def tightening(folded: FoldedNetwork, deadline: Deadline) -> Iterator[Stage]:
    """Narrow the units' bounds in place, layer by layer, and give the proof of each new bound."""
    lower, upper = folded.lower, folded.upper
    for layer in folded.layers[1:]:
        lines = Lines.between(lower[: layer.start, None], upper[: layer.start, None])
        for side, (direction, ends) in enumerate(((1.0, upper), (-1.0, lower))):
            undecided = layer.start + np.flatnonzero((lower[layer] < 0) & (upper[layer] > 0))
            for units in groups(undecided, bounding_tuning.FOLDED_ROWS):
                if deadline.expired:
                    return
                own = Subproblems(folded, Cases.of_single_rows(units), lines, direction=direction)
                limits, slopes = optimised(own, deadline)
                if (better := limits < direction * ends[units]).any():
                    units, limits = units[better], limits[better]
                    ends[units], ones = direction * limits, np.ones((1, len(units)))
                    yield closed_at_roots(2 * units + side, ones, slopes[:, better], limits)


class _TieWatch:
    """The search's target. It is satisfied by a point at which no proof could succeed."""

    threshold = 0.0

    def __init__(self, network: FoldedNetwork) -> None:
        self._network, self.satisfied = network, False

    def offer(self, points: Array) -> None:
        network = self._network
        for point in points:
            rows = network.rows_at(network.coordinates(point)[:, None]) + network.noise[:, None]
            self.satisfied |= bool(network.cases.values(rows[network.units :]).max() >= 0)


@dataclass(eq=False)
class _Tree:
    bounder: RecordingInputBounder | RecordingUnitBounder
    share: float
    spent: float = 0.0

    def __post_init__(self) -> None:
        root = self.bounder.root()
        self.frontier: BestFirst[Any] = BestFirst(root, self.bounder.batch, tuning.FRONTIER_BYTES)


def _branch(network: FoldedNetwork, goals: IndexArray, deadline: Deadline) -> Stage:
    """The two kinds of branching take turns, and the first tree that is whole is the proof."""
    has_few_inputs = network.inputs <= tuning.FEW_INPUTS
    share = tuning.FEW_INPUTS_RIVAL_SHARE if has_few_inputs else tuning.UNIT_BRANCHING_SHARE
    trees, target = [_Tree(RecordingUnitBounder(network, goals), share)], _TieWatch(network)
    if 0 < network.inputs <= tuning.SOME_INPUTS:
        trees.append(_Tree(RecordingInputBounder(network, goals), tuning.INPUT_SPLITTING_SHARE))
    reason = _TIE
    while trees and not target.satisfied:
        check_time(deadline)
        tree, start = min(trees, key=lambda tree: tree.spent / tree.share), deadline.now
        turn = deadline.within(
            float(np.clip(tuning.TURN_GROWTH * tree.spent, *tuning.TURN_SECONDS))
        )
        bounder: Bounder[Any] = tree.bounder
        branch_and_bound(bounder, tree.frontier, target, turn, deadline)
        tree.spent += deadline.now - start
        if tree.bounder.log.nbytes > MOST_BYTES / 2:
            reason = f"the proof would be larger than {MOST_BYTES // 2:,} bytes"
            trees.remove(tree)
        elif tree.frontier.stuck > -np.inf:
            trees.remove(tree)
        elif not len(tree.frontier):
            return tree.bounder.log.stage()
    raise CertificateError(reason)
