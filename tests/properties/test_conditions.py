import operator
import random
from itertools import product

import numpy as np
import pytest
import torch

import ncet_dsl as nd
from tests.support.unsafe_sets import is_unsafe

COMPARISONS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]


def graph_of(function, shape=(2,)):
    b = nd.Builder()
    return b.build(y=function(b.input("x", shape)))


def random_condition(rng, depth):
    """A function that works on terms and, elementwise, on NumPy values."""
    if depth == 0 or rng.random() < 0.2:
        a, b = (np.array(rng.choices([0, 0, 0, 1, -1, 2], k=2)) for _ in range(2))
        compare, limit = rng.choice(COMPARISONS), rng.randint(-2, 2)
        return lambda x, y: compare(a @ x + y @ b, limit)
    left, right = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
    join = rng.choice([operator.and_, operator.or_, lambda p, q: ~(p & q), lambda p, q: ~p | q])
    return lambda x, y: join(left(x, y), right(x, y))


@pytest.mark.parametrize("seed", range(40))
def test_the_unsafe_set_is_where_python_finds_the_condition_false(seed):
    rng, graph = random.Random(seed), graph_of(nd.relu)
    given, ensure = random_condition(rng, 1), random_condition(rng, 3)
    x, y = nd.symbols(graph).values()
    query = nd.Property((x >= -1) & (x <= 1) & (given(x, y) | (x[0] == 0)), ensure(x, y))._query(
        graph
    )
    for point in product([-2.0, -1.0, 0.0, 0.5, 1.0], [-1.0, 0.0, 1.0], [-1.0, 0.0], [0.0, 1.0]):
        u, v = np.array(point[:2]), np.array(point[2:])
        expected = abs(u).max() <= 1 and (given(u, v) or u[0] == 0) and not ensure(u, v)
        assert is_unsafe(query, u, v) == expected


MATRIX = np.arange(6.0).reshape(3, 2) - 2
EXPRESSIONS = [
    lambda y: y[1, ::-1] * [1, 2, 3] - y[0],
    lambda y: 2 - y / 4,
    lambda y: -y.sum() + 1,
    lambda y: (y + 1) @ MATRIX,
    lambda y: MATRIX @ (y - 3),
    lambda y: y @ MATRIX[:, 0],
    lambda y: MATRIX[0] @ y,
    lambda y: MATRIX @ y[:, 0],
    lambda y: MATRIX @ (y[None] * MATRIX[:, :1, None]),
    lambda y: y[:, None, 0] + y[0],
    lambda y: np.float64(3) * y[..., [2, 0]],
    lambda y: sum(y),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_terms_compute_what_numpy_does(expression):
    graph, value = graph_of(nd.relu, (2, 3)), np.array([[1.0, -2, 4], [8, 3, -5]])
    term, expected = expression(nd.symbols(graph)["y"]), expression(value)
    assert term.shape == expected.shape
    for shift in (0, 0.5, -0.5):
        query = nd.Property((0, 1), term == expected + shift)._query(graph)
        assert is_unsafe(query, np.zeros(6), value.ravel()) == bool(shift)


def test_constants_stand_on_either_side_in_any_form():
    graph = graph_of(nd.relu)
    y = nd.symbols(graph)["y"]
    for limit in (1, [1, 1], np.ones(2), np.float32(1), torch.ones(2)):
        query = nd.Property((0, 1), limit >= y)._query(graph)
        assert not is_unsafe(query, np.zeros(2), np.ones(2))
        assert is_unsafe(query, np.zeros(2), np.array([0, 1.5]))


def test_several_named_inputs_and_outputs_are_verified():
    b = nd.Builder()
    u, v = b.input("u", ()), b.input("v", (2,))
    graph = b.build(high=nd.maximum(u, v), gap=u - v[1])
    s = nd.symbols(graph)
    box = {"v": (0, 1), "u": (0, 2)}
    assert nd.verify(graph, nd.Property(box, s["high"] >= s["u"] - 0.01)).status == "holds"
    verdict = nd.verify(graph, nd.Property(box, (s["gap"] <= 1.5) | (s["v"][0] <= 0.5)))
    found = verdict.counterexample
    assert found["u"] - found["v"][1] > 1.5 and found["v"][0] > 0.5


def test_a_given_that_relates_inputs_narrows_the_box():
    graph = graph_of(lambda x: x[1] - x[0])
    x, y = nd.symbols(graph).values()
    box = (x >= 0) & (x <= 1)
    assert nd.verify(graph, nd.Property(box, y >= -0.1)).status == "violated"
    assert nd.verify(graph, nd.Property(box & (x[0] <= x[1]), y >= -0.1)).status == "holds"


def test_a_strict_limit_excludes_its_end():
    graph = graph_of(nd.relu)
    x, y = nd.symbols(graph).values()
    (region,) = nd.Property((x > 0) & (x < 1), y[0] > 5)._query(graph).regions
    assert region.lower.tolist() == [5e-324] * 2 and region.upper.tolist() == [1 - 2**-53] * 2
    assert region.conjunctions[0].on_inputs is None


def test_a_rounded_quotient_never_shrinks_the_box():
    graph = graph_of(nd.relu)
    x, y = nd.symbols(graph).values()
    (region,) = nd.Property((3 * x <= 1) & (-3 * x <= 1), y[0] > 5)._query(graph).regions
    assert (region.upper > 1 / 3).all() and (region.lower < -1 / 3).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, y: 0 <= y <= 1, "no truth value"),
        (lambda x, y: y[0] <= 1 & y[1] <= 2, "parentheses"),
        (lambda x, y: (y <= 1) & True, "join conditions"),
        (lambda x, y: x * y, "linear"),
        (lambda x, y: y / x, "linear"),
        (lambda x, y: y / 0, "finite"),
        (lambda x, y: y <= np.nan, "finite"),
        (lambda x, y: y <= [1, 2, 3], "broadcast"),
        (lambda x, y: y[2], "index"),
        (lambda x, y: y @ np.ones(3), "inner sizes"),
        (lambda x, y: y + nd.symbols(graph_of(nd.relu, (1,)))["y"], "do not fit"),
        (lambda x, y: nd.Property((0, 1), y), "ensure must be"),
        (lambda x, y: nd.Property(x >= 0, y <= 1)._query(graph_of(abs)), "infinite"),
        (lambda x, y: nd.Property((x >= 1) & (x <= 0), y <= 1)._query(graph_of(abs)), "crossed"),
        (lambda x, y: nd.Property((0, 1), y <= 1)._query(graph_of(nd.sum)), "do not fit"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(nd.NCETError, match=message):
        mistake(*nd.symbols(graph_of(nd.relu)).values())


def test_too_many_cases_are_refused():
    graph = graph_of(nd.relu)
    y = nd.symbols(graph)["y"]
    ensure = y <= 0
    for limit in range(40):
        ensure |= y <= limit
    with pytest.raises(nd.ResourceLimitError, match="100,000 cases"):
        nd.Property((0, 1), ensure)._query(graph)
