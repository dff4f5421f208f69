"""The comparison of an imported graph with the model that it came from.

`self_check(graph, source)` calls `source` with batched inputs by name, in the precision of
`graph.source_dtype`, and expects batched values by name: the outputs, and any others.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ncet_dsl.arrays import Array, ArrayLike, as_array
from ncet_dsl.errors import GraphCaptureError
from ncet_dsl.ir.execution import interpret
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.numerics.float_formats import FLOAT_FORMATS
from ncet_dsl.source import located

Source: TypeAlias = Callable[[dict[str, Array]], Mapping[str, ArrayLike]]
Ranges: TypeAlias = Sequence[tuple[float, float]]

TOLERANCES = {"float64": 1e-10, "float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}
"""The difference allowed, relative to the largest element of the value."""

_RANGES = ((-1.0, 1.0), (-0.01, 0.01), (-10.0, 10.0), (0.05, 1.0), (-300.0, 300.0))
_NOISE, _NOISE_MARGIN = 8, 2
"""Disturbed runs get this many roundoffs of noise, so that they cross every jump that the source's
rounding can cross. The source may then differ by this many times as much as they do."""
_UNDERFLOW = {
    "float64": 2.0**-1022,
    "float32": 2.0**-126,
    "float16": 2.0**-24,
    "bfloat16": 2.0**-126,
}
# Runtimes compute these from a curve that levels off at 1, so their error near 0 is absolute.
_SATURATING = ("sigmoid", "tanh", "erf", "softplus", "elu", "derivative")
_GATED = ("gelu", "silu")
_SUMS, _PRODUCTS = ("sum", "mean", "avg_pool", "adaptive_avg_pool"), ("linear", "matmul")
_LONG_SUM = 1000


def self_check(
    graph: Graph,
    source: Source,
    *,
    batches: Sequence[int] = (3,),
    trace: Source | None = None,
    precision: str | None = None,
    ranges: Ranges = _RANGES,
) -> None:
    """Refuse `graph` unless it equals `source` on fresh inputs of several scales.

    Args:
        graph: The imported graph.
        source: Runs the original model.
        batches: The batch sizes, which are used in turn.
        trace: Like `source`, but gives intermediate values too. It runs only after a difference.
        precision: The lowest precision that the source computes in, if not `graph.source_dtype`.
        ranges: The ends of each trial's inputs, for a further check that may find no finite value.
    """
    precision = precision or graph.source_dtype
    compared: set[str] = set()
    for inputs in _fresh_inputs(graph, batches, ranges):
        expected = _arrays(source(inputs))
        difference = _first_difference(graph, inputs, expected, precision)
        if difference and trace:
            traced = {**_arrays(trace(inputs)), **expected}
            difference = _first_difference(graph, inputs, traced, precision) or difference
        if difference:
            raise GraphCaptureError(
                f"the imported graph differs from the model, first at {difference}\n"
                "The model may mix the samples of a batch, depend on the batch size, keep state "
                "between calls, be random, or compute outside its framework. Make each output a "
                "fixed function of one sample."
            )
        compared.update(name for name, value in expected.items() if np.isfinite(value).any())
    unchecked = [name for name in graph.output_names if name not in compared]
    if unchecked and ranges is _RANGES:
        raise GraphCaptureError(
            f"the model gave no finite value for the outputs {unchecked} on any trial input, so "
            "the import cannot be checked. Look for a division by zero, or a logarithm or root "
            "of a negative number."
        )


def _fresh_inputs(
    graph: Graph, batches: Sequence[int], ranges: Ranges
) -> Iterator[dict[str, Array]]:
    random = np.random.default_rng(0)
    dtype = FLOAT_FORMATS[graph.source_dtype]
    for turn, (low, high) in enumerate(ranges):
        batch = batches[turn % len(batches)]
        yield {
            name: dtype.rounded(random.uniform(low, high, (batch, *shape)))
            for name, shape in graph.input_shapes.items()
        }


def _arrays(values: Mapping[str, ArrayLike]) -> dict[str, Array]:
    return {name: as_array(value, f"the model's value {name!r}") for name, value in values.items()}


def _first_difference(
    graph: Graph, inputs: dict[str, Array], expected: dict[str, Array], precision: str
) -> str | None:
    order = {node.name: position for position, node in enumerate(graph.nodes)}
    names = sorted((n for n in expected if n in graph), key=lambda n: order[graph.node(n).name])
    actual = _run(graph, inputs, names, noise=0.0)
    disturbed: list[dict[str, Array]] = []
    for name in names:
        node, ours = graph.node(name), actual[name]
        if expected[name].size != ours.size:
            found = f"the model gives shape {expected[name].shape} and the graph {ours.shape}"
            return _described(name, node, found)
        theirs = expected[name].reshape(ours.shape)
        # Where the source overflows or leaves a domain, it says nothing about the real function.
        finite = np.isfinite(theirs)
        error = np.abs(np.subtract(ours, theirs, where=finite, out=np.zeros(ours.shape)))
        allowed = TOLERANCES[precision] * np.abs(theirs[finite]).max(initial=0.0)
        allowed += _UNDERFLOW[precision]
        if error.max() <= allowed:
            continue
        # Cancellation and jumps can magnify the source's rounding, so measure how much they do.
        noise = _NOISE * FLOAT_FORMATS[precision].unit_roundoff
        disturbed = disturbed or [
            _run(graph, inputs, names, sign * noise, seed) for seed in range(4) for sign in (1, -1)
        ]
        with np.errstate(invalid="ignore"):
            spread = np.abs([run[name] - ours for run in disturbed])
        allowed += _NOISE_MARGIN * spread[np.isfinite(spread)].max(initial=0.0)
        if not error.max() <= allowed:
            worst = np.unravel_index(error.argmax(), error.shape)
            found = (
                f"the model gives {theirs[worst]:.9g} and the graph {ours[worst]:.9g} at index "
                f"{tuple(map(int, worst))} of a batch of {len(ours)} ({precision} allows a "
                f"difference of {allowed:.2g})"
            )
            if not np.isfinite(ours[worst]):
                found += (
                    ". The model replaces a value that is undefined there, as nan_to_num and where "
                    "can, and a graph cannot: clamp the operand into its domain instead"
                )
            return _described(name, node, found)
    return None


def _described(name: str, node: Node, found: str) -> str:
    scope = f" in {node.scope}" if node.scope else ""
    return located(f"{name!r} ({node.operator.kind}{scope}): {found}", node.source)


def _run(
    graph: Graph, inputs: dict[str, Array], names: list[str], noise: float, seed: int = 0
) -> dict[str, Array]:
    """The named values, with a relative error of about `noise` put into every value."""
    random, dtype = np.random.default_rng(seed), FLOAT_FORMATS[graph.source_dtype]

    def disturb(value: Any, floor: Any = 0.0) -> Any:
        if not noise:
            return value
        return value + noise * (np.abs(value) + floor) * random.standard_normal(value.shape)

    def evaluate(node: Node, *operands: Any) -> Any:
        value = node.operator.evaluate(*operands)
        if not noise:
            return value
        # A subnormal is rounded as coarsely as the smallest normal number, and a log shows that.
        is_subnormal = (np.abs(value) < dtype.smallest_normal) & (dtype.rounded(value) != 0)
        floor = _error_floor(node, operands, value) + is_subnormal * dtype.smallest_normal
        return disturb(value, floor)

    given = {name: value[None] for name, value in graph.constants.items()} | inputs
    with np.errstate(all="ignore"):
        values = interpret(
            graph.nodes,
            {name: disturb(value) for name, value in given.items()},
            evaluate,
            [graph.node(name).name for name in names],
        )
    batch = len(next(iter(inputs.values())))
    nodes = {name: graph.node(name) for name in names}
    return {
        name: np.broadcast_to(values[node.name], (batch, *node.shape))
        for name, node in nodes.items()
    }


def _error_floor(node: Node, operands: Sequence[Array], value: Array) -> Array | float:
    """The size that a runtime's rounding error is relative to, besides the value's own."""
    kind, x = node.operator.kind, operands[0]
    if kind in _GATED:
        return np.abs(x)
    terms = x[0].size // value[0].size if kind in _SUMS else x.shape[-1] * (kind in _PRODUCTS)
    if terms > _LONG_SUM:  # added one by one, its roundings make a random walk
        return np.asarray(np.abs(value) * terms**0.5 + node.operator.evaluate(*map(abs, operands)))
    return float(kind in _SATURATING)
