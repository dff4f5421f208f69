"""The derivative of one value in another, as a linear map that acts on `Ref`s."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ncet_dsl.dsl.emit import adopt, emit
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ops.arithmetic import Sum
from ncet_dsl.ops.rearrange import Expand, Reshape
from ncet_dsl.shapes.dims import Shape


@dataclass(frozen=True)
class Partial:
    """The derivative of a result in one operand, and its transpose.

    `forward` takes a change in the operand, and may give the result's change in any shape that
    broadcasts to the result's. `backward` takes a gradient in the result, and may give the
    operand's in any shape that the operand broadcasts to.
    """

    forward: Callable[[Ref], Ref]
    backward: Callable[[Ref], Ref]


Partials: TypeAlias = Sequence[Partial | None]
"""One for each operand. None stands for a derivative of zero."""
Rule: TypeAlias = Callable[[Operator, Sequence[Ref], Ref], Partials]
"""Gives the partial derivatives of an operator, from its operands and its result."""


class Linearization:
    """The operators on the paths from `x` to `y`, each with its partial derivatives."""

    def __init__(self, y: Ref, x: Ref, rule: Rule) -> None:
        self._y, self._x, self._key = y, x, x._interpreter.key_of
        self._links: list[tuple[Ref, Ref, Partial]] = []
        self._reached = {self._key(x)}
        for result in ancestors(y, stop=x):
            operator, operands = x._interpreter.definition(result) or (None, ())
            if operator is not None and any(self._key(ref) in self._reached for ref in operands):
                self._reached.add(self._key(result))
                self._links += [
                    (result, operand, partial)
                    for operand, partial in zip(
                        operands, rule(operator, operands, result), strict=False
                    )
                    if partial is not None and self._key(operand) in self._reached
                ]

    @property
    def is_connected(self) -> bool:
        """Whether `y` was computed from `x`."""
        return self._key(self._y) in self._reached

    def forward(self, direction: Ref) -> Ref:
        """The change in `y` for a change in `x`: the Jacobian times `direction`."""
        changes = {self._key(self._x): direction}
        for result, operand, partial in self._links:
            if (change := changes.get(self._key(operand))) is not None:
                self._add(changes, result, _expanded(partial.forward(change), result.shape))
        return self._total(changes, self._y)

    def backward(self, weights: Ref) -> Ref:
        """The gradient in `x` of `sum(weights * y)`, with `weights` held fixed."""
        gradients = {self._key(self._y): weights}
        for result, operand, partial in reversed(self._links):
            if (gradient := gradients.get(self._key(result))) is not None:
                self._add(gradients, operand, _summed_to(partial.backward(gradient), operand.shape))
        return self._total(gradients, self._x)

    def _add(self, sums: dict[Hashable, Ref], value: Ref, term: Ref) -> None:
        key = self._key(value)
        sums[key] = sums[key] + term if key in sums else term

    def _total(self, sums: dict[Hashable, Ref], value: Ref) -> Ref:
        if self._key(value) in sums:
            return adopt(value._interpreter, sums[self._key(value)])
        return emit(Expand(value.shape), adopt(value._interpreter, as_ref(0.0)))


def ancestors(y: Ref, stop: Ref | None = None) -> list[Ref]:
    """`y` and the values that it was computed from, operands first, as far back as `stop`."""
    interpreter, order = y._interpreter, []
    seen = set() if stop is None else {interpreter.key_of(stop)}
    pending = [(y, False)]
    while pending:
        ref, is_ready = pending.pop()
        if is_ready:
            order.append(ref)
        elif interpreter.key_of(ref) not in seen:
            seen.add(interpreter.key_of(ref))
            _, operands = interpreter.definition(ref) or (None, ())
            pending += [(ref, True), *((operand, False) for operand in operands)]
    return order


def reshaped(ref: Ref, shape: Shape) -> Ref:
    """`ref` in another shape, with no node if it has that one."""
    return ref if ref.shape == shape else emit(Reshape(shape), ref)


def _expanded(ref: Ref, shape: Shape) -> Ref:
    return ref if ref.shape == shape else emit(Expand(shape), ref)


def _summed_to(ref: Ref, shape: Shape) -> Ref:
    """The transpose of broadcasting from `shape`."""
    padded = (1,) * (ref.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(ref.shape) if size != padded[axis])
    return reshaped(emit(Sum(axes), ref) if axes else ref, shape)
