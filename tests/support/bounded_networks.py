"""Small seeded networks for the tests of bounds, and checks on them."""

from itertools import pairwise

import numpy as np

import ncet_dsl as nd

METHODS = ("ibp", "crown", "alpha-crown", "lp")


def dense(layers, activation=nd.relu):
    """The graph `x -> y` of `(weight, bias)` layers."""
    builder = nd.Builder()
    x = builder.input("x", (np.shape(layers[0][0])[1],))
    for number, (weight, bias) in enumerate(layers):
        x = nd.linear(activation(x) if number else x, builder.const(weight), builder.const(bias))
    return builder.build(y=x)


def random_layers(seed, *widths):
    rng = np.random.default_rng(seed)
    return [
        (rng.normal(size=(after, before)) / np.sqrt(before), rng.normal(0, 0.3, after))
        for before, after in pairwise(widths)
    ]


def mlp(seed, *widths, activation=nd.relu):
    return dense(random_layers(seed, *widths), activation)


def escapes(bounds, values, tolerance=1e-12):
    """The names whose float64 values, a batch of each, leave their bounds."""
    return [
        name
        for name, value in values.items()
        if (value < bounds[name].lower - tolerance * (1 + np.abs(value))).any()
        or (value > bounds[name].upper + tolerance * (1 + np.abs(value))).any()
    ]


def within(inner, outer):
    return bool((inner.lower >= outer.lower).all() and (inner.upper <= outer.upper).all())
