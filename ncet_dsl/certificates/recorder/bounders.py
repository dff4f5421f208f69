"""The search's two bounders of a folded network, with all that they do noted in a `ProofLog`."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ncet_dsl.arrays import Array, IndexArray
from ncet_dsl.bounding.folded.backward import Lines
from ncet_dsl.bounding.folded.network import FoldedNetwork
from ncet_dsl.certificates.recorder.proof_log import ProofLog
from ncet_dsl.search.bounders.clipping import LinearRows, highest, padded
from ncet_dsl.search.bounders.folded_inputs import FoldedInputBounder
from ncet_dsl.search.bounders.folded_units import FoldedUnitBounder
from ncet_dsl.search.bounders.input_splitting import PairBounds
from ncet_dsl.search.domains import BoxDomains, Domains, SignDomains, Split


@dataclass(frozen=True, eq=False, kw_only=True)
class LoggedSplit(Split):
    """A split with the log's node for each part below its point."""

    children: IndexArray


@dataclass(frozen=True, eq=False)
class _Logged(Domains):
    """Domains that each know their node in the log."""

    node: IndexArray

    def divided(self, split: Split) -> Self:
        assert isinstance(split, LoggedSplit)
        halves = super().divided(split)
        halves.node[:] = np.concatenate([split.children, split.children + 1])
        return halves


@dataclass(frozen=True, eq=False)
class LoggedBoxes(_Logged, BoxDomains):
    pass


@dataclass(frozen=True, eq=False)
class LoggedSigns(_Logged, SignDomains):
    pass


def _logged(log: ProofLog, nodes: IndexArray, split: Split, first_variable: int) -> LoggedSplit:
    children = log.split(nodes, first_variable + split.variables, split.points)
    return LoggedSplit(split.variables, split.points, children=children)


class RecordingInputBounder(FoldedInputBounder):
    """Input splitting without clipping. All the cases share one tree."""

    def __init__(self, network: FoldedNetwork, goals: IndexArray) -> None:
        super().__init__(network, np.full(len(goals), np.inf))
        self.log = ProofLog(goals, np.zeros(len(goals), dtype=np.intp))

    def root(self) -> LoggedBoxes:
        return LoggedBoxes(**vars(super().root()), node=np.zeros(1, dtype=np.intp))

    def split(self, domains: BoxDomains, choices: IndexArray) -> Split:
        assert isinstance(domains, LoggedBoxes)
        return _logged(self.log, domains.node, super().split(domains, choices), 1)

    def clip(
        self, domains: BoxDomains, linear: PairBounds, threshold: float
    ) -> tuple[Array, Array, Array, LinearRows]:
        assert isinstance(domains, LoggedBoxes)
        assert linear.multipliers is not None
        (boxes, cases), rows = np.nonzero(domains.is_open.T), linear.rows
        lower, upper = domains.lower[:, boxes], domains.upper[:, boxes]
        ends = lower[:, None], upper[:, None]
        tops = highest(*ends, rows.slopes, padded(*ends, rows.slopes, rows.offsets))
        lines = Lines.between(*linear.hidden)
        self.log.refresh(domains.node, lines.below > 0)

        # The first row that closes a pair: one of its case with CROWN's slopes, or their mix.
        closed = np.flatnonzero((tops < threshold).any(axis=0))
        row, found = (tops[:, closed] < threshold).argmax(axis=0), linear.multipliers
        own, lines = self._network.cases.take(cases[closed]), lines.take(boxes[closed])
        mix = own.multipliers(found.mix[:, closed].astype(np.float64))
        weights = np.where(row == own.width, mix, np.arange(own.width)[:, None] == row)
        slopes = np.where(row == own.width, found.alpha[:, closed], lines.below)
        slopes *= lines.intercept > 0
        self.log.close(domains.node[boxes[closed]], cases[closed], weights, slopes, slopes[:0])
        return lower, upper, np.fmin.reduce(tops, axis=0), rows


class RecordingUnitBounder(FoldedUnitBounder):
    """Branching on units. Each case has a tree of its own."""

    def __init__(self, network: FoldedNetwork, goals: IndexArray) -> None:
        super().__init__(network, np.full(len(goals), np.inf), lp_help=True)
        self.log = ProofLog(goals, np.arange(len(goals)))

    def root(self) -> LoggedSigns:
        root, network = super().root(), self._network
        # Units that tightening made stable stay in the network, but are never split.
        root.signs[network.lower >= 0], root.signs[network.upper <= 0] = 1, -1
        return LoggedSigns(**vars(root), node=np.arange(len(root)))

    def split(self, domains: SignDomains, choices: IndexArray) -> Split:
        assert isinstance(domains, LoggedSigns)
        split = super().split(domains, choices)
        return _logged(self.log, domains.node, split, 1 + self._network.inputs)

    def left_open(self, bounded: SignDomains, threshold: float) -> IndexArray:
        closed = bounded.take(bounded.bound < threshold)
        assert isinstance(closed, LoggedSigns)
        weights = self._network.cases.take(closed.case).multipliers(closed.mix.astype(np.float64))
        slopes, shifts = closed.alpha * (closed.signs == 0), closed.beta * closed.signs + 0.0
        self.log.close(closed.node, closed.case, weights, slopes, shifts)
        return super().left_open(bounded, threshold)
