import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ncet_dsl as nd
import ncet_import as ni


def block(x, kernel):
    return nd.relu(x + nd.conv2d(x, nd.softplus(kernel) - 1, padding=1))


def block_in_torch(x, kernel):
    return F.relu(x + F.conv2d(x, F.softplus(kernel) - 1, padding=1))


def test_one_function_builds_runs_and_differentiates():
    rng = np.random.default_rng(0)
    image, kernel = rng.normal(size=(2, 4, 4)), rng.normal(size=(2, 2, 3, 3))
    weight = torch.tensor(kernel, requires_grad=True)
    expected = block_in_torch(torch.tensor(image), weight)

    np.testing.assert_allclose(nd.evaluate(block, image, kernel), expected.detach())
    ours = nd.evaluate(block, image, weight)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weight) for y in (ours, expected)))

    b = nd.Builder()
    graph = b.build(y=block(b.input("x", image.shape), b.param("kernel", kernel.shape)))
    graph = ni.load_weights(graph, {"kernel": kernel})
    np.testing.assert_allclose(graph.run(image)["y"], expected.detach())
    # The softplus acts on a parameter alone, so it is folded and the MILP stays exact.
    assert nd.check_support(graph, "milp") == ()


def test_evaluate_keeps_the_structure_of_arguments_and_results():
    def function(parts, *, gain):
        return {"sum": (parts["a"] + parts["b"][0]) * gain, "kept": ["text", parts["a"]]}

    result = nd.evaluate(function, {"a": np.ones(2), "b": (np.arange(2),)}, gain=3)
    assert result["sum"].tolist() == [3, 6]
    assert result["kept"][0] == "text"
    assert isinstance(result["kept"][1], np.ndarray)


def plant(seed):
    b = nd.Builder(seed)
    state = b.input("state", (2,))
    return b.build(next=nd.relu(nd.linear(state, b.param("w", (2, 2)))) + state)


def test_calls_of_a_graph_share_its_parameters_and_two_graphs_keep_theirs():
    first, second = plant(0), plant(1)
    b = nd.Builder()
    unrolled = b.build(end=first(second(first(b.input("start", (2,))))))
    assert len(unrolled.parameters) == 2
    state = start = np.array([1.0, -2.0])
    for graph in (first, second, first):
        state = np.maximum(graph.parameters["w"] @ state, 0) + state
    np.testing.assert_allclose(unrolled.run(start)["end"], state)


def test_a_call_gives_several_outputs_by_position_and_name():
    inner = nd.Builder()
    x = inner.input("x", (2,))
    graph = inner.build(low=nd.amin(x), high=nd.amax(x))
    b = nd.Builder()
    outputs = graph(x=b.input("v", (2,)))
    assert b.build(spread=outputs["high"] - outputs[0]).run([5, 2])["spread"] == 3
    with pytest.raises(nd.ShapeError, match=r"takes shape \(2,\)"):
        graph(b.input("longer", (3,)))
    with pytest.raises(nd.ArgumentError, match=r"use graph\.run"):
        graph(np.ones(2))
