"""Reading a run of simple declarations and bounds in bulk."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_import.vnnlib.syntax import UNSIGNED, VARIABLE, Run

# The tokeniser has checked the run's syntax, so these patterns only take it apart.
_COMMENT = re.compile(r";.*")
_NEGATION = re.compile(rf"\(-\s*({UNSIGNED})\s*\)")
_BOUND = re.compile(rf"([<>=]=?+)\s++([^\sA-Za-z]\S*+|)\s*+({VARIABLE})\s*+([^\s)]*+)", re.ASCII)
_DECLARATION = re.compile(r"declare-\w+\s+(\w+)[\s()]+(\w+)")

_BELOW, _ABOVE, _STRICT = 1, 2, 4
_MEANINGS = {
    "<=": _BELOW,
    "<": _BELOW | _STRICT,
    ">=": _ABOVE,
    ">": _ABOVE | _STRICT,
    "=": _BELOW | _ABOVE,
    "==": _BELOW | _ABOVE,
}


class SimpleBounds(NamedTuple):
    """`signs * variables[columns] <= limits`, with `<` where `strict`."""

    columns: IndexArray
    signs: Array
    limits: Array
    strict: BoolArray


def declarations_in(run: Run) -> list[tuple[str, str]]:
    """The name and the type of each variable that the run declares."""
    return _DECLARATION.findall(_COMMENT.sub("", run.text)) if "declare-" in run.text else []


def bounds_in(run: Run, columns: Mapping[str, int]) -> list[SimpleBounds] | None:
    """What the run asserts, or None if something in it is wrong."""
    found = _BOUND.findall(_NEGATION.sub(r"-\1", _COMMENT.sub("", run.text)))
    if not found:
        return []
    operators, lefts, names, rights = zip(*found, strict=True)
    try:
        variables = np.fromiter(map(columns.__getitem__, names), np.intp, len(names))
    except KeyError:
        return None
    meanings = np.fromiter(map(_MEANINGS.__getitem__, operators), np.uint8, len(names))
    parts = []
    for numbers, side in ((rights, 1.0), (lefts, -1.0)):
        values = np.fromiter(map(float, filter(None, numbers)), np.float64)
        if not np.isfinite(values).all():
            return None
        if len(values):
            given = np.fromiter(map(bool, numbers), bool) if "" in numbers else slice(None)
            parts.append(_one_side(variables[given], meanings[given], values, side))
    return parts


def _one_side(
    columns: IndexArray, meanings: np.typing.NDArray[np.uint8], values: Array, side: float
) -> SimpleBounds:
    """`side` is 1 where the numbers stand to the right of their variables, and -1 to the left."""
    below, above = np.flatnonzero(meanings & _BELOW), np.flatnonzero(meanings & _ABOVE)
    rows, signs = np.concatenate([below, above]), np.repeat([side, -side], [len(below), len(above)])
    return SimpleBounds(columns[rows], signs, signs * values[rows], meanings[rows] >= _STRICT)
