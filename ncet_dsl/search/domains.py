"""The parts of the input set that branch and bound works on, and how they are divided."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array, BoolArray, IndexArray


@dataclass(frozen=True, eq=False)
class Split:
    """For each domain of a batch, one decision: a variable is below a point, or above it.

    A variable is an element of one value of the network: an input, or the argument of a ReLU, a
    curve, a product or a step. A step's split also says which side its jump belongs to.

    Attributes:
        steps: For each domain, the variable that is the step's value, or -1.
        levels: `(2, batch)`: the most that this value is below the point, and the least above it.
    """

    variables: IndexArray
    points: Array
    steps: IndexArray | None = None
    levels: Array | None = None


@dataclass(frozen=True, eq=False)
class Domains(ABC):
    """A batch of subproblems. Every field is an array whose last axis is the batch."""

    bound: Array
    """A proven upper bound of the objective in each."""

    def __len__(self) -> int:
        return len(self.bound)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def take(self, members: IndexArray | BoolArray) -> Self:
        """A copy of some of the domains."""
        chosen = np.flatnonzero(members) if members.dtype == bool else members
        return type(self)(*(array.take(chosen, axis=-1) for array in vars(self).values()))

    def with_fields(self, members: IndexArray, *first: NDArray[Any]) -> Self:
        """Some of the domains, with new values in their first fields."""
        rest = list(vars(self).values())[len(first) :]
        return type(self)(*first, *(array.take(members, axis=-1) for array in rest))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Several batches as one."""
        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in fields))

    def divided(self, split: Split) -> Self:
        """The halves below the points, and then those above them."""
        children = self.join([self, self])
        children._restrict(split, np.arange(len(self)), len(self) + np.arange(len(self)))
        return children

    @abstractmethod
    def _restrict(self, split: Split, below: IndexArray, above: IndexArray) -> None:
        """Record the split in the members that lie on each side of it."""


@dataclass(frozen=True, eq=False)
class IntervalDomains(Domains):
    """Domains that hold `(variables, batch)` bounds."""

    lower: Array
    upper: Array

    def _restrict(self, split: Split, below: IndexArray, above: IndexArray) -> None:
        self._narrow(split.variables, split.points, split.points, below, above)
        if split.steps is not None and split.levels is not None:
            jumps = split.steps >= 0
            most, least = split.levels[:, jumps]
            self._narrow(split.steps[jumps], most, least, below[jumps], above[jumps])

    def _narrow(
        self, variables: IndexArray, most: Array, least: Array, below: IndexArray, above: IndexArray
    ) -> None:
        self.upper[variables, below] = np.minimum(self.upper[variables, below], most)
        self.lower[variables, above] = np.maximum(self.lower[variables, above], least)


@dataclass(frozen=True, eq=False)
class BoxDomains(IntervalDomains):
    """Boxes of inputs. Each inherits its parent's bounds on the hidden units."""

    is_open: BoolArray
    """`(cases, batch)`."""
    hidden_lower: Array
    hidden_upper: Array


@dataclass(frozen=True, eq=False)
class UnitDomains(IntervalDomains):
    """One case each, with bounds on the arguments of a program's units, and warm starts."""

    case: IndexArray
    depth: IndexArray
    alpha: Array
    beta: Array
    mix: Array


@dataclass(frozen=True, eq=False)
class SignDomains(Domains):
    """One case each, with some ReLUs of a folded network fixed, and warm starts."""

    case: IndexArray
    signs: NDArray[Any]
    """`(units, batch)`: -1 or 1 where a unit was split, and otherwise 0."""
    alpha: Array
    beta: Array
    mix: Array
    last_unit: IndexArray
    last_score: Array
    """With `last_unit`, the latest split and what it promised, or 0 where there was none."""

    def _restrict(self, split: Split, below: IndexArray, above: IndexArray) -> None:
        self.signs[split.variables, below], self.signs[split.variables, above] = -1, 1
