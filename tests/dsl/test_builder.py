import dataclasses
import inspect
import pickle

import numpy as np
import pytest

import ncet_dsl as nd


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


def test_several_inputs_and_outputs_run_by_position_name_and_batch():
    b = nd.Builder()
    x, y = b.input("x", (2,)), b.input("y", ())
    graph = b.build(total=x + y, gap=nd.sum(x) - y)
    assert graph.input_shapes == {"x": (2,), "y": ()}
    assert graph.output_shapes == {"total": (2,), "gap": ()}
    for outputs in (graph.run([1, 2], 5), graph.run(y=5, x=[1, 2]), graph.run([1, 2], y=5)):
        assert outputs["total"].tolist() == [6, 7]
        assert outputs["gap"] == -2
        assert outputs["total"].dtype == np.float64
    assert graph.run([[1, 2], [3, 4]], [5, 0])["gap"].tolist() == [-2, 7]
    assert graph.run([[1, 2], [3, 4]], 1)["gap"].tolist() == [2, 6]
    assert graph.run(np.empty((0, 2)), 1)["total"].shape == (0, 2)


def test_a_constant_stays_out_of_the_graph_until_it_is_needed():
    b = nd.Builder()
    x = b.input("x", (2,))
    shift = b.const([1.0, 2.0]) * 3
    assert len(b.nodes) == 1
    assert nd.get_const(shift).tolist() == [3, 6]
    b.ensure_node(shift)
    count = len(b.nodes)
    b.ensure_node(shift)
    assert len(b.nodes) == count > 1
    with pytest.raises(nd.ExactnessContractError, match="depends on an input"):
        nd.get_const(x + shift)


def test_a_shared_parameter_is_stored_once_copied_and_read_only():
    weight = np.array([[1.0, 2.0], [0.0, 1.0]])
    b = nd.Builder()
    x = nd.linear(b.input("x", (2,)), b.param("w", (2, 2), weight))
    weight[0, 0] = 9
    nd.get_const(b.param("w", (2, 2)))[0, 0] = 9
    graph = b.build(y=nd.linear(x, b.param("w", (2, 2))))
    assert list(graph.parameters) == ["w"]
    assert graph.run([0, 1])["y"].tolist() == [4, 1]
    with pytest.raises(ValueError, match="read-only"):
        graph.parameters["w"][0, 0] = 9
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.nodes = ()
    with pytest.raises(nd.GraphError, match="another value"):
        b.param("w", (2, 2), weight)


def test_initial_values_depend_on_the_seed_and_the_name_alone():
    def initial(seed, *names):
        b = nd.Builder(seed)
        return [nd.get_const(b.param(name, (3, 4))) for name in names][-1]

    assert np.array_equal(initial(1, "w"), initial(1, "other", "w"))
    assert not np.array_equal(initial(1, "w"), initial(2, "w"))
    assert not np.array_equal(initial(1, "w"), initial(1, "v"))


def test_scopes_and_names_are_readable_and_unique():
    b = nd.Builder()
    x = b.input("x", (2,))
    with b.scope("block"), b.scope("inner"):
        x = nd.relu(nd.relu(x * b.param("gain", (2,))))
    graph = b.build(relu=nd.abs(nd.relu(x).named("hidden") + nd.relu(x)))
    names = [node.name for node in graph.nodes]
    assert len(set(names)) == len(names)
    assert {"block.inner.gain", "block.inner.relu", "block.inner.relu_1", "hidden"} <= set(names)
    assert graph.node("relu").operator.kind == "abs"


def test_a_shape_error_names_the_operator_the_shapes_and_the_line_and_changes_nothing():
    b = nd.Builder()
    x, w = b.input("x", (3,)), b.param("w", (4, 5))
    before = b.nodes
    with pytest.raises(nd.ShapeError) as caught:
        place = next_line()
        nd.linear(x, w)
    for part in ("linear", "(3,)", "(4, 5)", place, "nd.linear(x, w)"):
        assert part in str(caught.value)
    assert b.nodes == before


def test_a_lowering_error_names_the_line_that_made_the_node():
    b = nd.Builder()
    x = b.input("x", (2,))
    place = next_line()
    graph = b.build(y=nd.sigmoid(x))
    with pytest.raises(nd.ExactnessContractError) as caught:
        nd.form_milp(graph, (-1, 1))
    assert place in str(caught.value)


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        (lambda x: nd.batch_norm(x, np.zeros(2), np.ones(2), training=True), "training=False"),
        (lambda x: nd.batch_norm(x, None, None), "running mean"),
        (lambda x: nd.dropout(x, training=True), "random"),
        (lambda x: x[x[0]], "depends on an input"),
        (lambda x: nd.where(x, x, 0), "depends on an input"),
        (lambda x: x if x[0] else -x, "condition"),
        (lambda x: x == 0, "compared"),
        (lambda x: float(x[0]), "not a Python number"),
        (lambda x: np.asarray(x), "not a Python number"),
        (lambda x: x + np.array([1, np.inf]), r"inf at index \(1,\)"),
    ],
)
def test_what_has_no_faithful_form_is_refused_with_the_reason(operation, words):
    with pytest.raises(nd.ExactnessContractError, match=words) as caught:
        operation(nd.Builder().input("x", (2,)))
    assert __file__ in str(caught.value)


def test_weights_that_are_not_finite_are_refused_by_name():
    b = nd.Builder()
    with pytest.raises(nd.NCETError, match=r"'head\.weight'.*nan"):
        b.param("head.weight", (2,), [0, np.nan])
    graph = b.build(y=b.input("x", (2,)) * nd.log(b.param("w", (2,), [1, -1])))
    with pytest.raises(nd.NCETError, match=r"'log'.*not finite"):
        nd.propagate_bounds(graph, (0, 1))


def test_refs_of_two_builders_do_not_mix():
    with pytest.raises(nd.GraphError, match="do not mix"):
        nd.Builder().input("x", (2,)) + nd.Builder().input("x", (2,))


def test_a_broadcast_that_grows_both_operands_warns_at_the_users_line():
    b = nd.Builder()
    column, row = b.input("column", (3, 1)), b.input("row", (3,))
    with pytest.warns(nd.BroadcastWarning) as caught:
        assert (column + row).shape == (3, 3)
    assert caught[0].filename == __file__


def test_a_graph_survives_pickling():
    b = nd.Builder()
    graph = b.build(y=nd.relu(nd.linear(b.input("x", (3,)), b.param("w", (2, 3)))))
    copy = pickle.loads(pickle.dumps(graph))
    assert np.array_equal(copy.run([1, -2, 3])["y"], graph.run([1, -2, 3])["y"])
    assert not copy.parameters["w"].flags.writeable


@pytest.mark.parametrize(
    ("arguments", "named", "error", "words"),
    [
        (([1, 2, 3],), {}, nd.ShapeError, r"takes shape \(2,\)"),
        ((), {"stat": [1, 2]}, nd.ArgumentError, "Did you mean 'state'"),
        ((), {}, nd.ArgumentError, "no value was given"),
        (([1, 2], [1, 2]), {}, nd.ArgumentError, "2 values"),
        (("ab",), {}, nd.ArgumentError, "input 'state'"),
    ],
)
def test_run_explains_wrong_inputs(arguments, named, error, words):
    b = nd.Builder()
    graph = b.build(y=-b.input("state", (2,)))
    with pytest.raises(error, match=words):
        graph.run(*arguments, **named)
