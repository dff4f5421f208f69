"""The result of `propagate_bounds`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ncet_dsl.bounding.program.intersection import IntersectedBounds
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import suggestion
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import current_hardware, using


class ValueBounds(Mapping[str, Bounds]):
    """The bounds of each named value.

    The outputs need only the undecided units of a hidden value. Its other units can cost far more
    to tighten, so that waits until the value is read.
    """

    def __init__(
        self,
        methods: IntersectedBounds,
        time_limit: float,
        with_every_value: Callable[[], IntersectedBounds],
    ) -> None:
        self._with_every_value, self._hardware = cache(with_every_value), current_hardware()
        self._methods, self._program, self._time_limit = methods, methods.program, time_limit
        self._read = {name: self._find(name) for name in self._program.output_names}

    def _find(self, name: str) -> Bounds:
        program = self._program
        if name in program.constants:
            return Bounds(program.constants[name], program.constants[name])
        # A value inside a normalisation that is bounded whole is in a program of its own.
        methods = self._methods if name in program.slots else self._with_every_value()
        methods.effort = replace(methods.effort, deadline=self._methods.effort.deadline)
        ends = methods.interval(methods.program.slots[name])
        return Bounds(*(end.reshape(program.shapes[name]) for end in ends))

    def __getitem__(self, name: str) -> Bounds:
        if name not in self:
            raise KeyError(f"the graph has no value named {name!r}.{suggestion(str(name), self)}")
        if name not in self._read:
            deadline = Deadline.after(self._time_limit)
            self._methods.effort = replace(self._methods.effort, deadline=deadline)
            with using(self._hardware):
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
