"""A value of a program as a linear form in the symbols of a folded network."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import scipy  # its submodules load on first use, which keeps them out of a mypy run

from ncet_dsl.arrays import Array, IndexArray, Interval
from ncet_dsl.bounding import tuning
from ncet_dsl.numerics.backends import Backend, on_host
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.numerics.hardware import current_hardware, on_threads
from ncet_dsl.numerics.rounding import UNDERFLOW, roundoff
from ncet_dsl.primitives.maps import LinearMap
from ncet_dsl.primitives.steps import Affine

Block: TypeAlias = "Array | scipy.sparse.csr_array"


@dataclass(frozen=True, eq=False)
class LinearForm:
    """`value = offset + symbols @ coefficients`, to within `error`. No symbol is larger than 1.

    Attributes:
        blocks: The coefficients, in blocks of symbols, by the number of each block's first symbol.
        sizes: A limit on the sum of the absolute values of the offset and the coefficients.
    """

    blocks: dict[int, Block]
    offset: Array
    error: Array
    sizes: Array

    @property
    def numbers(self) -> int:
        """How many numbers the coefficients take once they are dense."""
        return sum(block.shape[0] for block in self.blocks.values()) * len(self.offset)

    def rows(self, elements: IndexArray, symbols: int) -> Array:
        """The `(elements, symbols)` coefficients of some elements."""
        rows = np.zeros((len(elements), symbols))
        for first, block in self.blocks.items():
            rows[:, first : first + block.shape[0]] = dense(block[:, elements]).T
        return rows

    def interval(self, lower: Array, upper: Array) -> Interval:
        """Bounds of the value, from bounds of the symbols."""
        centre, radius = self.offset.copy(), self.error + roundoff(len(lower)) * self.sizes
        middles, halves = lower / 2 + upper / 2, upper / 2 - lower / 2

        def spread(first: int) -> Interval:
            block = dense(self.blocks[first])
            own = slice(first, first + len(block))
            return middles[own] @ block, halves[own] @ np.abs(block)

        for shift, reach in on_threads(spread, self.blocks, self.copy_work):
            centre += shift
            radius += reach
        return centre - radius, centre + radius

    @property
    def copy_work(self) -> float:
        """About how many products take as long as copying a block does."""
        return 20 * tuning.FORWARD_BLOCK * len(self.offset)


def dense(block: Block) -> Array:
    return block if isinstance(block, np.ndarray) else block.toarray()


def through_affine(
    step: Affine, operands: list[LinearForm], spent: list[bool], deadline: Deadline
) -> LinearForm | None:
    """The form of an affine step, or None if time runs out. `spent` operands are emptied."""
    relative = roundoff(len(step.maps) + max((linear.fan_in for linear in step.maps), default=0))
    offset, error = step.offset, step.offset_allowance + relative * np.abs(step.offset) + UNDERFLOW
    blocks: dict[int, Array] = {}
    for linear, form, is_spent in zip(step.maps, operands, spent, strict=True):
        offset = offset + linear.apply(form.offset[None])[0]
        lost = form.error + relative * (form.sizes + form.error) + UNDERFLOW
        error = error + linear.absolute.apply(lost[None])[0]
        work = tuning.FORWARD_BLOCK * step.size * (linear.fan_in + 20)
        backend = current_hardware().backend(work if linear.fan_in > tuning.DEVICE_FAN_IN else 0)
        due = ((k, form.blocks.pop(k) if is_spent else form.blocks[k]) for k in list(form.blocks))
        for first, mapped in on_threads(partial(_mapped, linear, backend), due, work):
            if deadline.expired:
                return None
            blocks[first] = blocks[first] + mapped if first in blocks else mapped
            deadline.charge(mapped.size * (linear.fan_in + 20))
    form = LinearForm(dict(blocks), offset, error, np.abs(offset))
    sums = on_threads(lambda block: np.abs(block).sum(axis=0), blocks.values(), form.copy_work)
    return replace(form, sizes=sum(sums, form.sizes))


def _mapped(linear: LinearMap, backend: Backend, block: tuple[int, Block]) -> tuple[int, Array]:
    return block[0], on_host(linear.apply(backend.array(dense(block[1]))))
