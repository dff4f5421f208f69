"""The normal form of a property: the inputs and outputs that would violate it."""

from dataclasses import dataclass

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.ir.graph import Graph


@dataclass(frozen=True, eq=False)
class Conjunction:
    """The flat inputs `x` and outputs `y` with `on_inputs @ x + on_outputs @ y <= limit`.

    Rows marked `strict` need `<`. With no rows, every point belongs to it.
    """

    on_inputs: Array | None
    on_outputs: Array
    limit: Array
    strict: BoolArray


@dataclass(frozen=True, eq=False)
class UnsafeRegion:
    """The points of a finite, non-empty box of flat inputs that meet any of the conjunctions."""

    lower: Array
    upper: Array
    conjunctions: tuple[Conjunction, ...]


@dataclass(frozen=True, eq=False)
class Query:
    """A property holds if no input of `graph` lies in any of the regions.

    `graph` is the user's, or one derived from it, such as two copies side by side.
    """

    graph: Graph
    regions: tuple[UnsafeRegion, ...]
