"""One graph that computes all that a file speaks of, from the inputs that are free."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import BoolArray, IndexArray
from ncet_dsl.errors import ShapeError
from ncet_dsl.properties.conditions import flat_sizes
from ncet_dsl.properties.property import Property, UnsafeSet
from ncet_dsl.properties.unsafe import Inputs, UnsafeRegion
from ncet_import.vnnlib.matching import Call
from ncet_import.vnnlib.terms import ONE, Factor, Product

_COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")


@dataclass(frozen=True, eq=False)
class JointGraph:
    """The flat output is the values of each call, the products, and then the rounded inputs.

    Attributes:
        groups: For each input element of the calls, the free input that feeds it.
        is_rounded: For each free input, whether it is rounded to a whole number first.
        regions: The unsafe set of the joint graph.
    """

    calls: tuple[Call, ...]
    products: tuple[Product, ...]
    groups: IndexArray
    is_rounded: BoolArray
    regions: tuple[UnsafeRegion, ...]

    def derive(self, graph: nd.Graph) -> tuple[nd.Graph, Property]:
        """The joint graph and its property, with `graph` in the place of the first network."""
        first = self.calls[0].graph
        _check_same_interface(graph, self.calls[0])
        graphs = [graph if call.graph is first else call.graph for call in self.calls]
        builder = nd.Builder()
        free = builder.input("inputs", (len(self.is_rounded),))
        if self.is_rounded.any():
            free = nd.where(self.is_rounded, nd.round(free), free)
        values, start = [], 0
        for network, call in zip(graphs, self.calls, strict=True):
            end = start + flat_sizes(network)[0]
            values += _values(network, call.values, free, self.groups[start:end])
            start = end
        if self.products:
            values.append(_products(self.products, nd.concat([free[self.groups], *values])))
        if self.is_rounded.any():
            values.append(free[np.flatnonzero(self.is_rounded)])
        dtype = min((network.source_dtype for network in graphs), key=_COARSEST_FIRST.index)
        joint = replace(builder.build(values=nd.concat(values)), source_dtype=dtype)
        return joint, UnsafeSet(flat_sizes(joint), self.regions)

    def restore(self, found: Inputs) -> Inputs:
        """The inputs of the calls, from that of the joint graph."""
        free = found["inputs"]
        flat = np.where(self.is_rounded, np.round(free) + 0.0, free)[self.groups]
        names = [name for call in self.calls for name in call.inputs]
        shapes = [shape for call in self.calls for shape in call.graph.input_shapes.values()]
        parts = np.split(flat, np.cumsum([prod(shape) for shape in shapes])[:-1])
        return {n: part.reshape(shape) for n, part, shape in zip(names, parts, shapes, strict=True)}


def _check_same_interface(graph: nd.Graph, call: Call) -> None:
    expected = call.graph.input_shapes, {name: call.graph.node(name).shape for name in call.values}
    found = graph.input_shapes, {n: graph.node(n).shape for n in call.values if n in graph}
    if found != expected or graph.input_names != call.graph.input_names:
        raise ShapeError(
            f"the property is for a network with the inputs and values {expected}, not {found}"
        )


def _values(graph: nd.Graph, names: Sequence[str], free: nd.Ref, fed: IndexArray) -> list[nd.Ref]:
    """The named values of `graph`, each flat, where `free[fed]` is its flat input."""
    inputs, start = [], 0
    for shape in graph.input_shapes.values():
        inputs.append(nd.reshape(free[fed[start : start + prod(shape)]], shape))
        start += prod(shape)
    part = nd.compose.extract(graph, list(dict.fromkeys(names)))
    outputs = part(*inputs)
    return [nd.flatten(outputs if isinstance(outputs, nd.Ref) else outputs[name]) for name in names]


def _products(products: Sequence[Product], known: nd.Ref) -> nd.Ref:
    """The products in order. Those of one depth are computed together."""
    first = known.shape[0]
    depths = np.zeros(first + len(products), dtype=np.intp)
    batches: dict[tuple[int, bool], list[int]] = {}
    for number, (left, right) in enumerate(products):
        depth = 1 + max(int(depths[column]) for column, _ in (*left, *right) if column != ONE)
        depths[first + number] = depth
        batches.setdefault((depth, left == right), []).append(number)
    places = np.arange(len(depths))
    for (_, is_square), numbers in sorted(batches.items()):
        lefts = _linear([products[number][0] for number in numbers], known, places)
        if is_square:  # a square is bounded more tightly than a product of two values
            batch = nd.square(lefts)
        else:
            batch = lefts * _linear([products[number][1] for number in numbers], known, places)
        places[first + np.array(numbers)] = known.shape[0] + np.arange(len(numbers))
        known = nd.concat([known, batch])
    return known[places[first:]]


def _linear(factors: Sequence[Factor], known: nd.Ref, places: IndexArray) -> nd.Ref:
    """The factors' values, where column `j` is `known[places[j]]`."""
    terms = [[item for item in factor if item[0] != ONE] for factor in factors]
    width = max(map(len, terms))
    padded = np.array([term + [(term[0][0], 0.0)] * (width - len(term)) for term in terms])
    columns, weights = padded[..., 0].astype(np.intp), padded[..., 1]
    constants = np.array([dict(factor).get(ONE, 0.0) for factor in factors])
    return (known[places[columns]] * weights).sum(-1) + constants
