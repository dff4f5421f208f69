"""Conditions, loops and the other statements whose course may depend on unknown values."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, NoReturn

from ncet_dsl.dsl.functions.ordering import Extreme
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.arrays import as_result
from ncet_dsl.mypy_plugin.symbolic.patterns import ANY_SHAPE, Axes
from ncet_dsl.mypy_plugin.symbolic.sizes import Symbol
from ncet_dsl.mypy_plugin.symbolic.values import (
    ArrayShape,
    Opaque,
    Site,
    is_opaque,
    origin_of,
    shape_of,
    shaped,
)
from ncet_dsl.mypy_plugin.tracing.trace import MAX_STEPS, Guess, Raised, current

MAX_ROUNDS = 128
"""A longer loop is cut short, and counts as one of unknown length."""


class KnownShape(tuple[Any, ...]):
    """`x.shape`. To unpack it wrongly, or to index past its end, is a shape mistake."""


def guess_condition(site: Site, about: Hashable = None, patience: int = 16) -> bool:
    """An unknown condition. The answer turns after a while, so that a loop on it ends."""
    trace, key = current(), (site, about)
    return trace.guess(key, Guess.CONDITION) == (trace.asked[key] > patience)


def guess_rounds(site: Site) -> int:
    """How often a loop of unknown length runs."""
    return 1 if current().guess((site, "rounds"), Guess.ROUNDS) else 2


def truth(site: Site, value: Any, patience: int = 16) -> bool:
    """`bool(value)`, or a guess."""
    current().spend()
    try:
        return guess_condition(site, None, patience) if is_opaque(value) else bool(value)
    except Exception:
        return guess_condition(site, None, patience)


def goes_on(site: Site, value: Any) -> bool:
    """The condition of a `while` loop. Its price ends an endless loop soon."""
    with current().at(site):
        current().spend(MAX_STEPS // (8 * MAX_ROUNDS))
    return truth(site, value, patience=2)


class Operand:
    """An operand of `and` or `or`, which Python can ask for its truth."""

    def __init__(self, site: Site, value: Any) -> None:
        self._site, self.value = site, value

    def __bool__(self) -> bool:
        return truth(self._site, self.value)


def check(site: Site, value: Any, is_about_shapes: bool) -> None:
    """`assert value`."""
    with current().at(site):
        holds = truth(site, value)
        if holds:
            current().note_passed(is_known=not isinstance(value, Opaque))
        elif is_about_shapes and value is False:
            current().fail(f'the assertion "{site.code}" fails')
    if not holds:
        stop()


def stop() -> NoReturn:
    """`raise`."""
    raise Raised


def subject(site: Site, value: Any) -> Any:
    """The subject of a `match` statement."""
    if is_opaque(value) or isinstance(value, Symbol):
        with current().at(site):
            raise current().giving_up(f'"{site.code}" is not known, so the match is not followed')
    return value


def iterate(site: Site, value: Any) -> Iterator[Any]:
    """The items of `value`, or as many unknown ones as the trace guesses."""
    trace, items = current(), _items(value)
    if items is None:
        with trace.at(site):
            item = _item_of(value)
        yield from [item] * guess_rounds(site)
        return
    rules_before = trace.rules_run
    try:
        for count, item in enumerate(items):
            trace.spend()
            yield item
            if count >= MAX_ROUNDS or (count > 2 and trace.steps > trace.max_steps // 2):
                with trace.at(site):
                    cut = trace.unknown("the loop over {} is too long to be followed to its end")
                    trace.note_passed(False, cut.origin if trace.rules_run > rules_before else None)
                yield from islice(items, guess_rounds(site))
                return
    except Exception:  # an error within `map`, `zip` and their like
        yield from iterate(site, Opaque())


def _items(value: Any) -> Iterator[Any] | None:
    if isinstance(value, Ref | ArrayShape) and not isinstance(value, Extreme):
        shape = shape_of(value)
        is_counted = shape and isinstance(shape[0], int)
        return (_item_of(value) for _ in range(shape[0])) if is_counted else None  # type: ignore[arg-type]
    try:
        return None if is_opaque(value) or not isinstance(value, Iterable) else iter(value)
    except Exception:
        return None


def _item_of(value: Any) -> Any:
    if not isinstance(value, Ref | ArrayShape):
        origin = origin_of(value)
        return Opaque(origin) if origin else current().unknown("the items of {} are not known")
    shape = shape_of(value)
    rest = ANY_SHAPE if not shape or isinstance(shape[0], Axes) else shape[1:]
    return shaped(rest, origin_of(value)) if isinstance(value, Ref) else as_result(rest, value.kind)


def listed(value: Any) -> list[Any] | None:
    """All the items of `value`, unless they are unknown or too many."""
    try:
        items = _items(value)
        found = None if items is None else list(islice(items, MAX_ROUNDS * MAX_ROUNDS))
    except ShapeError:
        raise
    except Exception:
        return None
    return found if found is not None and len(found) < MAX_ROUNDS * MAX_ROUNDS else None


def unpack(site: Site, value: Any, targets: tuple[Any, ...]) -> list[Any]:
    """One value for each target, which is None for a name, "*" for a star, or further targets."""
    trace, needed = current(), len(targets) - ("*" in targets)
    with trace.at(site):
        items = trace.attempt(lambda: listed(value))
        is_listed = isinstance(items, list)
        fits = is_listed and (len(items) >= needed if "*" in targets else len(items) == needed)
        if is_listed and (isinstance(value, KnownShape | Ref) or _are_refs(value)):
            if fits:
                trace.note_passed(is_known=True)
            else:
                trace.fail(f'"{site.code}" has {len(items)} items, which do not unpack to {needed}')
        if not fits:
            items = [Opaque() if is_listed else _item_of(value)] * needed
    if "*" in targets:
        star, end = targets.index("*"), len(items) - (needed - targets.index("*"))
        items[star:end] = [items[star:end] if fits else Opaque(origin_of(value))]
    return [
        unpack(site, item, target) if isinstance(target, tuple) else item
        for item, target in zip(items, targets, strict=True)
    ]


def _are_refs(value: object) -> bool:
    return isinstance(value, tuple) and bool(value) and all(isinstance(v, Ref) for v in value)


def iterate_unpacked(site: Site, value: Any, targets: tuple[Any, ...]) -> Iterator[list[Any]]:
    """`iterate`, for a loop with several targets."""
    return (unpack(site, item, targets) for item in iterate(site, value))


@contextmanager
def entered(manager: Any) -> Iterator[Any]:
    """`with manager`."""
    with ExitStack() as stack:
        try:
            value = stack.enter_context(manager)
        except Exception:
            value = Opaque(origin_of(manager))
        yield value


@contextmanager
def expecting_errors() -> Iterator[None]:
    """A block whose shape errors the user catches."""
    trace = current()
    trace.expecting_errors += 1
    try:
        yield
    finally:
        trace.expecting_errors -= 1
