"""One pass through the user's code: the guesses that it made, and what it found."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.building import ShapeBuilder
from ncet_dsl.mypy_plugin.symbolic.equations import Conflict, Equations
from ncet_dsl.mypy_plugin.symbolic.patterns import Bindings
from ncet_dsl.mypy_plugin.symbolic.sizes import DIFFER
from ncet_dsl.mypy_plugin.symbolic.values import BUILDER, Opaque, Origin, Site

MAX_STEPS = 100_000
"""The most for one trace. A step is one operation of Python's."""
RULE_STEPS = 25
"""What running a shape rule costs, in steps."""
_MAX_DEPTH = 40

_CURRENT: ContextVar["Trace"] = ContextVar("_CURRENT")


class Guess(Enum):
    """What a trace had to choose. Another trace can choose the other way."""

    OPTION = auto()
    """Something that a caller chooses freely: a flag, or whether two sizes are equal."""
    CONDITION = auto()
    """A condition on an unknown value. One of its branches may be impossible."""
    ROUNDS = auto()
    """How often a loop of unknown length runs."""


class Raised(BaseException):
    """The user's code raises an exception here."""


class GaveUp(BaseException):
    """The code cannot be followed further, for the reason given."""


class Failure(NamedTuple):
    """A mismatch.

    Attributes:
        stack: The calls that led to it.
        guesses: How many guesses came before it.
        is_repeat: Whether the same check had passed before, in an earlier round of a loop.
    """

    stack: tuple[Site, ...]
    message: str
    conflict: Conflict | None
    guesses: int
    is_repeat: bool

    @property
    def is_special_case(self) -> bool:
        """Whether the sizes do fit in a special case, such as `cin == cout`."""
        return self.conflict is not None and self.conflict.is_possible


@dataclass
class Trace:
    """The state of one pass. Each guess goes its usual way unless its key is among `flipped`."""

    flipped: frozenset[Hashable] = frozenset()
    max_steps: int = MAX_STEPS
    equations: Equations = field(default_factory=Equations)
    guesses: dict[Hashable, Guess] = field(default_factory=dict)
    stack: list[Site] = field(default_factory=list)
    steps: int = 0
    asked: dict[Hashable, int] = field(default_factory=dict)
    """How often each guess has been needed."""

    failures: list[Failure] = field(default_factory=list)
    passed: set[tuple[Site, ...]] = field(default_factory=set)
    """The calls that led to each check that passed."""
    checked: set[Site] = field(default_factory=set)
    """Where a check passed on shapes that were wholly known."""
    unchecked: dict[tuple[Site, ...], Origin] = field(default_factory=dict)
    revealed: dict[Site, str] = field(default_factory=dict)
    defined: list[Any] = field(default_factory=list)
    """The functions and the classes that were defined."""
    called: set[Site] = field(default_factory=set)
    """The definitions that were used."""
    sequentials: list[Any] = field(default_factory=list)
    """Each `Sequential` that was made."""
    applied: set[Site] = field(default_factory=set)
    """Where those were made that were applied."""
    has_raised: bool = False
    has_given_up: bool = False

    names: list[Bindings] = field(default_factory=list)
    """What the names in the annotations of each running function stand for."""
    rules_run: int = 0
    last_return: Site | None = None
    expecting_errors: int = 0
    trying_ranks: int = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make this the current trace, until the block ends or the code raises or is given up."""
        resets = (
            _CURRENT.set(self),
            DIFFER.set(self.equations.differ),
            BUILDER.set(ShapeBuilder()),
        )
        try:
            yield
        except Raised:
            self.has_raised = True
        except GaveUp:
            self.has_given_up = True
        finally:
            for token in resets:
                token.var.reset(token)  # type: ignore[arg-type]

    def guess(self, key: Hashable, kind: Guess) -> bool:
        """Whether this trace goes the unusual way at `key`."""
        self.guesses.setdefault(key, kind)
        self.asked[key] = self.asked.get(key, 0) + 1
        return key in self.flipped

    def spend(self, steps: int = 1) -> None:
        """Count work, so that an endless loop ends."""
        self.steps += steps
        if self.steps > self.max_steps or len(self.stack) > _MAX_DEPTH:
            raise self.giving_up("the code runs too long to be followed")

    def giving_up(self, reason: str) -> GaveUp:
        """The exception that ends the trace here."""
        if self.stack:
            self.unchecked.setdefault(tuple(self.stack), Origin(self.stack[-1], reason))
        return GaveUp(reason)

    def at(self, site: Site) -> Self:
        """Run a `with` block as the code at `site`."""
        self.spend()
        self.stack.append(site)
        return self

    def __enter__(self) -> None: ...

    def __exit__(self, *error: object) -> None:
        self.stack.pop()

    def unknown(self, reason: str) -> Opaque:
        """An unknown result of the code at the current site, which stands for `{}` in `reason`."""
        site = self.stack[-1]
        return Opaque(Origin(site, reason.replace("{}", f'"{site.code}"')))

    def fail(self, message: str, conflict: Conflict | None = None) -> None:
        """Note a mistake at the current site."""
        if not self.expecting_errors:
            stack = tuple(self.stack)
            failure = Failure(stack, message, conflict, len(self.guesses), stack in self.passed)
            self.failures.append(failure)

    def note_passed(self, is_known: bool, origin: Origin | None = None) -> None:
        """Note that the check at the current site has passed, on known shapes or not."""
        self.passed.add(tuple(self.stack))
        if is_known:
            self.checked.add(self.stack[-1])
        elif origin is not None:
            self.unchecked.setdefault(tuple(self.stack), origin)

    def attempt(self, action: Callable[[], Any]) -> Any:
        """The result of `action`, or an unknown one after noting its `ShapeError`.

        Where the sizes would fit in a special case, the trace goes on in that case.
        """
        while True:
            before = dict(self.equations.solved)
            try:
                return action()
            except ShapeError as error:
                if self.trying_ranks:
                    raise
                conflict, self.equations.solved = self.equations.conflict, before
                message = str(error).partition("\n  at ")[0]
                self.fail(message + self._narrowed(conflict), conflict)
                if conflict is None or not conflict.is_possible:
                    return Opaque()
                self.equations.assume(conflict.left, conflict.right)
                self.spend(RULE_STEPS)
            finally:
                if not self.trying_ranks:
                    self.equations.conflict = None

    def _narrowed(self, conflict: Conflict | None) -> str:
        sizes = (conflict.left, conflict.right) if conflict else ()
        pairs = [(repr(size), repr(self.equations.resolve(size))) for size in sizes]
        return "".join(f" (earlier code needs {a} to be {b})" for a, b in pairs if a != b)


def current() -> Trace:
    """The trace that is under way."""
    return _CURRENT.get()
