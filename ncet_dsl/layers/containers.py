"""Layers that are made of other layers, and lists and dicts of modules."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

from typing_extensions import TypeVar

from ncet_dsl.dsl.arguments import sizes_of
from ncet_dsl.dsl.emit import interpreter_of
from ncet_dsl.dsl.functions.piecewise import relu
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.module import Module
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.ir.validation import check_name
from ncet_dsl.layers.base import Layer
from ncet_dsl.layers.linear import Linear
from ncet_dsl.shapes.dims import shapes_differ

Step: TypeAlias = Callable[[Ref], Ref]
Item = TypeVar("Item", default=Any)


class ModuleList(list[Item]):
    """A list of modules or parameters, under PyTorch's name. A plain list does the same."""


class ModuleDict(dict[str, Item]):
    """A dict of modules or parameters, under PyTorch's name. A plain dict does the same."""


class _Container(Layer):
    """Holds steps, which are modules or plain functions, each with a scope of its own."""

    def __init__(self, steps: Mapping[str, Step], name: str | None) -> None:
        super().__init__(name=name)
        self._steps = {check_name(key, "a step"): _checked(step) for key, step in steps.items()}

    def _members(self) -> Mapping[str, object]:
        return self._steps | {key: value for key, value in vars(self).items() if key != "_steps"}

    def _shown_parts(self) -> Iterator[tuple[str, str]]:
        for key, value in self._members().items():
            if key in self._steps or isinstance(value, Module):
                yield key, getattr(value, "__name__", None) or repr(value)

    def _apply(self, key: str, x: Ref) -> Ref:
        step = self._steps[key]
        if isinstance(step, Module) or (builder := interpreter_of([as_ref(x)]).builder()) is None:
            return step(x)
        with builder.scope(key):
            return step(x)


class Sequential(_Container):
    """Layers and plain functions such as `nd.relu`, one after another.

    They are named `0`, `1` and so on, or by their keys if they are given as one dict.
    """

    def __init__(self, *steps: Step | Mapping[str, Step], name: str | None = None) -> None:
        is_named = len(steps) == 1 and isinstance(steps[0], Mapping)
        named: Any = steps[0] if is_named else {str(key): step for key, step in enumerate(steps)}
        super().__init__(named, name)

    def forward(self, x: Ref) -> Ref:
        for key in self._steps:
            x = self._apply(key, x)
        return x

    def add_module(self, name: str, module: Step | None) -> None:
        """Add a step at the end, or replace the step of that name."""
        self._steps[check_name(name, "a step")] = _checked(module)

    def append(self, module: Step) -> Self:
        """Add a step at the end."""
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Step]) -> Self:
        """Add steps at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def __setitem__(self, position: int, module: Step) -> None:
        self.add_module(list(self._steps)[position], module)

    if not TYPE_CHECKING:  # as in torch, the steps are also attributes

        def __getattr__(self, name):
            steps = vars(self).get("_steps", {})
            return steps[name] if name in steps else super().__getattr__(name)

        def __setattr__(self, name, value):
            steps = vars(self).get("_steps")
            if steps is not None and (name in steps or isinstance(value, Module)):
                self.add_module(name, value)
            else:
                super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps.values())

    @overload
    def __getitem__(self, position: int) -> Step: ...
    @overload
    def __getitem__(self, position: slice) -> "Sequential": ...
    def __getitem__(self, position: int | slice) -> Step:
        if isinstance(position, slice):
            return Sequential(dict(list(self._steps.items())[position]))
        return list(self)[position]


class Residual(_Container):
    """`body(x) + x`, or `body(x) + shortcut(x)`. The two parts must have one shape."""

    def __init__(
        self, body: Step, shortcut: Step | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(
            {"body": body} | ({} if shortcut is None else {"shortcut": shortcut}), name
        )

    def forward(self, x: Ref) -> Ref:
        change = self._apply("body", x)
        kept = self._apply("shortcut", x) if "shortcut" in self._steps else x
        if shapes_differ(change.shape, kept.shape):
            reason = "the body and the shortcut must give one shape"
            raise ShapeError(shape_problem("residual", [change.shape, kept.shape], reason))
        return change + kept


class MLP(Sequential):
    """A `Sequential` of `Linear` layers, named `0`, `2`, `4`, with `activation` between them.

    Args:
        sizes: The width of the input, of each hidden layer, and of the output.
        activation: Applied after each layer but the last.
        name: The prefix of its parameters' names.
    """

    def __init__(
        self, sizes: Sequence[int], activation: Step = relu, *, name: str | None = None
    ) -> None:
        widths = sizes_of(sizes, "sizes")
        if len(widths) < 2:
            raise ArgumentError(f"an MLP needs an input and an output width, not {sizes}")
        steps: list[Step] = []
        for before, after in pairwise(widths):
            steps += [Linear(before, after), activation]
        super().__init__(*steps[:-1], name=name)


def _checked(step: Any) -> Step:
    if isinstance(step, type) or not callable(step):
        raise ArgumentError(f"expected a layer or a function of one Ref, not {step!r}")
    checked: Step = step
    return checked
