"""Small graphs with known names, for the tests of queries, edits and pictures."""

import numpy as np

import ncet_dsl as nd


def weights(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def diamond():
    """x -> h -> (left, right) -> joined -> twice -> out, with the output "y"."""
    b = nd.Builder()
    x = b.input("x", (3,))
    h = nd.linear(x, b.param("w", (4, 3), weights(0, 4, 3)), b.param("b", (4,))).named("h")
    with b.scope("block"):
        joined = (nd.relu(h).named("left") - nd.abs(h).named("right")).named("joined")
    twice = (joined + joined).named("twice")
    return b.build(y=nd.linear(twice, b.param("v", (2, 4), weights(1, 2, 4))).named("out"))


def random_dag(seed, size=9):
    """Values of one to three elements that join at random, with two inputs and two outputs."""
    rng, b = np.random.default_rng(seed), nd.Builder()
    values = [b.input("x", (3,)), b.input("u", (2,))]
    for number in range(size):
        picks = [values[-1], values[rng.integers(len(values))]][: rng.integers(1, 3)]
        picks[0] = values[-1 - rng.integers(2)] if number else values[0]
        joined = nd.concat(picks).named(f"c{number}") if len(picks) > 1 else picks[0]
        weight = rng.normal(size=(rng.integers(1, 4), joined.shape[0]))
        values.append(nd.linear(joined, weight).named(f"v{number}"))
    return b.build(y=values[-1], z=values[-1 - rng.integers(3)])


def kinds(graph):
    """The operators of the computed values that depend on an input."""
    return [n.operator.kind for n in graph.nodes if n.operands and graph.depends_on_input(n.name)]


def assert_same_function(first, second, points):
    """Compares outputs by position, on a batch for each input of `first` in order."""
    points = list(points.values()) if isinstance(points, dict) else [points]
    for wanted, found in zip(*(g.run(*points).values() for g in (first, second)), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-9)
