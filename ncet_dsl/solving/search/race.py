"""Sharing time among complete methods, by how far each has lowered the bound in the same time."""

import time
from collections.abc import Sequence

from ncet_dsl.solving.search.methods import Method, failure

_TRAILING = 0.1
"""What is left of a method's share while another has done better in no more time."""


class Race:
    """Turns for `provers`, which lower the bound, and for `helpers`, which only look for points."""

    def __init__(self, provers: Sequence[Method], helpers: Sequence[Method]) -> None:
        self.provers, self._helpers = provers, helpers
        self._records: list[tuple[Method, float, float]] = []

    @property
    def is_over(self) -> bool:
        return all(method.obstacle for method in self.provers)

    def take_turn(self, deadline: float) -> Method:
        """Run the method that is furthest behind its share."""
        able = [method for method in (*self.provers, *self._helpers) if not method.obstacle]
        method = min(able, key=lambda m: (m.spent + m.turn) / self._share(m))
        start = time.monotonic()
        try:
            method.run(min(start + method.turn, deadline), deadline)
        except Exception as error:
            method.obstacle = failure(error)
        method.spent += time.monotonic() - start
        self._records.append((method, method.spent, method.bound))
        return method

    def _share(self, method: Method) -> float:
        trails = method.spent and any(
            rival is not method and not rival.obstacle and spent <= 1.2 * method.spent
            for rival, spent, bound in self._records
            if bound < method.bound
        )
        return method.share * (_TRAILING if trails and method in self.provers else 1.0)
