"""The builder of graphs."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod, sqrt

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike
from ncet_dsl.dsl.arguments import sizes_of
from ncet_dsl.dsl.emit import adopt, names_user_line
from ncet_dsl.dsl.literals import as_ref
from ncet_dsl.dsl.ref import Ref
from ncet_dsl.dsl.sparse import sparse_constant
from ncet_dsl.dsl.state import BuildState, Entry, pending
from ncet_dsl.errors import ArgumentError, GraphError, ShapeError
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Input
from ncet_dsl.ir.parameters import ParameterStore, stored_weight
from ncet_dsl.ir.validation import check_name
from ncet_dsl.numerics.float_formats import coarsest
from ncet_dsl.shapes.dims import Shape
from ncet_dsl.shapes.rules import check_shape
from ncet_dsl.source import SourceLine


class Builder:
    """Records a function of `Ref`s as a graph.

    Args:
        seed: With a parameter's name, it decides the initial value where none is given.
    """

    def __init__(self, seed: int = 0) -> None:
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ArgumentError(f"the seed must be a non-negative integer, not {seed!r}")
        self._state = BuildState(self)
        self._seed = int(seed)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes so far. A constant is not among them until a node needs it."""
        return tuple(entry.node() for entry in self._state.entries)

    def __repr__(self) -> str:
        state = self._state
        inputs = [entry for entry in state.entries if isinstance(entry.operator, Input)]
        listed = ", ".join(f"{entry.name}: {entry.shape}" for entry in inputs)
        weights = sum(prod(ref.shape) for ref in state.parameters.values())
        counts = f"{len(state.entries)} nodes, {len(state.parameters)} parameters"
        scope = f", in scope {state.scope!r}" if state.scope else ""
        return f"<Builder ({listed}), {counts} of {weights:,} weights{scope}>"

    @names_user_line
    def input(self, name: str, shape: Sequence[int]) -> Ref:
        """Declare an input, with its per-sample shape: no batch axis."""
        checked = check_shape(sizes_of(shape, "shape"))
        return self._state.add_input(check_name(name, "an input"), checked)

    @names_user_line
    def param(
        self, name: str, shape: Sequence[int], value: ArrayLike = None, *, trainable: bool = True
    ) -> Ref:
        """Declare a named weight within the current scope.

        Declaring it again with the same shape and value, or no value, shares it.

        Args:
            name: Its key in a `state_dict`, after the scope's prefix.
            shape: Its shape.
            value: Its value, which is copied, or a function that makes it from a seeded NumPy
                generator and the shape. The default is uniform within `1 / sqrt(fan_in)`.
            trainable: False for a buffer, such as a running mean.
        """
        name = self._state.scoped(check_name(name, "a parameter"))
        sizes = check_shape(sizes_of(shape, "shape"))
        shared = self._state.parameters.get(name)
        if value is None:
            value = _within_fan_in if shared is None else self._state.value_of(shared)
        if callable(value):
            value = value(np.random.default_rng([self._seed, zlib.crc32(name.encode())]), sizes)
        weight = stored_weight(name, value)
        if weight.shape != sizes:
            raise ShapeError(f"parameter {name!r} is declared as {sizes} but holds {weight.shape}")
        if shared is None:
            return self._state.add_parameter(name, weight, trainable)
        if not np.array_equal(self._state.value_of(shared), weight):
            raise GraphError(f"parameter {name!r} is already declared, with another value")
        return shared

    @names_user_line
    def const(self, value: ArrayLike) -> Ref:
        """A literal. It is copied, and is neither trained nor loaded.

        A sparse matrix stays sparse in `nd.linear`, `nd.matmul` and `@`.
        """
        sparse = sparse_constant(value)
        return adopt(self._state, as_ref(value)) if sparse is None else sparse

    @names_user_line
    def ensure_node(self, ref: Ref) -> Ref:
        """Put a constant into the node list, once. A node is returned as it is."""
        ref = self.const(as_ref(ref))
        self._state.ensure_node(ref._handle)
        return ref

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefix the names of the parameters and values made in the block with `name.`."""
        scope = self._state.scoped(check_name(name, "a scope"))
        with self.at(self._state.source, scope=scope):
            yield

    @contextmanager
    def at(self, source: SourceLine | None, *, scope: str | None = None) -> Iterator[None]:
        """Credit the block's nodes to `source` and to the whole path `scope`. For importers."""
        with self._state.at(source, scope):
            yield

    @names_user_line
    def build(self, outputs: Mapping[str, Ref] | None = None, /, **named_outputs: Ref) -> Graph:
        """The graph of the named outputs, without the nodes that they do not need.

        Every input and parameter is kept, and the builder can be used further.
        """
        if not isinstance(outputs, Mapping | None):
            raise ArgumentError("outputs need names, as in b.build(logits=y)")
        state = self._state
        roots: dict[str, Entry] = {
            name: self.const(as_ref(ref))._handle
            for name, ref in {**(outputs or {}), **named_outputs}.items()
        }
        for entry in roots.values():
            state.ensure_node(entry)
        needed = set(pending(roots.values(), lambda entry: False))
        entries = [e for e in state.entries if e in needed or isinstance(e.operator, Input)]
        # An automatic name gives way to an output's.
        displaced = {
            entry: state.fresh_name(entry.name, roots)
            for entry in entries
            if roots.get(entry.name, entry) is not entry and not entry.name_is_chosen
        }

        def name_of(entry: Entry) -> str:
            return displaced.get(entry, entry.name)

        weights = {name: state.value_of(ref) for name, ref in state.parameters.items()}
        dtypes = [coarsest(graph.source_dtype, graph.called_dtype) for graph in state.called]
        return Graph(
            nodes=tuple(entry.node(name_of) for entry in entries),
            input_names=tuple(e.name for e in entries if isinstance(e.operator, Input)),
            outputs={name: name_of(entry) for name, entry in roots.items()},
            parameters=ParameterStore(weights, state.buffers, state.fixed),
            called_dtype=coarsest(*dtypes),
        )


def state_of(builder: Builder) -> BuildState:
    """The interpreter that records the builder's nodes."""
    return builder._state


def _within_fan_in(generator: np.random.Generator, shape: Shape) -> Array:
    limit = 1 / sqrt(prod(shape[1:] or shape))
    return generator.uniform(-limit, limit, shape)
