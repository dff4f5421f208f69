"""Finding statements that repeat, and rolling them into loops."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from ncet_dsl.export.python_source.statements import Statement
from ncet_dsl.export.python_source.syntax import (
    Code,
    Expr,
    Member,
    Number,
    Value,
    leaves,
    rewritten,
)

_LONGEST_BODY, _FEWEST_TURNS = 120, 3


@dataclass(frozen=True)
class Counted(Expr):
    """A leaf that moves on by one in each turn of a loop: an index, or an item of a list."""

    start: int
    list_name: str | None = None


@dataclass(frozen=True)
class Loop:
    """`turns` turns of `body`, which reads the `carried` values and gives their `updates`.

    They start as `initial`, and end as `targets`.
    """

    turns: int
    body: tuple[Statement, ...]
    initial: tuple[Value, ...]
    carried: tuple[Value, ...]
    updates: tuple[Value, ...]
    targets: tuple[Value, ...]


ListItems = Mapping[Member, tuple[str, int]]
"""The list and the position of each member that is an item of a list."""


def rolled(
    statements: Sequence[Statement], results: Sequence[Expr], items: ListItems
) -> list[Statement | Loop]:
    """The statements, with a loop for each stretch that repeats."""
    finder = _LoopFinder(statements, results, items)
    steps: list[Statement | Loop] = []
    start = 0
    while start < len(statements):
        periods = range(1, min(_LONGEST_BODY, (len(statements) - start) // _FEWEST_TURNS) + 1)
        loops = filter(None, (finder.loop(start, period) for period in periods))
        loop = max(loops, key=lambda found: found.turns * len(found.body), default=None)
        if loop and len(loop.carried) > 1:  # a turn may start at a better place, with less to carry
            later = (finder.loop(start + k, len(loop.body)) for k in range(1, len(loop.body)))
            loop = None if any(k and len(k.carried) < len(loop.carried) for k in later) else loop
        steps.append(loop or statements[start])
        start += loop.turns * len(loop.body) if loop else 1
    return steps


class _LoopFinder:
    def __init__(
        self, statements: Sequence[Statement], results: Sequence[Expr], items: ListItems
    ) -> None:
        self._statements, self._items = statements, items
        forms: dict[object, int] = {}
        self._forms = [forms.setdefault(self._form(s), len(forms)) for s in statements]
        self._leaves = [list(leaves(statement.expr)) for statement in statements]
        used = [*self._leaves, [leaf for result in results for leaf in leaves(result)]]
        self._last_use = {leaf: position for position, row in enumerate(used) for leaf in row}

    def _form(self, statement: Statement) -> object:
        def blank(leaf: Expr) -> Expr:
            counted = self._counted(leaf)
            return (
                replace(counted, start=0)
                if counted
                else Code("")
                if isinstance(leaf, Value)
                else leaf
            )

        return len(statement.targets), rewritten(statement.expr, blank)

    def _counted(self, leaf: Expr) -> Counted | None:
        if isinstance(leaf, Member) and leaf in self._items:
            return Counted(self._items[leaf][1], self._items[leaf][0])
        return (
            Counted(int(leaf.text)) if isinstance(leaf, Number) and leaf.role == "index" else None
        )

    def loop(self, start: int, period: int) -> Loop | None:
        """The longest loop of this period from here."""
        forms, turns = self._forms, 1
        if forms[start] != forms[start + period] or forms[start] != forms[start + 2 * period]:
            return None
        first = forms[start : start + period]
        while forms[start + turns * period : start + (turns + 1) * period] == first:
            turns += 1
        if turns < _FEWEST_TURNS or (found := self._pattern(start, period)) is None:
            return None
        pattern, initial = found
        matching = next(
            (k for k in range(2, turns) if not self._follows(pattern, start, period, k)), turns
        )
        for count in range(matching, _FEWEST_TURNS - 1, -1):
            last, end = self._targets(start, period, count - 1), start + count * period
            ends = [last[offset] for offset in initial]
            inner = {*self._targets(start, count * period, 0)} - {*ends}
            if initial and all(self._last_use.get(value, -1) < end for value in inner):
                return self._loop(start, period, count, pattern, initial, ends)
        return None

    def _targets(self, start: int, period: int, turn: int) -> list[Value]:
        first = start + turn * period
        return [target for s in self._statements[first : first + period] for target in s.targets]

    def _relative(self, start: int, period: int, turn: int) -> list[Expr | tuple[int, int]]:
        """A turn's leaves. A value of it or of the turn before is `(turns back, offset)`."""
        places: dict[Expr, tuple[int, int]] = {
            value: (back, offset)
            for back in range(min(turn, 1) + 1)
            for offset, value in enumerate(self._targets(start, period, turn - back))
        }
        first = start + turn * period
        return [places.get(leaf, leaf) for leaf in chain(*self._leaves[first : first + period])]

    def _pattern(
        self, start: int, period: int
    ) -> tuple[list[Expr | tuple[int, int]], dict[int, Value]] | None:
        """What the first two turns have in common, and the first value of each carried offset."""
        pattern: list[Expr | tuple[int, int]] = []
        initial: dict[int, Value] = {}
        for a, b in zip(*(self._relative(start, period, k) for k in (0, 1)), strict=True):
            counted = self._counted(a) if isinstance(a, Expr) else None
            if a == b:
                pattern.append(a)
            elif isinstance(b, tuple) and b[0] == 1 and isinstance(a, Value):
                if initial.setdefault(b[1], a) != a:
                    return None
                pattern.append(b)
            elif counted and isinstance(b, Expr) and self._counted(b) == _after(counted, 1):
                pattern.append(counted)
            else:
                return None
        return pattern, initial

    def _follows(
        self, pattern: list[Expr | tuple[int, int]], start: int, period: int, turn: int
    ) -> bool:
        return all(
            isinstance(leaf, Expr) and self._counted(leaf) == _after(wanted, turn)
            if isinstance(wanted, Counted)
            else leaf == wanted
            for wanted, leaf in zip(pattern, self._relative(start, period, turn), strict=True)
        )

    def _loop(
        self,
        start: int,
        period: int,
        turns: int,
        pattern: list[Expr | tuple[int, int]],
        initial: dict[int, Value],
        ends: list[Value],
    ) -> Loop:
        own = self._targets(start, period, 0)
        carried = {offset: Value(f"{own[offset].name} before") for offset in initial}
        new = iter(
            (carried if leaf[0] else own)[leaf[1]] if isinstance(leaf, tuple) else leaf
            for leaf in pattern
        )
        body = tuple(
            replace(statement, expr=rewritten(statement.expr, lambda _: next(new)))
            for statement in self._statements[start : start + period]
        )
        updates = tuple(own[offset] for offset in initial)
        return Loop(turns, body, (*initial.values(),), (*carried.values(),), updates, (*ends,))


def _after(counted: Counted, turns: int) -> Counted:
    return replace(counted, start=counted.start + turns)
