"""Passes that give piecewise-linear operators a form with fewer binaries or tighter bounds."""

from dataclasses import replace

from ncet_dsl.dsl.functions.piecewise import maximum, relu
from ncet_dsl.graph.draft import Draft
from ncet_dsl.graph.edit.splicing import replace_each
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ops.piecewise import AMax, ReLU
from ncet_dsl.ops.pooling import AdaptiveMaxPool, MaxPool


def pool_before_relu(graph: Graph) -> Graph:
    """Move a ReLU behind the max pool that follows it, where it has fewer units."""
    draft = Draft(graph)
    for node in graph.nodes:
        if not isinstance(node.operator, MaxPool | AdaptiveMaxPool | AMax):
            continue
        inner = draft.nodes[node.operands[0]]
        is_private = len(draft.users[inner.name]) == 1 and not draft.is_output(inner.name)
        if isinstance(inner.operator, ReLU) and is_private:
            pool = replace(node, name=draft.fresh(f"{node.name}.pooled"), operands=inner.operands)
            draft.put(pool)
            draft.put(replace(inner, name=node.name, operands=(pool.name,), shape=node.shape))
            draft.drop(inner.name)
    return draft.finish()


def recover_maximum(graph: Graph) -> Graph:
    """Write `relu(a - b) + b` as `maximum(a, b)`."""
    draft = Draft(graph)
    replace_each(draft, lambda a, b: relu(a - b) + b, maximum, attributes=False)
    return draft.finish()
