"""Passes that give piecewise-linear operators another form."""

from dataclasses import replace

from ncet_dsl.dsl.functions.piecewise import relu
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.query.patterns import match
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ops.piecewise import AMax, Maximum, ReLU
from ncet_dsl.ops.pooling import AdaptiveMaxPool, MaxPool
from ncet_dsl.options import checked


@checked
def pool_before_relu(graph: Graph) -> Graph:
    """Move a ReLU behind the max pool that follows it, where it has fewer units.

    The pool then has to choose among negative elements too, which can take more binaries.
    """
    draft = Draft(graph)
    for node in graph.nodes:
        if not isinstance(node.operator, MaxPool | AdaptiveMaxPool | AMax):
            continue
        inner = draft.nodes[node.operands[0]]
        if isinstance(inner.operator, ReLU) and draft.has_one_use(inner.name):
            pool = replace(node, name=draft.fresh(f"{node.name}.pooled"), operands=inner.operands)
            draft.put(pool)
            draft.put(replace(inner, name=node.name, operands=(pool.name,), shape=node.shape))
            draft.drop(inner.name)
    return draft.finish()


@checked
def recover_maximum(graph: Graph) -> Graph:
    """Write `relu(a - b) + b` as `maximum(a, b)`, unless something else needs the ReLU."""
    draft = Draft(graph)
    for found in match(graph, lambda a, b: relu(a - b).named("excess") + b):
        if draft.has_one_use(found.captures["excess"]):
            node, operands = draft.nodes[found.root], (found.captures["a"], found.captures["b"])
            draft.put(replace(node, operator=Maximum(), operands=operands))
            draft.drop_unused(node.operands)
    return draft.finish()
