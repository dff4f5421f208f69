"""Running a rule on `Ref`s of unknown rank, by trying each rank and keeping what all agree on."""

from collections.abc import Callable, Hashable, Sequence
from itertools import dropwhile, product
from typing import Any

from ncet_dsl.dsl.functions.ordering import Extreme
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ShapeError
from ncet_dsl.mypy_plugin.symbolic.equations import Conflict, Equations
from ncet_dsl.mypy_plugin.symbolic.patterns import ANY_SHAPE, Axes, StaticShape
from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Size, Unknown
from ncet_dsl.mypy_plugin.symbolic.values import (
    Undecidable,
    has_axes,
    is_number,
    leaves,
    map_leaves,
    shape_of,
    shaped,
)

_USUAL_COUNTS = (1, 0, 2, 3, 4)
_RARE_COUNTS = (5, 6, 7, 8)


def reason_in(message: str) -> str:
    """A shape error's reason, without its operator and its operands' shapes."""
    return message.rpartition("): ")[2]


def for_every_rank(function: Callable[[Any], Any], arguments: Any, equations: Equations) -> Any:
    """`function(arguments)`, which is a mistake only if it fails at every rank."""
    refs = [leaf for leaf in leaves(arguments) if isinstance(leaf, Ref)]
    runs = dict(run for ref in refs if (run := _run_in(ref)))
    shapes = [shape_of(ref) for ref in refs]
    if not runs or len(runs) > 2 or shapes.count(ANY_SHAPE) > 1:
        raise Undecidable
    trials = _Trials(function, arguments, equations, list(runs))
    for counts in product(_USUAL_COUNTS, repeat=len(runs)):
        trials.run(counts)
    if len(runs) == 1 and set(trials.results) <= {_USUAL_COUNTS[-1:]}:
        for count in _RARE_COUNTS:
            trials.run((count,))
    if not trials.results:
        (one, conflict), *_ = trials.errors.values()
        if len(runs) == 1 and not next(iter(runs.values())).name and ANY_SHAPE not in shapes:
            # The reason at the least rank is about the known sizes, and not about the rank.
            none, conflict = trials.errors[(0,)]
            one = one.removesuffix(reason_in(one)) + reason_in(none)
        equations.conflict = conflict
        raise ShapeError(one)
    equations.solved, equations.conflict = trials.solved_by_all(), None
    return _merged(trials.results, next(iter(runs.values())))


def _run_in(ref: Ref) -> tuple[Hashable, Axes] | None:
    """The run of axes in a shape, after a key that only the same run has."""
    run = next((size for size in shape_of(ref) if isinstance(size, Axes)), None)
    return (run.name or id(ref), run) if run else None


def _label(run: int, position: int) -> str:
    return f"{run}.{position}"


class _TrialAxis(Unknown):
    """One of the axes that stand for a run."""

    def __init__(self, run: Axes, label: str) -> None:
        super().__init__(repr(run))
        self.label = label


class _Trials:
    def __init__(
        self,
        function: Callable[[Any], Any],
        arguments: Any,
        equations: Equations,
        runs: list[Hashable],
    ) -> None:
        self._function, self._arguments, self._runs = function, arguments, runs
        self._equations, self._before = equations, equations.solved
        self._solved: list[dict[str, Size]] = []
        self.results: dict[tuple[int, ...], Any] = {}
        self.errors: dict[tuple[int, ...], tuple[str, Conflict | None]] = {}

    def run(self, counts: tuple[int, ...]) -> None:
        """Try the rule with `counts` axes in the runs."""

        def definite(value: object) -> object:
            if not isinstance(value, Ref) or not (found := _run_in(value)):
                return value
            index = self._runs.index(found[0])
            axes = [_TrialAxis(found[1], _label(index, axis)) for axis in range(counts[index])]
            parts = (axes if isinstance(size, Axes) else [size] for size in shape_of(value))
            return shaped(tuple(size for part in parts for size in part))

        self._equations.solved, self._equations.conflict = dict(self._before), None
        try:
            self.results[counts] = self._function(map_leaves(self._arguments, definite))
            self._solved.append(self._equations.solved)
        except ShapeError as error:
            self.errors[counts] = str(error).partition("\n  at ")[0], self._equations.conflict
        finally:
            self._equations.solved = self._before

    def solved_by_all(self) -> dict[str, Size]:
        """What every rank that passes requires of the names."""
        return {
            name: size
            for name, size in self._solved[0].items()
            if all(repr(solved.get(name)) == repr(size) for solved in self._solved)
        }


def _merged(results: dict[tuple[int, ...], Any], run: Axes) -> Any:
    values = list(results.values())
    if all(isinstance(value, Ref) and not isinstance(value, Extreme) for value in values):
        shapes = {counts: shape_of(ref) for counts, ref in results.items()}
        return shaped(_with_run_kept(shapes, run) or _common(list(shapes.values())))
    if all(value is None for value in values):
        return None
    if all(map(is_number, values)):
        return values[0] if len(set(_texts(tuple(values)))) == 1 else UNKNOWN
    if all(type(value) is tuple and len(value) == len(values[0]) for value in values):
        parts = ({key: value[i] for key, value in results.items()} for i in range(len(values[0])))
        return tuple(_merged(part, run) for part in parts)
    raise Undecidable


def _with_run_kept(shapes: dict[tuple[int, ...], StaticShape], run: Axes) -> StaticShape | None:
    """The result in terms of the only run, if that passes through the rule as a whole."""
    single = shapes.get((1,), ())
    if len(shapes) < 2 or _texts(single).count(_label(0, 0)) != 1:
        return None
    at = _texts(single).index(_label(0, 0))
    before, after = single[:at], single[at + 1 :]
    for (count,), shape in shapes.items():
        axes = [_label(0, axis) for axis in range(count)]
        if _texts(shape) != [*_texts(before), *axes, *_texts(after)]:
            return None
    return (*before, run, *after)


def _texts(shape: StaticShape) -> list[str]:
    return [size.label if isinstance(size, _TrialAxis) else repr(size) for size in shape]


def _common(shapes: Sequence[StaticShape]) -> StaticShape:
    """The sizes that all the shapes end with."""
    if any(map(has_axes, shapes)):
        return ANY_SHAPE
    ends = [
        sizes[0] if len(set(_texts(sizes))) == 1 and not isinstance(sizes[0], Unknown) else UNKNOWN
        for sizes in zip(*map(reversed, shapes), strict=False)
    ][::-1]
    if len(set(map(len, shapes))) == 1:
        return tuple(ends)
    return (Axes(), *dropwhile(lambda size: size is UNKNOWN, ends))
