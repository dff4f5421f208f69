"""Sharing time among complete methods, by how far each has lowered the bound in the same time."""

from collections.abc import Sequence

from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search import tuning
from ncet_dsl.search.method import Method, failure


class Race:
    """Turns for methods that lower the bound, and for attacks, which only look for points.

    `outsiders` count as trailing until they have had a turn. A share above 1 only softens trailing.
    """

    def __init__(
        self, favourites: Sequence[Method], outsiders: Sequence[Method], attacks: Sequence[Method]
    ) -> None:
        self.provers, self._outsiders, self._attacks = [*favourites, *outsiders], outsiders, attacks
        self._stalled: dict[Method, bool] = {}
        self._records: list[tuple[Method, float, float]] = []

    @property
    def is_over(self) -> bool:
        return all(method.obstacle for method in self.provers)

    def take_turn(self, deadline: Deadline) -> Method:
        """Run the method that is furthest behind its share."""
        shares = {m: min(m.claim * self._standing(m), 1.0) for m in self.provers if not m.obstacle}
        lead = max(shares.values())
        shares |= {m: m.claim * lead for m in self._attacks if not m.obstacle}
        method = min(shares, key=lambda m: (m.spent + m.turn_seconds) / shares[m])
        start, before = deadline.now, method.bound
        try:
            method.run(deadline.within(method.turn_seconds), deadline)
        except Exception as error:
            method.obstacle = failure(error)
        deadline.charge(tuning.TURN_WORK)
        method.spent += deadline.now - start
        self._stalled[method] = method.spent > tuning.PATIENCE_SECONDS and method.bound >= before
        self._records.append((method, method.spent, method.bound))
        return method

    def _standing(self, method: Method) -> float:
        if not method.spent:
            return tuning.TRAILING_SHARE if method in self._outsiders else 1.0
        trails = any(
            rival is not method and not rival.obstacle and spent <= 1.2 * method.spent
            for rival, spent, bound in self._records
            if bound < method.bound and not self._stalled[rival]
        )
        return tuning.TRAILING_SHARE if trails else 1.0
