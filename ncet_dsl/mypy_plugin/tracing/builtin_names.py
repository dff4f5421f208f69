"""The built-in names that traced code sees. Any other, such as `open` or `print`, is unknown."""

import builtins
from typing import Any

from ncet_dsl.dsl.ref import Ref
from ncet_dsl.mypy_plugin.symbolic.arrays import NDArray
from ncet_dsl.mypy_plugin.symbolic.patterns import Axes, shape_text
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Polynomial, Symbol
from ncet_dsl.mypy_plugin.symbolic.values import (
    ArrayShape,
    Opaque,
    Undecidable,
    is_opaque,
    leaves,
    shape_of,
)
from ncet_dsl.mypy_plugin.tracing.attributes import assign, member
from ncet_dsl.mypy_plugin.tracing.control import MAX_ROUNDS, guess_rounds, iterate
from ncet_dsl.mypy_plugin.tracing.operators import operate
from ncet_dsl.mypy_plugin.tracing.trace import current

_AS_THEY_ARE = """
    __build_class__ all any bool callable classmethod dict divmod enumerate filter float frozenset
    int issubclass iter list map max min next object property reversed round set slice sorted
    staticmethod str super tuple type zip Ellipsis Exception NotImplemented ValueError
"""


def _range(*ends: Any) -> Any:
    trace = current()
    ends = tuple(
        trace.equations.resolve(end) if isinstance(end, Polynomial) else end for end in ends
    )
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    if all(isinstance(end, int) for end in ends):
        numbers = range(start, stop, step)
        if not numbers[MAX_ROUNDS**2 :]:
            return numbers
    if isinstance(start, Opaque) or isinstance(step, Opaque):
        raise Undecidable
    return [start + step * index for index in range(guess_rounds(trace.stack[-1]))]


def _len(value: Any) -> Any:
    if isinstance(value, Ref | ArrayShape | Opaque):
        first = shape_of(value)[0]
        return UNKNOWN if isinstance(first, Axes) else first
    return len(value)


def _abs(value: Any) -> Any:
    return operate(current().stack[-1], "abs", value)


def _sum(values: Any, start: Any = 0) -> Any:
    site = current().stack[-1]
    for value in iterate(site, values):
        start = operate(site, "add", start, value)
    return start


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, Opaque) or any(isinstance(kind, Opaque) for kind in leaves(kinds)):
        raise Undecidable
    if isinstance(value, Symbol):
        return isinstance(0, kinds)
    return isinstance(NDArray() if isinstance(value, ArrayShape) else value, kinds)


def _getattr(owner: Any, name: Any, *default: Any) -> Any:
    try:
        return member(owner, name)
    except AttributeError:
        # A stand-in lacks attributes that the real thing may have.
        homes = [parent.__module__ for parent in type(owner).__mro__]
        if not default or any(home.startswith("ncet_dsl.mypy_plugin") for home in homes):
            raise
        return default[0]


def _hasattr(owner: Any, name: Any) -> bool:
    missing = object()
    return _getattr(owner, name, missing) is not missing


def _setattr(owner: Any, name: Any, value: Any) -> None:
    if not is_opaque(name):
        assign(owner, name, value)


def reveal_type(value: Any) -> Any:
    """Note the shape that the first trace to come here sees."""
    trace = current()
    if isinstance(value, Ref):
        trace.revealed.setdefault(trace.stack[-1], shape_text(shape_of(value)))
    return value


class Builtins(dict[str, Any]):
    """A name that is missing here, or that the module has yet to define, is unknown."""

    def __init__(self) -> None:
        super().__init__({name: getattr(builtins, name) for name in _AS_THEY_ARE.split()})
        self.update(range=_range, len=_len, abs=_abs, sum=_sum, isinstance=_isinstance)
        self.update(getattr=_getattr, hasattr=_hasattr, setattr=_setattr, reveal_type=reveal_type)

    def __missing__(self, name: str) -> Opaque:
        return Opaque()
