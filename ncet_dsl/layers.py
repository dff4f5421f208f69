"""Layers that declare their own parameters, under the names that PyTorch gives them.

A layer holds sizes and no weights. Applied to a `Ref`, it declares its parameters in that `Ref`'s
builder, within the current scope and its own `name`. Applied again, it shares them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Generic, Literal, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from ncet_dsl.dsl.arguments import PaddingLike, Sizes, integer, number, per_axis, sizes_of
from ncet_dsl.dsl.builder import Builder
from ncet_dsl.dsl.emit import names_user_line
from ncet_dsl.dsl.functions.arithmetic import linear
from ncet_dsl.dsl.functions.convolution import conv2d
from ncet_dsl.dsl.functions.modes import batch_norm
from ncet_dsl.dsl.functions.piecewise import relu
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.errors import ArgumentError, GraphError, ShapeError
from ncet_dsl.ir.node import shape_problem
from ncet_dsl.ir.validation import check_name
from ncet_dsl.shapes.dims import Shape, exceeds, indivisible, is_definite, shapes_differ
from ncet_dsl.shapes.static import Known_co

__all__ = ["MLP", "BatchNorm", "Conv2d", "Layer", "Linear", "Residual", "Sequential"]

Step: TypeAlias = Callable[[Ref], Ref]

_SCOPES: "WeakKeyDictionary[Builder, dict[Layer, str]]" = WeakKeyDictionary()
"""Where each layer was first applied, which is where its parameters are."""


class Layer(ABC, Generic[Known_co]):
    """The base of the layers.

    Args:
        name: The prefix of its parameters' names. Within another layer it defaults to the position.
    """

    def __init__(self, *, name: str | None = None) -> None:
        self.name = None if name is None else check_name(name, "a layer")

    @names_user_line
    def __call__(self, x: Ref) -> Ref:
        """Apply the layer in the builder of `x`."""
        builder = as_ref(x)._interpreter.builder()
        state = builder._state
        here = state.scoped(self.name) if self.name else state.scope
        scopes = _SCOPES.setdefault(builder, {})
        with builder.at(state.source, scope=scopes.get(self, here)):
            if self not in scopes:
                self._claim(builder)
                scopes[self] = here
            return self._forward(builder, x)

    def _claim(self, builder: Builder) -> None:
        """Check that the layer's names are free in the current scope."""

    @abstractmethod
    def _forward(self, builder: Builder, x: Ref) -> Ref: ...


class _Weighted(Layer[Known_co]):
    def _claim(self, builder: Builder) -> None:
        # The builder would let two layers of one size share a weight without a word.
        weight = builder._state.scoped("weight")
        if weight in builder._state.parameters:
            raise GraphError(
                f"the parameter {weight!r} belongs to another layer. Give this one a name, or "
                "apply the same layer again to share its weights."
            )


class Linear(_Weighted[Known_co]):
    """`nd.linear` with the parameters `weight` and `bias`."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._shape = (_width(out_features, "out_features"), _width(in_features, "in_features"))
        self._has_bias = bias

    def _forward(self, builder: Builder, x: Ref) -> Ref:
        return linear(x, *_weight_and_bias(builder, self._shape, self._has_bias))


class Conv2d(_Weighted[Known_co]):
    """`nd.conv2d` with the parameters `weight` and `bias`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: PaddingLike | Literal["same", "valid"] = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        channels = _width(out_channels, "out_channels"), _width(in_channels, "in_channels")
        if any(indivisible(count, _width(groups, "groups")) for count in channels):
            raise ShapeError(f"{groups} groups do not divide the channel counts {channels[::-1]}")
        self._shape = (channels[0], channels[1] // groups, *per_axis(kernel_size, 2, "kernel_size"))
        self._window = stride, padding, dilation, groups
        self._has_bias = bias

    def _forward(self, builder: Builder, x: Ref) -> Ref:
        weight, bias = _weight_and_bias(builder, self._shape, self._has_bias)
        return conv2d(x, weight, bias, *self._window)


class BatchNorm(_Weighted[Known_co]):
    """Eval-mode BatchNorm over axis 0, for any rank.

    `weight` and `bias` are trained. `running_mean` and `running_var` are only loaded.
    """

    def __init__(self, num_features: int, eps: float = 1e-5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self._shape = (_width(num_features, "num_features"),)
        self._eps = number(eps, "eps")

    def _forward(self, builder: Builder, x: Ref) -> Ref:
        def filled(name: str, value: float, trainable: bool) -> Ref:
            # The plugin's sizes are not numbers, and its builder looks at no value.
            start = np.full(self._shape, value) if is_definite(*self._shape) else None
            return builder.param(name, self._shape, start, trainable=trainable)

        weight, bias = filled("weight", 1, True), filled("bias", 0, True)
        mean, variance = filled("running_mean", 0, False), filled("running_var", 1, False)
        return batch_norm(x, mean, variance, weight, bias, eps=self._eps)


class Sequential(Layer[Known_co]):
    """Layers and plain functions such as `nd.relu`, one after another, named `0`, `1` and so on."""

    def __init__(self, *steps: Step, name: str | None = None) -> None:
        super().__init__(name=name)
        self._steps = [_step(step) for step in steps]

    def _forward(self, builder: Builder, x: Ref) -> Ref:
        for position, step in enumerate(self._steps):
            x = _apply(builder, step, str(position), x)
        return x


class Residual(Layer[Known_co]):
    """`body(x) + x`, or `body(x) + shortcut(x)`. The two parts must have one shape."""

    def __init__(
        self, body: Step, shortcut: Step | None = None, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        self._body = _step(body)
        self._shortcut = None if shortcut is None else _step(shortcut)

    def _forward(self, builder: Builder, x: Ref) -> Ref:
        change = _apply(builder, self._body, "body", x)
        kept = x if self._shortcut is None else _apply(builder, self._shortcut, "shortcut", x)
        if shapes_differ(change.shape, kept.shape):
            reason = "the body and the shortcut must give one shape"
            raise ShapeError(shape_problem("residual", [change.shape, kept.shape], reason))
        return change + kept


class MLP(Sequential[Known_co]):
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


def _width(value: int, what: str) -> int:
    width = integer(value, what)
    if exceeds(1, width):
        raise ArgumentError(f"{what} must be at least 1, not {width}")
    return width


def _step(step: Step) -> Step:
    if isinstance(step, type) or not callable(step):
        raise ArgumentError(f"expected a layer or a function of one Ref, not {step!r}")
    return step


def _weight_and_bias(builder: Builder, shape: Shape, has_bias: bool) -> tuple[Ref, Ref | None]:
    return builder.param("weight", shape), builder.param("bias", shape[:1]) if has_bias else None


def _apply(builder: Builder, step: Step, default_name: str, x: Ref) -> Ref:
    if isinstance(step, Layer) and step.name:
        return step(x)
    with builder.scope(default_name):
        return step(x)
