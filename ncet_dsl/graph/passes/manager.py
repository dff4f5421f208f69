"""Running passes to a fixed point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.errors import GraphError
from ncet_dsl.graph.passes.cleaning import (
    cancel_rearrangements,
    drop_dead,
    fold_constants,
    merge_common,
)
from ncet_dsl.graph.passes.fusing import fold_batch_norm, fuse_affine
from ncet_dsl.graph.passes.piecewise import recover_maximum
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import Count, Tolerance, checked

Pass = Callable[[Graph], Graph]

_STANDARD: tuple[Pass, ...] = (
    drop_dead,
    fold_constants,
    merge_common,
    cancel_rearrangements,
    recover_maximum,
    fold_batch_norm,
    fuse_affine,
)
_SAMPLES = 16


@dataclass(frozen=True)
class Change:
    """What one run of a pass did, by the names of values."""

    name: str
    added: tuple[str, ...]
    removed: tuple[str, ...]
    rewritten: tuple[str, ...]

    def __post_init__(self) -> None:
        for field in ("added", "removed", "rewritten"):
            object.__setattr__(self, field, tuple(getattr(self, field)))

    def __str__(self) -> str:
        counts = len(self.added), len(self.removed), len(self.rewritten)
        return "{}: {} added, {} removed, {} rewritten".format(self.name, *counts)


@dataclass(frozen=True)
class Optimized:
    """The new graph, and each run of a pass that changed something."""

    graph: Graph
    changes: tuple[Change, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "changes", tuple(self.changes))

    def __str__(self) -> str:
        return "\n".join(map(str, self.changes)) or "nothing changed"


@checked
def optimize(
    graph: Graph,
    passes: Sequence[Pass] = _STANDARD,
    *,
    check: bool = False,
    tolerance: Tolerance = 1e-9,
    max_rounds: Count = 50,
) -> Optimized:
    """Run the passes in turn until none changes the graph.

    Args:
        graph: The graph, which stays as it is.
        passes: Functions from a graph to a graph; by default all of ours but
            `pool_before_relu` and `prune_stable`.
        check: Compare each pass's result with the original on seeded samples.
        tolerance: The difference that the check allows, relative to an output's largest element.
        max_rounds: More rounds than this are an error, as two passes may undo each other.

    Raises:
        GraphError: A pass changed the inputs, the outputs or the function. It names the pass.
    """
    original, changes = graph, list[Change]()
    for _ in range(max_rounds):
        count = len(changes)
        for rewrite in passes:
            name = getattr(getattr(rewrite, "func", rewrite), "__name__", repr(rewrite))
            try:
                result = rewrite(graph)
            except Exception as error:
                error.add_note(f"in the pass {name}")
                raise
            _check_interface(name, graph, result)
            change = _change(name, graph, result)
            is_changed = any((change.added, change.removed, change.rewritten))
            if is_changed and check:
                _check_function(name, original, result, tolerance)
            changes += [change] * is_changed
            graph = result
        if len(changes) == count:
            return Optimized(graph, tuple(changes))
    raise GraphError(f"after {max_rounds} rounds, {changes[-1].name} still changes the graph")


def _check_interface(name: str, before: Graph, after: object) -> None:
    if not isinstance(after, Graph):
        raise GraphError(f"the pass {name} returned {type(after).__name__}, not a Graph")
    old, new = ([*g.input_shapes.items(), *g.output_shapes.items()] for g in (before, after))
    if old != new:
        raise GraphError(f"the pass {name} changed the inputs or outputs: {old} became {new}")
    for key, box in before.domain.items():
        if key not in after.domain or not all(map(box.contains, after.domain[key])):
            raise GraphError(f"the pass {name} widened the box that {key!r} was pruned for")


def _change(name: str, before: Graph, after: Graph) -> Change:
    def contents(graph: Graph) -> dict[str, object]:
        nodes = {node.name: (node.operator, node.operands) for node in graph.nodes}
        aliases = {key: value for key, value in graph.outputs.items() if key != value}
        return {**dict.fromkeys(graph.parameters), **nodes, **aliases}

    def differs(key: str) -> bool:
        first, second = (graph.parameters.get(key, 0.0) for graph in (before, after))
        return old[key] != new[key] or not (first is second or np.array_equal(first, second))

    old, new = contents(before), contents(after)
    return Change(
        name,
        added=tuple(key for key in new if key not in old),
        removed=tuple(key for key in old if key not in new),
        rewritten=tuple(key for key in new if key in old and differs(key)),
    )


def _samples(graph: Graph) -> dict[str, Array]:
    generator = np.random.default_rng(0)
    scales = np.logspace(-1, 1, _SAMPLES)
    return {
        name: generator.uniform(
            graph.domain[name].lower, graph.domain[name].upper, (_SAMPLES, *shape)
        )
        if name in graph.domain
        else np.stack([generator.normal(0, scale, shape) for scale in scales])
        for name, shape in graph.input_shapes.items()
    }


def _check_function(name: str, original: Graph, result: Graph, tolerance: float) -> None:
    points = _samples(result)
    with np.errstate(all="ignore"):
        expected, found = original.run(points), result.run(points)
    for output, wanted in expected.items():
        scale = max(1.0, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        if not np.allclose(found[output], wanted, rtol=0, atol=tolerance * scale, equal_nan=True):
            gap = np.abs(found[output] - wanted).max()
            raise GraphError(
                f"the pass {name} changed the function: {output!r} is off by {gap:.3g}"
            )
