"""The normal form of a property: the inputs and outputs that would violate it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ncet_dsl.arrays import Array, BoolArray
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.graph import Graph
from ncet_dsl.primitives.program import Program

Inputs: TypeAlias = dict[str, Array]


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

    Attributes:
        graph: The user's graph, or one derived from it, such as two copies side by side.
        regions: The unsafe set.
        restore: Turns inputs of `graph` into the counterexample that the user is given.
        confirm: One more test that a counterexample must pass, such as a replay in the runtime of
            the source model. It is given the restored inputs.
        balls: An input set of one ball or more, to which every region is limited as well.
        float32_program: For a claim about float32, the program to search in place of the graph's
            own. A counterexample must then violate in float32 too.
    """

    graph: Graph
    regions: tuple[UnsafeRegion, ...]
    restore: Callable[[Inputs], Inputs] = dict
    confirm: Callable[[Inputs], bool] | None = None
    balls: Region | None = None
    float32_program: Program | None = None
