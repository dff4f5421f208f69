"""A certificate for each kind of answer, or the reason why there is none."""

from dataclasses import replace
from functools import partial

import numpy as np

from ncet_dsl.arrays import Array, flattened
from ncet_dsl.certificates.checker.check import check, strict_arithmetic
from ncet_dsl.certificates.checker.claims import check_covered, unsafe_cases
from ncet_dsl.certificates.format import Certificate
from ncet_dsl.certificates.recorder.recording import check_time, prove
from ncet_dsl.errors import CertificateError, ResourceLimitError
from ncet_dsl.lp.tolerances import Gap
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.unsafe import Conjunction, Query
from ncet_dsl.search.entrants import SearchOptions
from ncet_dsl.search.maximization import Maximization
from ncet_dsl.search.progress import Report
from ncet_dsl.search.results import INTERRUPTED, Result, judged
from ncet_dsl.search.verdicts import Verdict
from ncet_dsl.search.verification import decide

OPTIMISATION_SHARE = 0.4
"""The share of the time in which to find the bound that the rest is to certify."""
_LEAST_ROOM = 1e-7
"""A certified bound lies this far, relatively, above the best value, even if the gap is less."""


def certificate_of_emptiness(query: Query, deadline: Deadline) -> Certificate:
    """A proof that no input lies in the query's set."""
    proofs = []
    for region in query.regions:
        if region.conjunctions:
            with strict_arithmetic():
                network, goals = unsafe_cases(query.graph, region, partial(check_time, deadline))
                with np.errstate(all="ignore"):
                    proofs.append(tuple(prove(network, goals, deadline)))
    return Certificate(tuple(proofs))


def certified_verdict(
    query: Query, deadline: Deadline, options: SearchOptions, report: Report | None
) -> Verdict:
    """Decide a query by any means, and then certify the answer in the time that is left."""
    check_covered(query)
    # The certificate needs the point of the query's own graph, before it is restored.
    confirm, restore = query.confirm, query.restore
    own = replace(query, restore=dict, confirm=confirm and (lambda x: confirm(restore(x))))
    verdict = decide(own, deadline, options, report)
    try:
        if verdict.status == "holds":
            return replace(verdict, certificate=certificate_of_emptiness(query, deadline))
        if (found := verdict.counterexample) is None:
            return verdict
        verdict = replace(verdict, counterexample=restore(found))
        certificate = Certificate(point=flattened(found.values()))
        check(certificate, query)
        return replace(verdict, certificate=certificate)
    except (CertificateError, ResourceLimitError) as error:
        return replace(verdict, reason=f"no certificate: {error}")


def certified_maximum(
    query: Query, c: Array, gap: Gap, deadline: Deadline, options: SearchOptions, report: Report
) -> Result:
    """Maximise by any means, and then certify the bound, which may be raised a little for that."""
    check_covered(query)
    search = Maximization(query, c, gap, options)
    result = search.finish(deadline.share(OPTIMISATION_SHARE), report)
    bound = result.bound
    try:
        if result.reason == INTERRUPTED or bound == np.inf:
            raise CertificateError("there is no bound to certify, or no time to do it")
        if result.status == "infeasible":
            return replace(result, certificate=certificate_of_emptiness(query, deadline))
        # The search's own bound may be attained, and outward rounding needs room.
        if result.value is not None:
            room = max(0.99 * gap.at(result.value), _LEAST_ROOM * abs(result.value))
            bound = max(bound, result.value + room)
        certificate = certificate_of_emptiness(_above(query, c, bound), deadline)
    except (CertificateError, ResourceLimitError, KeyboardInterrupt) as error:
        reason = f"no certificate: {str(error) or INTERRUPTED}"
        return replace(result, reason="; ".join(filter(None, [result.reason, reason])))
    reason = result.reason or "the gap is too small to certify"
    return replace(
        judged(replace(result, bound=bound, reason=reason), gap), certificate=certificate
    )


def _above(query: Query, c: Array, bound: float) -> Query:
    """The points of a query's set at which `c . flat output > bound`."""

    def extended(case: Conjunction) -> Conjunction:
        return Conjunction(
            None if case.on_inputs is None else np.pad(case.on_inputs, ((0, 1), (0, 0))),
            np.vstack([case.on_outputs, -c]),
            np.append(case.limit, -bound),
            np.append(case.strict, True),
        )

    regions = (replace(r, conjunctions=tuple(map(extended, r.conjunctions))) for r in query.regions)
    return replace(query, regions=tuple(regions))
