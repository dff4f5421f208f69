"""Linear comparisons joined by "and" and "or", and their expansion into unsafe regions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray
from ncet_dsl.errors import ResourceLimitError
from ncet_dsl.properties.unsafe import Conjunction, UnsafeRegion

MAX_CASES = 100_000
MAX_NUMBERS = 100_000_000
"""How many numbers the boxes and rows of all the cases may hold together."""
_BLOCK_COST = 20
"""What one block of rows in one case counts for, in numbers, besides its own."""


@dataclass(frozen=True, eq=False)
class Rows:
    """Every row of `matrix @ (flat input, flat output) <= limit`, with `<` where `strict`.

    The matrix stores no zero and no position twice. Columns past its last are zero.
    """

    matrix: csr_array
    limit: Array
    strict: BoolArray


@dataclass(frozen=True, eq=False)
class AllOf:
    parts: tuple["Formula", ...]


@dataclass(frozen=True, eq=False)
class AnyOf:
    parts: tuple["Formula", ...]


Formula: TypeAlias = Rows | AllOf | AnyOf


def joined(kind: type[AllOf] | type[AnyOf], parts: Iterable[Formula]) -> Formula:
    """The parts under one connective, flat, so that long chains do not nest."""
    flat = tuple(chain.from_iterable(p.parts if isinstance(p, kind) else (p,) for p in parts))
    for part in flat:
        if not isinstance(part, Rows) and not part.parts:
            return part  # false in a conjunction, or true in a disjunction
    return flat[0] if len(flat) == 1 else kind(flat)


def negated(formula: Formula) -> Formula:
    """The formula that holds exactly where `formula` does not."""
    if not isinstance(formula, Rows):
        return joined(AnyOf if isinstance(formula, AllOf) else AllOf, map(negated, formula.parts))
    _check_cases(len(formula.limit))
    matrix, limit, strict = -formula.matrix, -formula.limit, ~formula.strict
    rows = (slice(row, row + 1) for row in range(len(limit)))
    return joined(AnyOf, (Rows(csr_array(matrix[r]), limit[r], strict[r]) for r in rows))


def _check_cases(count: int) -> int:
    if count > MAX_CASES:
        raise ResourceLimitError(
            f"the property expands to more than {MAX_CASES:,} cases. Split it into several."
        )
    return count


def _count(formula: Formula) -> tuple[int, int]:
    """How many cases there are, and how many blocks of rows they hold together."""
    if isinstance(formula, Rows):
        return 1, 1
    cases, blocks = int(isinstance(formula, AllOf)), 0
    for more_cases, more_blocks in map(_count, formula.parts):
        if isinstance(formula, AllOf):
            cases, blocks = cases * more_cases, blocks * more_cases + more_blocks * cases
        else:
            cases, blocks = cases + more_cases, blocks + more_blocks
        _check_cases(cases)
    return cases, blocks


def _cases(formula: Formula) -> Iterator[tuple[Rows, ...]]:
    if isinstance(formula, Rows):
        yield (formula,)
    elif isinstance(formula, AnyOf):
        for part in formula.parts:
            yield from _cases(part)
    else:
        for choice in product(*map(_cases, formula.parts)):
            yield tuple(chain.from_iterable(choice))


@dataclass(frozen=True, eq=False)
class _Split:
    """Rows as limits on single inputs, and the rest."""

    columns: IndexArray
    lower: Array
    upper: Array
    rest: Conjunction


class _Expansion:
    def __init__(self, inputs: int, outputs: int) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.numbers = 0

    def spend(self, numbers: int) -> None:
        self.numbers += numbers
        if self.numbers > MAX_NUMBERS:
            raise ResourceLimitError(
                f"the property's cases hold more than {MAX_NUMBERS:,} numbers. Split it into "
                "several."
            )

    def split(self, rows: Rows) -> _Split:
        matrix = rows.matrix
        single = np.flatnonzero(np.diff(matrix.indptr) == 1)
        single = single[matrix.indices[matrix.indptr[single]] < self.inputs]
        columns, factors = matrix.indices[matrix.indptr[single]], matrix.data[matrix.indptr[single]]
        exact = np.abs(factors) == 1
        with np.errstate(over="ignore"):
            ends = rows.limit[single] / factors
        outwards = np.copysign(np.inf, factors)
        # x < c ends at the float before c. A rounded quotient widens the box, and its row stays.
        inside = np.where(rows.strict[single], np.nextafter(ends, -outwards), ends)
        ends = np.where(exact, inside, np.nextafter(ends, outwards))
        kept = np.ones(len(rows.limit), dtype=bool)
        kept[single[exact]] = False
        rest = Conjunction(*self._dense(matrix, kept), rows.limit[kept], rows.strict[kept])
        lower, upper = np.where(factors < 0, ends, -np.inf), np.where(factors > 0, ends, np.inf)
        return _Split(columns.astype(np.intp), lower, upper, rest)

    def _dense(self, matrix: csr_array, kept: BoolArray) -> tuple[Array | None, Array]:
        """The kept rows: their columns of the inputs, if any is used, and those of the outputs."""
        lengths = np.diff(matrix.indptr)  # SciPy's own indexing costs too much for each small case
        entries, height = np.repeat(kept, lengths), int(np.count_nonzero(kept))
        columns = matrix.indices[entries]
        first = 0 if (columns < self.inputs).any() else self.inputs
        self.spend(height * (self.inputs + self.outputs - first))
        dense = np.zeros((height, self.inputs + self.outputs - first))
        dense[np.repeat(np.arange(height), lengths[kept]), columns - first] = matrix.data[entries]
        return (None, dense) if first else (dense[:, : self.inputs], dense[:, self.inputs :])

    def box(self, splits: tuple[_Split, ...]) -> tuple[Array, Array]:
        self.spend(2 * self.inputs)
        lower, upper = np.full(self.inputs, -np.inf), np.full(self.inputs, np.inf)
        for split in splits:
            np.maximum.at(lower, split.columns, split.lower)
            np.minimum.at(upper, split.columns, split.upper)
        return lower + 0.0, upper + 0.0  # no negative zeros, so that equal boxes have equal bytes

    def conjunction(self, parts: list[Conjunction]) -> Conjunction:
        parts = [part for part in parts if len(part.limit)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        self.spend(sum(part.on_outputs.size for part in parts))
        on_inputs = None
        if any(part.on_inputs is not None for part in parts):
            self.spend(sum(len(part.limit) for part in parts) * self.inputs)
            on_inputs = np.vstack(
                [
                    np.zeros((len(p.limit), self.inputs)) if p.on_inputs is None else p.on_inputs
                    for p in parts
                ]
            )
        return Conjunction(
            on_inputs,
            np.vstack([part.on_outputs for part in parts]),
            np.concatenate([part.limit for part in parts]),
            np.concatenate([part.strict for part in parts]),
        )


def regions_of(formula: Formula, inputs: int, outputs: int) -> tuple[UnsafeRegion, ...]:
    """The cases of `formula`, grouped by input box. The boxes may be empty or unbounded."""
    expansion = _Expansion(inputs, outputs)
    expansion.spend(_BLOCK_COST * _count(formula)[1])
    always = Rows(csr_array((0, inputs + outputs)), np.zeros(0), np.zeros(0, dtype=bool))
    splits: dict[Rows, _Split] = {}
    by_limits: dict[tuple[_Split, ...], list[Conjunction]] = {}
    for case in _cases(AllOf((always, formula))):
        splits.update({rows: expansion.split(rows) for rows in case if rows not in splits})
        limits = tuple(splits[rows] for rows in case if len(splits[rows].columns))
        conjunction = expansion.conjunction([splits[rows].rest for rows in case])
        by_limits.setdefault(limits, []).append(conjunction)
    by_box: dict[bytes, tuple[Array, Array, list[Conjunction]]] = {}
    for limits, conjunctions in by_limits.items():
        lower, upper = expansion.box(limits)
        by_box.setdefault(lower.tobytes() + upper.tobytes(), (lower, upper, []))[2].extend(
            conjunctions
        )
    return tuple(UnsafeRegion(low, high, tuple(found)) for low, high, found in by_box.values())


def is_empty(region: UnsafeRegion) -> bool:
    """Whether the box of `region` holds no point."""
    return bool((region.lower > region.upper).any())
