"""Deciding a query for every float32 execution of its graph."""

from dataclasses import replace

import numpy as np

from ncet_dsl.bounding.regions import Region
from ncet_dsl.errors import InvalidBoundsError
from ncet_dsl.float32.enclosing import float32_program, splitting_pays
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.unsafe import Query
from ncet_dsl.records import current_record
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.progress import Report
from ncet_dsl.search.verdicts import Verdict
from ncet_dsl.search.verification import decide

_BOUNDING_SHARE, _SPLITTING_SHARE = 0.4, 0.15
"""The most of the time that goes to the bounds from which the errors follow."""
_FIRST_SHARE, _FIRST_SECONDS = 0.1, 1.0
"""How long a search with the errors of the whole box may try, before they are made smaller."""


def decide_in_float32(
    query: Query, deadline: Deadline, options: SearchOptions, report: Report | None = None
) -> Verdict:
    """Like `decide`. No MILP runs, since a solver's tolerances have no place in such a proof."""
    options, size = replace(options, method="branching"), lower(query.graph).input_size
    ends = np.reshape([(r.lower, r.upper) for r in query.regions], (-1, 2, size))
    region, split_until = query.balls or Region(ends[:, 0], ends[:, 1]), None
    if splitting_pays(region):
        soon = deadline.share(_FIRST_SHARE).within(_FIRST_SECONDS)
        verdict = _attempt(query, region, None, soon, options, report)
        if verdict.status != "unknown":
            return verdict
        split_until = deadline.share(_SPLITTING_SHARE)
    return _attempt(query, region, split_until, deadline, options, report)


def _attempt(
    query: Query,
    region: Region,
    split_until: Deadline | None,
    deadline: Deadline,
    options: SearchOptions,
    report: Report | None,
) -> Verdict:
    program, obstacle, start = lower(query.graph), "", deadline.now
    try:
        until = deadline.share(_BOUNDING_SHARE)
        covering = float32_program(query.graph, region, until, split_until=split_until)
    except InvalidBoundsError as error:
        obstacle = f"with float32 rounding, {error}"
    else:
        if covering.overflow is None:
            program = covering.program
        else:
            obstacle = f"float32 may overflow in {covering.overflow}"
    current_record().count_turn("float32 errors", deadline.now - start)
    # With an obstacle no proof counts, but the program over the reals can still give a point.
    verdict = decide(replace(query, float32_program=program), deadline, options, report)
    if obstacle and verdict.status != "violated":
        return replace(verdict, status="unknown", reason=obstacle, margin=-np.inf)
    return verdict
