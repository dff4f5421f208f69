import numpy as np
import pytest
import torch

import ncet_dsl as nd


@pytest.fixture
def graph():
    b = nd.Builder()
    return b.build(y=b.input("left", (2,)) - b.input("right", (2,)))


@pytest.mark.parametrize(
    "bounds",
    [
        [(0, [1, 2]), (3, 3)],
        [nd.Bounds(0, np.array([1, 2])), nd.Bounds(3, 3)],
        ((0, [1, 2]), (3, 3)),
        {"right": (3.0, 3.0), "left": (torch.zeros(2), torch.tensor([1, 2.0], requires_grad=True))},
    ],
)
def test_every_form_gives_the_same_box(graph, bounds):
    result = nd.propagate_bounds(graph, bounds, method="ibp")["y"]
    np.testing.assert_allclose([result.lower, result.upper], [[-3, -3], [-2, -1]])


@pytest.mark.parametrize("call", [nd.propagate_bounds, nd.form_milp])
@pytest.mark.parametrize(
    ("right", "words"),
    [
        (None, "missing"),
        ((1, [2, 0]), r"crossed.*index \(1,\)"),
        ((np.nan, 1), "NaN"),
        ((0, np.inf), "infinite|unbounded"),
        (([0, 0, 0], 1), r"shape \(3,\)"),
    ],
)
def test_bad_bounds_are_refused_by_name(graph, call, right, words):
    with pytest.raises(nd.InvalidBoundsError, match=words) as caught:
        call(graph, {"left": (0, 1), "right": right})
    assert "right" in str(caught.value)


def test_a_misspelt_input_or_option_gets_a_suggestion(graph):
    with pytest.raises(nd.InvalidBoundsError, match="Did you mean 'right'"):
        nd.propagate_bounds(graph, {"left": (0, 1), "rigth": (0, 1)})
    with pytest.raises(nd.ArgumentError, match="Did you mean 'method'"):
        nd.propagate_bounds(graph, [(0, 1), (0, 1)], metod="ibp")
    with pytest.raises(nd.ArgumentError, match="Did you mean 'alpha-crown'"):
        nd.propagate_bounds(graph, [(0, 1), (0, 1)], method="alpha_crown")
    with pytest.raises(nd.ArgumentError, match="must be a Graph"):
        nd.propagate_bounds(torch.nn.ReLU(), (0, 1))
