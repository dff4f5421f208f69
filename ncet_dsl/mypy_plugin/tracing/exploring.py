"""Tracing one piece of code under different guesses, to tell a mistake from a wrong guess."""

from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from ncet_dsl.mypy_plugin.symbolic.ranks import reason_in
from ncet_dsl.mypy_plugin.tracing.trace import Failure, Guess, Trace

_MAX_VARIANTS = 12
"""How many guesses are flipped in the search for mistakes."""
_MAX_GUESSES = 40
"""A mismatch that comes after more guesses than this is not confirmed, and so not reported."""
_MAX_RETRIES = 8


class Exploration:
    """The usual trace of `action`, and those that differ from it in one guess."""

    def __init__(self, action: Callable[[], object], max_steps: int) -> None:
        self._action, self._max_steps = action, max_steps
        self._traces: dict[frozenset[Hashable], Trace] = {}
        self.usual = self._completed(frozenset(), None)

    @property
    def steps(self) -> int:
        """The work so far."""
        return sum(trace.steps for trace in self._traces.values())

    def traces(self) -> Iterator[Trace]:
        """The usual trace, and then each variant in which the code does not raise, while
        the steps last.
        """
        yield self.usual
        for key in islice(self.usual.guesses, _MAX_VARIANTS):
            if self.steps > self._max_steps // 2:
                return
            if not (variant := self._variant(self.usual, key)).has_raised:
                yield variant

    def is_certain(self, trace: Trace, failure: Failure) -> bool:
        """Whether `failure` remains whichever of the guesses before it goes the other way."""
        site = failure.stack[-1]
        if failure.is_special_case and site.is_arithmetic and site.is_conditional:
            return False  # such as `if residual: y = y + x`
        guesses = list(trace.guesses.items())[: failure.guesses]
        return len(guesses) <= _MAX_GUESSES and all(
            _agrees(self._variant(trace, key), kind, failure) for key, kind in guesses
        )

    def _variant(self, trace: Trace, key: Hashable) -> Trace:
        return self._completed(trace.flipped ^ {key}, key)

    def _completed(self, flipped: frozenset[Hashable], kept: Hashable) -> Trace:
        """A trace that gets past the code's own checks, by flipping later guesses than `kept`."""
        first = trace = self._run(flipped)
        for _ in range(_MAX_RETRIES):
            last = next(reversed(trace.guesses), None)
            if not trace.has_raised or last is None or last == kept or last in trace.flipped:
                break
            trace = self._run(trace.flipped | {last})
        return first if trace.has_raised else trace

    def _run(self, flipped: frozenset[Hashable]) -> Trace:
        if flipped not in self._traces:
            trace = self._traces[flipped] = Trace(flipped, self._max_steps)
            with trace.running():
                self._action()
        return self._traces[flipped]


def _agrees(other: Trace, kind: Guess, failure: Failure) -> bool:
    """Whether a trace with one other guess leaves no doubt about `failure`."""
    messages = [found.message for found in other.failures if found.stack == failure.stack]
    is_reached = bool(messages) or failure.stack in other.passed
    if other.has_raised and not is_reached:
        return True
    if failure.conflict and failure.conflict.is_possible:
        if kind is Guess.ROUNDS and failure.is_repeat:
            return True  # a loop that can run only once is not what was meant
        # A special case that only some branches need narrows the sizes that they accept.
        return bool(other.equations.are_equal(failure.conflict.left, failure.conflict.right))
    if kind is Guess.ROUNDS:
        return failure.message in messages
    if is_reached:
        return reason_in(failure.message) in map(reason_in, messages)
    return kind is Guess.OPTION and not other.has_given_up and not failure.stack[-1].is_arithmetic
