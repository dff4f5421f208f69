"""What `verify` decides."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from ncet_dsl.errors import ArgumentError, InvalidBoundsError, ShapeError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, input_box, unflattened_box
from ncet_dsl.properties.conditions import Condition, check_interface, interface_of, symbols
from ncet_dsl.properties.formulas import AllOf, is_empty, negated, regions_of
from ncet_dsl.properties.unsafe import Inputs, Query, UnsafeRegion


class Property:
    """For every input that is `given`, the condition `ensure` is true.

    Args:
        given: Input bounds, or a `Condition` that limits each input element from both sides and
            may say more, such as `x[0] <= x[1]`.
        ensure: A `Condition` on the terms of `nd.symbols(graph)`.
    """

    def __init__(self, given: "InputBounds | Condition", ensure: Condition) -> None:
        if not isinstance(ensure, Condition):
            raise ArgumentError(
                f"ensure must be a comparison of nd.symbols(graph), not {type(ensure).__name__}"
            )
        self._given, self._ensure = given, ensure

    def _query(self, graph: Graph) -> Query:
        given = self._given if isinstance(self._given, Condition) else within(graph, self._given)
        for condition in (given, self._ensure):
            check_interface(condition._interface, interface_of(graph))
        sizes = flat_sizes(graph)
        if all(map(is_empty, regions_of(given._formula, *sizes))):
            raise InvalidBoundsError("no input meets the given condition: its limits are crossed")
        unsafe = AllOf((given._formula, negated(self._ensure._formula)))
        return checked_query(graph, regions_of(unsafe, *sizes))


class UnsafeSet(Property):
    """Holds if no input reaches the regions. It fits any graph of the same flat sizes."""

    def __init__(self, sizes: tuple[int, int], regions: tuple[UnsafeRegion, ...]) -> None:
        self._sizes, self._regions = sizes, regions

    def _query(self, graph: Graph) -> Query:
        if flat_sizes(graph) != self._sizes:
            raise ShapeError(
                f"the property is for {self._sizes} input and output elements, but the graph "
                f"has {flat_sizes(graph)}"
            )
        return checked_query(graph, self._regions)


class DerivedProperty(Property):
    """A property that is stated on a graph made from the one being verified.

    Args:
        graph: The graph that it is made for. Another one is derived when it is verified.
        derive: Gives the derived graph, and the property of that.
        restore: Turns a counterexample of the derived graph into the user's.
    """

    def __init__(
        self,
        graph: Graph,
        derive: Callable[[Graph], tuple[Graph, Property]],
        restore: Callable[[Inputs], Inputs] = dict,
    ) -> None:
        self._graph, self._derive, self._restore = graph, derive, restore
        self._derived = derive(graph)

    def _query(self, graph: Graph) -> Query:
        derived, stated = self._derived if graph is self._graph else self._derive(graph)
        return replace(stated._query(derived), restore=self._restore)


class ConfirmedProperty(Property):
    """Another property, whose counterexamples count only if `confirm` accepts them."""

    def __init__(self, stated: Property, confirm: Callable[[Inputs], bool]) -> None:
        self._stated, self._confirm = stated, confirm

    def _query(self, graph: Graph) -> Query:
        return replace(self._stated._query(graph), confirm=self._confirm)


def query_of(claim: Property, graph: Graph) -> Query:
    """The unsafe set of a property of `graph`, in the normal form that the search works on."""
    return claim._query(graph)


def within(graph: Graph, bounds: InputBounds) -> Condition:
    """The condition that the inputs lie within `bounds`."""
    terms = symbols(graph)
    first, *others = (
        (terms[name] >= box.lower) & (terms[name] <= box.upper)
        for name, box in input_box(graph, bounds).items()
    )
    for other in others:
        first &= other
    return first


def flat_sizes(graph: Graph) -> tuple[int, int]:
    """The sizes of the flat input and the flat output."""
    return sum(map(prod, graph.input_shapes.values())), sum(map(prod, graph.output_shapes.values()))


def checked_query(graph: Graph, regions: tuple[UnsafeRegion, ...]) -> Query:
    """The query of the non-empty regions, whose boxes must be finite and allowed by `graph`."""
    regions = tuple(region for region in regions if not is_empty(region))
    for region in regions:
        if graph.domain or not np.isfinite([region.lower, region.upper]).all():
            input_box(graph, unflattened_box(graph, region.lower, region.upper))
    return Query(graph, regions)
