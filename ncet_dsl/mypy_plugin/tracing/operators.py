"""Arithmetic, comparisons, indexing and displays, on values that may be unknown."""

import builtins
import operator
from collections.abc import Callable
from itertools import count
from math import prod
from typing import Any

from ncet_dsl.dsl.functions.indexing import index_select
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.arrays import as_result, elementwise
from ncet_dsl.mypy_plugin.symbolic.operands import index_key, operand
from ncet_dsl.mypy_plugin.symbolic.patterns import Axes
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Polynomial, Symbol, Unknown
from ncet_dsl.mypy_plugin.symbolic.values import (
    UNKNOWN_TEXT,
    ArrayShape,
    Opaque,
    Site,
    Undecidable,
    is_number,
    is_opaque,
    leaves,
    origin_of,
    shape_of,
    shaped,
)
from ncet_dsl.mypy_plugin.tracing.calls import invoke, run_plain, run_rule, spread
from ncet_dsl.mypy_plugin.tracing.control import KnownShape, guess_condition, guess_rounds
from ncet_dsl.mypy_plugin.tracing.trace import Guess, current

_MAX_EXPONENT = 64
_MAX_REPEATS = 100_000
_UNKNOWN_TEXTS = count()


class OpenShape(Opaque):
    """The shape of a `Ref` of unknown rank. Its last sizes may still be known."""

    def __init__(self, ref: Ref) -> None:
        super().__init__(origin_of(ref))
        shape = shape_of(ref)
        self.last = shape[max(i for i, size in enumerate(shape) if isinstance(size, Axes)) + 1 :]


def operate(site: Site, name: str, *values: Any) -> Any:
    """The function `name` of the `operator` module."""
    function = getattr(operator, name)
    with current().at(site):
        if any(isinstance(value, Ref) for value in values):
            if name.endswith("pow") and not isinstance(values[1], int | float):
                values = (values[0], 2)
            return run_rule(lambda *given: function(*map(operand, given)), _as_refs(values), {})
        if name == "iadd" and isinstance(values[0], list):
            return invoke(values[0].__iadd__, values[1:], {})
        return run_plain(lambda *given: _computed(function, *given), values, {})


def _as_refs(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(operand(value) if isinstance(value, Opaque) else value for value in values)


def _computed(function: Callable[..., Any], *values: Any) -> Any:
    name = function.__name__
    if any(isinstance(value, Opaque) for value in values):
        raise Undecidable
    if arrays := [value for value in values if isinstance(value, ArrayShape)]:
        if name.endswith("matmul"):
            refs = [shaped(shape_of(value)) for value in values]
            return _on_array(function, *refs, kind=max(array.kind for array in arrays))
        kinds = {array.kind for array in arrays} | {"f" for v in values if isinstance(v, float)}
        if "t" in kinds:
            return elementwise(*values, kind="t")
        is_kept = len(kinds) == 1 and not name.endswith("truediv")
        return elementwise(*values, kind=kinds.pop() if is_kept else "f")
    if all(map(is_number, values)):
        return _arithmetic(function, *values)
    if name.endswith("mul"):
        values = tuple(_repeats(value) if is_number(value) else value for value in values)
    return function(*values)


def _arithmetic(function: Callable[..., Any], *numbers: Any) -> Any:
    if function.__name__.endswith(("pow", "lshift")):
        base, exponent = numbers
        if isinstance(exponent, Symbol) or abs(exponent) > _MAX_EXPONENT:
            return UNKNOWN
        if isinstance(base, Symbol) and function.__name__.endswith("pow"):
            is_whole = isinstance(exponent, int) and exponent >= 0
            return prod([base] * exponent) if is_whole else UNKNOWN
    try:
        return function(*numbers)
    except (TypeError, ArithmeticError):
        return UNKNOWN


def _repeats(number: Any) -> Any:
    is_unknown = isinstance(number, Symbol) or number > _MAX_REPEATS
    return guess_rounds(current().stack[-1]) if is_unknown else number


def _on_array(function: Callable[..., Any], *values: Any, kind: str) -> Any:
    """NumPy's result by the rule for `Ref`s. Only NumPy can say whether a failure is a mistake."""
    try:
        return as_result(function(*values).shape, kind)
    except ShapeError:
        raise Undecidable from None


def item(site: Site, container: Any, key: Any) -> Any:
    """`container[key]`."""
    trace = current()
    with trace.at(site):
        if isinstance(container, Ref) and isinstance(key, ArrayShape) and key.kind == "i":
            return invoke(index_select, (container, 0, key), {})
        if isinstance(container, Ref):
            return run_rule(lambda ref, key: ref[index_key(key)], (container, key), {})
        if isinstance(container, OpenShape) and isinstance(key, int):
            return container.last[key] if -len(container.last) <= key < 0 else UNKNOWN
        if isinstance(container, KnownShape) and isinstance(key, int):
            if not -len(container) <= key < len(container):
                trace.fail(f"the shape {container} has no axis {key}")
                return Opaque()
            trace.note_passed(is_known=True)
        return run_plain(_item, (container, key), {})


def _item(container: Any, key: Any) -> Any:
    if isinstance(container, ArrayShape):
        ref = shaped(container.shape)
        return _on_array(operator.getitem, ref, index_key(key), kind=container.kind)
    if isinstance(container, dict) and is_opaque(key):
        raise Undecidable
    return container[key]


class Items:
    """The target of `container[key] = value` or of `del container[key]`."""

    def __init__(self, site: Site, container: Any) -> None:
        self._site, self._container = site, container

    def __setitem__(self, key: Any, value: Any) -> None:
        self._call("__setitem__", key, value)

    def __delitem__(self, key: Any) -> None:
        self._call("__delitem__", key)

    def _call(self, method: str, *args: Any) -> None:
        with current().at(self._site):
            invoke(getattr(self._container, method, Opaque()), args, {})


def compare(site: Site, names: tuple[str, ...], *values: Any) -> Any:
    """A comparison, or a chain of them. One that depends on unknown values is guessed."""
    is_ordering = names[0] in ("lt", "le", "gt", "ge")
    if is_ordering and len(values) == 2 and any(isinstance(value, Ref) for value in values):
        return operate(site, names[0], *values)
    has_arrays = any(isinstance(value, ArrayShape) for value in values)
    if has_arrays and (is_ordering or names[0] in ("eq", "ne")):
        with current().at(site):
            return run_plain(lambda *given: elementwise(*given, kind="b"), values, {})
    pairs = zip(names, values, values[1:], strict=False)
    return all(_holds(site, name, left, right) for name, left, right in pairs)


def _holds(site: Site, name: str, left: Any, right: Any) -> bool:
    if name in ("ne", "is_not", "not_in"):
        return not _holds(site, {"ne": "eq", "is_not": "is_", "not_in": "in"}[name], left, right)
    if name == "is_" and not isinstance(left, Opaque) and not isinstance(right, Opaque):
        return left is right
    if name == "eq" and all(isinstance(side, int | Polynomial) for side in (left, right)):
        return _are_equal(left, right)
    if name == "eq" and isinstance(left, tuple) and isinstance(right, tuple):
        pairs = zip(left, right, strict=False)
        return len(left) == len(right) and all(_holds(site, name, *pair) for pair in pairs)
    if name == "in" and isinstance(right, tuple | list) and isinstance(left, Polynomial):
        return any(_holds(site, "eq", left, member) for member in right)
    try:
        if is_opaque(left) or is_opaque(right):
            raise Undecidable
        if isinstance(left, Polynomial) or isinstance(right, Polynomial):
            left, right = map(_resolved, (left, right))
        return bool(left in right if name == "in" else getattr(operator, name)(left, right))
    except Exception:
        # As the usual answer, an unknown value is not None and equals nothing.
        return guess_condition(site, name) != (name in ("is_", "eq") and not _is_rest(left, right))


def _is_rest(left: object, right: object) -> bool:
    """Whether this may be `size % heads == 0`, which usually holds."""
    return isinstance(left, Unknown) and isinstance(right, int) and right == 0


def _resolved(value: Any) -> Any:
    return current().equations.resolve(value) if isinstance(value, Polynomial) else value


def _are_equal(left: Any, right: Any) -> bool:
    trace = current()
    known = trace.equations.are_equal(left, right)
    if known is not None:
        return known
    if trace.guess(frozenset(map(repr, (left, right))), Guess.OPTION):
        trace.equations.assume(left, right)
        return True
    return False


def display(kind: str, *parts: Any) -> Any:
    """A tuple, list or set that spreads other values."""
    items = spread(parts)
    return items if isinstance(items, Opaque) else getattr(builtins, kind)(items)


def mapping(*parts: Any) -> Any:
    """A dict display, whose parts are pairs and spread dicts."""
    try:
        return {
            key: value
            for part in parts
            for key, value in ([part] if isinstance(part, tuple) else part.items.items())
        }
    except Exception:
        return Opaque()


def formatted(value: Any) -> Any:
    """A field of an f-string."""
    is_plain = all(isinstance(leaf, int | float | str | None) for leaf in leaves(value))
    return value if is_plain else _UnknownText()


class _UnknownText:
    def __format__(self, specification: str = "") -> str:
        return f"{UNKNOWN_TEXT}{next(_UNKNOWN_TEXTS)}"

    __repr__ = __format__
