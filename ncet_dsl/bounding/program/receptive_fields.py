"""The part of a program that some neighbouring units depend on: their receptive field.

A backward pass from a few units of an image touches a small window of each earlier layer. A
program of those windows alone has the same slots, so the same passes run on it.
"""

from dataclasses import replace
from math import prod

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, BoolArray, IndexArray, Interval
from ncet_dsl.bounding.program.enclosure import Enclosure
from ncet_dsl.bounding.program.plan import Plan, step_work
from ncet_dsl.bounding.regions import Region
from ncet_dsl.primitives.convolution import Convolution
from ncet_dsl.primitives.maps import Diagonal, Identity, LinearMap, Selection, Sparse
from ncet_dsl.primitives.steps import Affine, Elementwise, Max, Source, Step


def places(plan: Plan, slot: int) -> IndexArray | None:
    """`(axes, size)`: where each unit lies in its image. None if the slot is no image."""
    units = np.arange(plan.steps[slot].size)
    for _ in range(8):
        step = plan.steps[slot]
        linear = step.maps[0] if isinstance(step, Affine) and step.maps else None
        if isinstance(linear, Convolution):
            return np.array(
                np.unravel_index(units % prod(linear.sliding.windows), linear.sliding.windows)
            )
        if isinstance(step, Max):
            units = step.groups[units, 0]
        elif isinstance(linear, Sparse) and linear.matrix.nnz:
            units = linear.matrix.indices.take(linear.matrix.indptr[units], mode="clip")
        elif not (isinstance(step, Elementwise) or isinstance(linear, Identity | Diagonal)):
            break
        slot = step.operands[0]
    return None


def neighbourhoods(coordinates: IndexArray, most: int) -> list[IndexArray]:
    """The numbers of some `(axes, count)` points, in compact groups of at most `most`."""
    groups, pending = [], [np.arange(coordinates.shape[1])]
    while pending:
        if len(group := pending.pop()) <= most:
            groups.append(group)
        else:
            pending += _halves(coordinates, group)
    return groups


def typical_neighbourhood(coordinates: IndexArray, most: int) -> IndexArray:
    """One of the `neighbourhoods`, from near the middle."""
    group, side = np.arange(coordinates.shape[1]), 0
    while len(group) > most:
        group, side = _halves(coordinates, group)[side >= len(coordinates)], side + 1
    return group


def _halves(coordinates: IndexArray, group: IndexArray) -> list[IndexArray]:
    own = coordinates.take(group, axis=1)
    ordered = group[np.argsort(own[np.ptp(own, axis=1).argmax()], kind="stable")]
    return [ordered[: (len(group) + 1) // 2], ordered[(len(group) + 1) // 2 :]]


class ReceptiveField:
    """The elements of each slot that some units of one slot depend on, back to its stop."""

    def __init__(self, plan: Plan, slot: int, units: IndexArray) -> None:
        self.plan, self.stop = plan, max(plan.stops[slot], plan.inputs - 1)
        self.elements: dict[int, IndexArray] = {}
        self._terms: dict[int, list[tuple[LinearMap, IndexArray]]] = {}
        needs = {slot: _union(plan.steps[slot].size, units)}
        while needs:
            slot = max(needs)
            self.elements[slot] = needs.pop(slot)
            if slot > self.stop:
                for operand, need in zip(plan.steps[slot].operands, self._reads(slot), strict=True):
                    size = plan.steps[operand].size
                    needs[operand] = (
                        _union(size, needs[operand], need) if operand in needs else need
                    )
        for slot in sorted(self.elements):
            if slot > self.stop and isinstance(step := plan.steps[slot], Elementwise):
                self.elements[slot] = self.elements[step.operands[0]]

    @property
    def work(self) -> float:
        """About how many operations one row takes."""
        steps = self.plan.steps
        return sum(step_work(steps[k]) * len(v) / steps[k].size for k, v in self.elements.items())

    def _reads(self, slot: int) -> list[IndexArray]:
        """What a step reads of each operand. This may add to the step's own elements."""
        step, own = self.plan.steps[slot], self.elements[slot]
        if isinstance(step, Elementwise):
            return [own]
        if isinstance(step, Max):
            return [_union(self.plan.steps[step.operands[0]].size, step.groups[own])]
        if isinstance(step, Affine):
            first = step.maps[0] if len(step.maps) == 1 else None
            if isinstance(first, Convolution) and first.copies == 1:
                self.elements[slot], linear, columns = first.around(own)
                self._terms[slot] = [(linear, columns)]
            elif all(isinstance(linear, Identity | Diagonal | Sparse) for linear in step.maps):
                self._terms[slot] = [_some_rows(linear, own) for linear in step.maps]
        if slot in self._terms:
            return [columns for _, columns in self._terms[slot]]
        self.elements[slot] = np.arange(step.size)
        return [np.arange(self.plan.steps[operand].size) for operand in step.operands]

    def step(self, slot: int) -> Step:
        """The step that computes the slot's elements from those of its operands."""
        step, own = self.plan.steps[slot], self.elements[slot]
        if slot <= self.stop:
            return Source(len(own))
        if isinstance(step, Elementwise):
            return step.select(own)
        if isinstance(step, Max):
            return Max(
                step.operands, self.elements[step.operands[0]].searchsorted(step.groups[own])
            )
        if not isinstance(step, Affine) or slot not in self._terms:
            return step
        maps = [
            linear
            if len(held) == len(read)
            else Selection(linear, held.searchsorted(read), len(held))
            for (linear, read), held in zip(
                self._terms[slot], (self.elements[k] for k in step.operands), strict=True
            )
        ]
        return Affine(step.operands, tuple(maps), step.offset[own], step.offset_error[own])


def units_read(plan: Plan, outputs: IndexArray) -> dict[int, BoolArray]:
    """For the slots on the way to some elements of the output, which of their units may count."""
    field, masks = ReceptiveField(plan, plan.output, outputs), {}
    for slot, elements in field.elements.items():
        if slot > field.stop:
            masks[slot] = np.zeros(plan.steps[slot].size, dtype=bool)
            masks[slot][elements] = True
    return masks


def _union(size: int, *parts: IndexArray) -> IndexArray:
    present = np.zeros(size, dtype=bool)
    for part in parts:
        present[part] = True
    return np.flatnonzero(present)


def _some_rows(linear: LinearMap, rows: IndexArray) -> tuple[LinearMap, IndexArray]:
    """Some rows of a map, over the columns that they use, and those columns."""
    if isinstance(linear, Identity):
        return Identity(len(rows)), rows
    if isinstance(linear, Diagonal):
        return Diagonal(linear.scale[rows]), rows
    matrix = linear.sparse_rows(rows)
    columns = _union(linear.shape[1], np.array(matrix.indices if matrix.nnz else [0], np.intp))
    entries = matrix.data, columns.searchsorted(matrix.indices), matrix.indptr
    return Sparse(csr_array(entries, shape=(len(rows), len(columns)))), columns


class ReceptiveFieldBounds(Enclosure):
    """A field of one box of an enclosure. Its bounds and slacks are the enclosure's."""

    def __init__(self, whole: Enclosure, field: ReceptiveField, box: int) -> None:
        self._whole, self._elements, self._box = whole, field.elements, box
        steps: list[Step] = [Source(0)] * len(whole.plan.steps)
        for slot in field.elements:
            steps[slot] = field.step(slot)
        inputs = [self.interval(slot) for slot in range(whole.plan.inputs)]
        region = Region(*(np.hstack(ends) for ends in zip(*inputs, strict=True)))
        super().__init__(replace(whole.plan, steps=tuple(steps)), region)

    def _part(self, array: Array, slot: int) -> Array:
        return np.asarray(array[self._box, self._elements.get(slot, np.empty(0, np.intp))][None])

    def interval(self, slot: int) -> Interval:
        lower, upper = self._whole.interval(slot)
        return self._part(lower, slot), self._part(upper, slot)

    def slack(self, slot: int) -> Array:
        return self._part(self._whole.slack(slot), slot)

    def floor(self) -> Array:
        return self._whole.floor()[self._box, None]
