"""Each edit against the same function written in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ncet_dsl as nd
from ncet_dsl import edit
from tests.support.milp import graph_of
from tests.support.small_graphs import diamond, kinds, weights

GRAPH, X = diamond(), weights(5, 7, 3)
W, B, V = (GRAPH.parameters[name] for name in "wbv")
H = X @ W.T + B


def rest(h, left=lambda h: np.maximum(h, 0)):
    return 2 * (left(h) - np.abs(h)) @ V.T


def doubled(x):
    return x + x


def pool(x):
    return nd.amax(nd.reshape(x, (2, 2)), 0)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda g: edit.replace_uses(g, "block.left", "h"), rest(H, lambda h: h)),
        (lambda g: edit.replace_uses(g, "h", "block.left"), 0 * rest(H)),
        (lambda g: edit.replace_uses(g, "y", "h"), H),
        (lambda g: edit.bypass(g, "twice"), rest(H) / 2),
        (lambda g: edit.bypass(g, "block.joined", operand=1), 2 * np.abs(H) @ V.T),
        (lambda g: edit.rewire(g, "block.joined", 0, "h"), rest(H, lambda h: h)),
        (lambda g: edit.insert(g, "x", lambda x: (x - 1) / 2), rest((X - 1) / 2 @ W.T + B)),
        (lambda g: edit.insert(g, "y", doubled), 2 * rest(H)),
        (lambda g: edit.insert(g, "w", doubled), rest(2 * X @ W.T + B)),
        (lambda g: edit.insert(g, "h", lambda h: h), rest(H)),
        (lambda g: edit.insert(g, "h", graph_of(doubled, (4,))), rest(2 * H)),
        (lambda g: edit.replace(g, "block.left", nd.tanh), rest(H, np.tanh)),
        (lambda g: edit.replace(g, "block.left", lambda h: h), rest(H, lambda h: h)),
        (lambda g: edit.replace(g, "block.left", lambda h: np.ones(4)), rest(H, np.ones_like)),
        (lambda g: edit.replace(g, "h", lambda x, w, b: w @ x - b), rest(H - 2 * B)),
        (lambda g: edit.replace_matches(g, lambda a: a + a, lambda a: 3 * a), 1.5 * rest(H)),
        (lambda g: edit.replace_constant(g, "b", np.zeros(4)), rest(H - B)),
        (lambda g: edit.rename(g, "w", "first.weight"), rest(H)),
    ],
)
@pytest.mark.parametrize("output_names_its_node", [False, True])
def test_an_edit_gives_the_intended_function(change, expected, output_names_its_node):
    graph = edit.rename(GRAPH, "out", "y") if output_names_its_node else GRAPH
    before = str(graph)
    assert_allclose(change(graph).run(X)["y"], expected, atol=1e-12)
    assert str(graph) == before


def test_names_scopes_and_lines_stay():
    changed = edit.replace(GRAPH, "block.left", lambda h: nd.tanh(-h))
    assert all(changed.node(n.name) == n for n in GRAPH.nodes if n.name != "block.left")
    new = changed.node("block.left")
    assert (new.scope, new.operands) == ("block", ("block.neg",))
    assert "nd.tanh(-h)" in new.source.text
    renamed = edit.rename(GRAPH, "h", "hidden")
    assert renamed.node("hidden").source == GRAPH.node("h").source
    assert [n.name for n in renamed.nodes] == [
        {"h": "hidden"}.get(n.name, n.name) for n in GRAPH.nodes
    ]


def test_an_output_that_names_its_node_keeps_the_name():
    graph = edit.add_output(GRAPH, "h")
    found = edit.insert(graph, "h", doubled).run(X)
    assert list(found) == ["y", "h"]
    assert_allclose(found["h"], 2 * H)
    assert_allclose(found["y"], rest(2 * H))
    assert_allclose(edit.bypass(edit.add_output(GRAPH, "twice"), "twice").run(X)["y"], rest(H) / 2)
    assert "h" not in edit.rename(graph, "h", "hidden")


def test_an_inserted_layer_brings_its_parameters():
    changed = edit.insert(GRAPH, "y", nd.layers.Linear(2, 5, name="head"))
    weight, bias = changed.parameters["head.weight"], changed.parameters["head.bias"]
    assert_allclose(changed.run(X)["y"], rest(H) @ weight.T + bias)


def test_every_match_is_replaced_and_overlaps_only_once():
    graph = graph_of(lambda x: nd.neg(-nd.neg(-nd.neg(x))), (3,))
    changed = edit.replace_matches(graph, lambda a: nd.neg(-a), nd.identity)
    assert kinds(changed) == ["identity", "identity", "neg"]


def test_constants_computed_from_others_follow_a_change():
    b = nd.Builder()
    graph = b.build(y=b.input("x", (3,)) * nd.exp(b.param("p", (3,))).named("e"))
    assert_allclose(edit.replace_constant(graph, "e", [1, 2, 3]).run(X)["y"], X * [1, 2, 3])
    transaction = edit.replace_constant(edit.Transaction(graph), "p", np.zeros(3))
    edit.replace(transaction, "y", lambda x, e: x + nd.get_const(e))
    assert_allclose(transaction.commit().run(X)["y"], X + 1)


def test_inputs():
    graph = edit.rewire(edit.add_input(GRAPH, "u", (4,)), "twice", 1, "u")
    u = weights(0, 4)
    expected = rest(H) / 2 + V @ u
    assert_allclose(graph.run(X, u)["y"], expected)
    assert_allclose(edit.reorder_inputs(graph, ["u", "x"]).run(u, X)["y"], expected)
    assert edit.rename(graph, "x", "state").input_names == ("state", "u")
    assert_allclose(edit.fix_input(graph, "u", u).run(X)["y"], expected)
    assert_allclose(edit.fix_input(graph, "u", 0).run(X)["y"], rest(H) / 2)
    assert edit.remove_input(edit.add_input(GRAPH, "u", (1,)), "u").input_names == ("x",)


def test_outputs():
    graph = edit.add_output(GRAPH, "h", "hidden")
    assert edit.reorder_outputs(graph, ["hidden", "y"]).output_names == ("hidden", "y")
    assert edit.rename(graph, "y", "logits").output_names == ("logits", "hidden")
    cut = edit.remove_output(graph, "y")
    assert (kinds(cut), set(cut.parameters)) == (["linear"], {"w", "b"})
    assert_allclose(cut.run(X)["hidden"], H)


def test_removing_a_sub_dag_and_dead_parts():
    graph = edit.replace_uses(GRAPH, "y", "h")
    dead = ["block.left", "block.right", "block.joined", "twice", "out"]
    assert kinds(edit.remove(graph, dead)) == ["linear"]
    assert [node.name for node in edit.drop_dead(graph).nodes] == ["x", "w", "b", "h"]
    b = nd.Builder()
    b.param("unused", (2,))
    assert not edit.drop_dead(b.build(y=-b.input("x", (1,)))).parameters


def test_grafting():
    other = graph_of(lambda x, u: x * u, (4,), (1,))
    found = edit.graft(GRAPH, other, {"x": "h"}).run(X, [3.0])
    assert list(found) == ["y", "y_1"]
    assert_allclose(found["y_1"], 3 * H)


def test_a_transaction_may_be_invalid_between_its_edits():
    with pytest.raises(nd.ShapeError, match="'out'"):
        edit.insert(GRAPH, "twice", pool)
    transaction = edit.Transaction(GRAPH)
    edit.insert(transaction, "twice", pool)
    edit.insert(transaction, "v", lambda v: v[:, :2])
    twice = 2 * (np.maximum(H, 0) - np.abs(H))
    assert_allclose(transaction.commit().run(X)["y"], twice.reshape(-1, 2, 2).max(1) @ V[:, :2].T)


def test_a_transaction_with_a_failed_edit_does_not_commit():
    transaction = edit.rename(edit.Transaction(GRAPH), "h", "hidden")
    with pytest.raises(nd.GraphError):
        edit.bypass(transaction, "h")
    with pytest.raises(nd.GraphError, match="no value named 'h'"):
        transaction.commit()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: edit.rewire(g, "block.left", 0, "twice"), "cycle: .*'block.left' -> 'block.j"),
        (lambda g: edit.rewire(g, "twice", 0, "twice"), "cycle: 'twice' -> 'twice'"),
        (lambda g: edit.rewire(g, "twice", 0, "x"), r"'twice'.*\(3,\) and \(4,\)"),
        (lambda g: edit.rewire(g, "twice", 2, "h"), "none at position 2"),
        (lambda g: edit.rewire(g, "twice", "0", "h"), "none at position '0'"),
        (lambda g: edit.bypass(g, "x"), "0 operands"),
        (lambda g: edit.remove(g, "block.left"), "still needed by"),
        (lambda g: edit.remove(g, "out"), r"still needed by \['y'\]"),
        (lambda g: edit.rename(g, "h", "w"), "taken"),
        (lambda g: edit.rename(g, "h", "y"), "taken"),
        (lambda g: edit.rename(g, "h", ""), "non-empty"),
        (lambda g: edit.rename(edit.add_output(g, "out"), "y", "out"), "taken"),
        (lambda g: edit.replace(g, "x", nd.relu), "given input"),
        (lambda g: edit.replace(g, "h", lambda x: x), r"function of the values \('x', 'w', 'b'\)"),
        (lambda g: edit.insert(g, "h", "relu"), "expected a function"),
        (lambda g: edit.insert(g, "h", lambda h: (h, h)), "one Ref"),
        (lambda g: edit.replace_constant(g, "h", np.ones(4)), "depends on an input"),
        (lambda g: edit.replace_constant(g, "b", np.ones(5)), r"shape \(4,\)"),
        (lambda g: edit.replace_constant(g, "b", np.full(4, np.nan)), "not finite"),
        (lambda g: edit.remove_input(g, "x"), "in use"),
        (lambda g: edit.fix_input(g, "x", 0), "at least one input"),
        (lambda g: edit.fix_input(g, "x", [1, 2]), r"shape \(2,\)"),
        (lambda g: edit.remove_output(g, "y"), "one output"),
        (lambda g: edit.add_output(g, "h", "y"), "already an output"),
        (lambda g: edit.reorder_outputs(g, ["y", "y"]), "once"),
        (lambda g: edit.reorder_inputs(g, None), "non-empty string"),
        (lambda g: edit.graft(g, g, {"x": "h"}), r"takes shape \(3,\)"),
        (lambda g: edit.graft(g, g, ["x"]), "mapping"),
        (lambda g: edit.graft(g, g, {"x": "x"}, on_clash="error"), "taken"),
        (lambda g: edit.drop_dead("graph"), "expected a Graph"),
    ],
)
def test_a_failed_edit_names_the_cause(change, message):
    with pytest.raises(nd.NCETError, match=message):
        change(GRAPH)
    assert_allclose(GRAPH.run(X)["y"], rest(H))
