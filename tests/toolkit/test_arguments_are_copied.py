"""What the graph toolkit and the importers make does not change with the caller's objects."""

import numpy as np
import pytest
import torch

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import compose, edit, passes, query
from tests.support.onnx_models import model_of
from tests.support.small_graphs import diamond

POINT = np.array([0.3, 0.6, 0.4])


@pytest.mark.parametrize(
    "change",
    [
        lambda graph, array: edit.replace_constant(graph, "b", array),
        lambda graph, array: edit.fix_input(edit.add_input(graph, "u", (4,)), "u", array),
        lambda graph, array: edit.insert(graph, "h", lambda h: h * array),
        lambda graph, array: edit.replace(graph, "block.left", lambda h: h + array),
        lambda graph, array: edit.replace_matches(graph, lambda x: nd.relu(x), lambda x: x - array),
    ],
)
def test_a_transaction_takes_arrays_when_it_is_given_them(change):
    array = np.arange(4.0)
    expected, changes = change(diamond(), array.copy()), edit.Transaction(diamond())
    change(changes, array)
    array += 7
    graph = changes.commit()
    assert np.array_equal(graph.run(POINT)["y"], expected.run(POINT)["y"])
    assert all(np.array_equal(graph.constants[k], v) for k, v in expected.constants.items())


def test_a_transaction_takes_lists_and_leaves_its_earlier_graphs_alone():
    changes, shape, order = edit.Transaction(diamond()), [2], ["u", "x"]
    edit.reorder_inputs(edit.add_input(changes, "u", shape), order)
    shape.append(5), order.reverse()
    first = changes.commit()
    edit.add_output(edit.remove_input(changes, "u"), "h")
    assert list(first.input_shapes.items()) == [("u", (2,)), ("x", (3,))]
    assert first.output_names == ("y",)


def test_lists_of_names():
    graph, names = diamond(), ["twice"]
    visit, part = query.walk(graph, names), compose.extract(graph, names)
    captures = {"x": "h"}
    found, change = query.Match("h", captures, names), passes.Change("mine", names, names, names)
    changes = [change]
    result = passes.Optimized(graph, changes)
    names[0], captures["x"], changes[0] = "x", "out", None
    assert (list(visit), part.output_names) == (["twice", "out"], ("twice",))
    assert (found.captures, found.nodes) == ({"x": "h"}, ("twice",))
    assert result.changes == (passes.Change("mine", *[("twice",)] * 3),)


def test_the_box_of_a_pruned_graph():
    lower, upper = np.zeros(3), np.ones(3)
    pruned = passes.prune_stable(diamond(), (lower, upper))
    upper *= 100
    assert pruned.domain["x"].upper.tolist() == [1, 1, 1]


def test_networkx_graphs_in_both_directions():
    original = diamond()
    network = nd.to_networkx(original)
    arrays = network.graph["parameters"] = {k: v.copy() for k, v in original.parameters.items()}
    graph, expected = nd.from_networkx(network), original.run(POINT)
    arrays["v"][:] = 0
    network.graph["outputs"]["y"] = "h"
    assert np.array_equal(graph.run(POINT)["y"], expected["y"])
    assert original.outputs["y"] == "out"


def test_an_onnx_model():
    model = model_of("float[N,3] x", "y = Mul(x, w)", w=np.float32([1, 2, 3]))
    graph = ni.from_onnx(model)
    model.graph.initializer[0].raw_data = bytes(12)
    assert graph.run(np.ones(3))["y"].tolist() == [1, 2, 3]


def test_a_torch_module_and_loaded_weights():
    module = torch.nn.Linear(3, 1, bias=False).double()
    array = np.ones((1, 3))
    graph, expected = ni.from_torch(module, (3,)), module(torch.tensor(POINT)).item()
    from_module, from_arrays = (
        ni.load_weights(graph, module),
        ni.load_weights(graph, {"weight": array}),
    )
    module.weight.data.zero_(), array.fill(0)
    results = [g.run(POINT)["output"].item() for g in (graph, from_module, from_arrays)]
    assert results == pytest.approx([expected, expected, POINT.sum()])
