"""Terms, conditions and input sets as short text."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from math import prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array
from ncet_dsl.bounds import Bounds
from ncet_dsl.properties.formulas import AllOf, Formula, Rows
from ncet_dsl.shapes.dims import Shape

_SHOWN = 4
"""How many terms of a sum, or parts of a condition, are written out."""


def terms_text(matrix: csr_array, offset: Array, interface: Sequence[tuple[str, Shape]]) -> str:
    """The first few of some linear expressions."""
    texts = (_sum(matrix[[row]], offset[row], interface) for row in range(len(offset)))
    return _some(texts, len(offset), ", ")


def formula_text(formula: Formula, interface: Sequence[tuple[str, Shape]]) -> str:
    """A formula in the notation in which users write it."""
    if isinstance(formula, Rows):
        texts = (_comparison(formula, row, interface) for row in range(len(formula.limit)))
        return _joined(texts, len(formula.limit), " & ") or "true"
    is_all = isinstance(formula, AllOf)
    texts = (formula_text(part, interface) for part in formula.parts)
    return _joined(texts, len(formula.parts), " & " if is_all else " | ") or str(is_all).lower()


def set_text(given: Any) -> str:
    """An input set, with its arrays cut short."""
    if isinstance(given, Mapping):
        return ", ".join(f"{name} in {set_text(entry)}" for name, entry in given.items())
    with np.printoptions(threshold=2 * _SHOWN, edgeitems=2, precision=6, linewidth=1000):
        return " ".join(str(tuple(given) if isinstance(given, Bounds) else given).split())


def _comparison(rows: Rows, row: int, interface: Sequence[tuple[str, Shape]]) -> str:
    weights = csr_array(rows.matrix[[row]])
    sign = -1.0 if weights.nnz and (weights.data < 0).all() else 1.0
    relation = ("<" if sign > 0 else ">") + ("" if rows.strict[row] else "=")
    return f"{_sum(sign * weights, 0.0, interface)} {relation} {sign * rows.limit[row] + 0.0:g}"


def _sum(weights: Any, constant: float, interface: Sequence[tuple[str, Shape]]) -> str:
    def term(column: int, weight: float) -> str:
        factor = {1.0: "", -1.0: "-"}.get(weight, f"{weight:g} * ")
        return factor + _element(column, interface)

    text = _some(map(term, weights.indices, weights.data), weights.nnz, " + ")
    parts = [text] * bool(text) + [f"{constant:g}"] * bool(constant or not text)
    return " + ".join(parts).replace("+ -", "- ")


def _element(column: int, interface: Sequence[tuple[str, Shape]]) -> str:
    for name, shape in interface:
        if column < prod(shape):
            return f"{name}{[int(k) for k in np.unravel_index(column, shape)]}" if shape else name
        column -= prod(shape)
    raise AssertionError("the column lies beyond the interface")


def _joined(texts: Iterable[str], count: int, connective: str) -> str:
    return _some(texts if count == 1 else (f"({text})" for text in texts), count, connective)


def _some(texts: Iterable[str], count: int, separator: str) -> str:
    rest = [f"... {count - _SHOWN} more"] if count > _SHOWN else []
    return separator.join([*islice(texts, _SHOWN), *rest])
