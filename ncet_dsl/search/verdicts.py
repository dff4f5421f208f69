"""The answer of `verify`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NoReturn

from ncet_dsl.arrays import Array
from ncet_dsl.errors import ArgumentError
from ncet_dsl.records import JsonAnswer, Record

if TYPE_CHECKING:
    from ncet_dsl.certificates.format import Certificate


@dataclass(frozen=True, eq=False, kw_only=True)
class Verdict(JsonAnswer):
    """Whether a property holds.

    Attributes:
        status: "holds", "violated" or "unknown".
        counterexample: For "violated", the value of each input. It has been replayed.
        reason: For "unknown", what stopped the search. With `certify`, why there is no certificate.
        margin: The room by which the property's comparisons are met, in their own units. For
            "violated" it is the room at the counterexample, and at most zero. Otherwise it is the
            best proven lower bound over all inputs, so a negative one says how much is unproven.
        stage: The stage that decided, or for "unknown" the last one that ran: "attack", "crown",
            "alpha-crown", "input splitting", "relu branching", "milp" or "lp branching". It is
            "property" when
            no stage ran.
        seconds: The time that the call took.
        record: The call's options, the hashes of its question, and the counts of its search.
        certificate: With `certify`, the proof of "holds" or "violated". Otherwise None.
    """

    status: Literal["holds", "violated", "unknown"]
    counterexample: dict[str, Array] | None = field(default=None, repr=False)
    reason: str = ""
    margin: float
    stage: str
    seconds: float
    record: Record | None = field(default=None, repr=False)
    certificate: "Certificate | None" = field(default=None, repr=False)

    def __bool__(self) -> NoReturn:
        raise ArgumentError('a verdict has three values: test verdict.status == "holds"')

    def __str__(self) -> str:
        cause = f": {self.reason}" if self.reason else ""
        return (
            f"{self.status}{cause} ({self.stage}, margin {self.margin:.4g}, {self.seconds:.2f} s)"
        )
