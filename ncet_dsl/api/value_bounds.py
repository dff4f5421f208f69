"""The result of `propagate_bounds`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ncet_dsl.bounding.program.intersection import Ladder
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import suggestion
from ncet_dsl.numerics.deadline import Deadline


class ValueBounds(Mapping[str, Bounds]):
    """The bounds of each named value.

    The outputs need only the undecided units of a hidden value. Its other units can cost far more
    to tighten, so that waits until the value is read.
    """

    def __init__(
        self, ladder: Ladder, time_limit: float, with_every_value: Callable[[], Ladder]
    ) -> None:
        self._with_every_value = cache(with_every_value)
        self._ladder, self._program, self._time_limit = ladder, ladder.program, time_limit
        self._read = {name: self._find(name) for name in self._program.output_names}

    def _find(self, name: str) -> Bounds:
        program = self._program
        if name in program.constants:
            return Bounds(program.constants[name], program.constants[name])
        # A value inside a normalisation that is bounded whole is in a program of its own.
        ladder = self._ladder if name in program.slots else self._with_every_value()
        ladder.effort = replace(ladder.effort, deadline=self._ladder.effort.deadline)
        ends = ladder.interval(ladder.program.slots[name])
        return Bounds(*(end.reshape(program.shapes[name]) for end in ends))

    def __getitem__(self, name: str) -> Bounds:
        if name not in self:
            raise KeyError(f"the graph has no value named {name!r}.{suggestion(str(name), self)}")
        if name not in self._read:
            deadline = Deadline.after(self._time_limit)
            self._ladder.effort = replace(self._ladder.effort, deadline=deadline)
            self._read[name] = self._find(name)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._program.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self._program.shapes)

    def __len__(self) -> int:
        return len(self._program.shapes)

    def __repr__(self) -> str:
        outputs = {name: self[name] for name in self._program.output_names}
        return f"<bounds of {len(self)} values, with the outputs {outputs}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
