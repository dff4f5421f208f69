"""What `verify` decides."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from ncet_dsl.arrays import Array, snapshot
from ncet_dsl.errors import ArgumentError, ShapeError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.input_box import InputBounds, input_box, unflattened_box
from ncet_dsl.properties.conditions import (
    Condition,
    flat_sizes,
    formula_of,
    symbols,
)
from ncet_dsl.properties.formulas import AllOf, Rows, is_empty, regions_of
from ncet_dsl.properties.implied_box import with_implied_box
from ncet_dsl.properties.input_sets import (
    InputSet,
    Polytope,
    read_polytope,
    read_region,
    regions_within,
)
from ncet_dsl.properties.printing import set_text
from ncet_dsl.properties.unsafe import Conjunction, Inputs, Query, UnsafeRegion


class Property:
    """For every input that is `given`, the condition `ensure` is true.

    Args:
        given: A box in any of its forms, a `Ball` for each input, a `Polytope`, or a `Condition`
            that bounds every input element, directly or through other inputs.
        ensure: A `Condition` on the terms of `nd.symbols(graph)`.
    """

    def __init__(self, given: "InputSet", ensure: Condition) -> None:
        if not isinstance(ensure, Condition):
            raise ArgumentError(
                f"ensure must be a comparison of nd.symbols(graph), not {type(ensure).__name__}"
            )
        self._given, self._ensure = snapshot(given), ensure

    def __repr__(self) -> str:
        return f"<Property: given {set_text(self._given)}, ensure {self._ensure}>"

    def _query(self, graph: Graph) -> Query:
        return set_query(graph, self._given, ~self._ensure)


class UnsafeSet(Property):
    """Holds if no input reaches the regions. It fits any graph of the same flat sizes."""

    def __init__(self, sizes: tuple[int, int], regions: tuple[UnsafeRegion, ...]) -> None:
        self._sizes, self._regions = sizes, regions

    def __repr__(self) -> str:
        cases = sum(len(region.conjunctions) for region in self._regions)
        return f"<Property: no input is unsafe, in {len(self._regions)} boxes and {cases} cases>"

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

    def __repr__(self) -> str:
        return repr(self._derived[1])

    def _query(self, graph: Graph) -> Query:
        derived, stated = self._derived if graph is self._graph else self._derive(graph)
        return replace(stated._query(derived), restore=self._restore)


class ConfirmedProperty(Property):
    """Another property, whose counterexamples count only if `confirm` accepts them."""

    def __init__(self, stated: Property, confirm: Callable[[Inputs], bool]) -> None:
        self._stated, self._confirm = stated, confirm

    def __repr__(self) -> str:
        return repr(self._stated)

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


def set_query(graph: Graph, given: InputSet, also: Condition | None = None) -> Query:
    """The inputs of a set at which a condition on inputs and outputs is true as well."""
    parts, balls = [] if also is None else [formula_of(also, graph)], None
    inputs, outputs = flat_sizes(graph)
    lower, upper = np.full(inputs, -np.inf), np.full(inputs, np.inf)
    if isinstance(given, Condition):
        regions_within(graph, given)
        parts.append(formula_of(given, graph))
    elif isinstance(given, Polytope):
        matrix, limits, (lower, upper) = read_polytope(graph, given)
        matrix = np.pad(matrix, ((0, 0), (0, outputs)))
        parts.append(Rows(csr_array(matrix), limits, np.zeros(len(limits), dtype=bool)))
    else:
        region, _ = read_region(graph, given, many=False)
        lower, upper, balls = region.lower[0], region.upper[0], None if region.is_box else region
    if not parts:
        return replace(box_query(graph, lower, upper), balls=balls)
    regions = tuple(
        replace(part, lower=np.maximum(part.lower, lower), upper=np.minimum(part.upper, upper))
        for part in regions_of(AllOf(tuple(parts)), inputs, outputs)
    )
    return replace(checked_query(graph, regions), balls=balls)


def box_query(graph: Graph, lower: Array, upper: Array) -> Query:
    """The whole of a box of flat inputs that has been checked."""
    always = Conjunction(None, np.empty((0, flat_sizes(graph)[1])), np.empty(0), np.empty(0, bool))
    return Query(graph, (UnsafeRegion(lower, upper, (always,)),))


def checked_query(graph: Graph, regions: tuple[UnsafeRegion, ...]) -> Query:
    """The query of the non-empty regions, whose boxes must be finite and allowed by `graph`."""
    narrowed = (with_implied_box(region) for region in regions if not is_empty(region))
    regions = tuple(region for region in narrowed if not is_empty(region))
    for region in regions:
        if graph.domain or not np.isfinite([region.lower, region.upper]).all():
            input_box(graph, unflattened_box(graph, region.lower, region.upper))
    return Query(graph, regions)
