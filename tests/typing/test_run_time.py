"""`nd.typed`, `Graph.to_torch` and the layers, against torch."""

import copy
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import torch
from jaxtyping import Float
from torch import nn

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl import Ref
from ncet_dsl.layers import MLP, BatchNorm, Conv2d, Linear, Residual, Sequential
from tests.support.random_graphs import random_graph


@nd.typed
def dense(x: Float[Ref, "i"], w: Float[Ref, "o i"], scale: float = 1.0) -> Float[Ref, "o"]:
    """A scaled product."""
    return scale * nd.linear(x, w)


def test_a_typed_function_runs_eagerly_and_keeps_its_name():
    assert nd.evaluate(dense, np.ones(2), np.ones((3, 2)), 2).tolist() == [4, 4, 4]
    assert (dense.__name__, dense.__doc__) == ("dense", "A scaled product.")


def test_a_name_stands_for_one_size_and_the_error_names_the_call():
    b = nd.Builder()
    with pytest.raises(nd.ShapeError, match=r"(?s)parameter 'w'.*i=2.*test_run_time.py:\d+: dense"):
        dense(b.input("x", (2,)), b.param("w", (3, 4)))


@nd.typed
class Head(nd.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes, self.fc = classes, Linear(3, 2)

    def forward(
        self, x: Float[Ref, "*rows n"], shift: Float[Ref, "*rows n"] | None = None
    ) -> Float[Ref, "*rows {self.classes}"]:
        return self.fc(x if shift is None else x + shift)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: Head(2)(x, shift=x[1:]),
            "Head.forward: parameter 'shift' has shape (3, 3), but is annotated \"*rows n\", "
            "where rows=(4,) from parameter 'x' and n=3 from parameter 'x'",
        ),
        (
            lambda x: Head(5)(x),
            'Head.forward: the result has shape (4, 2), but is annotated "*rows {self.classes}", '
            "where rows=(4,) from parameter 'x'",
        ),
        (
            lambda x: Head(2)(np.ones(3)),
            "Head.forward: parameter 'x' is a float64 ndarray, but is annotated "
            "Float[Ref, '*rows n']",
        ),
        (lambda x: Head("2"), "Head.__init__: parameter 'classes' is '2', but is annotated int"),
        (
            lambda x: Head(2)(x.T),
            "linear of (3, 4) and (2, 3) and (2,): the weight takes 3 features, but got 4",
        ),
    ],
)
def test_a_typed_module_explains_as_the_builder_does(call, message):
    x = nd.Builder().input("x", (4, 3))
    with pytest.raises(nd.ShapeError) as caught:
        call(x)
    words, place = str(caught.value).split("\n  at ")
    assert words == message and place.startswith(__file__)
    assert "jaxtyp" not in str(getattr(caught.value, "__notes__", ""))


def test_a_typed_module_names_its_parameters_as_any_other():
    b = nd.Builder()
    graph = b.build(y=Sequential(Head(2))(b.input("x", (3,))))
    assert list(graph.parameters) == ["0.fc.weight", "0.fc.bias"]


def test_an_error_of_the_body_passes_through():
    @nd.typed
    def broken(x: Float[Ref, "n"]) -> Ref:
        raise TypeError("mine")

    with pytest.raises(TypeError, match=r"^mine$"):
        broken(nd.Builder().input("x", (2,)))


@pytest.mark.parametrize("odd", range(8))
def test_every_item_of_a_list_is_checked(odd):
    @nd.typed
    def total(xs: list[Float[Ref, "n"]], *more: list[Float[Ref, "n"]]) -> Ref:
        return nd.concat(xs)

    arrays = [np.ones(2)] * 8
    assert nd.evaluate(total, arrays, arrays).shape == (16,)
    arrays[odd] = np.ones(3)
    with pytest.raises(nd.ShapeError):
        nd.evaluate(total, arrays)


class Chain:
    @nd.typed
    def push(self, x: "Float[Ref, '2']") -> "Chain":
        return self


def test_an_annotation_that_cannot_be_read_yet_leaves_the_others_checked():
    Pair = Float[Ref, "2"]

    @nd.typed
    def local(x: "Pair", other: "OnlyForCheckers" = None) -> None: ...

    @nd.typed
    class Fields(NamedTuple):
        x: Pair

    for function in (Chain().push, local, Fields):
        nd.evaluate(function, np.ones(2))
        with pytest.raises(nd.ShapeError, match="parameter 'x'"):
            nd.evaluate(function, np.ones(3))


def test_a_shape_that_cannot_be_read_is_not_skipped_in_silence():
    @nd.typed
    def hidden(x: "NotImported[Ref, '2']") -> None: ...

    with pytest.warns(UserWarning, match="cannot check 'x'"):
        nd.evaluate(hidden, np.ones(3))


def test_numbers_become_refs_where_the_annotation_asks_for_one():
    @nd.typed
    def scaled(x: Float[Ref, "n"], factor: "Float[Ref, '']", count: int) -> Ref:
        return x[:count] * factor

    assert nd.evaluate(scaled, (1, 2, 3), factor=2, count=2).tolist() == [2, 4]


def test_a_tensor_that_the_function_closes_over_gets_its_gradient():
    weight, x = torch.ones(2, 3, requires_grad=True), torch.tensor([1.0, 2.0, 3.0])
    nd.evaluate(lambda x: nd.sum(nd.linear(x, nd.square(weight))), x).backward()
    assert weight.grad.tolist() == [[2, 4, 6]] * 2
    assert nd.get_const(nd.Builder().const(weight)).tolist() == weight.tolist()


def test_a_misspelt_keyword_of_an_operator_gets_a_suggestion():
    with pytest.raises(nd.ArgumentError, match=r"(?s)'bais'. Did you mean 'bias'.*test_run_time"):
        nd.linear(np.ones(2), np.ones((3, 2)), bais=np.ones(3))


def test_an_axis_may_be_an_array_without_axes():
    assert nd.evaluate(lambda x: nd.sum(x**2, np.array(0)), [1.0, 2.0]) == 5


class TorchResidual(nn.Module):
    def __init__(self, body, shortcut):
        super().__init__()
        self.body, self.shortcut = body, shortcut

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


@pytest.fixture
def twins():
    """One network in torch and in our layers, with torch's weights."""
    torch.manual_seed(0)
    theirs = nn.Sequential(
        nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2, bias=False),
        nn.BatchNorm2d(4),
        TorchResidual(nn.Sequential(nn.ReLU(), nn.Conv2d(4, 3, 1)), nn.Conv2d(4, 3, 1)),
        nn.Flatten(),
        nn.Sequential(nn.Linear(27, 5), nn.ReLU(), nn.Linear(5, 2)),
    ).double()
    theirs(torch.randn(8, 2, 6, 6).double())  # moves the running statistics
    ours = Sequential(
        Conv2d(2, 4, 3, stride=2, padding=1, groups=2, bias=False),
        BatchNorm(4),
        Residual(Sequential(nd.relu, Conv2d(4, 3, 1)), Conv2d(4, 3, 1)),
        nd.flatten,
        MLP([27, 5, 2]),
    )
    b = nd.Builder()
    graph = b.build(y=ours(b.input("x", (2, 6, 6))))
    return theirs.eval(), ni.load_weights(graph, theirs.state_dict())


def test_layers_have_torchs_names_values_and_gradients(twins):
    theirs, graph = twins
    ours, x = graph.to_torch(), torch.randn(5, 2, 6, 6).double()
    assert set(ours.state_dict()) == set(theirs.state_dict()) - {"1.num_batches_tracked"}
    torch.testing.assert_close(ours(x), theirs(x))
    for module in (ours, theirs):
        module(x).square().sum().backward()
    gradients = [{name: p.grad for name, p in m.named_parameters()} for m in (ours, theirs)]
    torch.testing.assert_close(*gradients)


def test_the_module_owns_its_weights_and_can_be_copied(twins):
    _, graph = twins
    module, x = graph.to_torch(dtype=torch.float32), torch.randn(3, 2, 6, 6)
    expected = graph.run(x)["y"]
    copies = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), graph.to_torch()]
    nn.init.zeros_(next(module.parameters()))
    for other in copies:
        assert other(x).dtype == torch.float32
        np.testing.assert_allclose(other(x=x).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_the_module_computes_the_graph(seed):
    graph = random_graph(seed)[0]
    generator = np.random.default_rng(seed)
    inputs = {name: generator.normal(size=(3, *s)) for name, s in graph.input_shapes.items()}
    found = graph.to_torch()(**inputs)
    outputs = found if isinstance(found, tuple) else [found]
    for output, expected in zip(outputs, graph.run(inputs).values(), strict=True):
        np.testing.assert_allclose(output.detach(), expected, atol=1e-9)


def test_any_parameter_name_is_a_key_and_constant_outputs_are_batched():
    b = nd.Builder()
    names = ["type", "training", "a", "a.b", "forward.0"]
    x, total = b.input("x", (2,)), sum(b.param(name, (2,)) for name in names)
    module = b.build(y=x + total, c=total).to_torch()
    assert sorted(module.state_dict()) == sorted(names)
    assert [part.shape for part in module.train()(torch.ones(3, 2))] == [(3, 2), (3, 2)]
    with pytest.raises(nd.ShapeError, match="leading axis"):
        module(torch.ones(2))


def test_a_layer_shares_with_itself_and_with_no_other():
    b = nd.Builder()
    x, layer = b.input("x", (2,)), Linear(2, 2)
    graph = b.build(y=Sequential(layer, nd.relu, layer, name="net")(x))
    assert list(graph.parameters) == ["net.0.weight", "net.0.bias"]
    Linear(2, 2)(x)
    with pytest.raises(nd.GraphError, match="belongs to another layer"):
        Linear(2, 2)(x)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Linear(0, 2), "in_features must be at least 1"),
        (lambda: Conv2d(3, 4, 1, groups=2), "2 groups do not divide"),
        (lambda: MLP([3]), "an input and an output width"),
        (lambda: Sequential([nd.relu]), "a layer or a function"),
        (lambda: nd.evaluate(Linear(2, 2), np.ones(2)), "keeps its weights in a Builder"),
    ],
)
def test_a_wrong_layer_is_explained(make, words):
    with pytest.raises(nd.NCETError, match=words):
        make()
