"""Questions about sizes that hold for integers and for the mypy plugin's symbolic sizes.

The plugin runs the operator functions with symbolic sizes in the place of integers. These add,
multiply and floor-divide like integers, and raise `TypeError` where a definite number is needed,
which makes the result unknown. So a rule checks sizes through the functions here.
"""

from abc import ABC, abstractmethod
from typing import TypeAlias

Shape: TypeAlias = tuple[int, ...]


class SymbolicSize(ABC):
    """A size that is not a definite number."""

    @abstractmethod
    def differs_from(self, other: object) -> bool:
        """Whether to require equality is a mistake. If not, the names are narrowed so it holds."""


def differ(left: object, right: object) -> bool:
    """Whether two sizes that must be equal are not."""
    if isinstance(left, SymbolicSize):
        return left.differs_from(right)
    if isinstance(right, SymbolicSize):
        return right.differs_from(left)
    return left != right


def shapes_differ(left: Shape, right: Shape) -> bool:
    """Whether two shapes that must be equal are not."""
    return len(left) != len(right) or any(map(differ, left, right))


def is_definite(*sizes: object) -> bool:
    """Whether all the sizes are plain numbers."""
    return not any(isinstance(size, SymbolicSize) for size in sizes)


def exceeds(left: int, right: int) -> bool:
    """Whether `left > right` for certain. Inequalities between names are assumed to hold."""
    excess = left - right
    return is_definite(excess) and excess > 0


def indivisible(size: int, divisor: int) -> bool:
    """Whether `divisor` certainly does not divide `size`."""
    return is_definite(size, divisor) and size % divisor != 0
