"""Seeded sequences of edits and passes that must keep a graph's function."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl import compose, edit, passes, query
from tests.support.milp import output_range
from tests.support.random_graphs import random_graph, sample

PASSES = [
    passes.drop_dead,
    passes.fold_constants,
    passes.merge_common,
    passes.cancel_rearrangements,
    passes.recover_maximum,
    passes.fold_batch_norm,
    passes.fuse_affine,
    passes.pool_before_relu,
    lambda graph: passes.optimize(graph, check=True).graph,
    lambda graph: nd.from_networkx(nd.to_networkx(graph)),
]
IDENTITIES = [
    nd.identity,
    lambda x: nd.relu(x) - nd.relu(-x),
    lambda x: ((x + 1) * 4 - 4) / 4,
    lambda x: nd.reshape(nd.flatten(x), x.shape),
    lambda x: (x + 0) * 0.5 + (0 + x) * 0.5,
]
EQUAL_PAIRS = [
    (lambda a, b: nd.maximum(a, b), lambda a, b: nd.relu(a - b) + b),
    (lambda a, b: a - b, lambda a, b: -b + a),
    (lambda a: nd.abs(a), lambda a: nd.relu(a) + nd.relu(-a)),
    (lambda a: nd.relu(a), lambda a: nd.clamp(a, 0)),
]


def rewritten(graph, rng):
    def pick(options):
        return options[rng.integers(len(options))]

    value = pick(query.find(graph, where=lambda node: graph.depends_on_input(node.name)))
    node, new_name = graph.node(value), f"name{rng.integers(10**9)}"

    def again(*operands):
        return nd.apply(node.operator, *operands)

    def rejoined():
        cut = query.smallest_cut(graph)
        idle = [k for k in graph.input_names if not query.region(graph, k, graph.output_names)]
        return compose.sequence(*compose.split(graph, [*cut, *idle]))

    def through_a_twin():
        both = edit.graft(graph, graph, {name: name for name in graph.input_names})
        transaction = edit.Transaction(both)
        for name, twin in zip(graph.outputs, both.output_names[len(graph.outputs) :], strict=True):
            edit.rename(edit.remove_output(transaction, name), twin, new_name)
            edit.rename(transaction, new_name, name)
        return transaction.commit()

    def share_an_outputs_name():
        name = pick(graph.output_names)
        return edit.rename(graph, graph.outputs[name], name) if graph.node(name).operands else graph

    edits = [
        lambda: edit.insert(graph, value, pick(IDENTITIES)),
        lambda: edit.insert(graph, pick(graph.output_names), pick(IDENTITIES)),
        lambda: edit.replace(graph, value, again) if node.operands else graph,
        lambda: edit.rename(edit.rename(graph, value, new_name), new_name, value),
        lambda: edit.remove_output(edit.add_output(graph, value, new_name), new_name),
        lambda: edit.replace_matches(graph, *pick(EQUAL_PAIRS)),
        rejoined,
        through_a_twin,
        share_an_outputs_name,
    ]
    return pick(PASSES)(graph) if rng.random() < 0.35 else pick(edits)()


@pytest.mark.parametrize("seed", range(40))
def test_run_and_the_optimum_stay(seed):
    original, box, in_torch = random_graph(seed, max_size=12)
    graph, rng = original, np.random.default_rng(seed)
    points = sample(box, rng, 5)
    expected = [in_torch(*point) for point in zip(*points.values(), strict=True)]
    for step in range(10):
        graph = rewritten(graph, rng)
        if step == 9 and seed % 2:  # last, since a pruned graph refuses most edits
            graph = passes.optimize(passes.prune_stable(graph, box)).graph
        assert graph.output_names == original.output_names
        for name, found in graph.run(points).items():
            np.testing.assert_allclose(found, [each[name] for each in expected], atol=1e-9)
    before, after = (output_range(nd.form_milp(each, box)) for each in (original, graph))
    assert after == pytest.approx(before, rel=1e-5, abs=1e-5)
