"""What the code so far has required of the named sizes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ncet_dsl.mypy_plugin.symbolic.sizes import Polynomial, Size, named, names_in, substitute

_SAMPLES = (1, 2, 3, 4, 5, 7, *(2**power for power in range(3, 13)))
_HUGE = 2**40


@dataclass(frozen=True, eq=False)
class Signature:
    """Names that were declared side by side, and so are meant to be independent.

    Attributes:
        is_given: Whether they are fixed before a call, as an instance's sizes are. The others, the
            names in a function's shape strings, follow from the shapes that are passed.
        are_ints: Whether each is an `int` argument or field of its own.
    """

    is_given: bool
    are_ints: bool = False


class Conflict(NamedTuple):
    """Two sizes that a rule needs to be equal.

    Attributes:
        is_possible: Whether they are equal in a special case, such as `cin == cout`.
        is_between_ints: Whether that case is two equal `int` arguments or fields.
    """

    left: Size
    right: Size
    is_possible: bool = False
    is_between_ints: bool = False


@dataclass
class Equations:
    """The names in use, and the values that have been worked out for some of them."""

    signatures: dict[str, Signature] = field(default_factory=dict)
    solved: dict[str, Size] = field(default_factory=dict)
    unsolved: set[str] = field(default_factory=set)
    conflict: Conflict | None = None
    """The first in the rule that is running. Later questions only choose the error's words."""

    def declare(self, name: str, signature: Signature) -> Polynomial:
        """A new size, with primes after its name if that is taken."""
        while name in self.signatures:
            name += "'"
        self.signatures[name] = signature
        return named(name)

    def resolve(self, size: Size) -> Size:
        """`size` without the names that have been solved for."""
        if self.solved.keys().isdisjoint(names_in(size)):
            return size
        return substitute(size, lambda name: self.resolve(self.solved.get(name, named(name))))

    def are_equal(self, left: Size, right: Size) -> bool | None:
        """Whether two sizes are equal, or None if that depends on the names."""
        gap = self.resolve(left) - self.resolve(right)
        if isinstance(gap, int):
            return gap == 0
        return True if self.unsolved & {repr(gap), repr(-gap)} else None

    def assume(self, left: Size, right: Size) -> None:
        """From here on, the two sizes are equal."""
        gap = self.resolve(left) - self.resolve(right)
        if not isinstance(gap, Polynomial):
            return
        for name in sorted(names_in(gap), key=lambda name: (self._is_given(name), name)):
            slope = gap.terms.get((name,), 0)
            rest = gap - named(name) * slope
            is_whole = abs(slope) == 1 or (slope and isinstance(rest, int) and rest % slope == 0)
            if is_whole and name not in names_in(rest):
                self.solved[name] = -rest * slope if abs(slope) == 1 else -rest // slope
                return
        self.unsolved.add(repr(gap))

    def differ(self, left: Size, right: Size) -> bool:
        """Whether requiring `left == right` is a mistake. If it is not, it narrows the names."""
        if self.are_equal(left, right):
            return False
        if self.conflict is None:
            self.conflict = self._conflict(left, right)
        if self.conflict is None:
            self.assume(left, right)
        return self.conflict is not None

    def _conflict(self, *sides: Size) -> Conflict | None:
        left, right = map(self.resolve, sides)
        gap = left - right
        if not isinstance(gap, Polynomial):
            return Conflict(sides[0], sides[1])
        if pair := _equated_names(gap):
            first, second = (self.signatures[name] for name in pair)
            return Conflict(sides[0], sides[1], True, first.are_ints) if first is second else None
        if self._fixes_an_int(left, right) or self._fixes_an_int(right, left):
            return Conflict(sides[0], sides[1], True)
        # A size of 1 makes almost any equation true, so it counts only where a number asks for it.
        fixes_a_number = isinstance(left, int) or isinstance(right, int)
        name, *others = names_in(gap)
        fixes_a_setting = not others and set(gap.terms) == {(name,), ()} and self._is_given(name)
        least = 1 if fixes_a_number or fixes_a_setting else 2
        names = names_in(left) | names_in(right)
        if _may_meet(left, right, dict.fromkeys(names, least)):
            return None
        with_ones = {name: 1 if self._is_given(name) else 2 for name in names}
        return Conflict(sides[0], sides[1], _may_meet(left, right, with_ones))

    def _fixes_an_int(self, size: Size, number: Size) -> bool:
        signature = self.signatures.get(repr(size))
        return bool(signature and signature.are_ints) and isinstance(number, int) and number > 0

    def _is_given(self, name: str) -> bool:
        return self.signatures[name].is_given


def _equated_names(gap: Polynomial) -> Sequence[str]:
    """`x` and `y` if `gap` is a multiple of `x - y`."""
    if len(gap.terms) != 2 or sum(gap.terms.values()) != 0:
        return ()
    first, second = map(Counter, gap.terms)
    apart = [list(rest.elements()) for rest in (first - second, second - first)]
    names = [rest[0] for rest in apart if len(rest) == 1 and isinstance(rest[0], str)]
    return names if len(names) == 2 else ()


def _may_meet(left: Size, right: Size, least: dict[str, int]) -> bool:
    """Whether neither size stays above the other, with each name at or above its `least`."""
    signs = set()
    for values in _sample_points(least):
        try:
            first, second = (substitute(side, values.__getitem__) for side in (left, right))
        except ZeroDivisionError:
            continue
        assert isinstance(first, int) and isinstance(second, int), "every name has a value"
        if min(first, second) >= 2 or isinstance(left, int) or isinstance(right, int):
            signs.add((first > second) - (first < second))
            if 0 in signs or len(signs) > 1:
                return True
    return not signs


def _sample_points(least: dict[str, int]) -> Iterator[dict[str, int]]:
    """All names alike, and then each name beside small and beside huge others."""
    for value in (*_SAMPLES, _HUGE):
        yield {name: max(value, floor) for name, floor in least.items()}
        for name, floor in least.items():
            for others in (least, dict.fromkeys(least, _HUGE)):
                yield others | {name: max(value, floor)}
    # Huge images under small strides and kernels, or the reverse.
    for ones in (True, False):
        yield {name: floor if (floor == 1) is ones else _HUGE for name, floor in least.items()}
