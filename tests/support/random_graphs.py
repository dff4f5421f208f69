"""Seeded random DAGs over the exact operators, each with an independent twin in torch."""

import warnings
from itertools import pairwise
from math import prod

import numpy as np
import torch
import torch.nn.functional as F

import ncet_dsl as nd

LAYERS = []


def layer(function):
    """Register `function(draw, shape) -> (ours, torch's)`, or None if it does not fit."""
    LAYERS.append(function)
    return function


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.builder = nd.Builder()
        self.count = 0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def ints(self, low, high, count):
        return tuple(int(value) for value in self.rng.integers(low, high + 1, count))

    def axis(self, shape):
        return int(self.rng.integers(-len(shape), len(shape)))

    def weight(self, *shape, positive=False):
        value = self.rng.uniform(0.3, 1.5, shape) if positive else self.rng.normal(0, 0.7, shape)
        self.count += 1
        return self.builder.param(f"w{self.count}", shape, value), torch.tensor(value)


def same(name, *args, module=torch, **kwargs):
    """The function of one name in both libraries. An argument may be an (ours, torch's) pair."""

    def side(library, which):
        def one(a):
            return a[which] if isinstance(a, tuple) and isinstance(a[0], nd.Ref) else a

        return lambda x: getattr(library, name)(x, *map(one, args), **kwargs)

    return side(nd, 0), side(module, 1)


def both(function, *weights):
    return (
        lambda x: function(x, *(w[0] for w in weights)),
        lambda x: function(x, *(w[1] for w in weights)),
    )


@layer
def linear(draw, shape):
    width = draw.pick(2, 3, 4)
    return same(
        "linear", draw.weight(width, shape[-1]), draw.pick(None, draw.weight(width)), module=F
    )


@layer
def matmul(draw, shape):
    inner = shape[-2] if len(shape) > 1 else shape[0]
    return draw.pick(
        both(
            lambda x, w: x @ w, draw.weight(*draw.pick((shape[-1], 2), (*shape[:-2], shape[-1], 3)))
        ),
        both(lambda x, w: w @ x, draw.weight(*draw.pick((3, inner), (*shape[:-2], 2, inner)))),
        both(lambda x, w: (x @ w)[None], draw.weight(shape[-1])),
    )


@layer
def convolution(draw, shape):
    rank = len(shape) - 1
    if not 1 <= rank <= 3:
        return None
    groups = draw.pick(1, shape[0])
    stride, padding, dilation = (draw.ints(low, low + 1, rank) for low in (1, 0, 1))
    kernel, bias = draw.ints(1, 3, rank), draw.pick(None, draw.weight(2 * groups))
    if draw.pick(True, False, False):
        extra = tuple(draw.pick(0, step - 1) for step in stride)
        weight = draw.weight(shape[0], 2, *kernel)
        arguments = (weight, bias, stride, padding, extra, groups, dilation)
        return same(f"conv_transpose{rank}d", *arguments, module=F)
    stride, padding = draw.pick((stride, padding), (1, "same"))
    weight = draw.weight(2 * groups, shape[0] // groups, *kernel)
    return same(f"conv{rank}d", weight, bias, stride, padding, dilation, groups, module=F)


@layer
def pool(draw, shape):
    rank = len(shape) - 1
    if not 1 <= rank <= 3:
        return None
    kernel, stride, ceil = draw.ints(2, 3, rank), draw.ints(1, 2, rank), draw.pick(False, True)
    padding, size = draw.ints(0, 1, rank), draw.ints(1, 3, rank)
    divisor = (draw.pick(None, 3),) if rank > 1 else ()
    include = draw.pick(False, True)
    return draw.pick(
        same(f"max_pool{rank}d", kernel, stride, padding, draw.pick(1, 1, 2), ceil, module=F),
        same(f"avg_pool{rank}d", kernel, stride, padding, ceil, include, *divisor, module=F),
        same(f"adaptive_max_pool{rank}d", size, module=F),
        same(f"adaptive_avg_pool{rank}d", size, module=F),
    )


@layer
def per_channel(draw, shape):
    statistics = [draw.weight(shape[0], positive=role == 1) for role in range(4)]
    ours, theirs = draw.pick(
        same("batch_norm", *statistics, module=F), same("prelu", statistics[0], module=F)
    )
    return ours, lambda x: theirs(x[None])[0]


@layer
def constant_arithmetic(draw, shape):
    sizes = tuple(draw.pick(1, size) for size in shape[draw.axis(shape) :])
    w, positive = draw.weight(*sizes), draw.weight(*sizes, positive=True)
    mask = draw.rng.random(shape) < 0.7
    return draw.pick(
        both(lambda x, w: w - x, w),
        both(lambda x, w: -(x * w), w),
        both(lambda x, w: x / w, positive),
        same(draw.pick("add", "sub"), w, alpha=-1.5),
        same(draw.pick("maximum", "minimum"), w),
        same("clamp", w, positive),
        (lambda x: nd.where(mask, x, w[0]), lambda x: torch.where(torch.tensor(mask), x, w[1])),
    )


@layer
def relu(draw, shape):
    return same("relu")


@layer
def activation(draw, shape):
    knots, values = np.cumsum(draw.rng.uniform(0.2, 1, 4)) - 1.5, draw.rng.normal(size=4)

    def curve(x):
        slopes = np.diff(values) / np.diff(knots)
        bends = zip(knots[1:], pairwise(slopes), strict=False)
        start = values[0] + slopes[0] * (x - knots[0])
        return start + sum((after - before) * (x - knot).relu() for knot, (before, after) in bends)

    return draw.pick(
        same("leaky_relu", draw.pick(0.1, -0.5, 0.0, 1.0, 2.0), module=F),
        same("abs"),
        same("clamp", *draw.pick((-0.3, 0.4), (None, 0.2), (0.1, None), (0.5, -0.5))),
        same("hardtanh", module=F),
        (lambda x: nd.relu6(8 * x) / 8, lambda x: F.relu6(8 * x) / 8),
        (lambda x: nd.hardsigmoid(5 * x), lambda x: F.hardsigmoid(5 * x)),
        (lambda x: nd.piecewise_linear(x, knots, values), curve),
    )


@layer
def reduction(draw, shape):
    dims = tuple({draw.axis(shape) % len(shape) for _ in range(2)})
    keep = len(dims) == len(shape) or draw.pick(False, True)
    return same(draw.pick("sum", "mean", "amax", "amin"), dims, keep)


@layer
def rearrangement(draw, shape):
    order, sizes = tuple(map(int, draw.rng.permutation(len(shape)))), (2, *shape)
    dim, indices = draw.axis(shape), list(draw.ints(-shape[-1], shape[-1] - 1, 3))
    key = draw.pick(
        (..., slice(None, None, 2)), (None, -1), (..., indices), (slice(-2, None), None)
    )
    mode = draw.pick("reflect", "replicate", "circular")
    return draw.pick(
        same("reshape", (-1, shape[0])),
        same("flatten"),
        same("permute", order),
        same("transpose", dim, -1),
        same("flip", (dim,)),
        same("pad", draw.ints(-1, 2, 2), "constant", 0.3, module=F),
        (lambda x: nd.pad(x, (1, 1), mode), lambda x: F.pad(x[None], (1, 1), mode)[0]),
        (lambda x: nd.squeeze(nd.unsqueeze(nd.dropout(x), dim), dim), lambda x: x),
        (lambda x: nd.expand(x, sizes), lambda x: x.expand(sizes)),
        (lambda x: nd.split(x, 2, dim)[-1], lambda x: x.split(2, dim)[-1]),
        both(lambda x: x[key]),
    )


def _merge(draw, x, other):
    """Join two branches, bringing the second to the first's shape if need be."""
    fit = both(lambda y: y)
    if other[0].shape != x[0].shape:
        flat = same("linear", draw.weight(prod(x[0].shape), prod(other[0].shape)), module=F)
        fit = (
            lambda y: nd.reshape(flat[0](nd.flatten(y)), x[0].shape),
            lambda y: flat[1](y.flatten()).reshape(x[0].shape),
        )
    name = draw.pick("add", "sub", "maximum", "minimum", "concat", "stack")
    dim = draw.axis(x[0].shape)

    def join(library, a, b):
        function = getattr(library, name)
        return function([a, b], dim) if name in ("concat", "stack") else function(a, b)

    return (
        lambda a, b: join(nd, a, fit[0](b)),
        lambda a, b: join(torch, a, fit[1](b)),
    )


def random_graph(seed, *, steps=6, max_size=24):
    """`(graph, box by input name, torch function of one sample's inputs -> dict of outputs)`."""
    draw = Draw(seed)
    shapes = [draw.pick((3,), (2, 4), (2, 3, 3), (1, 4, 4), (1, 2, 3, 3))]
    shapes += draw.pick([], [], [(2,)])
    values = [
        (draw.builder.input(f"x{k}", shape), torch.zeros(shape, dtype=torch.float64))
        for k, shape in enumerate(shapes)
    ]
    recipe, current = [], 0
    while len(recipe) < steps:
        chosen = [current]
        if len(values) > 1 and draw.pick(False, False, False, True):
            chosen.append(int(draw.rng.integers(len(values))))
            pair = _merge(draw, *(values[k] for k in chosen))
        else:
            pair = draw.pick(*LAYERS)(draw, values[current][0].shape)
        probe = _try_torch(pair, [values[k][1] for k in chosen])
        if probe is not None and 0 < probe.numel() <= max_size and 0 < probe.ndim <= 4:
            values.append((pair[0](*(values[k][0] for k in chosen)), probe))
            recipe.append((pair[1], chosen))
            current = len(values) - 1
    outputs = {"y": current} | draw.pick({}, {"z": len(values) - 3})

    def in_torch(*inputs):
        known = [torch.as_tensor(value, dtype=torch.float64) for value in inputs]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch remarks on "same" with an even kernel
            for function, operands in recipe:
                known.append(function(*(known[k] for k in operands)))
        return {name: known[k] for name, k in outputs.items()}

    centres = [draw.rng.normal(0, 0.5, shape) for shape in shapes]
    radius = draw.pick(0.1, 0.5, 1.0)
    box = {f"x{k}": nd.Bounds(c - radius, c + radius) for k, c in enumerate(centres)}
    return draw.builder.build({name: values[k][0] for name, k in outputs.items()}), box, in_torch


def _try_torch(pair, operands):
    """torch's result, or None for the drawn sizes that torch refuses or fills with infinities."""
    if pair is None:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = pair[1](*operands)
    except (RuntimeError, NotImplementedError):
        return None
    return result if result.isfinite().all() else None


def sample(box, rng, count):
    """A batch of points of the box, by input name; a third of their elements are at an end."""
    return {
        name: np.clip(b.lower + b.width * rng.uniform(-0.25, 1.25, (count, *b.shape)), *b)
        for name, b in box.items()
    }
