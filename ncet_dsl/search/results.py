"""The answer to an optimisation, and the one rule for calling it optimal."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from pydantic import Field

from ncet_dsl.arrays import Array
from ncet_dsl.lp.tolerances import Gap, contradicts
from ncet_dsl.records import JsonAnswer, Record

if TYPE_CHECKING:
    from ncet_dsl.certificates.format import Certificate

Status: TypeAlias = Literal["optimal", "feasible", "infeasible", "unbounded", "unknown"]
RelativeGap = Annotated[float, Field(ge=0, lt=1)]

TIMED_OUT = "the time limit was reached"
INTERRUPTED = "interrupted by Ctrl-C"


@dataclass(frozen=True, eq=False)
class Result(JsonAnswer):
    """The answer to an optimisation. The true optimum lies between `value` and `bound`.

    Attributes:
        status: "optimal" if `value` and `bound` agree within the gap. "feasible" if there is a
            point but they do not. "unknown" if there is no point and no proof that none exists.
            Otherwise "infeasible" or "unbounded".
        value: The objective at `inputs`, replayed through the graph. None without a point.
        bound: No point is better than this. It is infinite if nothing was proven.
        inputs: The best point, by input name. None without one.
        outputs: The graph's outputs at that point.
        method: What proved the bound.
        reason: Why the status is "feasible" or "unknown", or why there is no certificate.
        seconds: The time that the call took.
        record: The call's options, the hashes of its question, and the counts of its search.
        certificate: With `certify`, the proof of `bound`. Otherwise None.
    """

    status: Status
    value: float | None
    bound: float
    inputs: Mapping[str, Array] | None = field(default=None, repr=False)
    outputs: Mapping[str, Array] | None = field(default=None, repr=False)
    method: str = ""
    reason: str = ""
    seconds: float = 0.0
    record: Record | None = field(default=None, repr=False)
    certificate: "Certificate | None" = field(default=None, repr=False)

    @property
    def gap(self) -> float:
        """The distance from `value` to `bound`, or infinity without a point."""
        return inf if self.value is None else abs(self.bound - self.value)


def negated(result: Result) -> Result:
    """The result of a maximisation, as that of minimising the opposite objective."""
    value = None if result.value is None else 0.0 - result.value
    return replace(result, value=value, bound=0.0 - result.bound)


def judged(found: Result, gap: Gap) -> Result:
    """The status that a maximisation's replayed value and its bound deserve."""
    if found.value is None or not abs(found.value) < inf:
        fault = "" if found.value is None else "the objective overflows or is undefined"
        reason = "; ".join(filter(None, [fault, found.reason]))
        return Result("unknown", None, found.bound, method=found.method, reason=reason)
    if contradicts(found.value, found.bound):
        reason = "a known point lies beyond the bound, so the bound was discarded"
        return replace(found, status="feasible", bound=inf, reason=reason)
    value = found.value
    found = replace(found, bound=float(max(found.bound, value)))
    if gap.is_closed(value, found.bound):
        return replace(found, status="optimal", reason="")
    return replace(found, status="feasible")
