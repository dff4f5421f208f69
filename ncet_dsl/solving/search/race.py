"""Sharing time among complete methods, by how far each has lowered the bound in the same time."""

import time
from collections.abc import Sequence

from ncet_dsl.solving.search.methods import Method, failure

_TRAILING = 0.15
"""What is left of a method's share while another has done better in no more time."""
_PATIENCE_SECONDS = 0.2
"""After this, a method whose last turn gained nothing holds no other back."""


class Race:
    """Turns for methods that lower the bound, and for `helpers`, which only look for points.

    `outsiders` count as trailing until they have had a turn. A share above 1 only softens trailing.
    """

    def __init__(
        self, favourites: Sequence[Method], outsiders: Sequence[Method], helpers: Sequence[Method]
    ) -> None:
        self.provers, self._outsiders, self._helpers = [*favourites, *outsiders], outsiders, helpers
        self._stalled: dict[Method, bool] = {}
        self._records: list[tuple[Method, float, float]] = []

    @property
    def is_over(self) -> bool:
        return all(method.obstacle for method in self.provers)

    def take_turn(self, deadline: float) -> Method:
        """Run the method that is furthest behind its share."""
        shares = {m: min(m.share * self._standing(m), 1.0) for m in self.provers if not m.obstacle}
        lead = max(shares.values())
        shares |= {m: m.share * lead for m in self._helpers if not m.obstacle}
        method = min(shares, key=lambda m: (m.spent + m.turn) / shares[m])
        start, before = time.monotonic(), method.bound
        try:
            method.run(min(start + method.turn, deadline), deadline)
        except Exception as error:
            method.obstacle = failure(error)
        method.spent += time.monotonic() - start
        self._stalled[method] = method.spent > _PATIENCE_SECONDS and method.bound >= before
        self._records.append((method, method.spent, method.bound))
        return method

    def _standing(self, method: Method) -> float:
        if not method.spent:
            return _TRAILING if method in self._outsiders else 1.0
        trails = any(
            rival is not method and not rival.obstacle and spent <= 1.2 * method.spent
            for rival, spent, bound in self._records
            if bound < method.bound and not self._stalled[rival]
        )
        return _TRAILING if trails else 1.0
