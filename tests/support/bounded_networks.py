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


def image_network(seed):
    rng, builder = np.random.default_rng(seed), nd.Builder()
    rank = (2, 2, 1, 3)[seed % 4]

    def pick(*options):
        return options[rng.integers(len(options))]

    def conv(x, **options):
        shape = (2, x.shape[0] // options.get("groups", 1), *[options.pop("kernel", 3)] * rank)
        weight = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        return nd.conv(x, builder.const(weight), builder.const(rng.normal(0, 0.1, 2)), **options)

    layers = [
        lambda x: conv(x, stride=2, padding=1),
        lambda x: conv(x, kernel=1, padding=2),
        lambda x: conv(x, kernel=2, dilation=2, padding=1, groups=2),
        lambda x: conv(nd.relu(conv(x, padding=1)), padding=1) + x,
        lambda x: conv(nd.concat([x, nd.abs(conv(x, padding=1))], 0), padding=1),
        lambda x: nd.max_pool(conv(x, padding=1), (2,) * rank, stride=1),
        lambda x: nd.avg_pool(conv(x, padding=1), (2,) * rank, padding=1),
        lambda x: conv(x * rng.normal(size=x.shape) + rng.normal(0, 0.1, x.shape), padding=1),
        lambda x: conv(x - nd.mean(x, 0, keepdim=True), padding=1),
        lambda x: conv(x * nd.sigmoid(x), padding=1),
    ]
    x = builder.input("x", (2, *{1: (30,), 2: (7, 6), 3: (4, 3, 3)}[rank]))
    centre = rng.normal(0, 0.3, x.shape)
    for layer in (layers[seed % len(layers)], pick(*layers), pick(*layers)):
        activation = pick(nd.relu, nd.tanh, lambda z: nd.prelu(z, builder.const([0.2, -0.5])))
        x = activation(layer(x))
    return builder.build(y=conv(x, padding=1)), {"x": nd.Bounds(centre - 0.1, centre + 0.1)}
