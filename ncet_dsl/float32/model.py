"""A graph's program with a place for each rounding, and the errors that belong in those places."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, Interval
from ncet_dsl.bounding.intervals import magnitude
from ncet_dsl.bounding.program.plan import keeps_apart
from ncet_dsl.float32.coverage import (
    EXACT,
    SAFE_LIMIT,
    SCALINGS,
    TINY,
    constant_roundings,
    is_float32,
)
from ncet_dsl.float32.functions import piecewise_error, smooth_error, softmax_error
from ncet_dsl.float32.sums import Terms, relative_error, summed
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.lowering import lower
from ncet_dsl.primitives.maps import Gather, Identity
from ncet_dsl.primitives.program import Origin, Program
from ncet_dsl.primitives.steps import Affine, Bilinear, Max, Piecewise, Rowwise, Smooth, Step

Intervals: TypeAlias = Callable[[int], Interval]
"""Gives the `(boxes, size)` bounds of a slot."""


class Float32Model:
    """The lowered graph, with a copy after each input and after each other step that rounds.

    So every rounding can be written as the `offset_error` of an affine step.

    Attributes:
        program: Those steps, as yet without the errors.
        copies: The slots of the added copies.
        roundings: For each node, how often its constants are rounded.
        readers: How many steps read each slot. The caller reads the output.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.roundings = graph, constant_roundings(graph)
        real = lower(graph)
        inputs = len(real.input_names)
        steps, origins = list(real.steps[:inputs]), list(real.origins[:inputs])
        slots: list[int] = []
        self.copies: set[int] = set()
        for slot, (step, origin) in enumerate(zip(real.steps, real.origins, strict=True)):
            if slot >= inputs:
                steps.append(replace(step, operands=tuple(slots[k] for k in step.operands)))  # type: ignore[arg-type]
                origins.append(origin)
            last = slot if slot < inputs else len(steps) - 1
            if self._needs_copy(step, origin):
                zeros = np.zeros(step.size)
                steps.append(Affine((last,), (Identity(step.size),), zeros, zeros))
                origins.append(origin)
                self.copies.add(last := len(steps) - 1)
            slots.append(last)
        self.program = replace(
            real,
            steps=tuple(steps),
            origins=tuple(origins),
            output=slots[real.output],
            slots={name: slots[slot] for name, slot in real.slots.items()},
            constants={k: value for k, value in real.constants.items() if k not in real.slots},
        )
        self.readers = Counter([self.program.output, *(k for s in steps for k in s.operands)])

    def _needs_copy(self, step: Step, origin: Origin) -> bool:
        if isinstance(step, Piecewise) and origin.operator in EXACT:
            return not self.is_exact(step.curve.knots, origin)
        return not isinstance(step, Affine | Max)

    def is_exact(self, constants: Array, origin: Origin) -> bool:
        """Whether a node that only moves or compares these constants has them without error."""
        return is_float32(constants) and self.roundings.get(origin.name, 0) <= self._stored(origin)

    def _stored(self, origin: Origin) -> int:
        """How many of the node's roundings are those of storing its constant operands."""
        if origin.name not in self.graph or not self.graph.depends_on_input(origin.name):
            return 1
        return sum(name in self.graph.constants for name in self.graph.node(origin.name).operands)

    def with_errors(self, errors: Sequence[Array]) -> Program:
        """The program with a flat error for each of its first slots. The others are unbounded."""
        steps = list(self.program.steps)
        for slot, step in enumerate(steps):
            if slot >= len(errors):
                steps[slot] = Affine((), (), np.zeros(step.size), np.full(step.size, np.inf))
            elif isinstance(step, Affine):
                steps[slot] = replace(step, offset_error=step.offset_error + errors[slot])
        return replace(self.program, steps=tuple(steps))


class StepErrors:
    """The error of each affine step over some boxes, from bounds of the slots before it.

    A runtime may fuse a sum with the shifts and scalings after it, as in a folded BatchNorm, or
    with those before it. So a step is charged for all of its terms, multiplied out as far as
    that goes, less what the steps before it were charged.
    """

    def __init__(self, model: Float32Model, intervals: Intervals) -> None:
        self._model, self._intervals = model, intervals
        self._through_sum: dict[int, Terms] = {}
        self._since_sum: dict[int, Terms] = {}

    def at(self, slot: int) -> Array:
        """The `(boxes, size)` error of an affine step, infinite if it may overflow. Go in order."""
        step = self._model.program.steps[slot]
        assert isinstance(step, Affine)
        if slot in self._model.copies:
            return self._of_copy(slot, step.operands[0])
        origin = self._model.program.origins[slot]
        only_moves = len(step.maps) == 1 and isinstance(step.maps[0], Identity | Gather)
        rounds = origin.operator in SCALINGS and bool(step.maps)
        rounds &= not only_moves or bool(step.offset.any()) or origin.operator in ("add", "sub")
        scalings = self._model.roundings.get(origin.name, 0) + SCALINGS.get(origin.operator, 0)
        is_exact = not rounds and self._model.is_exact(step.offset, origin)
        pairs = list(zip(step.maps, step.operands, strict=True))

        def terms_of(operands: list[Terms]) -> Terms:
            if origin.operator == "batch_norm":
                return self._batch_norm(origin, step, operands[0], scalings)
            # One rounding is to spare, for a fused multiply-add that takes a product unrounded.
            offset = Terms.stored(step.offset[None], step.offset[None])
            return summed(step.maps, operands, offset, 0 if is_exact else scalings + 1)

        terms = terms_of([self._operand(k, keeps_apart(linear)) for linear, k in pairs])
        if all(linear.fan_in == 1 for linear in step.maps) and (len(pairs) == 1 or not rounds):
            self._since_sum[slot] = terms_of([self._operand(k, False) for k in step.operands])
        if rounds:
            return self._charge(slot, terms)
        self._through_sum[slot] = terms
        size = np.abs(step.offset)[None]
        error = 0 * size if is_exact else relative_error(scalings + 1) * size + TINY * (size > 0)
        return np.where(size < SAFE_LIMIT, error, np.inf)

    def _operand(self, slot: int, through_sum: bool) -> Terms:
        """The terms of an operand. One that is used more than once is not fused with its users."""
        stored = Terms.stored(*self._intervals(slot))
        known = (self._through_sum if through_sum else self._since_sum).pop(slot, None)
        if known is None or self._model.readers[slot] > 1:
            return stored
        return replace(known, charged=(known if through_sum else stored).charged).widened(stored)

    def _charge(self, slot: int, terms: Terms) -> Array:
        error = terms.error
        self._through_sum[slot] = replace(terms, charged=error)
        own = np.maximum(error * (1 + 1e-6) - terms.charged, 0)  # the factor covers float64
        return own if terms.peak < SAFE_LIMIT else np.full(own.shape, np.inf)

    def _batch_norm(self, origin: Origin, step: Affine, x: Terms, scalings: int) -> Terms:
        """The mean and the bias are two terms, though the step's offset is their difference."""
        node = self._model.graph.node(origin.name)
        mean, variance, weight, bias = (self._model.graph.constants[k] for k in node.operands[1:])
        inverse = (variance + node.operator.attributes["eps"]) ** -0.5
        later_axes = len(node.shape) - 1 - node.operator.attributes["dim"] % len(node.shape)
        offset = (np.abs(mean * weight * inverse) + np.abs(bias)).reshape(-1, *(1,) * later_axes)
        size = np.broadcast_to(offset, node.shape).reshape(1, -1)
        terms = summed(step.maps, [x], Terms.stored(-size, size), scalings)
        factors = (np.abs(part).max(initial=1.0) for part in (weight, inverse))
        gain = max(x.gain, np.abs(mean).max()) * np.prod(list(factors))
        return replace(terms, count=terms.count + 1, gain=max(terms.gain, float(gain)))

    def _of_copy(self, slot: int, copied: int) -> Array:
        step, origin = self._model.program.steps[copied], self._model.program.origins[copied]
        result, operands = self._intervals(copied), [self._intervals(k) for k in step.operands]
        match step:
            case Bilinear():
                return self._charge(slot, self._products(step))
            case Piecewise():
                roundings = self._model.roundings[origin.name]
                error = piecewise_error(origin.operator, step, roundings, operands[0], result)
            case Smooth():
                operator = self._model.graph.node(origin.name).operator
                error = smooth_error(operator, operands[0], result)
            case Rowwise():
                error = softmax_error(step, operands[0])
            case _:
                error = relative_error(1) * magnitude(*result) + 2 * TINY
        return np.where(magnitude(*result) < SAFE_LIMIT, error, np.inf)

    def _products(self, step: Bilinear) -> Terms:
        left, right = (self._operand(slot, False) for slot in step.operands)
        size = step.evaluate(left.size, right.size)
        count = step.evaluate(left.count, right.count)
        scalings = left.scalings + right.scalings + 3
        return Terms(size, -size, size, left.gain * right.gain, count, scalings, 0 * size)
