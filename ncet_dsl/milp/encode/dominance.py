"""How far each candidate of a maximum can be ahead of each other one."""

from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.milp import tuning
from ncet_dsl.milp.encode.partial import PartialEncoding
from ncet_dsl.numerics.rounding import roundoff
from ncet_dsl.primitives.steps import Piecewise


@dataclass(frozen=True, eq=False)
class PairwiseDominance:
    """Ordered pairs of candidates: `rival[i]` is never more than `lead[i]` above `own[i]`.

    A lead that is not positive only says that `own` is always at least as large.
    """

    own: IndexArray
    rival: IndexArray
    lead: Array

    @classmethod
    def within_groups(
        cls, encoding: PartialEncoding, source: int, group: IndexArray, member: IndexArray
    ) -> "PairwiseDominance":
        """All pairs in each group that is not too wide. `group` is sorted."""
        counts = np.bincount(group)
        rivals = np.where(counts <= tuning.WIDEST_COMPARED_GROUP, counts, 0)[group]
        own = np.repeat(np.arange(len(group)), rivals)
        rank = np.arange(len(own)) - np.repeat(np.cumsum(rivals) - rivals, rivals)
        rival = (np.cumsum(counts) - counts)[group[own]] + rank
        own, rival = own[own != rival], rival[own != rival]
        step = encoding.program.steps[source]
        if isinstance(step, Piecewise) and step.curve.is_relu:
            # A ReLU keeps the order of its operands, whose forms show what they have in common.
            lead = _lead(encoding, step.operands[0], member[own], member[rival])
            lower, upper = encoding.bounds[source]
            lead = np.minimum(lead, _difference(upper[member[rival]], lower[member[own]]))
        else:
            lead = _lead(encoding, source, member[own], member[rival])
        return cls(own, rival, lead)

    def unbeaten(self, count: int) -> BoolArray:
        """The candidates that no other one always reaches. Of equal ones the first stays."""
        kept = np.ones(count, dtype=np.bool_)
        mutual = self.lead[np.lexsort((self.own, self.rival))] <= 0
        kept[self.rival[(self.lead <= 0) & (~mutual | (self.own < self.rival))]] = False
        return kept

    def among(self, kept: BoolArray) -> "PairwiseDominance":
        """The pairs of the kept candidates, numbered anew."""
        number, both = np.cumsum(kept) - 1, kept[self.own] & kept[self.rival]
        return PairwiseDominance(number[self.own[both]], number[self.rival[both]], self.lead[both])


def _difference(high: Array, low: Array) -> Array:
    return np.asarray((high - low) * (1 + roundoff(0)))


def _lead(encoding: PartialEncoding, slot: int, own: IndexArray, rival: IndexArray) -> Array:
    """Upper bounds of `slot[rival] - slot[own]`."""
    (lower, upper), form, builder = encoding.bounds[slot], encoding.forms[slot], encoding.builder
    lead = _difference(upper[rival], lower[own])
    lengths = np.diff(form.matrix.indptr)
    if lengths[own].sum() > tuning.MOST_COMPARED_ENTRIES:
        return lead
    chunk = max(1, tuning.COMPARED_ENTRIES_AT_ONCE // (int(lengths.max()) + 1))
    for start in range(0, len(own), chunk):
        part = slice(start, start + chunk)
        difference = form[rival[part]] - form[own[part]]
        difference = difference.plus(0.0, roundoff(0) * builder.magnitude(difference))
        lead[part] = np.minimum(lead[part], difference.interval(builder.lower, builder.upper)[1])
    return lead
