"""The warning that a model's own dtype gives infinity or NaN. Torch says whether it does."""

import warnings
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import torch

import ncet_dsl as nd
from ncet_dsl.numerics.float_formats import FLOAT_FORMATS


def graph_in(dtype, function, size=1):
    b = nd.Builder()
    return replace(b.build(y=function(nd, b.input("x", (size,)))), source_dtype=dtype)


def messages(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    ours = [w for w in caught if w.category is nd.FloatingPointWarning]
    assert all(w.filename == __file__ for w in ours)
    return [str(w.message) for w in ours]


def naive_softplus(m, x):
    return m.log(1 + m.exp(x))


@pytest.mark.parametrize("name", FLOAT_FORMATS)
def test_rounding_equals_torchs(name):
    random = np.random.default_rng(0)
    values = np.ldexp(random.normal(size=4000), random.integers(-160, 160, 4000))
    values = (
        values if name.endswith(("32", "64")) else torch.tensor(values).float().double().numpy()
    )
    expected = torch.tensor(values).to(getattr(torch, name)).double().numpy()
    np.testing.assert_array_equal(FLOAT_FORMATS[name].rounded(values), expected)


@pytest.mark.parametrize(
    ("dtype", "function", "faulty", "sound", "node"),
    [
        ("float32", naive_softplus, (0, 100), (-200, 88), "exp"),
        ("float16", naive_softplus, (0, 12), (0, 11), "exp"),
        ("bfloat16", naive_softplus, (0, 100), (0, 80), "exp"),
        ("float64", naive_softplus, (0, 800), (0, 700), "exp"),
        ("float32", lambda m, x: m.log(1 - m.sigmoid(x)), (0, 20), (-50, 15), "log"),
        ("float32", lambda m, x: m.log(1e3 * (1 - m.sigmoid(x))), (19, 20), (9, 10), "log"),
        ("float32", lambda m, x: m.log(m.sigmoid(x)), (-120, 0), (-80, 500), "log"),
        ("float32", lambda m, x: m.log(1 - m.tanh(x) ** 2), (-10, 10), (-7, 7), "log"),
        ("float32", lambda m, x: 1 / (x - 1), (1 + 1e-9, 2), (1 + 1e-6, 2), "div"),
        ("float32", lambda m, x: 1 / (x * x), (1e-30, 1), (1e-15, 1), "div"),
        ("float32", lambda m, x: x**8, (0, 1e5), (0, 1e4), "pow"),
        ("float16", lambda m, x: m.relu(x * 300) * 300, (-1, 1), (-0.5, 0.5), "mul"),
        ("float32", lambda m, x: m.exp(99 - 50 * abs(x - 3)), (-7, 9), (3.5, 9), "exp"),
    ],
)
def test_it_warns_exactly_where_torch_gives_no_number(dtype, function, faulty, sound, node):
    graph = graph_in(dtype, function)
    for box in faulty, sound:
        points = torch.linspace(*box, 1001, dtype=torch.float64).to(getattr(torch, dtype))
        assert function(torch, points).isfinite().all() == (box is sound)
    (message,) = messages(lambda: nd.output_bounds(graph, faulty, method="ibp"))
    assert f"{dtype} arithmetic can" in message and f"({node})" in message and __file__ in message
    assert not messages(lambda: nd.output_bounds(graph, sound, method="ibp"))


@pytest.mark.parametrize(
    ("dtype", "function", "box"),
    [
        ("float32", lambda m, x: m.log(1 - m.tanh(x) ** 2 + 1e-6), (-50, 50)),
        ("float32", lambda m, x: m.exp(100 * (m.relu(x) - x)), (0, 9)),
        ("float32", lambda m, x: m.exp(50 * (m.abs(x) - m.abs(x + 0.5))), (-9, 9)),
        ("float32", lambda m, x: 1 / m.sqrt(m.sum(x * x, 0) + 1e-12), (-1e3, 1e3)),
        ("float16", lambda m, x: 1e-3 * x / (x * x + 1e-5), (-1, 1)),
    ],
)
def test_guarded_formulas_and_loose_intervals_give_no_alarm(dtype, function, box):
    assert not messages(lambda: nd.output_bounds(graph_in(dtype, function), box, method="ibp"))


def test_a_deep_network_with_huge_intervals_gives_no_alarm():
    def deep(_, x):
        random = np.random.default_rng(0)
        for _ in range(70):
            x = nd.relu(nd.linear(x, random.normal(size=(24, 24)) * 0.3))
        return x

    graph = graph_in("float32", deep, 24)
    assert nd.output_bounds(graph, (-1, 1), method="ibp").upper.max() > 1e30
    assert not messages(lambda: nd.output_bounds(graph, (-1e9, 1e9), method="ibp"))


def test_every_call_over_an_input_set_warns():
    graph = graph_in("float16", lambda m, x: nd.concat([m.relu(x * 300) * 300, -x], 0))
    box, y = (-1, 1), nd.symbols(graph)["y"]
    for call in [
        lambda: nd.propagate_bounds(graph, box),
        lambda: nd.linear_bounds(graph, nd.Ball([0.0], 1.0)),
        lambda: nd.output_bounds(graph, ([[-1.0], [0.0]], [[0.0], [1.0]])),
        lambda: nd.verify(graph, nd.Property(box, y[0] <= 1e6)),
        lambda: nd.maximize(graph, box, [1, 0]),
        lambda: nd.output_range(graph, box),
        lambda: nd.find_adversarial(graph, [0.5], 0.4),
        lambda: nd.lipschitz_bound(graph, box),
        lambda: nd.form_milp(graph, box),
        lambda: nd.form_relaxation(graph, box),
    ]:
        assert "float16" in messages(call)[0]


def test_only_the_set_counts_and_not_the_box_around_it():
    graph = graph_in("float32", lambda m, x: m.exp(m.sum(x, 0) * 30), 4)
    x = cp.Variable(4)
    assert messages(lambda: nd.output_bounds(graph, (-1, 1)))
    assert not messages(lambda: nd.output_bounds(graph, nd.Ball(np.zeros(4), 1.0)))
    assert not messages(lambda: nd.output_bounds(graph, nd.Polytope((0, 1), np.ones((1, 4)), [1])))
    linear = graph_in("float16", lambda m, x: m.relu(m.sum(x, 0) * 3e4), 4)
    rows = [cp.sum(x) <= 1]
    assert not messages(lambda: nd.form_milp(linear, (0, 1), inputs=x, input_constraints=rows))


def test_a_softmax_that_is_written_out_warns_unless_it_is_the_stable_form():
    def softmax(x):
        powers = nd.exp(x)
        return powers / nd.sum(powers)

    naive = graph_in("float32", lambda m, x: softmax(x), 20)
    stable = graph_in("float32", lambda m, x: softmax(x - m.amax(x, 0, True)), 20)
    assert messages(lambda: nd.output_bounds(naive, (-100, 100)))
    assert not messages(lambda: nd.output_bounds(stable, (-100, 100)))


def test_a_graph_around_a_float32_one_is_warned_of():
    b = nd.Builder()
    inner = replace(b.build(y=nd.exp(b.input("x", (1,)))), source_dtype="float32")
    b = nd.Builder()
    outer = b.build(y=inner(2 * b.input("x", (1,))))
    with pytest.warns(nd.FloatingPointWarning, match="float32 arithmetic can overflow at 'exp'"):
        nd.output_bounds(outer, (0, 50))


def test_a_graph_around_a_coarser_one_keeps_its_own_weights_and_inputs_in_float64():
    b = nd.Builder()
    inner = replace(b.build(y=nd.relu(b.input("x", (1,)))), source_dtype="float16")
    b = nd.Builder()
    outer = b.build(y=inner(b.input("x", (1,)) - b.param("centre", (1,), [1e6 + 0.1])))
    assert outer.to_torch().state_dict()["centre"].item() == 1e6 + 0.1
    with pytest.warns(nd.FloatingPointWarning, match="float16"):
        verdict = nd.verify(outer, nd.output_within(outer, (1e6, 1e6 + 1), -1, 0.5), time_limit=5)
    assert verdict.status == "violated"
